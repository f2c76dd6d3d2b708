//! PolyDL's search: keep the microkernel, vary the loops around it, and time the variants in the
//! order that their working sets suggest.

use fastrand::Rng;
use rustc_hash::FxHashSet;
use tunesmith_cost::reuse::{self, Sizes};
use tunesmith_cost::{Hierarchy, Tournament};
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

/// How variants are ranked from the sizes of their working sets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum VariantRanker {
    Heuristic(Hierarchy),
    Tournament,
}

impl VariantRanker {
    /// Scores each variant, higher for those predicted to be faster.
    pub fn scores(self, sizes: &[Sizes]) -> Vec<f64> {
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
                let drawn = variants_around(batch.problem, centre, target, rng)
                    .take_while(|_| !batch.stop_condition.is_reached())
                    .filter(|((_, schedule), _)| !batch.seen_schedules.contains(schedule));
                let (variants, sizes): (Vec<_>, Vec<_>) = drawn.take(VARIANTS).unzip();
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

/// Draws distinct variants of `centre` by short random walks that keep its microkernel. Each comes
/// with its schedule id and the bytes that each level of memory serves.
pub fn variants_around(
    problem: &impl Problem,
    centre: &[u16],
    target: &Target,
    rng: &mut Rng,
) -> impl Iterator<Item = ((Config, u64), Sizes)> {
    let kernel = problem.outline(centre).map(|(_, outline)| reuse::microkernel(&outline));
    let (mut drawn, mut config, mut steps) = (FxHashSet::default(), centre.to_vec(), 0);
    (0..ATTEMPTS).filter_map(move |_| {
        let next =
            Some(moves::mutate(&config, problem, rng)).filter(|it| it.first() == centre.first())?;
        let (schedule, outline) = problem.outline(&next)?;
        (kernel.as_ref()? == &reuse::microkernel(&outline)).then_some(())?;
        steps += 1;
        config = if steps % WALK_STEPS == 0 { centre.to_vec() } else { next.clone() };
        drawn.insert(schedule).then(|| ((next, schedule), reuse::sizes(&outline, target)))
    })
}
