//! Running sums and products along an axis.

use tunesmith_ir::{DType, Expr, Index, MAX_CHAIN, Read, ReduceOp, Scalar, Var};

use super::host::{self, Lines, as_real};
use super::terms::*;
use crate::axes::{Axes, axis_position, read};
use crate::error::{Result, require};
use crate::op_call::{OpCall, OpOutput};

pub fn cumulative(call: &mut OpCall, op: ReduceOp) -> Result<OpOutput> {
    let (element, x) = (call.input(0, "X")?.element, call.operand(0, "X")?);
    let axis = axis_position(call.known_int(1, "axis")?, x.rank())?;
    let (exclusive, reverse) = (call.flag("exclusive", false)?, call.flag("reverse", false)?);
    // A running sum cannot be cut into short chains, so a long one is kept in double precision.
    let is_long = x.dtype == DType::F32 && x.shape[axis].most() > MAX_CHAIN;
    let (dtype, axes) = (if is_long { DType::F64 } else { x.dtype }, Axes::new(x.shape));
    let (here, before) = (
        axes.point(),
        axes.point_with(axis, Index::from(Var(axis)) + if reverse { 1 } else { -1 }),
    );
    let term =
        if exclusive { x.at_or(before.clone(), op.identity(x.dtype), &axes) } else { x.here() };
    let running = call.recurrence("Running", axes, dtype, |tensor| {
        let earlier = Read { tensor, subscripts: before, fill: Some(op.identity(dtype)) };
        Expr::binary(op.combiner(), Expr::Read(earlier), convert(x.dtype, dtype, term))
    })?;
    call.result(Axes::new(x.shape), wrapped(convert(dtype, x.dtype, read(running, here)), element))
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
        let x = inputs.get(0)?;
        let (lines, mut results) = (Lines::new(x.shape(), axis), host::filled(x.shape(), 0.0)?);
        for line in 0..lines.count {
            (0..lines.length).map(|number| lines.position(line, number)).fold(
                f64::NEG_INFINITY,
                |all, at| {
                    results[at] = step(all, x.get(at));
                    results[at]
                },
            );
        }
        Ok(vec![host::build(x.dtype(), x.shape(), |at| Scalar::F64(results[at]))?])
    })
}
