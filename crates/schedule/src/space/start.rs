//! Good configurations with no measurement: coordinate descent on a rule of thumb, which is
//! quick and can judge stages apart, and from there on the learned model.

use rustc_hash::FxHashMap;
use tunesmith_cost::Prior;

use super::sketch::SketchPurpose;
use super::variant::{StageKnobs, Variant};
use super::{Space, identity};
use crate::Schedule;
use crate::outline::outline;

const SWEEPS: usize = 3;
/// A knob leaves its initial choice only for a gain that the rule of thumb could really see.
const WORTHWHILE: f64 = 0.995;
/// A variant that seems this many times slower than the best gets one starting point at most.
const UNLIKELY: f64 = 1.5;
const HOPELESS: f64 = 4.0;

/// The learned model's descent is for so many variants, if they seem this close to the best.
const REFINED: usize = 2;
const WITHIN_REACH: f64 = 1.2;
/// It is not worth its time on a kernel shorter than this, and ends after so many estimates.
const SHORT_KERNEL_CYCLES: f64 = 2e4;
const MOST_ESTIMATES: usize = 400;

const LONG_KERNEL_CYCLES: f64 = 1e7;

/// A GPU's tile gets better only when several of its knobs turn together. So its descent begins
/// again so often, from the best point with so many knobs set at random.
const GPU_RESTARTS: usize = 8;
const SHAKEN: usize = 3;

/// A configuration and its estimated cycles.
type ScoredConfig = (f64, Vec<u16>);

impl Space {
    /// What runs when nothing has been tuned.
    pub fn default_schedule(&self) -> Schedule {
        self.default_config().and_then(|config| self.schedule(&config)).unwrap_or_default()
    }

    pub fn default_config(&self) -> Option<Vec<u16>> {
        let safe = self.variants.iter().filter(|variant| !variant.recipe.is_gamble);
        let mut configs = self.points(safe, 1).into_iter().map(|(_, point)| point.1);
        configs.find(|config| self.schedule(config).is_some())
    }

    /// Valid configurations: the best of each variant, then each one's second best, and so on.
    pub fn starting_points(&self, count: usize) -> Vec<Vec<u16>> {
        let mut points = self.points(self.variants.iter(), count);
        let least = points.first().map_or(0.0, |point| point.1.0);
        points.retain(|(rank, point)| {
            point.0 <= least * if *rank == 0 { HOPELESS } else { UNLIKELY }
        });
        points.into_iter().map(|(_, point)| point.1).take(count).collect()
    }

    /// Up to `count` points of each variant, interleaved.
    fn points<'a>(
        &self,
        variants: impl Iterator<Item = &'a Variant>,
        count: usize,
    ) -> Vec<(usize, ScoredConfig)> {
        let lists = variants.map(|variant| (variant, self.ranked(variant, count)));
        let mut lists: Vec<_> = lists.filter(|own| !own.1.is_empty()).collect();
        // The model sees only the heaviest nest in detail, and would spoil its equals for it.
        if self.prior.is_learned() && !lists.iter().any(|own| own.0.recipe.goes_by_rows()) {
            for (_, points) in &mut lists {
                for (cycles, config) in points.iter_mut() {
                    let outline = self.outline(config).expect("ranked points are valid").1;
                    *cycles = self.prior.estimate(&outline, &self.target);
                }
                points.sort_by(|a, b| a.0.total_cmp(&b.0));
            }
            lists.sort_by(|a, b| a.1[0].0.total_cmp(&b.1[0].0));
            let least = lists.first().map_or(0.0, |own| own.1[0].0);
            let is_close =
                |cycles: f64| (SHORT_KERNEL_CYCLES..=WITHIN_REACH * least).contains(&cycles);
            for (variant, points) in
                lists.iter_mut().take(REFINED).filter(|own| is_close(own.1[0].0))
            {
                let (parts, start) = (&variant.parts, points[0].1.clone());
                let knobs: Vec<_> = parts.iter().flat_map(|part| part.knobs.clone()).collect();
                let refined = self.descend((variant, parts), &knobs, start, &self.prior);
                let merged = interleave([refined, std::mem::take(points)]);
                points.extend(merged.into_iter().map(|own| own.1).take(count));
                points.dedup();
            }
        }
        interleave(lists.into_iter().map(|own| own.1))
    }

    /// Unless they are fused, stages are estimated one by one, since they then cost nothing to
    /// each other.
    fn ranked(&self, variant: &Variant, count: usize) -> Vec<ScoredConfig> {
        let together = if variant.recipe.is_fused { variant.parts.len().max(1) } else { 1 };
        let groups = variant.parts.chunks(together);
        let groups: Vec<_> =
            groups.map(|parts| (parts, self.descents(variant, parts, count))).collect();
        let combined = |rank: usize| {
            let (mut cycles, mut config) = (0.0, variant.knobs.initial.clone());
            for (parts, points) in &groups {
                let point = points.get(rank).or(points.first())?;
                let own = parts[0].knobs.start..parts[parts.len() - 1].knobs.end;
                config[own.clone()].copy_from_slice(&point.1[own]);
                cycles += point.0;
            }
            Some((cycles, config))
        };
        let available = groups.iter().map(|group| group.1.len()).max().unwrap_or(1);
        let points = (0..available).filter_map(combined);
        points.filter(|point| self.outline(&point.1).is_some()).take(count).collect()
    }

    /// Knobs that are turned first adapt to the others' initial values, so a descent in the
    /// opposite order may end elsewhere. For one point, only a long kernel is worth that time.
    fn descents(&self, variant: &Variant, parts: &[StageKnobs], count: usize) -> Vec<ScoredConfig> {
        let mut knobs: Vec<_> = parts.iter().flat_map(|part| part.knobs.clone()).collect();
        let (initial, rule) = (&variant.knobs.initial, &Prior::default());
        let mut descents = vec![self.descend((variant, parts), &knobs, initial.clone(), rule)];
        if count > 1 || descents[0].first().is_none_or(|end| end.0 > LONG_KERNEL_CYCLES) {
            knobs.reverse();
            descents.push(self.descend((variant, parts), &knobs, initial.clone(), rule));
        }
        if self.target.isa.gpu().is_some() {
            let mut rng = fastrand::Rng::with_seed(0);
            for _ in 0..GPU_RESTARTS {
                let best = descents
                    .iter()
                    .filter_map(|own| own.first())
                    .min_by(|a, b| a.0.total_cmp(&b.0));
                let mut start = best.map_or(initial, |best| &best.1).clone();
                rng.shuffle(&mut knobs);
                for &knob in
                    knobs.iter().filter(|&&knob| variant.knobs.sizes[knob] > 1).rev().take(SHAKEN)
                {
                    start[knob] = rng.usize(..variant.knobs.sizes[knob]) as u16;
                }
                descents.push(self.descend((variant, parts), &knobs, start, rule));
            }
        }
        let mut points: Vec<_> = interleave(descents).into_iter().map(|point| point.1).collect();
        points.dedup();
        points
    }

    /// Where the descent ends, followed by the other points that it met, best first.
    fn descend(
        &self,
        (variant, parts): (&Variant, &[StageKnobs]),
        knobs: &[usize],
        mut config: Vec<u16>,
        prior: &Prior,
    ) -> Vec<ScoredConfig> {
        let (recipe, mut met) = (&variant.recipe, FxHashMap::<u64, ScoredConfig>::default());
        let is_own = |stage| parts.iter().any(|part| part.stage == stage);
        let serves = |stage| {
            recipe.operands.contains(&stage) && recipe.sketch.program.readers(stage).any(is_own)
        };
        let stages = recipe.sketch.program.func.stages.iter().map(|stage| stage.output);
        let others: Vec<_> = stages.filter(|&stage| !is_own(stage) && !serves(stage)).collect();
        let mut allowed = if prior.is_learned() { MOST_ESTIMATES } else { usize::MAX };
        let mut estimate = |config: &Vec<u16>| {
            allowed = allowed.checked_sub(1)?;
            let sketch = variant.sketch(parts, config, SketchPurpose::Estimate)?;
            let identity = identity(&sketch);
            if let Some(point) = met.get(&identity) {
                return Some((point.0, identity));
            }
            let outline = outline(&sketch.program, self.target.isa, &others).ok()?;
            let cycles = prior.estimate(&outline, &self.target);
            met.insert(identity, (cycles, config.clone()));
            Some((cycles, identity))
        };
        let mut best = estimate(&config);
        let mut unchanged = 0;
        for &knob in knobs.iter().cycle().take(SWEEPS * knobs.len()) {
            let (mut trial, before) = (config.clone(), config[knob]);
            for choice in (0..variant.knobs.sizes[knob] as u16).filter(|&choice| choice != before) {
                trial[knob] = choice;
                if let Some(found) = estimate(&trial)
                    && best.is_none_or(|best| found.0 < best.0 * WORTHWHILE)
                {
                    (best, config[knob]) = (Some(found), choice);
                }
            }
            unchanged = if config[knob] == before { unchanged + 1 } else { 1 };
            if unchanged == knobs.len() {
                break;
            }
        }
        let end = best.and_then(|(_, identity)| met.remove(&identity));
        let mut others: Vec<_> = met.into_values().collect();
        others.sort_by(|a, b| a.0.total_cmp(&b.0).then_with(|| a.1.cmp(&b.1)));
        end.into_iter().chain(others).collect()
    }
}

/// Each list's first point, best first, then each one's second, and so on, with those positions.
fn interleave(lists: impl IntoIterator<Item = Vec<ScoredConfig>>) -> Vec<(usize, ScoredConfig)> {
    let mut points: Vec<_> =
        lists.into_iter().flat_map(|own| own.into_iter().enumerate()).collect();
    points.sort_by(|(a_rank, a), (b_rank, b)| a_rank.cmp(b_rank).then(a.0.total_cmp(&b.0)));
    points
}
