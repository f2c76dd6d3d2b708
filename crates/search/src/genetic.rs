//! Genetic search, with no model: a baseline.
//!
//! The population is the fastest trials so far. A child takes each knob from one of two parents,
//! each the winner of a tournament, and is then mutated.

use fastrand::Rng;

use crate::batch::Batch;
use crate::history::{Observation, elite};
use crate::{Config, Problem, moves};

const POPULATION: usize = 32;
const ATTEMPTS_PER_CHILD: usize = 32;

/// Adds up to `count` children to an empty batch; none until there is a whole population.
pub fn breed(batch: &mut Batch<impl Problem>, count: usize, ranked: &[Observation], rng: &mut Rng) {
    let parents = elite(ranked, POPULATION);
    if parents.len() < POPULATION {
        return;
    }
    for _ in 0..count.saturating_mul(ATTEMPTS_PER_CHILD) {
        if batch.configs.len() == count || batch.limit.is_reached() {
            return;
        }
        let mut winner = || &parents[rng.usize(..POPULATION).min(rng.usize(..POPULATION))].config;
        let genes = winner().iter().zip(winner());
        let child: Config = genes.map(|(a, b)| if rng.bool() { *a } else { *b }).collect();
        batch.offer(moves::mutate(&child, batch.problem, rng));
    }
}
