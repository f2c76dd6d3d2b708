//! Operators that take any number of inputs, or give any number of outputs.
//!
//! Compiling a stage takes more than linear time in the tensors that it reads, and so does running
//! one that chooses among them. So a *wide* node becomes a tree of small stages, which share a few
//! tasks. Its pieces are joined or cut along the outermost axis, where they need no kernel at all.

use tunesmith_ir::{BinaryOp, DType, Expr, Index, Scalar, TensorId, Var};

use super::elementwise::aligned;
use super::terms::{float, index, lt, select};
use crate::axes::{Axes, TensorRef, axis_position};
use crate::error::{Result, refuse, require};
use crate::op_call::{OpCall, OpOutput};

/// A node with more pieces than this is wide.
const MOST_PIECES: usize = 32;

/// The most tensors that a stage of a wide node reads.
const FAN_IN: usize = 16;

/// An operand that may be one of the node's own stages.
struct Piece {
    id: TensorId,
    dtype: DType,
    shape: Vec<i64>,
}

impl Piece {
    fn of(TensorRef { id, dtype, shape }: TensorRef) -> Self {
        Self { id, dtype, shape: shape.to_vec() }
    }

    fn define(call: &mut OpCall, name: &str, (axes, body): (Axes, Expr)) -> Result<Self> {
        let (shape, id) = (axes.shape(), call.stage(name, axes, body)?);
        Ok(Self { id, dtype: call.dtype_of(id), shape })
    }

    fn operand(&self) -> TensorRef<'_> {
        TensorRef { id: self.id, dtype: self.dtype, shape: &self.shape }
    }
}

/// Merges neighbours, level by level, until one stage can read all that are left.
fn merge_down(
    call: &mut OpCall,
    mut pieces: Vec<Piece>,
    merge: impl Fn(&[Piece]) -> Result<(Axes, Expr)>,
) -> Result<(Axes, Expr)> {
    let mut count = 0;
    while pieces.len() > FAN_IN {
        let groups = pieces.chunks(FAN_IN).map(|group| {
            count += 1;
            Piece::define(call, &format!("Group{count}"), merge(group)?)
        });
        pieces = groups.collect::<Result<_>>()?;
    }
    merge(&pieces)
}

/// The pieces' elements, combined in a balanced tree.
fn combined(op: BinaryOp, pieces: &[Piece]) -> Result<(Axes, Expr)> {
    fn tree(op: BinaryOp, terms: &[Expr]) -> Expr {
        match terms.split_at(terms.len().div_ceil(2)) {
            ([only], []) => only.clone(),
            (low, high) => Expr::binary(op, tree(op, low), tree(op, high)),
        }
    }
    let (axes, terms) = aligned(&Vec::from_iter(pieces.iter().map(Piece::operand)))?;
    Ok((axes, tree(op, &terms)))
}

fn combine(call: &mut OpCall, op: BinaryOp, finish: impl FnOnce(Expr) -> Expr) -> Result<OpOutput> {
    let dtype = call.input(0, "X0")?.dtype;
    let operands = (0..call.node.input.len()).map(|at| call.typed(at, &format!("X{at}"), dtype));
    let pieces = operands.map(|operand| operand.map(Piece::of)).collect::<Result<Vec<_>>>()?;
    if pieces.len() <= MOST_PIECES {
        let (axes, body) = combined(op, &pieces)?;
        return call.result(axes, finish(body));
    }
    let (axes, body) = merge_down(call, pieces, |group| combined(op, group))?;
    Ok(OpOutput::Stages(vec![call.stage("Y", axes, finish(body))?]))
}

pub fn variadic(call: &mut OpCall, op: BinaryOp) -> Result<OpOutput> {
    combine(call, op, |total| total)
}

pub fn mean(call: &mut OpCall) -> Result<OpOutput> {
    let count = float(call.node.input.len() as f32);
    combine(call, BinaryOp::Add, |total| total / count)
}

pub fn concat(call: &mut OpCall) -> Result<OpOutput> {
    let first = call.input(0, "X0")?;
    let Some(axis) = call.int("axis")? else { refuse!("attribute `axis` is missing") };
    let axis = axis_position(axis, first.shape.len())?;
    let across =
        |shape: &[i64]| (shape.get(..axis).map(Vec::from), shape.get(axis + 1..).map(Vec::from));

    let mut parts = Vec::new();
    for position in 0..call.node.input.len() {
        let name = format!("X{position}");
        let shape = &call.input(position, &name)?.shape;
        let agree = across(shape) == across(&first.shape);
        require!(agree, "shapes {:?} and {shape:?} cannot be joined on axis {axis}", first.shape);
        if shape[axis] > 0 {
            parts.push(call.typed(position, &name, first.dtype)?);
        }
    }
    if parts.is_empty() { Ok(OpOutput::Input(0)) } else { join(call, &parts, axis) }
}

/// One part or more, whose shapes differ only along `axis`, one after another.
pub fn join(call: &mut OpCall, parts: &[TensorRef], axis: usize) -> Result<OpOutput> {
    let mut pieces: Vec<_> = parts.iter().copied().map(Piece::of).collect();
    if pieces.len() <= MOST_PIECES {
        let (axes, body) = side_by_side(&pieces, axis)?;
        return call.result(axes, body);
    }
    let outer = outermost(parts[0].shape, axis);
    // These copies fuse with what computes the parts. They are made even where nothing moves, as is
    // the last one, since a model's inputs and outputs can neither lie in a value nor hold one.
    for (number, piece) in pieces.iter_mut().enumerate() {
        *piece = Piece::define(call, &format!("Part{number}"), moved(piece, axis, outer))?;
    }
    let whole = merge_down(call, pieces, |group| side_by_side(group, outer))?;
    let whole = Piece::define(call, "Whole", whole)?;
    Ok(OpOutput::Stages(vec![Piece::define(call, "Y", moved(&whole, outer, axis))?.id]))
}

/// The stretches of `x` with these sizes along `axis`, from its start.
pub fn cut(call: &mut OpCall, x: TensorRef, axis: usize, sizes: &[i64]) -> Result<Vec<TensorId>> {
    // Otherwise each part would have its offset in it, and so be a task of its own.
    let is_wide = sizes.len() > MOST_PIECES;
    let (mut whole, along) = (Piece::of(x), if is_wide { outermost(x.shape, axis) } else { axis });
    if is_wide {
        whole = Piece::define(call, "Whole", moved(&whole, axis, along))?;
    }
    let (mut start, mut parts) = (0, Vec::new());
    for (number, &size) in sizes.iter().enumerate() {
        let mut shape = whole.shape.clone();
        shape[along] = size;
        let axes = Axes::new(&shape);
        let body = whole.operand().at(axes.point_with(along, Index::from(Var(along)) + start));
        let mut part = Piece::define(call, &format!("Part{number}"), (axes, body))?;
        if is_wide {
            part = Piece::define(call, &format!("Y{number}"), moved(&part, along, axis))?;
        }
        parts.push(part.id);
        start += size;
    }
    Ok(parts)
}

fn side_by_side(pieces: &[Piece], axis: usize) -> Result<(Axes, Expr)> {
    let (mut parts, mut shape) = (Vec::new(), pieces[0].shape.clone());
    shape[axis] = 0;
    for piece in pieces {
        parts.push((shape[axis], piece.operand()));
        shape[axis] = shape[axis].saturating_add(piece.shape[axis]);
    }
    let axes = Axes::checked(&shape)?;
    let body = choose_part(&parts, axis, &axes);
    Ok((axes, body))
}

/// Where `axis` has to be for the parts along it to be whole stretches of memory.
fn outermost(shape: &[i64], axis: usize) -> usize {
    if shape[..axis].iter().all(|&size| size == 1) { axis } else { 0 }
}

/// A copy with one axis in another place.
fn moved(piece: &Piece, from: usize, to: usize) -> (Axes, Expr) {
    let mut shape = piece.shape.clone();
    let size = shape.remove(from);
    shape.insert(to, size);
    let axes = Axes::new(&shape);
    let mut subscripts = axes.point_without(to);
    subscripts.insert(from, Var(to).into());
    (axes, piece.operand().at(subscripts))
}

/// A binary search among operands, each given with where it starts along `axis`.
pub fn choose_part(parts: &[(i64, TensorRef)], axis: usize, axes: &Axes) -> Expr {
    let mut point = axes.point();
    if let [(start, part)] = *parts {
        point[axis] = Index::from(Var(axis)) - start;
        return part.at_or(point, Scalar::from_int(part.dtype, 0), axes);
    }
    let (low, high) = parts.split_at(parts.len() / 2);
    let below = lt(index(Var(axis)), index(high[0].0));
    select(below, choose_part(low, axis, axes), choose_part(high, axis, axes))
}
