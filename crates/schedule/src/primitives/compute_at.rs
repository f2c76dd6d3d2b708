//! Computes a stage inside a loop that encloses all its readers, in scratch memory.
//!
//! ```text
//! for i < 66: T[i] = ..                        for j.0 < 8:
//! for j.0 < 8: for j.1 < 8:            =>          for i < 10: T[i] = .. at 8*j.0 + i
//!     Y[j] = T[j] + T[j + 2]                       for j.1 < 8: Y[j] = T[j.1] + T[j.1 + 2]
//! ```
//!
//! A recurrence that is computed inside its reader's loop over its steps *slides*: it makes one step
//! in each iteration, and keeps only those that it will read again.

use tunesmith_ir::outline::{Loop, LoopKind};
use tunesmith_ir::{Expr, Index, Read, Recurrence, Shape, Size, TensorId};

use crate::scheduled_func::{Attachment, Fold, LoopGuard, Refusal, ScheduledFunc, range_tests};

/// An open region gets room for its largest size if that is within these limits, on one axis and in
/// all. Its strides are then fixed.
const MAX_PADDED_EXTENT: i64 = 1024;
const MAX_PADDED_ELEMENTS: i64 = 1 << 21;

/// Attaches the stage inside the consumer's `depth` outermost loops.
pub fn attach(
    scheduled: &mut ScheduledFunc,
    stage: TensorId,
    consumer: TensorId,
    depth: usize,
) -> Result<(), Refusal> {
    let reads = reads_of(scheduled, stage);
    check(scheduled, stage, &reads, consumer, depth)?;
    let mut around = scheduled.enclosing_loops(consumer);
    around.truncate(around.len() - scheduled.nests[consumer.0].loops.len() + depth);
    let whole = scheduled.func.tensor(stage).shape.clone();
    let mut regions =
        Vec::from_iter((0..whole.len()).map(|axis| region(scheduled, &reads, axis, &around)));
    let mut fold = None;
    if let Some(recurrence) = scheduled.stage(stage).recurrence() {
        let innermost = around.last().copied().filter(|_| depth > 0);
        let slides =
            innermost.is_some_and(|each| slides(scheduled, &recurrence, &regions, &whole, each));
        fold = slides.then(|| (recurrence.carried[0].axis, recurrence.history() + 1));
        let is_whole =
            |&axis: &usize| !recurrence.is_free(axis) && fold.is_none_or(|(it, _)| it != axis);
        (0..whole.len()).filter(is_whole).for_each(|axis| regions[axis] = (0.into(), whole[axis]));
    }
    let (mut origin, shape): (Vec<_>, Vec<_>) = regions.into_iter().unzip();

    let mut nest = scheduled.default_nest(stage, &shape);
    for ((axis, start), extent) in nest.axes.iter_mut().zip(&origin).zip(whole) {
        axis.add_scaled(start, 1);
        if axis.is_below(extent, &scheduled.ranges) {
            continue;
        }
        let tests = range_tests(axis, extent);
        let open = tests.into_iter().filter(|test| test.bounds(&scheduled.ranges).lo < 0);
        nest.guards.extend(open.map(|test| LoopGuard { test, reduces: false }));
    }
    let shape = padded(shape);
    nest.fold = fold.map(|(axis, length)| {
        let mut shape = shape.clone();
        (origin[axis], shape[axis]) = (0.into(), length.into());
        Fold { axis, shape, slides: true }
    });
    nest.attachment = Some(Attachment { consumer, depth, origin, shape });
    scheduled.nests[stage.0] = nest;
    Ok(())
}

/// Whether each iteration of the loop reads the next step of the recurrence, from its first to its
/// last, and the same part of it.
fn slides(
    scheduled: &ScheduledFunc,
    recurrence: &Recurrence,
    regions: &[(Index, Size)],
    whole: &[Size],
    each: Loop,
) -> bool {
    let (carried, step) = (recurrence.carried[0], Index::from(each.var));
    let step = if carried.is_backwards { -step + (whole[carried.axis] - 1) } else { step };
    let stays = |axis: usize| !recurrence.is_free(axis) || !regions[axis].0.uses(each.var);
    each.kind == LoopKind::Serial
        && scheduled.extent(each) == whole[carried.axis]
        && regions[carried.axis] == (step, 1.into())
        && (0..whole.len()).all(stays)
}

fn padded(shape: Vec<Size>) -> Vec<Size> {
    let pad =
        |&size: &Size| if size.most() <= MAX_PADDED_EXTENT { size.most().into() } else { size };
    let padded = shape.is_open().then(|| Vec::from_iter(shape.iter().map(pad)));
    padded.filter(|padded| padded.elements().typical() <= MAX_PADDED_ELEMENTS).unwrap_or(shape)
}

/// Every read of a tensor by another stage, after the stage that makes it.
fn reads_of(scheduled: &ScheduledFunc, tensor: TensorId) -> Vec<(TensorId, &Read)> {
    let mut reads = Vec::new();
    for stage in scheduled.func.stages.iter().filter(|stage| stage.output != tensor) {
        stage.body.visit(&mut |node| match node {
            Expr::Read(read) if read.tensor == tensor => reads.push((stage.output, read)),
            _ => {}
        });
    }
    reads
}

fn check(
    scheduled: &ScheduledFunc,
    stage: TensorId,
    reads: &[(TensorId, &Read)],
    consumer: TensorId,
    depth: usize,
) -> Result<(), Refusal> {
    scheduled.require_untouched(stage)?;
    let name = scheduled.name(stage);
    if scheduled.func.outputs.contains(&stage) {
        return Err(format!("{name} is an output, so all of it must be kept"));
    }
    if reads.is_empty() {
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
    match reads.iter().map(|&(reader, _)| reader).find(|reader| !is_inside(reader)) {
        Some(reader) => Err(format!("{} reads {name} outside that loop", scheduled.name(reader))),
        None => Ok(()),
    }
}

/// Bounds inference for one axis: the start and the length of what the reads touch during one
/// iteration of the loops `around`.
fn region(
    scheduled: &ScheduledFunc,
    reads: &[(TensorId, &Read)],
    axis: usize,
    around: &[Loop],
) -> (Index, Size) {
    let mut spans = reads.iter().map(|&(reader, read)| {
        let subscript = scheduled.in_loops(reader, &read.subscripts[axis]);
        let (inner, outer) = subscript.partition(|var| around.iter().all(|each| each.var != var));
        let shift = outer.constant();
        (outer - shift, (inner + shift).span(&scheduled.ranges))
    });
    let (outer, first) = spans.next().expect("something reads the tensor");
    let span = spans.try_fold(first, |[lo, hi], (start, span)| {
        (start == outer).then(|| [lo.min(span[0]), hi.max(span[1])])
    });
    let whole = scheduled.func.tensor(reads[0].1.tensor).shape[axis];
    match span.filter(|&[lo, hi]| !whole.is_at_most(hi - lo + 1)) {
        Some([lo, hi]) => (outer + lo, hi - lo + 1),
        None => (0.into(), whole),
    }
}
