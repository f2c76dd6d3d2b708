//! The recipes of a task that has a recurrence or a scatter.

use tunesmith_ir::outline::LoopKind;
use tunesmith_ir::{DType, Target, Task, TensorId};

use super::layouts::arrange_plainly;
use super::recipes::{Recipe, Sliding};
use super::sketch::Sketch;
use crate::Primitive;
use crate::scheduled_func::ScheduledFunc;

/// Threads may share a scatter's terms in this many parts, each with its own copy of the output.
const PARTS: i64 = 8;
const WIDEST_BYTES: i64 = 8;
/// A part must have this many terms for each element of its copy.
const TERMS_PER_ELEMENT: i64 = 8;
const MIN_TERMS: i64 = 2048;

/// Longer rounds need fewer barriers, but more diagonals must be kept for them.
const STEPS_IN_A_ROUND: [i64; 2] = [14, 62];
/// A diagonal crosses only some of the bands, so each thread needs several to stay busy.
const BANDS_PER_THREAD: i64 = 4;
const NARROWEST_BAND: u64 = 64;
const WIDEST_BAND: u64 = 1024;

/// Returns `None` if the task has neither.
pub fn recipes(task: &Task, target: &Target) -> Option<Vec<Recipe>> {
    let func = &task.func;
    let ordered =
        func.stages.iter().filter(|it| it.is_recurrent() || it.scatter(&func.tensors).is_some());
    let ordered = Vec::from_iter(ordered.map(|stage| stage.output));
    if ordered.is_empty() {
        return None;
    }
    let (plain, is_cpu) =
        (Recipe::new(Sketch::new(ScheduledFunc::new(task), target)), target.isa.gpu().is_none());
    let changed = |step: &dyn Fn(&ScheduledFunc, TensorId) -> Option<Primitive>| {
        let mut recipe = plain.clone();
        for &stage in &ordered {
            step(&recipe.sketch.scheduled, stage).and_then(|step| recipe.sketch.apply(stage, step));
        }
        (!recipe.sketch.steps.is_empty()).then_some(recipe)
    };
    let waves = changed(&|_, _| is_cpu.then_some(Primitive::Wavefront));
    let staggered = STEPS_IN_A_ROUND.map(|steps| staggered(waves.clone()?, steps));
    let others = [
        waves,
        changed(&|scheduled, stage| parts(scheduled, stage, target))
            .filter(|_| target.threads > 1 || !is_cpu),
    ];
    let all = [plain.clone()].into_iter().chain(others.into_iter().chain(staggered).flatten());
    Some(all.map(|recipe| finished(recipe, is_cpu)).collect())
}

/// Gives threads to each wavefront that has no independent axis for them.
fn staggered(mut recipe: Recipe, steps: i64) -> Option<Recipe> {
    let (threads, before) = (recipe.sketch.target.threads as i64, recipe.sketch.steps.len());
    for stage in recipe.sketch.scheduled.func.stages.clone().iter().filter(|_| threads > 1) {
        let Some(recurrence) = stage.recurrence() else { continue };
        let rank = recipe.sketch.scheduled.func.tensor(stage.output).shape.len();
        let extent = |&axis: &usize| stage.axes[axis].extent.typical();
        let (free, bound): (Vec<_>, Vec<_>) = (0..rank).partition(|&it| recurrence.is_free(it));
        let within = bound.into_iter().filter(|&axis| recurrence.carries(axis).is_none());
        let Some(axis) = within.max_by_key(extent) else { continue };
        let width = (extent(&axis) as u64).div_ceil((BANDS_PER_THREAD * threads) as u64);
        let width = width.next_multiple_of(NARROWEST_BAND).min(WIDEST_BAND) as i64;
        if free.iter().map(extent).product::<i64>() < threads && width < extent(&axis) {
            let name = stage.axes[axis].name.clone();
            recipe.sketch.apply(stage.output, Primitive::Stagger(name, [width, steps]));
        }
    }
    (recipe.sketch.steps.len() > before).then_some(recipe)
}

/// Takes the steps that always pay: no schedule should cost more time or memory than the formula needs.
fn finished(mut recipe: Recipe, is_cpu: bool) -> Recipe {
    let stages =
        Vec::from_iter(recipe.sketch.scheduled.func.stages.iter().map(|stage| stage.output));
    for stage in stages {
        for step in [Primitive::Scatter, Primitive::Triangle, Primitive::Fold] {
            recipe.sketch.apply(stage, step);
        }
    }
    recipe.sliding = sliding(&recipe.sketch.scheduled).filter(|_| is_cpu);
    if let Some(Sliding { recurrence, reader, axis }) = recipe.sliding {
        let scheduled = &recipe.sketch.scheduled;
        let steps = scheduled.stage(recurrence).recurrence().expect("it is one").carried[0];
        let reverse = Primitive::Reverse(scheduled.stage(reader).axes[axis].name.clone());
        steps.is_backwards.then(|| recipe.sketch.apply(reader, reverse));
    }
    recipe.is_fused = recipe.sliding.is_some();
    recipe
}

/// Gives threads and lanes to the stage that fills a scatter's tensor. Its sizes may be open.
pub fn arrange_start(scheduled: ScheduledFunc, stage: TensorId, target: &Target) -> ScheduledFunc {
    if !scheduled.func.is_open() || target.isa.gpu().is_some() {
        return arrange_plainly(scheduled, &[stage], target);
    }
    let mut sketch = Sketch::new(scheduled, target);
    let has_lanes = sketch.scheduled.func.tensor(stage).dtype != DType::I64;
    if let Some(&last) = sketch.loops(stage).last().filter(|_| has_lanes)
        && let Some(&[_, lanes]) = sketch.split_exactly(stage, last, &[target.isa.lanes()])
    {
        sketch.mark(stage, LoopKind::Vector, &[lanes]);
    }
    let first = sketch.loops(stage)[0];
    sketch.mark(stage, LoopKind::Parallel, &[first]);
    sketch.scheduled
}

fn parts(scheduled: &ScheduledFunc, tensor: TensorId, target: &Target) -> Option<Primitive> {
    let stage = scheduled.stage(tensor);
    let (scatter, (op, vars, _)) =
        (stage.scatter(&scheduled.func.tensors)?, stage.body.reduction()?);
    let positions: i64 =
        scatter.targets.iter().map(|(var, _)| stage.axes[var.0].extent.typical()).product();
    let axis =
        vars.iter().map(|var| &stage.axes[var.0]).max_by_key(|axis| axis.extent.typical())?;
    // Spare parts keep the threads even, but not if their copies would crowd the last cache.
    let bytes = scheduled.func.tensor(tensor).elements().typical().saturating_mul(WIDEST_BYTES);
    let is_large = target.isa.gpu().is_none() && bytes > target.caches.l3 / (2 * PARTS);
    let parts = if is_large { PARTS.min(target.threads as i64) } else { PARTS };
    let terms = (axis.extent.typical() as u64).div_ceil(parts as u64) as i64;
    let pays = terms >= MIN_TERMS.max(TERMS_PER_ELEMENT.saturating_mul(positions));
    (pays && scatter.otherwise == op.identity(scatter.otherwise.dtype()))
        .then(|| Primitive::SplitReduction(axis.name.clone(), terms))
}

fn sliding(scheduled: &ScheduledFunc) -> Option<Sliding> {
    let [producer, reader] = &scheduled.func.stages[..] else { return None };
    let (recurrence, steps) = (producer.output, producer.recurrence()?.carried[0].axis);
    let is_private =
        !scheduled.func.outputs.contains(&recurrence) && !scheduled.is_touched(recurrence);
    let mut reads = reader.body.reads();
    reads.retain(|read| read.tensor == recurrence);
    let var = reads.first().filter(|_| is_private && !reader.is_recurrent())?.subscripts[steps]
        .as_var()?;
    let takes_one_step = reads
        .iter()
        .flat_map(|read| read.subscripts.iter().enumerate())
        .all(|(axis, at)| if axis == steps { at.as_var() == Some(var) } else { !at.uses(var) });
    let extent = *scheduled.func.tensor(reader.output).shape.get(var.0)?;
    (takes_one_step && extent == producer.axes[steps].extent && extent != 1).then_some(Sliding {
        recurrence,
        reader: reader.output,
        axis: var.0,
    })
}
