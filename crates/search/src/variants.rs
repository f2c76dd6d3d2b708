//! PolyDL's search: keep the microkernel, vary the loops around it, and time the variants in the
//! order that their working sets suggest.

use fastrand::Rng;
use rustc_hash::FxHashSet;
use tunesmith_cost::reuse::{self, Sizes};
use tunesmith_cost::{Features, Hierarchy, Tournament};
use tunesmith_ir::Target;

use crate::batch::Batch;
use crate::{Config, Problem, moves};

const VARIANTS: usize = 96;
const ATTEMPTS: usize = 8 * VARIANTS;
/// The best of a ranking that are timed, before the next is drawn around the fastest trial.
const TIMED: usize = 16;
/// The steps of a walk from the centre.
const WALK: usize = 12;
/// A variant keeps the microkernel if that alone would take at most this much longer.
pub const SAME_KERNEL: f64 = 1.03;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Judge {
    Heuristic(Hierarchy),
    Tournament,
}

impl Judge {
    /// Higher for faster.
    fn scores(self, sizes: &[Sizes]) -> Vec<f64> {
        match self {
            Self::Heuristic(hierarchy) => sizes.iter().map(|own| -hierarchy.cost(own)).collect(),
            Self::Tournament => {
                Tournament::shipped().play(sizes).into_iter().map(f64::from).collect()
            }
        }
    }
}

/// Variants that wait for their trial, the best last.
#[derive(Default)]
pub struct Ranking(Vec<(Config, u64)>);

impl Ranking {
    /// Grows a batch to at most `count` proposals.
    pub fn fill(
        &mut self,
        batch: &mut Batch<impl Problem>,
        count: usize,
        (judge, centre): (Judge, &[u16]),
        target: &Target,
        rng: &mut Rng,
    ) {
        while batch.configs.len() < count {
            if self.0.is_empty() {
                let (variants, sizes): (Vec<_>, Vec<_>) =
                    draw(batch, centre, target, rng).into_iter().unzip();
                let mut ranked: Vec<_> = judge.scores(&sizes).into_iter().zip(variants).collect();
                ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
                self.0 = ranked.into_iter().take(TIMED).map(|own| own.1).rev().collect();
            }
            let Some((config, schedule)) = self.0.pop() else { return };
            batch.add(config, schedule);
        }
    }
}

/// Untried variants of the centre, from short random walks that keep its microkernel.
fn draw(
    batch: &Batch<impl Problem>,
    centre: &[u16],
    target: &Target,
    rng: &mut Rng,
) -> Vec<((Config, u64), Sizes)> {
    let (mut variants, mut seen, mut config) = (Vec::new(), FxHashSet::default(), centre.to_vec());
    let Some((_, outline)) = batch.problem.outline(centre) else { return variants };
    let (slowest, mut steps) = (SAME_KERNEL * Features::new(&outline, target).compute, 0);
    for _ in (0..ATTEMPTS).take_while(|_| !batch.limit.is_reached()) {
        let next = moves::mutate(&config, batch.problem, rng);
        if next.first() == centre.first()
            && let Some((schedule, outline)) = batch.problem.outline(&next)
            && Features::new(&outline, target).compute <= slowest
        {
            if !batch.taken.contains(&schedule) && seen.insert(schedule) {
                variants.push(((next.clone(), schedule), reuse::sizes(&outline, &target.caches)));
            }
            steps += 1;
            config = if steps % WALK == 0 { centre.to_vec() } else { next };
        }
        if variants.len() == VARIANTS {
            break;
        }
    }
    variants
}
