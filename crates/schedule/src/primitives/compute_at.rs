//! Computes a stage inside a loop that encloses all its readers, in scratch memory.
//!
//! ```text
//! for i < 66: T[i] = ..                        for j.0 < 8:
//! for j.0 < 8: for j.1 < 8:            =>          for i < 10: T[i] = .. at 8*j.0 + i
//!     Y[j] = T[j] + T[j + 2]                       for j.1 < 8: Y[j] = T[j.1] + T[j.1 + 2]
//! ```

use tunesmith_ir::{Index, Interval, TensorId, Var};

use crate::scheduled_func::{Attachment, LoopGuard, Refusal, ScheduledFunc, range_tests};

/// Attaches the stage at the consumer's loop `name`, or else just before its outermost loop.
pub fn attach(
    scheduled: &mut ScheduledFunc,
    stage: TensorId,
    consumer: &str,
    name: Option<&str>,
) -> Result<(), Refusal> {
    let consumer = scheduled.find_stage(consumer)?;
    let depth = name.map_or(Ok(0), |name| scheduled.find_loop(consumer, name).map(|at| at + 1))?;
    check(scheduled, stage, consumer, depth)?;
    let mut around = scheduled.enclosing_loops(consumer);
    around.truncate(around.len() - scheduled.nests[consumer.0].loops.len() + depth);
    let around: Vec<Var> = around.iter().map(|each| each.var).collect();
    let whole = scheduled.func.tensor(stage).shape.clone();
    let (origin, shape): (Vec<_>, Vec<_>) =
        (0..whole.len()).map(|axis| region(scheduled, stage, axis, &around)).unzip();

    let mut nest = scheduled.default_nest(stage, &shape);
    for ((axis, start), extent) in nest.axes.iter_mut().zip(&origin).zip(whole) {
        axis.add_scaled(start, 1);
        let tests = range_tests(axis, extent);
        let open = tests.into_iter().filter(|test| test.bounds(&scheduled.ranges).lo < 0);
        nest.guards.extend(open.map(|test| LoopGuard { test, reduces: false }));
    }
    nest.attachment = Some(Attachment { consumer, depth, origin, shape });
    scheduled.nests[stage.0] = nest;
    Ok(())
}

fn check(
    scheduled: &ScheduledFunc,
    stage: TensorId,
    consumer: TensorId,
    depth: usize,
) -> Result<(), Refusal> {
    scheduled.require_untouched(stage)?;
    let name = scheduled.name(stage);
    if scheduled.func.outputs.contains(&stage) {
        return Err(format!("{name} is an output, so all of it must be kept"));
    }
    if scheduled.readers(stage).next().is_none() {
        return Err(format!("nothing reads {name}"));
    }
    let constants = scheduled.constants();
    if constants[stage.0] && !constants[consumer.0] {
        return Err(format!("{name} is constant, so it is computed once, at load"));
    }
    let is_inside = |reader: &TensorId| {
        let next = |at: &&Attachment| scheduled.nests[at.consumer.0].attachment.as_ref();
        let mut attachments =
            std::iter::successors(scheduled.nests[reader.0].attachment.as_ref(), next);
        *reader == consumer || attachments.any(|at| at.consumer == consumer && at.depth >= depth)
    };
    match scheduled.readers(stage).find(|reader| !is_inside(reader)) {
        Some(reader) => Err(format!("{} reads {name} outside that loop", scheduled.name(reader))),
        None => Ok(()),
    }
}

/// Bounds inference for one axis: the start and the length of what is read of a tensor during one
/// iteration of the loops `around`.
fn region(
    scheduled: &ScheduledFunc,
    tensor: TensorId,
    axis: usize,
    around: &[Var],
) -> (Index, i64) {
    let mut spans: Vec<(Index, Interval)> = Vec::new();
    for reader in scheduled.readers(tensor) {
        for read in scheduled.stage(reader).body.reads().iter().filter(|r| r.tensor == tensor) {
            let subscript = scheduled.in_loops(reader, &read.subscripts[axis]);
            let (inner, outer) = subscript.partition(|var| !around.contains(&var));
            let span = (inner + outer.constant()).bounds(&scheduled.ranges);
            spans.push((outer.without_constant(), span));
        }
    }
    let (outer, whole) = (&spans[0].0, scheduled.func.tensor(tensor).shape[axis]);
    let span = spans.iter().fold(spans[0].1, |hull, &(_, span)| hull.hull(span));
    match spans.iter().all(|(start, _)| start == outer) && span.count() < whole {
        true => (outer.clone() + span.lo, span.count()),
        false => (0.into(), whole),
    }
}
