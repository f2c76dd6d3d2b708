//! Picks the schedule that runs when a task has not been tuned. A model's first load waits for this
//! search, so it makes few estimates: a short descent for each variant, then a fine one for the
//! best.

use tunesmith_cost::{Prior, least_cycles};

use super::Space;
use super::descent::{Descent, Effort, ScoredConfig, by_cycles};
use super::dimensions::is_heavy;
use super::knobs::has_few_threads;
use super::start::{MAX_SLOWDOWN_TO_REFINE, REFINED_VARIANTS, SHORT_KERNEL_CYCLES};
use super::variant::{Variant, knobs_of};
use crate::Schedule;

/// Few schedules come closer than this factor to the time of their arithmetic alone.
const LEAST_OVERHEAD: f64 = 1.15;

impl Space {
    /// The schedule that runs when the task has not been tuned.
    pub fn default_schedule(&self) -> Schedule {
        self.default_point().map(|(_, schedule)| schedule).unwrap_or_default()
    }

    pub fn default_config(&self) -> Option<Vec<u16>> {
        self.default_point().map(|(config, _)| config)
    }

    fn default_point(&self) -> Option<(Vec<u16>, Schedule)> {
        let safe = self.variants.iter().filter(|variant| !variant.recipe.needs_measurement);
        // Neither cost model sees what one stage leaves in the caches for the next.
        let goes_online = safe.clone().any(|variant| variant.recipe.should_go_online());
        let safe = safe.filter(|variant| variant.recipe.online.is_some() == goes_online);
        // A GPU's tile improves only when several knobs change together, so it gets no shortcuts.
        let points = match self.target.isa.gpu() {
            Some(_) => self.points(safe, 1).into_iter().map(|(_, point)| point).collect(),
            None => self.refined(self.first_points(safe.collect())),
        };
        points.into_iter().find_map(|ScoredConfig { config, .. }| {
            self.schedule(&config).map(|schedule| (config, schedule))
        })
    }

    /// A point of each variant, by the rule of thumb. A variant is left out if its arithmetic alone
    /// takes about as long as another's point, as a direct convolution's does beside Winograd's.
    fn first_points<'a>(&self, variants: Vec<&'a Variant>) -> Vec<(&'a Variant, ScoredConfig)> {
        let bound = |variant: &Variant| {
            let initial = (variants.len() > 1).then(|| self.outline(&variant.knobs.initial));
            initial.flatten().map_or(0.0, |(_, outline)| least_cycles(&outline, &self.target))
        };
        let mut bounded: Vec<_> = variants.iter().map(|&each| (bound(each), each)).collect();
        bounded.sort_by(|(a, _), (b, _)| a.total_cmp(b));
        let effort = if has_few_threads(&self.target) { Effort::Rough } else { Effort::Fine };
        let mut points: Vec<(_, ScoredConfig)> = Vec::new();
        for (bound, variant) in bounded {
            if points.iter().all(|(_, point)| LEAST_OVERHEAD * bound < point.cycles) {
                points.extend(self.ranked(variant, 1, effort).pop().map(|it| (variant, it)));
            }
        }
        points
    }

    /// Refines the best of the points, and returns all of them, best first.
    fn refined<'a>(&self, points: Vec<(&'a Variant, ScoredConfig)>) -> Vec<ScoredConfig> {
        let is_learned = self.suits_learned_model(points.iter().map(|&(variant, _)| variant))
            && points.iter().all(|(_, point)| point.cycles >= SHORT_KERNEL_CYCLES);
        let prior = if is_learned { &self.prior } else { &Prior::default() };
        let start = |(variant, point): (&'a Variant, ScoredConfig)| {
            Descent::new(variant, &variant.stage_knobs, point.config, prior)
        };
        let mut descents: Vec<_> = points.into_iter().map(start).collect();
        descents.sort_by(|a, b| a.cycles().total_cmp(&b.cycles()));
        let limit = descents.first().map_or(0.0, |best| MAX_SLOWDOWN_TO_REFINE * best.cycles());
        let finish = |(rank, descent): (usize, Descent)| {
            let is_close = rank < REFINED_VARIANTS && descent.cycles() <= limit;
            let knobs = if is_close { knobs_to_refine(descent.variant) } else { Vec::new() };
            descent.run(&knobs, Effort::Fine).into_iter().next()
        };
        let mut points: Vec<_> = descents.into_iter().enumerate().filter_map(finish).collect();
        points.sort_by(by_cycles);
        points
    }
}

/// The knobs of the heavy stages, which take most of the time, or else those of all stages. The
/// stages of a rewrite count as one.
fn knobs_to_refine(Variant { recipe, stage_knobs, .. }: &Variant) -> Vec<usize> {
    let heavy = stage_knobs.iter().filter(|each| {
        !recipe.rewrites.is_empty() || is_heavy(&recipe.sketch.scheduled, each.stage)
    });
    Some(knobs_of(heavy)).filter(|knobs| !knobs.is_empty()).unwrap_or_else(|| knobs_of(stage_knobs))
}
