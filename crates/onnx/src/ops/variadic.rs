//! Operators that take any number of inputs, or give any number of outputs.
//!
//! The time to compile a stage grows faster than the number of tensors that it reads, and so does
//! the time to run one that selects among them. So a *wide* node becomes a tree of small stages,
//! which share a few tasks. Its parts are concatenated or split along the outermost axis, where
//! they become views and need no kernel.

use tunesmith_ir::{BinaryOp, DType, Expr, Index, Scalar, Size, TensorId, Var};

use super::elementwise::aligned;
use super::terms::float;
use crate::axes::{Axes, TensorRef, axis_position};
use crate::error::{Result, refuse, require};
use crate::op_call::{OpCall, OpOutput};
use crate::witness::Witness;

/// A node with more inputs or outputs than this is wide.
const MAX_PARTS: usize = 32;

/// The most tensors that a stage of a wide node reads.
const FAN_IN: usize = 16;

/// A [`TensorRef`] that owns its shape, so that it can refer to one of the node's own stages.
struct OwnedTensorRef {
    id: TensorId,
    dtype: DType,
    shape: Vec<Size>,
}

impl OwnedTensorRef {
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
    mut tensors: Vec<OwnedTensorRef>,
    merge: impl Fn(&[OwnedTensorRef]) -> Result<(Axes, Expr)>,
) -> Result<(Axes, Expr)> {
    let mut count = 0;
    while tensors.len() > FAN_IN {
        let groups = tensors.chunks(FAN_IN).map(|group| {
            count += 1;
            OwnedTensorRef::define(call, &format!("Group{count}"), merge(group)?)
        });
        tensors = groups.collect::<Result<_>>()?;
    }
    merge(&tensors)
}

/// Combines the tensors' elements with `op`, in a balanced tree.
fn combined(witness: &Witness, op: BinaryOp, tensors: &[OwnedTensorRef]) -> Result<(Axes, Expr)> {
    fn tree(op: BinaryOp, terms: &[Expr]) -> Expr {
        match terms.split_at(terms.len().div_ceil(2)) {
            ([only], []) => only.clone(),
            (low, high) => Expr::binary(op, tree(op, low), tree(op, high)),
        }
    }
    let (axes, terms) =
        aligned(witness, &Vec::from_iter(tensors.iter().map(OwnedTensorRef::operand)))?;
    Ok((axes, tree(op, &terms)))
}

fn combine(call: &mut OpCall, op: BinaryOp, finish: impl FnOnce(Expr) -> Expr) -> Result<OpOutput> {
    let (dtype, witness) = (call.input(0, "X0")?.dtype, call.witness);
    let operands = (0..call.node.input.len()).map(|at| call.typed(at, &format!("X{at}"), dtype));
    let tensors =
        operands.map(|operand| operand.map(OwnedTensorRef::of)).collect::<Result<Vec<_>>>()?;
    if tensors.len() <= MAX_PARTS {
        let (axes, body) = combined(witness, op, &tensors)?;
        return call.result(axes, finish(body));
    }
    let (axes, body) = merge_down(call, tensors, |group| combined(witness, op, group))?;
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
    let witness = call.witness;

    let mut parts = Vec::new();
    for position in 0..call.node.input.len() {
        let name = format!("X{position}");
        let shape = &call.input(position, &name)?.shape;
        let is_alike = |at: usize| at == axis || witness.equal(shape[at], first.shape[at]);
        let agree = shape.len() == first.shape.len() && (0..shape.len()).all(is_alike);
        require!(agree, "shapes {:?} and {shape:?} cannot be joined on axis {axis}", first.shape);
        if shape[axis] != 0 {
            parts.push(call.typed(position, &name, first.dtype)?);
        }
    }
    if parts.is_empty() { Ok(OpOutput::Input(0)) } else { join(call, &parts, axis) }
}

/// Concatenates one or more parts along `axis`.
pub fn join(call: &mut OpCall, parts: &[TensorRef], axis: usize) -> Result<OpOutput> {
    let witness = call.witness;
    let mut tensors: Vec<_> = parts.iter().copied().map(OwnedTensorRef::of).collect();
    if tensors.len() <= MAX_PARTS {
        let (axes, body) = concatenated(witness, &tensors, axis)?;
        return call.result(axes, body);
    }
    let outer = outermost(parts[0].shape, axis);
    // These copies fuse with the stages that compute the parts. Like the final copy, they are made
    // even if no axis moves, since a model's inputs and outputs can be neither a view nor the whole
    // that holds one.
    for (number, tensor) in tensors.iter_mut().enumerate() {
        *tensor =
            OwnedTensorRef::define(call, &format!("Part{number}"), move_axis(tensor, axis, outer))?;
    }
    let whole = merge_down(call, tensors, |group| concatenated(witness, group, outer))?;
    let whole = OwnedTensorRef::define(call, "Whole", whole)?;
    Ok(OpOutput::Stages(vec![
        OwnedTensorRef::define(call, "Y", move_axis(&whole, outer, axis))?.id,
    ]))
}

/// Splits `x` along `axis` into consecutive parts of these sizes.
pub fn cut(call: &mut OpCall, x: TensorRef, axis: usize, sizes: &[Size]) -> Result<Vec<TensorId>> {
    // A wide split moves the axis outermost, so that its parts become views. Otherwise each part's
    // expression would hold its offset, and so be a task of its own.
    let is_wide = sizes.len() > MAX_PARTS;
    let (mut whole, along) =
        (OwnedTensorRef::of(x), if is_wide { outermost(x.shape, axis) } else { axis });
    if is_wide {
        whole = OwnedTensorRef::define(call, "Whole", move_axis(&whole, axis, along))?;
    }
    let (mut start, mut parts) = (Size::new(0), Vec::new());
    for (number, &size) in sizes.iter().enumerate() {
        let mut shape = whole.shape.clone();
        shape[along] = size;
        let axes = Axes::new(&shape);
        let body = whole.operand().at(axes.point_with(along, Index::from(Var(along)) + start));
        let mut part = OwnedTensorRef::define(call, &format!("Part{number}"), (axes, body))?;
        if is_wide {
            part =
                OwnedTensorRef::define(call, &format!("Y{number}"), move_axis(&part, along, axis))?;
        }
        parts.push(part.id);
        start += size;
    }
    Ok(parts)
}

fn concatenated(
    witness: &Witness,
    tensors: &[OwnedTensorRef],
    axis: usize,
) -> Result<(Axes, Expr)> {
    let (mut parts, mut shape) = (Vec::new(), tensors[0].shape.clone());
    shape[axis] = 0.into();
    for tensor in tensors {
        parts.push((shape[axis], tensor.operand()));
        shape[axis] += tensor.shape[axis];
    }
    let axes = Axes::checked(witness, &shape)?;
    let body = choose_part(&parts, axis, &axes);
    Ok((axes, body))
}

/// The position that `axis` must have for the parts along it to be contiguous in memory.
fn outermost(shape: &[Size], axis: usize) -> usize {
    if shape[..axis].iter().all(|&size| size == 1) { axis } else { 0 }
}

/// A copy of `tensor` with axis `from` moved to position `to`.
fn move_axis(tensor: &OwnedTensorRef, from: usize, to: usize) -> (Axes, Expr) {
    let mut shape = tensor.shape.clone();
    let size = shape.remove(from);
    shape.insert(to, size);
    let axes = Axes::new(&shape);
    let mut subscripts = axes.point_without(to);
    subscripts.insert(from, Var(to).into());
    (axes, tensor.operand().at(subscripts))
}

/// An element of a concatenation. Each part comes with its start along `axis`.
pub fn choose_part(parts: &[(Size, TensorRef)], axis: usize, axes: &Axes) -> Expr {
    Expr::concatenation(parts, Var(axis), &|part, position| {
        part.at_or(axes.point_with(axis, position), Scalar::from_int(part.dtype, 0), axes)
    })
}
