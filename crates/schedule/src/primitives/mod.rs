//! What each step does to a [`ScheduledFunc`], and when it is refused.

mod compute_at;
mod factor;
mod im2col;
mod layout;
mod loops;
mod memory;
mod phases;
mod split_reduction;
pub mod strassen;
pub mod winograd;

use tunesmith_ir::{Axis, Index, Interval, Read, Stage, Task, Var};

use crate::scheduled_func::{Refusal, ScheduledFunc};
use crate::{Error, Primitive, Schedule, Step};

/// Applies every step of a schedule to a task.
pub fn replay(task: &Task, schedule: &Schedule) -> Result<ScheduledFunc, Error> {
    let mut program = ScheduledFunc::new(task);
    for step in &schedule.steps {
        apply(&mut program, step).map_err(|why| Error::Step { step: step.to_string(), why })?;
    }
    Ok(program)
}

/// A step that is refused changes nothing.
pub fn apply(program: &mut ScheduledFunc, step: &Step) -> Result<(), Refusal> {
    let stage = match step.primitive {
        Primitive::Layout(_) => program.find(&step.stage)?,
        _ => program.find_stage(&step.stage)?,
    };
    match &step.primitive {
        Primitive::Layout(new) => return layout::set(program, stage, new),
        Primitive::Inline => {
            return rewrite_task(program, |task, fallbacks| memory::inline(task, stage, fallbacks));
        }
        Primitive::Winograd(tile) => {
            return rewrite_task(program, |task, fallbacks| {
                winograd::rewrite(task, stage, *tile).map(|direct| fallbacks.push(direct))
            });
        }
        Primitive::Split(name, extents) => loops::split(program, stage, name, extents)?,
        Primitive::Fuse(names) => loops::fuse(program, stage, names)?,
        Primitive::Reorder(names) => loops::reorder(program, stage, names)?,
        Primitive::Mark(kind, names) => loops::mark(program, stage, *kind, names)?,
        Primitive::Pack(tensor) => memory::pack(program, stage, tensor)?,
        Primitive::Share(name, tensors) => memory::share(program, stage, name, tensors)?,
        Primitive::Pipeline(buffers) => memory::pipeline(program, stage, *buffers)?,
        Primitive::SplitReduction(name, terms) => {
            split_reduction::split(program, stage, name, *terms)?
        }
        Primitive::Im2col(tensor) => im2col::unfold(program, stage, tensor)?,
        Primitive::Factor(pair) => factor::hoist(program, stage, pair)?,
        Primitive::Phases => phases::make_dense(program, stage)?,
        Primitive::Strassen(levels) => strassen::rewrite(program, stage, *levels)?,
        Primitive::Prefetch(tensor, host, name) => {
            memory::prefetch(program, stage, tensor, host.as_deref(), name)?
        }
        Primitive::ComputeAt(host, name) => {
            compute_at::attach(program, stage, host, name.as_deref())?
        }
    }
    program.is_scheduled = true;
    Ok(())
}

fn rewrite_task(
    program: &mut ScheduledFunc,
    change: impl FnOnce(&mut Task, &mut Vec<Stage>) -> Result<(), Refusal>,
) -> Result<(), Refusal> {
    if program.is_scheduled {
        return Err("it starts all stages afresh, so only `layout` may come before it".into());
    }
    let mut task =
        Task { layouts: program.layouts.clone(), ..Task::row_major(program.func.clone()) };
    let mut fallbacks = program.fallbacks.clone();
    change(&mut task, &mut fallbacks)?;
    *program = ScheduledFunc { fallbacks, ..ScheduledFunc::new(&task) };
    Ok(())
}

/// The axes `kept` of a stage as those of a new one, and a read as that one would make it.
/// An axis in `values` takes the value there, which is over the new axes.
fn over_axes(
    stage: &Stage,
    kept: &[Var],
    read: &Read,
    values: &[(Var, Index)],
) -> (Vec<Axis>, Read) {
    let axes: Vec<_> = kept.iter().map(|var| stage.axes[var.0].clone()).collect();
    let ranges: Vec<_> = axes.iter().map(|axis| Interval::below(axis.extent)).collect();
    let value = |var| match values.iter().find(|value| value.0 == var) {
        Some((_, value)) => value.clone(),
        None => Var(kept.iter().position(|&own| own == var).expect("used axes are kept")).into(),
    };
    let subscripts = read.subscripts.iter().map(|at| at.substitute(&value, &ranges)).collect();
    (axes, Read { subscripts, ..read.clone() })
}
