//! The order that the loops of recurrences and scatters must keep, and the check that they do.
//!
//! Steps change loops freely. The finished nest is then legal if each element that a recurrence
//! reads comes from an earlier iteration of a serial loop, and if no two updates of one element of a
//! scatter happen at once.

use tunesmith_ir::outline::{Loop, LoopKind};
use tunesmith_ir::{Recurrence, TensorId};

use crate::scheduled_func::{Refusal, ScheduledFunc, Stagger};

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
    is_free_of(recurrence(scheduled, stage).as_ref(), scheduled, stage, each)
}

/// The same for an ordered stage, which is a scatter if it has no `recurrence`.
fn is_free_of(
    recurrence: Option<&Recurrence>,
    scheduled: &ScheduledFunc,
    stage: TensorId,
    each: Loop,
) -> bool {
    let rank = scheduled.func.tensor(stage).shape.len();
    let is_free = |&axis: &usize| axis < rank && recurrence.is_none_or(|it| it.is_free(axis));
    axes_of(scheduled, stage, each).iter().all(is_free)
}

/// The loops that must come in order, outermost first: a recurrence's rounds and bands and the loops
/// over its carried axes, or those over a scatter's terms. All but the bands must be serial.
pub fn ordered_loops(scheduled: &ScheduledFunc, stage: TensorId) -> Vec<Loop> {
    let nest = &scheduled.nests[stage.0];
    let (outer, own): (Vec<Loop>, Vec<Loop>) =
        nest.loops.iter().partition(|&&each| nest.is_staggering(each));
    match recurrence(scheduled, stage) {
        None => own.into_iter().filter(|&each| !is_free(scheduled, stage, each)).collect(),
        Some(Recurrence { carried, .. }) => {
            let over = |axis| own.iter().find(|&&it| axes_of(scheduled, stage, it).contains(&axis));
            outer.iter().chain(carried.iter().filter_map(|it| over(it.axis))).copied().collect()
        }
    }
}

/// Checks the rounds and the bands among the loops that are not free, and returns the others. An
/// element that those others do not reach was computed in an earlier round.
fn within_a_band<'a>(
    scheduled: &ScheduledFunc,
    stage: TensorId,
    bound: &'a [Loop],
) -> Result<&'a [Loop], Refusal> {
    let nest = &scheduled.nests[stage.0];
    let Some(Stagger { round, .. }) = nest.stagger else { return Ok(bound) };
    let (outer, own) = bound.split_at(bound.iter().filter(|&&it| nest.is_staggering(it)).count());
    let is_in_place = |(at, each): (usize, &Loop)| match each.kind {
        LoopKind::Serial if each.var == round => at == 0,
        LoopKind::Serial | LoopKind::Parallel => each.var != round && nest.is_staggering(*each),
        _ => false,
    };
    match outer.iter().enumerate().all(is_in_place) {
        true => Ok(own),
        false => Err("its rounds must be serial and around its bands, and its bands serial or \
            parallel and around its steps"
            .into()),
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
    let recurrence = recurrence(scheduled, stage);
    let is_bound =
        |each: &Loop| each.reduces || !is_free_of(recurrence.as_ref(), scheduled, stage, *each);
    let loops = Vec::from_iter(loops.iter().copied().filter(is_bound));
    let loops = within_a_band(scheduled, stage, &loops)?;
    let mut bound = loops.iter();
    let Some(recurrence) = recurrence else {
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
    let Some(&first) = loops.iter().find(|&&each| !is_level(each)) else {
        // A band of one position, or a run of one step, reads only what earlier rounds computed.
        let is_staggered = scheduled.nests[stage.0].stagger.is_some();
        return if is_staggered { Ok(()) } else { Err("an element would read itself".into()) };
    };
    let name = &scheduled.names[first.var.0];
    let along = match axes_of(scheduled, stage, first)[..] {
        [axis] if !first.reduces => offsets[axis].map(|offset| (axis, offset)),
        _ => None,
    };
    let (axis, offset) = along.ok_or_else(|| {
        format!("{name} must be inside the loop that makes the recurrence's steps")
    })?;
    let value = &scheduled.nests[stage.0].axes[axis];
    let why = match value.stride(first.var) {
        _ if loops.iter().filter(|each| value.uses(each.var)).count() > 1 => "cannot be split",
        _ if first.kind != LoopKind::Serial => "must be serial",
        Some(stride) if stride * offset < 0 => return Ok(()),
        _ => "runs the wrong way for a read",
    };
    Err(format!("{name} makes the recurrence's steps, and {why}"))
}
