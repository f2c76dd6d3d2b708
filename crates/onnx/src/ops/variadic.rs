//! Operators that take any number of inputs.

use tunesmith_ir::{BinaryOp, Expr};

use super::elementwise::aligned;
use super::slicing::choose_part;
use super::terms::float;
use crate::axes::{Axes, axis_position};
use crate::call::{Call, Outcome};
use crate::error::{Result, refuse, require};

/// Combines any number of inputs, in a balanced tree.
fn combined(call: &mut Call, op: BinaryOp) -> Result<(Axes, Expr)> {
    fn tree(op: BinaryOp, terms: &[Expr]) -> Expr {
        match terms.split_at(terms.len().div_ceil(2)) {
            ([only], []) => only.clone(),
            (low, high) => Expr::binary(op, tree(op, low), tree(op, high)),
        }
    }
    let dtype = call.input(0, "X0")?.dtype;
    let operands = (0..call.node.input.len()).map(|at| call.typed(at, &format!("X{at}"), dtype));
    let (axes, terms) = aligned(&operands.collect::<Result<Vec<_>>>()?)?;
    Ok((axes, tree(op, &terms)))
}

pub fn variadic(call: &mut Call, op: BinaryOp) -> Result<Outcome> {
    let (axes, body) = combined(call, op)?;
    call.result(axes, body)
}

pub fn mean(call: &mut Call) -> Result<Outcome> {
    let (axes, total) = combined(call, BinaryOp::Add)?;
    call.result(axes, total / float(call.node.input.len() as f32))
}

pub fn concat(call: &mut Call) -> Result<Outcome> {
    let first = call.input(0, "X0")?;
    let Some(axis) = call.int("axis")? else { refuse!("attribute `axis` is missing") };
    let axis = axis_position(axis, first.shape.len())?;
    let across =
        |shape: &[i64]| (shape.get(..axis).map(Vec::from), shape.get(axis + 1..).map(Vec::from));

    let (mut parts, mut length) = (Vec::new(), 0i64);
    for position in 0..call.node.input.len() {
        let name = format!("X{position}");
        let shape = &call.input(position, &name)?.shape;
        let agree = across(shape) == across(&first.shape);
        require!(agree, "shapes {:?} and {shape:?} cannot be joined on axis {axis}", first.shape);
        if shape[axis] > 0 {
            parts.push((length, call.typed(position, &name, first.dtype)?));
            length = length.saturating_add(shape[axis]);
        }
    }
    if parts.is_empty() {
        return Ok(Outcome::Input(0));
    }
    let mut shape = first.shape.clone();
    shape[axis] = length;
    let axes = Axes::new(&shape);
    let body = choose_part(&parts, axis, &axes);
    call.result(axes, body)
}
