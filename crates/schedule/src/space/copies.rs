//! Schedules the stages that move data: the layout that suits their reader, and their loops.

use std::cmp::Reverse;

use tunesmith_cost::SHORT_STRIDE;
use tunesmith_ir::outline::{Loop, LoopKind};
use tunesmith_ir::{Atom, DType, Expr, Index, Layout, Piece, Shape, TensorId, Var};

use super::dimensions;
use super::sketch::{Sketch, SketchPurpose, non_unit};
use crate::Primitive;
use crate::narrow::check_lanes;

/// A few dozen work items keep the threads even, and more would only cost time to hand out.
const ITEMS_PER_THREAD: i64 = 16;

/// Which side of a copy goes through memory in order.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum CopyOrder {
    Writes,
    Reads,
}

/// How far a packed layout departs from the order in which it is read.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Streams {
    /// The layout follows the reader exactly, as one sequential stream.
    One,
    /// What is contiguous in the source stays so, and the copy needs no transposition. A reader
    /// that broadcasts elements copes well with the few streams that result.
    OfSource,
    /// One stream for each accumulator. Memory serves several streams faster than one.
    OfTile,
}

/// Lays a tensor out in the order in which its reader's loops first reach its elements.
pub fn follow_reader(
    sketch: &mut Sketch,
    tensor: TensorId,
    reader: TensorId,
    streams: Streams,
) -> Option<()> {
    let scheduled = &sketch.scheduled;
    let mut loops = scheduled.enclosing_loops(reader);
    let is_around =
        |each: &Loop| !each.reduces && matches!(each.kind, LoopKind::Serial | LoopKind::Parallel);
    let tile_start = loops.iter().rposition(|each| each.extent > 1 && is_around(each));
    if streams == Streams::OfTile {
        let tile = &mut loops[tile_start.map_or(0, |at| at + 1)..];
        tile.sort_by_key(|each| each.reduces || each.kind != LoopKind::Unrolled);
    }
    let read =
        scheduled.stage(reader).body.reads().into_iter().find(|read| read.tensor == tensor)?;
    let subscripts: Vec<_> =
        read.subscripts.iter().map(|at| scheduled.in_loops(reader, at)).collect();
    // The terms of a dot product stay innermost, however other loops move.
    let depth = |var: Var| {
        let at = loops.iter().position(|each| each.var == var)?;
        Some(if loops[at].kind == LoopKind::Dot { at + 2 * loops.len() } else { at })
    };

    let mut pieces = Vec::new();
    for (axis, subscript) in scheduled.stored_subscripts(tensor, &subscripts).iter().enumerate() {
        let blocks = subscript.terms().iter().map(|(atom, step)| match atom {
            Atom::Var(var) => Some((depth(*var), Piece { axis, step: *step })),
            _ => None,
        });
        // Only the parts of one split axis are sure to nest like blocks.
        let is_split = read.subscripts[axis].as_var().is_some() && subscript.constant() == 0;
        match blocks.collect::<Option<Vec<_>>>().filter(|blocks| is_split && steps_nest(blocks)) {
            Some(blocks) => pieces.extend(blocks),
            None => {
                let mut innermost = None;
                subscript.for_each_var(|var| innermost = innermost.max(depth(var)));
                pieces.push((innermost, Piece { axis, step: 1 }));
            }
        }
    }
    let is_in_lanes = |each: &Loop| {
        each.kind == LoopKind::Vector && subscripts.iter().any(|at| at.uses(each.var))
    };
    if streams == Streams::OfSource && !loops.iter().any(is_in_lanes) {
        let axis = contiguous_axis(sketch, tensor);
        for (depth, piece) in &mut pieces {
            if Some(piece.axis) == axis && *depth > tile_start {
                *depth = depth.map(|depth| depth + loops.len());
            }
        }
    }
    pieces.sort_by_key(|&(depth, _)| depth);
    pieces.dedup_by(|(_, inner), (_, outer)| {
        // Neighbouring pieces of one axis lie in memory as one piece would.
        let merges = inner.axis == outer.axis && inner.step < outer.step;
        outer.step = if merges { inner.step } else { outer.step };
        merges
    });
    sketch.apply(
        tensor,
        Primitive::Layout(Layout(pieces.into_iter().map(|(_, piece)| piece).collect())),
    )
}

/// Whether each step is a multiple of the next smaller one, down to 1.
fn steps_nest(blocks: &[(Option<usize>, Piece)]) -> bool {
    let pieces = blocks.iter().map(|(_, piece)| Piece { axis: 0, step: piece.step });
    blocks.iter().all(|(_, piece)| piece.step > 0) && Layout(pieces.collect()).check(1).is_ok()
}

/// The longest axis of a copy along which its source is contiguous, or nearly.
fn contiguous_axis(sketch: &Sketch, copy: TensorId) -> Option<usize> {
    let (scheduled, stage) = (&sketch.scheduled, sketch.scheduled.stage(copy));
    let (read, shape) = (*stage.body.reads().first()?, scheduled.stored_shape(copy).typical());
    let is_running =
        |piece: &&Piece| piece.step < scheduled.stored_shape(read.tensor)[piece.axis].typical();
    let innermost =
        &read.subscripts[scheduled.layouts[read.tensor.0].0.iter().rfind(is_running)?.axis];
    (0..shape.len()).filter(|&axis| innermost.uses(Var(axis))).max_by_key(|&axis| shape[axis])
}

/// Schedules a light stage to go through memory in order, a vector at a time. Where its source
/// runs the other way it goes a square at a time, which lowering transposes in registers.
pub fn arrange(sketch: &mut Sketch, stage: TensorId, order: CopyOrder) -> Option<()> {
    if sketch.purpose == SketchPurpose::Estimate && sketch.scheduled.constants()[stage.0] {
        return Some(());
    }
    let mut unrolled = split_at_blocks(sketch, stage)?;
    let groups = dimensions::merged(&sketch.scheduled, stage);
    let mut loops = dimensions::fuse(sketch, stage, &groups)?;
    loops.retain(|each| !unrolled.contains(each));
    let (reductions, mut outputs): (Vec<_>, Vec<_>) = loops.iter().partition(|each| each.reduces);

    let (scheduled, lanes) = (&sketch.scheduled, sketch.target.isa.lanes());
    let (body, written) = (&scheduled.stage(stage).body, scheduled.write_offset(stage));
    let read = body.reads().first().map_or(written.clone(), |r| scheduled.read_offset(stage, r));
    let stride = |index: &Index, each: &Loop| tunesmith_cost::usual_stride(index, each.var) as i64;
    let in_order = if order == CopyOrder::Writes { &written } else { &read };
    outputs.sort_by_key(|each| Reverse((stride(in_order, each), stride(&written, each))));

    let fits_lanes = |each: &Loop| {
        let (tensors, axes) = (&scheduled.func.tensors, &scheduled.nests[stage.0].axes);
        let mut moved = (0..axes.len()).filter(|&axis| axes[axis].uses(each.var));
        !matches!(tensors[stage.0].dtype, DType::I64 | DType::Bool)
            && moved.all(|axis| check_lanes(body, Var(axis), tensors))
    };
    let along = outputs.iter().position(|each| stride(&written, each) == 1 && fits_lanes(each));
    let dtype = scheduled.func.tensor(stage).dtype;
    let is_strided =
        along.is_some_and(|at| stride(&read, &outputs[at]) > SHORT_STRIDE) && !dtype.is_narrow();
    let across = (0..outputs.len()).filter(|&at| is_strided && stride(&read, &outputs[at]) == 1);
    let across = across.max_by_key(|&at| outputs[at].extent).filter(|_| unrolled.is_empty());

    // Narrow elements move a word in each lane: the last loop, or a part of it.
    let per_word =
        if dtype.is_narrow() && dtype != DType::F16 { 4 / dtype.bytes() as i64 } else { 1 };
    let mut along = along;
    if let Some(at) = along.filter(|_| per_word > 1 && unrolled.is_empty()) {
        let (run, is_copy) = (outputs[at].extent, matches!(body, Expr::Read(_)));
        let next =
            outputs.iter().position(|each| stride(&written, each) == run && fits_lanes(each));
        if per_word % run == 0 && next.is_some() {
            unrolled.push(outputs[at]);
            (outputs[at].extent, along) = (1, next);
        } else if is_copy && stride(&read, &outputs[at]) == 1 && run >= per_word * lanes {
            let parts = sketch.split(stage, outputs[at], &[per_word])?;
            outputs[at] = parts[0];
            unrolled.push(parts[1]);
        }
    }
    let mut vector = Vec::new();
    for (at, inner) in [(across, &mut unrolled), (along, &mut vector)] {
        if let Some(at) = at {
            let parts = sketch.split(stage, outputs[at], &[lanes.min(outputs[at].extent)])?;
            outputs[at] = parts[0];
            inner.push(parts[1]);
        }
    }
    let (outputs, wanted) = (non_unit(&outputs), ITEMS_PER_THREAD * sketch.target.threads as i64);
    let shared = outputs.iter().scan(1, |items, each| {
        let is_wanted = *items < wanted;
        *items *= each.extent;
        is_wanted.then_some(())
    });
    let (outer, inner) = outputs.split_at(shared.count().min(outputs.len().saturating_sub(1)));
    sketch.arrange(
        stage,
        &[
            (sketch.outermost_kind(stage), outer),
            (LoopKind::Serial, inner),
            (LoopKind::Serial, &reductions),
            (LoopKind::Unrolled, &unrolled),
            (LoopKind::Vector, &vector),
        ],
    )
}

/// Splits each axis where the blocks of either side's layout begin. Returns the loops that index
/// a literal table, which must be unrolled for the table to fold away.
fn split_at_blocks(sketch: &mut Sketch, stage: TensorId) -> Option<Vec<Loop>> {
    let mut in_tables = Vec::new();
    sketch.scheduled.stage(stage).body.visit(&mut |node| {
        if let Expr::Table(_, index) = node {
            in_tables.extend(index.terms().iter().map(|(atom, _)| atom.clone()));
        }
    });
    let (rank, mut unrolled) = (sketch.scheduled.func.tensor(stage).shape.len(), Vec::new());
    for (position, whole) in sketch.loops(stage).to_vec().into_iter().enumerate() {
        let axes = &sketch.scheduled.nests[stage.0].axes;
        let is_along = |var: Var| axes[var.0].uses(whole.var);
        match in_tables.iter().find(|atom| atom.any_var(&mut |var| is_along(var))) {
            Some(&Atom::Div(_, size)) => unrolled.push(sketch.split(stage, whole, &[size])?[0]),
            Some(_) => unrolled.push(whole),
            None if position < rank => {
                let steps = block_steps(sketch, stage, position, whole.extent);
                let inner: Vec<i64> = steps.windows(2).map(|pair| pair[0] / pair[1]).collect();
                sketch.split(stage, whole, &inner)?;
            }
            None => {}
        }
    }
    Some(non_unit(&unrolled))
}

/// The block sizes along one axis of a copy, largest first: those of its layout, and those of its
/// source's layout that nest with them.
fn block_steps(sketch: &Sketch, stage: TensorId, axis: usize, extent: i64) -> Vec<i64> {
    let scheduled = &sketch.scheduled;
    let mut steps = scheduled.layouts[stage.0].steps(axis);
    for read in scheduled.stage(stage).body.reads().into_iter().take(1) {
        for piece in &scheduled.layouts[read.tensor.0].0 {
            let fits = |step: &i64| step % piece.step == 0 || piece.step % step == 0;
            if read.subscripts[piece.axis].as_var() == Some(Var(axis)) && steps.iter().all(fits) {
                steps.push(piece.step);
            }
        }
    }
    steps.retain(|&step| step < extent);
    steps.sort_unstable_by_key(|&step| Reverse(step));
    steps.dedup();
    steps
}
