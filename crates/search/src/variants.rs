//! PolyDL's search: keep the microkernel, vary the loops around it, and time the variants in the
//! order that their working sets suggest.

use fastrand::Rng;
use rustc_hash::FxHashSet;
use tunesmith_cost::reuse::{self, Sizes};
use tunesmith_cost::{Features, Hierarchy, Tournament};
use tunesmith_ir::Target;

use crate::batch::Batch;
use crate::{Config, Problem, moves};

/// The number of variants that are drawn and ranked at a time.
const VARIANTS: usize = 96;
const ATTEMPTS: usize = 8 * VARIANTS;
/// This many of the best-ranked variants are timed before more are drawn around the fastest trial.
const TIMED_VARIANTS: usize = 16;
/// A random walk returns to the centre after this many steps.
const WALK_STEPS: usize = 12;
/// A variant counts as keeping the microkernel if its predicted compute time, with all data in L1,
/// is at most this many times the original's.
pub const SAME_KERNEL: f64 = 1.03;

/// How variants are ranked from the sizes of their working sets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum VariantRanker {
    Heuristic(Hierarchy),
    Tournament,
}

impl VariantRanker {
    /// Scores each variant, higher for those predicted to be faster.
    fn scores(self, sizes: &[Sizes]) -> Vec<f64> {
        match self {
            Self::Heuristic(hierarchy) => {
                sizes.iter().map(|bytes| -hierarchy.cost(bytes)).collect()
            }
            Self::Tournament => {
                Tournament::shipped().play(sizes).into_iter().map(f64::from).collect()
            }
        }
    }
}

/// The ranked variants that are waiting to be proposed.
#[derive(Default)]
pub struct VariantQueue {
    /// Each variant with its schedule id. The best is last.
    pending: Vec<(Config, u64)>,
}

impl VariantQueue {
    /// Grows a batch to at most `count` proposals.
    pub fn fill(
        &mut self,
        batch: &mut Batch<impl Problem>,
        count: usize,
        (judge, centre): (VariantRanker, &[u16]),
        target: &Target,
        rng: &mut Rng,
    ) {
        while batch.configs.len() < count {
            if self.pending.is_empty() {
                let (variants, sizes): (Vec<_>, Vec<_>) =
                    draw_variants(batch, centre, target, rng).into_iter().unzip();
                let mut ranked: Vec<_> = judge.scores(&sizes).into_iter().zip(variants).collect();
                ranked.sort_by(|(a, _), (b, _)| b.total_cmp(a));
                self.pending = ranked
                    .into_iter()
                    .take(TIMED_VARIANTS)
                    .map(|(_, variant)| variant)
                    .rev()
                    .collect();
            }
            let Some((config, schedule)) = self.pending.pop() else { return };
            batch.add(config, schedule);
        }
    }
}

/// Draws untried variants of `centre` by short random walks that keep its microkernel. Returns each
/// with its schedule id and the sizes of its working sets.
fn draw_variants(
    batch: &Batch<impl Problem>,
    centre: &[u16],
    target: &Target,
    rng: &mut Rng,
) -> Vec<((Config, u64), Sizes)> {
    let (mut variants, mut drawn, mut config) = (Vec::new(), FxHashSet::default(), centre.to_vec());
    let Some((_, outline)) = batch.problem.outline(centre) else { return variants };
    let (max_compute, mut steps) = (SAME_KERNEL * Features::new(&outline, target).compute, 0);
    for _ in (0..ATTEMPTS).take_while(|_| !batch.stop_condition.is_reached()) {
        let next = moves::mutate(&config, batch.problem, rng);
        if next.first() == centre.first()
            && let Some((schedule, outline)) = batch.problem.outline(&next)
            && Features::new(&outline, target).compute <= max_compute
        {
            if !batch.seen_schedules.contains(&schedule) && drawn.insert(schedule) {
                variants.push(((next.clone(), schedule), reuse::sizes(&outline, &target.caches)));
            }
            steps += 1;
            config = if steps % WALK_STEPS == 0 { centre.to_vec() } else { next };
        }
        if variants.len() == VARIANTS {
            break;
        }
    }
    variants
}
