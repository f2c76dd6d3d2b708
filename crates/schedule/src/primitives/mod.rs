//! What each step does to a [`ScheduledFunc`], and when it is refused.

pub mod compute_at;
mod factor;
mod fold;
mod im2col;
mod layout;
pub mod loops;
pub mod memory;
pub mod online;
mod phases;
pub mod scatter;
mod split_reduction;
mod stagger;
pub mod strassen;
mod triangle;
mod wavefront;
pub mod winograd;
mod winograd_tables;

use tunesmith_ir::{Axis, Func, Index, Interval, Read, Stage, Task, TensorId, Var};

use crate::scheduled_func::{Refusal, ScheduledFunc};
use crate::{Error, Primitive, Schedule, Step};

/// Applies every step of a schedule to a task.
pub fn replay(task: &Task, schedule: &Schedule) -> Result<ScheduledFunc, Error> {
    let mut scheduled = ScheduledFunc::new(task);
    for step in &schedule.steps {
        apply(&mut scheduled, step).map_err(|why| Error::Step { step: step.to_string(), why })?;
    }
    Ok(scheduled)
}

/// Applies one step. A step that is refused changes nothing.
pub fn apply(scheduled: &mut ScheduledFunc, step: &Step) -> Result<(), Refusal> {
    let stage = match step.primitive {
        Primitive::Layout(_) => scheduled.find(&step.stage)?,
        _ => scheduled.find_stage(&step.stage)?,
    };
    check_dependence(scheduled, stage, &step.primitive)?;
    match &step.primitive {
        Primitive::Layout(new) => return layout::set(scheduled, stage, new),
        Primitive::Inline => {
            return rewrite_task(scheduled, |task, fallbacks| {
                memory::inline(task, stage, fallbacks)
            });
        }
        Primitive::Winograd(tile) => {
            return rewrite_task(scheduled, |task, fallbacks| {
                winograd::rewrite(task, stage, *tile, false).map(|direct| fallbacks.push(direct))
            });
        }
        Primitive::IntegerWinograd(tile) => {
            return rewrite_task(scheduled, |task, _| {
                winograd::rewrite(task, stage, *tile, true).map(drop)
            });
        }
        Primitive::Split(name, extents) => {
            loops::split(scheduled, stage, scheduled.find_loop(stage, name)?, extents)?
        }
        Primitive::SplitEvenly(name, multiple, extents) => {
            let position = scheduled.find_loop(stage, name)?;
            loops::split_evenly(scheduled, stage, position, *multiple, extents)?
        }
        Primitive::Fuse(names) => {
            loops::fuse(scheduled, stage, &loops::find(scheduled, stage, names)?)?
        }
        Primitive::Reverse(name) => {
            loops::reverse(scheduled, stage, scheduled.find_loop(stage, name)?)?
        }
        Primitive::Scatter => scatter::rewrite(scheduled, stage)?,
        Primitive::Wavefront => wavefront::skew(scheduled, stage)?,
        Primitive::Stagger(name, lengths) => stagger::stagger(scheduled, stage, name, *lengths)?,
        Primitive::Fold => fold::fold(scheduled, stage)?,
        Primitive::Triangle => triangle::skip_terms(scheduled, stage)?,
        Primitive::Reorder(names) => {
            loops::reorder(scheduled, stage, &loops::find(scheduled, stage, names)?)?
        }
        Primitive::Mark(kind, names) => {
            loops::mark(scheduled, stage, *kind, &loops::find(scheduled, stage, names)?)?
        }
        Primitive::Storage(dtype) => memory::set_storage(scheduled, stage, *dtype)?,
        Primitive::Stream => memory::stream(scheduled, stage)?,
        Primitive::Pack(tensor) => memory::pack(scheduled, stage, tensor)?,
        Primitive::Share(name, tensors) => {
            memory::share(scheduled, stage, scheduled.find_loop(stage, name)?, tensors)?
        }
        Primitive::Pipeline(buffers) => memory::pipeline(scheduled, stage, *buffers)?,
        Primitive::SplitReduction(name, terms) => {
            split_reduction::split(scheduled, stage, name, *terms)?;
        }
        Primitive::Online(merge, name, terms) => {
            online::rewrite(scheduled, stage, *merge, name, *terms)?
        }
        Primitive::Im2col(tensor) => im2col::unfold(scheduled, stage, tensor)?,
        Primitive::Factor(pair) => factor::hoist(scheduled, stage, pair)?,
        Primitive::Phases => phases::make_dense(scheduled, stage)?,
        Primitive::Strassen(levels) => strassen::rewrite(scheduled, stage, *levels)?,
        Primitive::Prefetch(tensor, consumer, name) => {
            let owner = consumer.as_ref().map_or(Ok(stage), |name| scheduled.find_stage(name))?;
            let each = scheduled.nests[owner.0].loops[scheduled.find_loop(owner, name)?];
            memory::prefetch(scheduled, stage, scheduled.find(tensor)?, each)?
        }
        Primitive::ComputeAt(consumer, name) => {
            let consumer = scheduled.find_stage(consumer)?;
            let at = name.as_ref().map(|name| scheduled.find_loop(consumer, name)).transpose()?;
            compute_at::attach(scheduled, stage, consumer, at.map_or(0, |at| at + 1))?
        }
    }
    scheduled.is_past_rewrites = true;
    Ok(())
}

/// Refuses the steps that would make another stage, or a copy, read a recurrence before it is
/// complete. Steps on loops are checked once the nest is final, in [`crate::order`].
fn check_dependence(
    scheduled: &ScheduledFunc,
    stage: TensorId,
    primitive: &Primitive,
) -> Result<(), Refusal> {
    use Primitive::*;
    let is_own = |tensor: &String| tensor == scheduled.name(stage);
    let breaks_order = match primitive {
        Online(..) => scheduled.func.stages.iter().any(Stage::is_recurrent),
        Winograd(_) | IntegerWinograd(_) | SplitReduction(..) | Im2col(_) | Factor(_) | Phases
        | Strassen(_) => scheduled.stage(stage).is_recurrent(),
        Pack(tensor) => is_own(tensor),
        Share(_, tensors) => tensors.iter().any(is_own),
        _ => false,
    };
    match breaks_order {
        true => Err("it would read elements of a recurrence before they are computed".into()),
        false => Ok(()),
    }
}

/// Applies a rewrite of the task's expression, and resets every stage to its default loops.
fn rewrite_task(
    scheduled: &mut ScheduledFunc,
    change: impl FnOnce(&mut Task, &mut Vec<Stage>) -> Result<(), Refusal>,
) -> Result<(), Refusal> {
    if scheduled.is_past_rewrites {
        return Err("it starts all stages afresh, so only `layout` may come before it".into());
    }
    let mut task = Task {
        layouts: scheduled.layouts.clone(),
        embeddings: scheduled.embeddings.iter().map(|(embedding, _)| *embedding).collect(),
        ..Task::row_major(Func::clone(&scheduled.func))
    };
    let mut fallbacks = scheduled.fallbacks.clone();
    change(&mut task, &mut fallbacks)?;
    *scheduled = ScheduledFunc { fallbacks, ..ScheduledFunc::new(&task) };
    Ok(())
}

/// Moves a read into a new stage whose axes are the `kept` axes of `stage`, and returns those axes
/// and the rewritten read. An axis in `values` is replaced by its index over the new axes.
fn over_axes(
    stage: &Stage,
    kept: &[Var],
    read: &Read,
    values: &[(Var, Index)],
) -> (Vec<Axis>, Read) {
    let axes: Vec<_> = kept.iter().map(|var| stage.axes[var.0].clone()).collect();
    let ranges: Vec<_> = axes.iter().map(|axis| Interval::below(axis.extent)).collect();
    let value = |var| match values.iter().find(|(axis, _)| *axis == var) {
        Some((_, value)) => value.clone(),
        None => Var(kept.iter().position(|&axis| axis == var).expect("used axes are kept")).into(),
    };
    let subscripts = read.subscripts.iter().map(|at| at.substitute(&value, &ranges)).collect();
    (axes, Read { subscripts, ..read.clone() })
}
