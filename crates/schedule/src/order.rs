//! The order that the loops of recurrences and scatters must keep, and the check that they do.
//!
//! Steps change loops freely. The finished nest is then legal if each element that a recurrence
//! reads comes from an earlier iteration of a serial loop, and if no two updates of one element of a
//! scatter happen at once.

use tunesmith_ir::outline::{Loop, LoopKind};
use tunesmith_ir::{Recurrence, TensorId};

use crate::scheduled_func::{Refusal, ScheduledFunc};

/// Whether the stage is a recurrence, or has been made a scatter. Both read their own tensor.
pub fn is_ordered(scheduled: &ScheduledFunc, stage: TensorId) -> bool {
    scheduled.stage(stage).is_recurrent()
}

/// The axes whose values change with a loop.
fn axes_of(scheduled: &ScheduledFunc, stage: TensorId, each: Loop) -> Vec<usize> {
    let axes = scheduled.nests[stage.0].axes.iter().enumerate();
    axes.filter(|(_, value)| value.uses(each.var)).map(|(axis, _)| axis).collect()
}

fn recurrence(scheduled: &ScheduledFunc, stage: TensorId) -> Option<Recurrence> {
    scheduled.stage(stage).recurrence().filter(|_| scheduled.nests[stage.0].scatter_start.is_none())
}

/// Whether a loop over outputs may go anywhere in the nest, and run in any way.
pub fn is_free(scheduled: &ScheduledFunc, stage: TensorId, each: Loop) -> bool {
    if !is_ordered(scheduled, stage) {
        return true;
    }
    let (rank, recurrence) =
        (scheduled.func.tensor(stage).shape.len(), recurrence(scheduled, stage));
    let is_free =
        |&axis: &usize| axis < rank && recurrence.as_ref().is_none_or(|it| it.is_free(axis));
    axes_of(scheduled, stage, each).iter().all(is_free)
}

/// The loops that must be serial, outermost first: those over a recurrence's carried axes, or over
/// a scatter's terms.
pub fn serial_loops(scheduled: &ScheduledFunc, stage: TensorId) -> Vec<Loop> {
    let loops = scheduled.nests[stage.0].loops.iter().copied();
    match recurrence(scheduled, stage) {
        None => loops.filter(|&each| !is_free(scheduled, stage, each)).collect(),
        Some(Recurrence { carried, .. }) => {
            let over =
                |axis| loops.clone().find(|&each| axes_of(scheduled, stage, each).contains(&axis));
            carried.iter().filter_map(|carried| over(carried.axis)).collect()
        }
    }
}

/// `loops` are those of the stage that run more than once, in the order in which they are nested.
pub fn check(scheduled: &ScheduledFunc, stage: TensorId, loops: &[Loop]) -> Result<(), Refusal> {
    let name = |each: &Loop| &scheduled.names[each.var.0];
    for (producer, attachment) in scheduled.attached_to(stage) {
        if scheduled.nests[producer.0].fold.as_ref().is_some_and(|fold| fold.slides) {
            let around = &scheduled.nests[stage.0].loops[attachment.depth - 1];
            if around.kind != LoopKind::Serial {
                let producer = scheduled.name(producer);
                return Err(format!(
                    "{} makes the steps of {producer}, so it must be serial",
                    name(around)
                ));
            }
        }
    }
    if !is_ordered(scheduled, stage) {
        return Ok(());
    }
    let mut bound = loops.iter().filter(|&&each| !is_free(scheduled, stage, each));
    let Some(recurrence) = recurrence(scheduled, stage) else {
        return bound.find(|each| each.kind != LoopKind::Serial).map_or(Ok(()), |each| {
            Err(format!("two terms of {} may update one element, so it must be serial", name(each)))
        });
    };
    let fold = scheduled.nests[stage.0].fold.as_ref();
    if let Some((fold, first)) = fold.filter(|fold| !fold.slides).zip(bound.next())
        && axes_of(scheduled, stage, *first) != [fold.axis]
    {
        return Err(format!(
            "only its latest steps are kept, so {} must be inside them",
            name(first)
        ));
    }
    let is_inside = |offsets: &&Vec<Option<i64>>| {
        let mut axes = offsets.iter().zip(&scheduled.stage(stage).axes);
        axes.all(|(offset, axis)| offset.is_none_or(|offset| offset.abs() < axis.extent.most()))
    };
    let is_open =
        |offsets: &&Vec<_>| fold.is_none_or(|fold| !fold.slides || offsets[fold.axis] == Some(0));
    let mut reads = recurrence.offsets.iter().filter(is_inside).filter(is_open);
    reads.try_for_each(|offsets| check_read(scheduled, stage, loops, offsets))
}

/// The first loop in which a read and its element's computation differ must put the read later.
fn check_read(
    scheduled: &ScheduledFunc,
    stage: TensorId,
    loops: &[Loop],
    offsets: &[Option<i64>],
) -> Result<(), Refusal> {
    let is_level = |each: Loop| {
        !each.reduces
            && axes_of(scheduled, stage, each).iter().all(|&axis| offsets[axis] == Some(0))
    };
    let first =
        *loops.iter().find(|&&each| !is_level(each)).ok_or("an element would read itself")?;
    let name = &scheduled.names[first.var.0];
    let (&[axis], false) = (&axes_of(scheduled, stage, first)[..], first.reduces) else {
        return Err(format!("{name} must be inside the loop that makes the recurrence's steps"));
    };
    let Some(offset) = offsets[axis] else {
        return Err(format!("{name} must be inside the loop that makes the recurrence's steps"));
    };
    let value = &scheduled.nests[stage.0].axes[axis];
    let why = match value.stride(first.var) {
        _ if loops.iter().filter(|each| value.uses(each.var)).count() > 1 => "cannot be split",
        _ if first.kind != LoopKind::Serial => "must be serial",
        Some(stride) if stride * offset < 0 => return Ok(()),
        _ => "runs the wrong way for a read",
    };
    Err(format!("{name} makes the recurrence's steps, and {why}"))
}
