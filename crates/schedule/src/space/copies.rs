//! Packed copies: the layout that suits their reader, and the loops that fill them.

use tunesmith_ir::outline::{Loop, LoopKind};
use tunesmith_ir::{Atom, Expr, Layout, Piece, TensorId, Var};

use super::sketch::{Sketch, ceil_div, running};
use crate::Primitive;
use crate::narrow::check_lanes;

/// Lays a tensor out in the order in which its reader's loops first reach its elements.
pub fn follow_reader(sketch: &mut Sketch, tensor: TensorId, reader: TensorId) -> Option<()> {
    let program = &sketch.program;
    let loops = program.enclosing_loops(reader);
    let read = program.stage(reader).body.reads().into_iter().find(|read| read.tensor == tensor)?;
    let subscripts: Vec<_> =
        read.subscripts.iter().map(|at| program.in_loops(reader, at)).collect();
    let depth = |var: Var| loops.iter().position(|each| each.var == var);

    let mut pieces = Vec::new();
    for (axis, subscript) in program.stored_subscripts(tensor, &subscripts).iter().enumerate() {
        let blocks = subscript.terms().iter().map(|(atom, step)| match atom {
            Atom::Var(var) => Some((depth(*var), Piece { axis, step: *step })),
            _ => None,
        });
        // Only the parts of one split axis are sure to nest like blocks.
        let is_split = read.subscripts[axis].as_var().is_some() && subscript.constant() == 0;
        match blocks.collect::<Option<Vec<_>>>().filter(|blocks| is_split && nest(blocks)) {
            Some(blocks) => pieces.extend(blocks),
            None => {
                let mut innermost = None;
                subscript.for_each_var(|var| innermost = innermost.max(depth(var)));
                pieces.push((innermost, Piece { axis, step: 1 }));
            }
        }
    }
    pieces.sort_by_key(|piece| piece.0);
    pieces.dedup_by(|inner, outer| {
        // Neighbouring pieces of one axis lie in memory as one piece would.
        let merges = inner.1.axis == outer.1.axis && inner.1.step < outer.1.step;
        outer.1.step = if merges { inner.1.step } else { outer.1.step };
        merges
    });
    sketch.apply(tensor, Primitive::Layout(Layout(pieces.into_iter().map(|p| p.1).collect())))
}

/// Whether each step is a multiple of the next smaller one, down to 1.
fn nest(blocks: &[(Option<usize>, Piece)]) -> bool {
    let pieces = blocks.iter().map(|block| Piece { axis: 0, step: block.1.step });
    blocks.iter().all(|block| block.1.step > 0) && Layout(pieces.collect()).check(1).is_ok()
}

/// Schedules a light stage to write its output in memory order, a vector at a time.
/// Axes that index a literal table are unrolled, so that the table folds away.
pub fn write_in_order(sketch: &mut Sketch, stage: TensorId) -> Option<()> {
    let (layout, loops) = (sketch.program.layouts[stage.0].clone(), sketch.loops(stage).to_vec());
    let body = &sketch.program.stage(stage).body;
    let mut in_tables = Vec::new();
    body.visit(&mut |node| {
        if let Expr::Table(_, index) = node {
            index.for_each_var(|var| {
                in_tables.push(sketch.program.nests[stage.0].axes[var.0].clone())
            });
        }
    });
    let is_unrolled = |each: &Loop| in_tables.iter().any(|axis| axis.uses(each.var));
    let rank = sketch.program.func.tensor(stage).shape.len();
    let tensors = &sketch.program.func.tensors;
    let fits_lanes =
        |axis| tensors[stage.0].dtype.bytes() == 4 && check_lanes(body, Var(axis), tensors);
    let last = layout.0.iter().rfind(|piece| piece.step < loops[piece.axis].extent);
    let lane_axis =
        last.map(|piece| piece.axis).filter(|&axis| fits_lanes(axis) && !is_unrolled(&loops[axis]));

    let (mut placed, mut vector) = (Vec::new(), Vec::new());
    for (axis, &whole) in loops[..rank].iter().enumerate().filter(|each| !is_unrolled(each.1)) {
        let mut steps = layout.steps(axis);
        steps.retain(|&step| step < whole.extent);
        let inner: Vec<i64> = steps.windows(2).map(|pair| pair[0] / pair[1]).collect();
        for (step, mut part) in steps.into_iter().zip(sketch.split(stage, whole, &inner)?) {
            if step == 1 && lane_axis == Some(axis) {
                let lanes = sketch.target.isa.lanes().min(part.extent);
                let parts = sketch.split(stage, part, &[lanes])?;
                (part, vector) = (parts[0], vec![parts[1]]);
            }
            placed.push((layout.0.iter().position(|piece| *piece == Piece { axis, step }), part));
        }
    }
    placed.sort_by_key(|part| part.0);
    let ordered = running(&placed.into_iter().map(|part| part.1).collect::<Vec<_>>());

    // A few dozen work items keep the threads even, and more would only cost time to hand out.
    let wanted = 16 * sketch.target.threads as i64;
    let shared = ordered.iter().scan(1, |items, each| {
        let is_wanted = ceil_div(wanted, *items) > 1;
        *items *= each.extent;
        is_wanted.then_some(())
    });
    let (outer, inner) = ordered.split_at(shared.count().min(ordered.len().saturating_sub(1)));
    let (unrolled, reductions): (Vec<_>, Vec<_>) = loops
        .iter()
        .filter(|each| each.reduces || is_unrolled(each))
        .partition(|each| is_unrolled(each));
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
