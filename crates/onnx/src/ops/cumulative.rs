//! Running sums and products along an axis.

use tunesmith_ir::{Expr, ReduceOp, Scalar, Shape, Tensor, Var};

use super::host::{self, Lines, as_integer, as_real};
use super::terms::*;
use crate::axes::{Axes, axis_position};
use crate::error::{Result, require};
use crate::op_call::{OpCall, OpOutput};

/// A kernel recomputes every prefix from scratch. Beyond this many terms in total, a host routine
/// is faster.
const MAX_TERMS: i64 = 1 << 20;

#[derive(Clone, Copy, Default)]
struct Direction {
    exclusive: bool,
    reverse: bool,
}

pub fn cumulative(call: &mut OpCall, op: ReduceOp) -> Result<OpOutput> {
    let input = call.input(0, "X")?;
    let axis = axis_position(call.known_int(1, "axis")?, input.shape.len())?;
    let (exclusive, reverse) = (call.flag("exclusive", false)?, call.flag("reverse", false)?);
    let terms = input.shape[axis] * input.shape.elements();
    if !call.witness.at_most(terms, MAX_TERMS) {
        let (direction, element) = (Direction { exclusive, reverse }, input.element);
        return call.host_routine([2, 2], move |inputs| {
            Ok(vec![host::wrapped(host_cumulative(inputs.get(0)?, axis, direction, op)?, element)?])
        });
    }
    let (x, mut axes) = (call.operand(0, "X")?, Axes::new(&input.shape));
    let step = axes.bind(x.shape[axis]);
    let [low, high] = if reverse { [Var(axis), step] } else { [step, Var(axis)] }.map(index);
    let counts = if exclusive { lt(low, high) } else { le(low, high) };
    let term = select(counts, x.at(axes.point_with(axis, step)), Expr::Const(op.identity(x.dtype)));
    call.result(axes, wrapped(reduce(op, [step], term), input.element))
}

fn host_cumulative(x: &Tensor, axis: usize, direction: Direction, op: ReduceOp) -> Result<Tensor> {
    let adds = op == ReduceOp::Sum;
    if x.dtype().is_float() {
        let step = |all, x| if adds { all + as_real(x) } else { all * as_real(x) };
        return scan(x, axis, direction, f64::from(!adds), step, Scalar::F64);
    }
    let combine = if adds { i64::wrapping_add } else { i64::wrapping_mul };
    scan(x, axis, direction, i64::from(!adds), |all, x| combine(all, as_integer(x)), Scalar::I64)
}

pub fn log_cum_sum_exp(call: &mut OpCall) -> Result<OpOutput> {
    let input = call.input(0, "X")?;
    require!(input.dtype.is_float(), "its input X is {}, but must hold floats", input.dtype);
    let axis = call.axis(0, input.shape.len())?;
    let step = |all: f64, x| match as_real(x) {
        x if x == all => all + std::f64::consts::LN_2,
        x => all.max(x) + (-(all - x).abs()).exp().ln_1p(),
    };
    call.host_routine([1, 1], move |inputs| {
        let (x, start) = (inputs.get(0)?, f64::NEG_INFINITY);
        Ok(vec![scan(x, axis, Direction::default(), start, step, Scalar::F64)?])
    })
}

fn scan<T: Copy>(
    x: &Tensor,
    axis: usize,
    Direction { exclusive, reverse }: Direction,
    start: T,
    step: impl Fn(T, Scalar) -> T,
    finish: impl Fn(T) -> Scalar,
) -> Result<Tensor> {
    let (lines, mut results) = (Lines::new(x.shape(), axis), host::filled(x.shape(), start)?);
    for line in 0..lines.count {
        (0..lines.length).fold(start, |before, number| {
            let at = lines.position(line, if reverse { lines.length - 1 - number } else { number });
            let after = step(before, x.get(at));
            results[at] = if exclusive { before } else { after };
            after
        });
    }
    host::build(x.dtype(), x.shape(), |at| finish(results[at]))
}
