//! Finds good configurations without measuring. Coordinate descent runs first on the rule of thumb,
//! which is quick and can score stages separately, and then on the learned model.

use std::cmp::Ordering;

use rustc_hash::FxHashMap;
use tunesmith_cost::Prior;

use super::Space;
use super::sketch::SketchPurpose;
use super::variant::{StageKnobs, Variant};
use crate::Schedule;
use crate::outline::outline;

const SWEEPS: usize = 3;
/// A knob changes only if the estimate falls below this fraction of the best so far. The rule of
/// thumb is too coarse to tell smaller gains.
const REQUIRED_RATIO: f64 = 0.995;
/// How many times slower than the best estimate a starting point may be. Each variant's best point
/// has the wider limit.
const MAX_SLOWDOWN_OF_OTHERS: f64 = 1.5;
const MAX_SLOWDOWN_OF_BEST: f64 = 4.0;

/// The learned model refines this many of the best variants, if they are this close to the best.
const REFINED_VARIANTS: usize = 2;
const MAX_SLOWDOWN_TO_REFINE: f64 = 1.2;
/// Refining skips kernels shorter than this, and stops after this many estimates.
const SHORT_KERNEL_CYCLES: f64 = 2e4;
const MAX_ESTIMATES: usize = 400;

/// A kernel longer than this is worth a second descent, even when only one point is wanted.
const LONG_KERNEL_CYCLES: f64 = 1e7;

/// A GPU's tile improves only when several knobs change together. So the descent restarts this many
/// times from the best point, with this many knobs set at random.
const GPU_RESTARTS: usize = 8;
const PERTURBED_KNOBS: usize = 3;

/// A configuration and its estimated cycles.
#[derive(PartialEq)]
struct ScoredConfig {
    cycles: f64,
    config: Vec<u16>,
}

fn by_cycles(a: &ScoredConfig, b: &ScoredConfig) -> Ordering {
    a.cycles.total_cmp(&b.cycles)
}

impl Space {
    /// The schedule that runs when the task has not been tuned.
    pub fn default_schedule(&self) -> Schedule {
        self.default_config().and_then(|config| self.schedule(&config)).unwrap_or_default()
    }

    pub fn default_config(&self) -> Option<Vec<u16>> {
        let safe = self.variants.iter().filter(|variant| !variant.recipe.needs_measurement);
        let mut configs = self.points(safe, 1).into_iter().map(|(_, point)| point.config);
        configs.find(|config| self.schedule(config).is_some())
    }

    /// Valid configurations: the best of each variant, then each one's second best, and so on.
    pub fn starting_points(&self, count: usize) -> Vec<Vec<u16>> {
        let mut points = self.points(self.variants.iter(), count);
        let least = points.first().map_or(0.0, |(_, point)| point.cycles);
        points.retain(|(rank, point)| {
            point.cycles
                <= least * if *rank == 0 { MAX_SLOWDOWN_OF_BEST } else { MAX_SLOWDOWN_OF_OTHERS }
        });
        points.into_iter().map(|(_, point)| point.config).take(count).collect()
    }

    /// Up to `count` points of each variant, interleaved, each with its rank within its variant.
    fn points<'a>(
        &self,
        variants: impl Iterator<Item = &'a Variant>,
        count: usize,
    ) -> Vec<(usize, ScoredConfig)> {
        let lists = variants.map(|variant| (variant, self.ranked(variant, count)));
        let mut lists: Vec<_> = lists.filter(|(_, points)| !points.is_empty()).collect();
        // The learned model scores only the heaviest loop nest in detail, so it cannot rank
        // row-wise tasks, which have several nests of like weight.
        if self.prior.is_learned() && !lists.iter().any(|(variant, _)| variant.recipe.is_row_wise())
        {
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
                let knobs: Vec<_> =
                    stage_knobs.iter().flat_map(|each| each.knobs.clone()).collect();
                let refined = self.descend((variant, stage_knobs), &knobs, start, &self.prior);
                let merged = interleave([refined, std::mem::take(points)]);
                points.extend(merged.into_iter().map(|(_, point)| point).take(count));
                points.dedup();
            }
        }
        interleave(lists.into_iter().map(|(_, points)| points))
    }

    /// Up to `count` valid points of one variant, by the rule of thumb. Stages that are not fused
    /// do not affect each other's cost, so each is searched separately.
    fn ranked(&self, variant: &Variant, count: usize) -> Vec<ScoredConfig> {
        let together = if variant.recipe.is_fused { variant.stage_knobs.len().max(1) } else { 1 };
        let groups = variant.stage_knobs.chunks(together);
        let groups: Vec<_> = groups
            .map(|stage_knobs| (stage_knobs, self.descents(variant, stage_knobs, count)))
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
    ) -> Vec<ScoredConfig> {
        let mut knobs: Vec<_> = stage_knobs.iter().flat_map(|each| each.knobs.clone()).collect();
        let (initial, rule) = (&variant.knobs.initial, &Prior::default());
        let mut descents =
            vec![self.descend((variant, stage_knobs), &knobs, initial.clone(), rule)];
        if count > 1 || descents[0].first().is_none_or(|end| end.cycles > LONG_KERNEL_CYCLES) {
            knobs.reverse();
            descents.push(self.descend((variant, stage_knobs), &knobs, initial.clone(), rule));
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
                descents.push(self.descend((variant, stage_knobs), &knobs, start, rule));
            }
        }
        let mut points: Vec<_> = interleave(descents).into_iter().map(|(_, point)| point).collect();
        points.dedup();
        points
    }

    /// Runs coordinate descent. Returns its final point, then the others it visited, best first.
    fn descend(
        &self,
        (variant, stage_knobs): (&Variant, &[StageKnobs]),
        knobs: &[usize],
        mut config: Vec<u16>,
        prior: &Prior,
    ) -> Vec<ScoredConfig> {
        let (recipe, mut visited) = (&variant.recipe, FxHashMap::<u64, ScoredConfig>::default());
        let is_searched = |stage| stage_knobs.iter().any(|each| each.stage == stage);
        let serves = |stage| {
            recipe.operands.contains(&stage)
                && recipe.sketch.scheduled.readers(stage).any(is_searched)
        };
        let stages = recipe.sketch.scheduled.func.stages.iter().map(|stage| stage.output);
        let others: Vec<_> =
            stages.filter(|&stage| !is_searched(stage) && !serves(stage)).collect();
        let mut allowed = if prior.is_learned() { MAX_ESTIMATES } else { usize::MAX };
        let mut estimate = |config: &Vec<u16>| {
            allowed = allowed.checked_sub(1)?;
            let sketch = variant.sketch(stage_knobs, config, SketchPurpose::Estimate)?;
            let schedule_hash = sketch.hash();
            if let Some(point) = visited.get(&schedule_hash) {
                return Some((point.cycles, schedule_hash));
            }
            let outline = outline(&sketch.scheduled, self.target.isa, &others).ok()?;
            let cycles = prior.estimate(&outline, &self.target);
            visited.insert(schedule_hash, ScoredConfig { cycles, config: config.clone() });
            Some((cycles, schedule_hash))
        };
        let mut best = estimate(&config);
        let mut unchanged = 0;
        for &knob in knobs.iter().cycle().take(SWEEPS * knobs.len()) {
            let (mut trial, before) = (config.clone(), config[knob]);
            for choice in (0..variant.knobs.sizes[knob] as u16).filter(|&choice| choice != before) {
                trial[knob] = choice;
                if let Some((cycles, schedule_hash)) = estimate(&trial)
                    && best.is_none_or(|(least, _)| cycles < least * REQUIRED_RATIO)
                {
                    (best, config[knob]) = (Some((cycles, schedule_hash)), choice);
                }
            }
            unchanged = if config[knob] == before { unchanged + 1 } else { 1 };
            if unchanged == knobs.len() {
                break;
            }
        }
        let end = best.and_then(|(_, schedule_hash)| visited.remove(&schedule_hash));
        let mut others: Vec<_> = visited.into_values().collect();
        others.sort_by(|a, b| by_cycles(a, b).then_with(|| a.config.cmp(&b.config)));
        end.into_iter().chain(others).collect()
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
