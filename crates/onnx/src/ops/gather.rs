//! Operators that read at indices which another tensor gives.

use tunesmith_ir::DType::I64;
use tunesmith_ir::{Expr, Index, Size, Var};

use super::host::{self, as_integer};
use super::terms::*;
use crate::axes::{Axes, TensorRef};
use crate::error::{Result, refuse, require};
use crate::op_call::{OpCall, OpOutput};
use crate::witness::Witness;

/// Whether an index, which may count from the end, is within an axis.
fn is_within(witness: &Witness, index: i64, size: Size) -> bool {
    witness.at_most(if index < 0 { index.saturating_neg() } else { index.saturating_add(1) }, size)
}

/// Refuses constant indices that are out of range. Other indices are checked at run time.
pub fn check_range(call: &mut OpCall, x: TensorRef, indices: TensorRef, axis: usize) -> Result<()> {
    let size = x.shape[axis];
    let known = call.constant(1).map(|known| host::integers(&known, "Indices")).transpose()?;
    let (mut known, is_invalid) =
        (known.iter().flatten(), |index: &&i64| !is_within(call.witness, **index, size));
    // Testing the extremes first takes two guards, and not one for each index.
    if [known.clone().min(), known.clone().max()].iter().flatten().any(is_invalid)
        && let Some(invalid) = known.find(is_invalid)
    {
        refuse!("index {invalid} is out of range for axis {axis} of shape {:?}", x.shape);
    }
    require!(size != 0 || indices.is_empty(), "axis {axis} of shape {:?} is empty", x.shape);
    Ok(())
}

pub fn gather(call: &mut OpCall) -> Result<OpOutput> {
    let (x, indices) = (call.operand(0, "X")?, call.input(1, "Indices")?);
    let (axis, rank) = (call.axis(0, x.rank())?, indices.shape.len());
    let shape = [&x.shape[..axis], &indices.shape, &x.shape[axis + 1..]].concat();
    let (mut axes, size) = (Axes::new(&shape), x.shape[axis]);
    let mut subscripts = axes.point();
    let fixed = call.constant_number(1, "Indices")?.map(as_integer);
    if let Some(fixed) = fixed.filter(|&fixed| is_within(call.witness, fixed, size)) {
        let position = if fixed < 0 { size + fixed } else { fixed.into() };
        subscripts.splice(axis..axis + rank, [position.into()]);
        return call.result(axes, x.at(subscripts));
    }
    let (indices, picked) = (call.integers(1, "Indices")?, axes.bind(size));
    check_range(call, x, indices, axis)?;
    let position = indices.at(subscripts.splice(axis..axis + rank, [picked.into()]));
    call.result(axes, lookup(picked, from_start(position, indices.dtype, size), x.at(subscripts)))
}

pub fn gather_elements(call: &mut OpCall) -> Result<OpOutput> {
    let (x, indices) = (call.operand(0, "X")?, call.integers(1, "Indices")?);
    let axis = call.axis(0, x.rank())?;
    check_within(call.witness, indices.shape, x.shape, axis)?;
    check_range(call, x, indices, axis)?;
    let mut axes = Axes::new(indices.shape);
    let picked = axes.bind(x.shape[axis]);
    let position = from_start(indices.here(), indices.dtype, x.shape[axis]);
    let body = lookup(picked, position, x.at(axes.point_with(axis, picked)));
    call.result(axes, body)
}

/// Checks the shape of element-wise indices, which may be longer than the data only along `axis`.
pub fn check_within(witness: &Witness, indices: &[Size], data: &[Size], axis: usize) -> Result<()> {
    let fits = |other: usize| other == axis || witness.at_most(indices[other], data[other]);
    let agree = indices.len() == data.len() && (0..data.len()).all(fits);
    require!(agree, "indices of shape {indices:?} do not fit data of shape {data:?}");
    Ok(())
}

pub fn gather_nd(call: &mut OpCall) -> Result<OpOutput> {
    let (x, indices) = (call.operand(0, "X")?, call.integers(1, "Indices")?);
    let batch = usize::try_from(call.int("batch_dims")?.unwrap_or(0)).unwrap_or(usize::MAX);
    let (depth, outer) = match indices.shape.split_last() {
        Some((&depth, outer)) => (call.witness.fixed(depth) as usize, outer),
        None => (0, &[][..]),
    };
    let fits = depth > 0 && batch <= outer.len() && batch + depth <= x.rank();
    require!(
        fits && call.witness.same_shape(&outer[..batch], &x.shape[..batch]),
        "indices of shape {:?} do not fit data of shape {:?}",
        indices.shape,
        x.shape
    );
    (batch..batch + depth).try_for_each(|axis| {
        require!(x.shape[axis] != 0 || indices.is_empty(), "axis {axis} of its data is empty");
        Ok(())
    })?;
    let mut axes = Axes::new(&[outer, &x.shape[batch + depth..]].concat());
    let point = axes.point();
    let picked: Vec<Var> = x.shape[batch..][..depth].iter().map(|&size| axes.bind(size)).collect();
    let middle: Vec<Index> = picked.iter().map(|&var| var.into()).collect();
    let element = x.at([&point[..batch], &middle, &point[outer.len()..]].concat());
    let pick = |body: Expr, (part, &var): (usize, &Var)| {
        let position = indices.at([&point[..outer.len()], &[(part as i64).into()]].concat());
        lookup(var, from_start(position, indices.dtype, x.shape[batch + part]), body)
    };
    call.result(axes, picked.iter().enumerate().rev().fold(element, pick))
}

pub fn reverse_sequence(call: &mut OpCall) -> Result<OpOutput> {
    let (x, lengths) = (call.operand(0, "X")?, call.typed(1, "Lengths", I64)?);
    let (batch, time) = (call.int("batch_axis")?.unwrap_or(1), call.int("time_axis")?.unwrap_or(0));
    require!(matches!((batch, time), (0, 1) | (1, 0)), "its batch and time axes must be 0 and 1");
    let (batch, time) = (batch as usize, time as usize);
    require!(
        x.rank() >= 2 && call.witness.same_shape(lengths.shape, &[x.shape[batch]]),
        "lengths of shape {:?} do not fit X of shape {:?}",
        lengths.shape,
        x.shape
    );
    let mut axes = Axes::new(x.shape);
    let (picked, now) = (axes.bind(x.shape[time]), index(Var(time)));
    let length = lengths.at([Var(batch)]);
    let position = select(lt(now.clone(), length.clone()), length - index(1) - now.clone(), now);
    let body = lookup(picked, position, x.at(axes.point_with(time, picked)));
    call.result(axes, body)
}
