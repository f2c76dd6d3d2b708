//! Genetic search, which uses no cost model and serves as a baseline.
//!
//! The population is the fastest trials so far. A child takes each knob from one of two parents,
//! each the winner of a tournament, and is then mutated.

use fastrand::Rng;

use crate::batch::Batch;
use crate::history::{Observation, fastest_trials};
use crate::{Config, Problem, moves};

const POPULATION: usize = 32;
const ATTEMPTS_PER_CHILD: usize = 32;

/// Adds up to `count` children to an empty batch. It adds none until enough trials have succeeded
/// to fill the population.
pub fn breed(batch: &mut Batch<impl Problem>, count: usize, ranked: &[Observation], rng: &mut Rng) {
    let parents = fastest_trials(ranked, POPULATION);
    if parents.len() < POPULATION {
        return;
    }
    for _ in 0..count.saturating_mul(ATTEMPTS_PER_CHILD) {
        if batch.configs.len() == count || batch.stop_condition.is_reached() {
            return;
        }
        let mut winner = || &parents[rng.usize(..POPULATION).min(rng.usize(..POPULATION))].config;
        let genes = winner().iter().zip(winner());
        let child: Config = genes.map(|(a, b)| if rng.bool() { *a } else { *b }).collect();
        batch.offer(moves::mutate(&child, batch.problem, rng));
    }
}
