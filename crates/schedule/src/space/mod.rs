//! The schedules worth searching for a task, derived from its expression.

mod copies;
mod default;
mod descent;
mod dimensions;
mod direct;
mod gpu;
mod gpu_fusion;
mod knobs;
mod layouts;
mod online;
mod operands;
mod ordered;
mod recipes;
mod shortlist;
mod sketch;
mod start;
mod tables;
mod terms;
mod tiling;
mod variant;

use tunesmith_cost::Prior;
use tunesmith_ir::outline::Outline;
use tunesmith_ir::{Numerics, Target, Task};

use crate::Schedule;
use crate::outline::outline;
use descent::Effort;
pub(crate) use layouts::arrange_conversions;
pub(crate) use ordered::arrange_start;
use sketch::{Sketch, SketchPurpose};
use variant::Variant;

/// A configuration gives one number for each knob. The first picks a variant, which is a choice of
/// layouts, algorithms and fusion, and that decides what the other knobs mean. Not all
/// configurations are valid, and several may give one schedule.
pub struct Space {
    target: Target,
    variants: Vec<Variant>,
    /// The model that picks the default and the starting points. It is the shipped one at first.
    pub prior: Prior,
}

impl Space {
    /// The space of a task, with only the algorithms that the task's numerics allow. If its sizes are
    /// open, the schedules are for the typical ones, and use only rewrites that hold for all.
    pub fn new(task: &Task, target: &Target) -> Self {
        Self::within(task.func.numerics, task, target)
    }

    fn within(numerics: Numerics, task: &Task, target: &Target) -> Self {
        let typical = task.is_open().then(|| task.at_typical_sizes());
        let fixed = typical.as_ref().unwrap_or(task);
        let recipes = ordered::recipes(fixed, target);
        let recipes = recipes.unwrap_or_else(|| recipes::all(fixed, target, numerics)).into_iter();
        let recipes = recipes.filter_map(|recipe| match typical {
            Some(_) => recipe.for_every_size(task),
            None => Some(recipe),
        });
        let mut variants: Vec<_> = recipes.map(|recipe| Variant::new(recipe, target)).collect();
        let length = variants.iter().map(|each| each.knobs.sizes.len()).max().unwrap_or(1);
        let count = variants.len();
        for (number, Variant { knobs, .. }) in (0..).zip(&mut variants) {
            knobs.sizes.resize(length, 1);
            knobs.initial.resize(length, 0);
            (knobs.sizes[0], knobs.initial[0]) = (count, number);
        }
        Self { target: *target, variants, prior: Prior::shipped(target.isa) }
    }

    /// A reasonably fast schedule that is quick to find: exact algorithms, and no learned model.
    pub fn plain_schedule(task: &Task, target: &Target) -> Schedule {
        Self { prior: Prior::default(), ..Self::within(Numerics::Exact, task, target) }
            .default_schedule()
    }

    /// The most choices that each knob has in any variant.
    pub fn knobs(&self) -> Vec<usize> {
        let most = |knob: usize| self.variants.iter().map(|each| each.knobs.sizes[knob]).max();
        (0..self.choices(0).len()).filter_map(most).collect()
    }

    /// The number of choices that each knob has when the first knob picks this variant.
    pub fn choices(&self, variant: u16) -> &[usize] {
        self.variants.get(usize::from(variant)).map_or(&[], |each| &each.knobs.sizes)
    }

    /// The configuration of another variant that is most like `config`. Knobs that both variants
    /// have keep their choices, and the others take those of a good point of the new variant.
    pub fn moved(&self, config: &[u16], variant: u16) -> Vec<u16> {
        let [from, to] = [config[0], variant].map(|number| &self.variants[usize::from(number)]);
        let mut moved = to
            .good_point
            .get_or_init(|| {
                let point = self.ranked(to, 1, Effort::Rough).pop();
                point.map_or_else(|| to.knobs.initial.clone(), |point| point.config)
            })
            .clone();
        from.knobs.carry(config, &to.knobs, &mut moved);
        moved
    }

    pub fn schedule(&self, config: &[u16]) -> Option<Schedule> {
        let sketch = self.sketch(config, SketchPurpose::Run)?;
        outline(&sketch.scheduled, self.target.isa, &[]).ok()?;
        Some(Schedule { steps: sketch.steps })
    }

    /// A hash that is equal for configurations with the same schedule, and the schedule's outline.
    pub fn outline(&self, config: &[u16]) -> Option<(u64, Outline)> {
        let sketch = self.sketch(config, SketchPurpose::Estimate)?;
        let outline = outline(&sketch.scheduled, self.target.isa, &[]).ok()?;
        Some((sketch.hash(), outline))
    }

    fn sketch(&self, config: &[u16], purpose: SketchPurpose) -> Option<Sketch> {
        let variant = self.variants.get(usize::from(*config.first()?))?;
        let fits = |(&choice, &size): (&u16, &usize)| usize::from(choice) < size;
        let sizes = &variant.knobs.sizes;
        if config.len() != sizes.len() || !config.iter().zip(sizes).all(fits) {
            return None;
        }
        variant.sketch(&variant.stage_knobs, config, purpose)
    }
}
