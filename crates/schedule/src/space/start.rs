//! Finds the configurations that tuning starts from. Coordinate descent runs first on the rule of
//! thumb, which is quick and can score stages separately, and then on the learned model.

use tunesmith_cost::Prior;
use tunesmith_ir::Stage;

use super::Space;
use super::descent::{Descent, Effort, ScoredConfig, by_cycles};
use super::variant::{StageKnobs, Variant, knobs_of};

/// How many times slower than the best estimate a starting point may be. Each variant's best point
/// has the wider limit, and a learned model is trusted further than the rule of thumb.
const MAX_SLOWDOWN_OF_OTHERS: f64 = 1.5;
const MAX_SLOWDOWN_OF_BEST: f64 = 4.0;
const MAX_LEARNED_SLOWDOWN_OF_BEST: f64 = 1.6;

/// This many of the best variants are refined, if they are this close to the best.
pub const REFINED_VARIANTS: usize = 2;
pub const MAX_SLOWDOWN_TO_REFINE: f64 = 1.2;
/// The learned model does not refine kernels shorter than this.
pub const SHORT_KERNEL_CYCLES: f64 = 2e4;

/// A kernel longer than this is worth a second descent, even when only one point is wanted.
const LONG_KERNEL_CYCLES: f64 = 1e7;

/// A GPU's tile improves only when several knobs change together. So the descent restarts this many
/// times from the best point, with this many knobs set at random.
const GPU_RESTARTS: usize = 8;
const PERTURBED_KNOBS: usize = 3;

impl Space {
    /// Valid configurations: the best of each variant, then each one's second best, and so on.
    pub fn starting_points(&self, count: usize) -> Vec<Vec<u16>> {
        let mut points = self.points(self.variants.iter(), count);
        let least = points.first().map_or(0.0, |(_, point)| point.cycles);
        let of_best = match self.suits_learned_model(self.variants.iter()) {
            true => MAX_LEARNED_SLOWDOWN_OF_BEST,
            false => MAX_SLOWDOWN_OF_BEST,
        };
        points.retain(|(rank, point)| {
            // A variant that only a measurement can judge always gets one.
            let is_unknown = self.variants[usize::from(point.config[0])].recipe.needs_measurement;
            let limit = match rank {
                0 if is_unknown => MAX_SLOWDOWN_OF_BEST,
                0 => of_best,
                _ => MAX_SLOWDOWN_OF_OTHERS,
            };
            point.cycles <= least * limit
        });
        points.into_iter().map(|(_, point)| point.config).take(count).collect()
    }

    /// Up to `count` points of each variant, interleaved, each with its rank within its variant.
    pub(super) fn points<'a>(
        &self,
        variants: impl Iterator<Item = &'a Variant>,
        count: usize,
    ) -> Vec<(usize, ScoredConfig)> {
        let lists =
            variants.map(|variant| (variant, self.ranked(variant, count, Effort::Thorough)));
        let mut lists: Vec<_> = lists.filter(|(_, points)| !points.is_empty()).collect();
        if self.suits_learned_model(lists.iter().map(|&(variant, _)| variant)) {
            for (_, points) in &mut lists {
                for ScoredConfig { cycles, config } in points.iter_mut() {
                    let (_, outline) = self.outline(config).expect("ranked points are valid");
                    *cycles = self.prior.estimate(&outline, &self.target);
                }
                points.sort_by(by_cycles);
            }
            lists.sort_by(|(_, a), (_, b)| by_cycles(&a[0], &b[0]));
            let least = lists.first().map_or(0.0, |(_, points)| points[0].cycles);
            let is_close = |cycles: f64| {
                (SHORT_KERNEL_CYCLES..=MAX_SLOWDOWN_TO_REFINE * least).contains(&cycles)
            };
            for (variant, points) in lists
                .iter_mut()
                .take(REFINED_VARIANTS)
                .filter(|(_, points)| is_close(points[0].cycles))
            {
                let (stage_knobs, start) = (&variant.stage_knobs, points[0].config.clone());
                let descent = Descent::new(variant, stage_knobs, start, &self.prior);
                let refined = descent.run(&knobs_of(stage_knobs), Effort::Thorough);
                let merged = interleave([refined, std::mem::take(points)]);
                points.extend(merged.into_iter().map(|(_, point)| point).take(count));
                points.dedup();
            }
        }
        interleave(lists.into_iter().map(|(_, points)| points))
    }

    /// Whether there is a learned model, and it can rank these variants. None has seen matrix
    /// registers, recurrences or scatters, and a row-wise task has several nests of like weight.
    pub(super) fn suits_learned_model<'a>(
        &self,
        mut variants: impl Iterator<Item = &'a Variant>,
    ) -> bool {
        self.prior.is_learned()
            && variants.all(|Variant { recipe, .. }| {
                (self.prior.sees_every_nest() || !recipe.is_row_wise())
                    && recipe.matrices.is_empty()
                    && !recipe.sketch.scheduled.func.stages.iter().any(Stage::is_recurrent)
            })
    }

    /// Up to `count` valid points of one variant, by the rule of thumb. Stages that are not fused
    /// do not affect each other's cost, so each is searched separately.
    pub(super) fn ranked(
        &self,
        variant: &Variant,
        count: usize,
        effort: Effort,
    ) -> Vec<ScoredConfig> {
        let is_fused = variant.recipe.is_fused || !variant.recipe.inner.is_empty();
        let together = if is_fused { variant.stage_knobs.len().max(1) } else { 1 };
        let groups = variant.stage_knobs.chunks(together);
        let groups: Vec<_> = groups
            .map(|stage_knobs| (stage_knobs, self.descents(variant, stage_knobs, count, effort)))
            .collect();
        let combined = |rank: usize| {
            let (mut cycles, mut config) = (0.0, variant.knobs.initial.clone());
            for (stage_knobs, points) in &groups {
                let point = points.get(rank).or(points.first())?;
                let knobs =
                    stage_knobs[0].knobs.start..stage_knobs[stage_knobs.len() - 1].knobs.end;
                config[knobs.clone()].copy_from_slice(&point.config[knobs]);
                cycles += point.cycles;
            }
            Some(ScoredConfig { cycles, config })
        };
        let available = groups.iter().map(|(_, points)| points.len()).max().unwrap_or(1);
        let points = (0..available).filter_map(combined);
        points.filter(|point| self.outline(&point.config).is_some()).take(count).collect()
    }

    /// The points of several descents, interleaved. Knobs that are set first adapt to the others'
    /// initial values, so a descent in the opposite order may end elsewhere.
    fn descents(
        &self,
        variant: &Variant,
        stage_knobs: &[StageKnobs],
        count: usize,
        effort: Effort,
    ) -> Vec<ScoredConfig> {
        let (initial, rule) = (&variant.knobs.initial, &Prior::default());
        let descend = |start, knobs: &[usize]| {
            Descent::new(variant, stage_knobs, start, rule).run(knobs, effort)
        };
        let mut knobs = knobs_of(stage_knobs);
        let mut descents = vec![descend(initial.clone(), &knobs)];
        if count > 1 || descents[0].first().is_none_or(|end| end.cycles > LONG_KERNEL_CYCLES) {
            knobs.reverse();
            descents.push(descend(initial.clone(), &knobs));
        }
        if self.target.isa.gpu().is_some() {
            let mut rng = fastrand::Rng::with_seed(0);
            for _ in 0..GPU_RESTARTS {
                let best = descents
                    .iter()
                    .filter_map(|points| points.first())
                    .min_by(|a, b| by_cycles(a, b));
                let mut start = best.map_or(initial, |best| &best.config).clone();
                rng.shuffle(&mut knobs);
                for &knob in knobs
                    .iter()
                    .filter(|&&knob| variant.knobs.sizes[knob] > 1)
                    .rev()
                    .take(PERTURBED_KNOBS)
                {
                    start[knob] = rng.usize(..variant.knobs.sizes[knob]) as u16;
                }
                descents.push(descend(start, &knobs));
            }
        }
        let mut points: Vec<_> = interleave(descents).into_iter().map(|(_, point)| point).collect();
        points.dedup();
        points
    }
}

/// Merges lists by rank: all first points, best first, then all second points, and so on. Each
/// point comes with its rank.
fn interleave(lists: impl IntoIterator<Item = Vec<ScoredConfig>>) -> Vec<(usize, ScoredConfig)> {
    let mut points: Vec<_> =
        lists.into_iter().flat_map(|list| list.into_iter().enumerate()).collect();
    points.sort_by(|(a_rank, a), (b_rank, b)| a_rank.cmp(b_rank).then(by_cycles(a, b)));
    points
}
