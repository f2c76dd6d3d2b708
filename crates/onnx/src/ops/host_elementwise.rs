//! Host routines for the elementwise functions that kernels lack, such as `acos` and bit
//! operations.

use half::{bf16, f16};
use tunesmith_ir::Scalar;

use super::host::{self, as_integer, as_real};
use crate::element::Element;
use crate::error::{Result, require};
use crate::op_call::{OpCall, OpOutput};

pub fn function(call: &mut OpCall, formula: fn(f64) -> f64) -> Result<OpOutput> {
    call.host_routine([1, 1], move |inputs| {
        let x = inputs.get(0)?;
        let value = host::reals(x, "X")?;
        Ok(vec![host::build(x.dtype(), x.shape(), |at| Scalar::F64(formula(value(at))))?])
    })
}

fn integer_type(call: &mut OpCall) -> Result<Element> {
    call.integers(0, "X")?;
    Ok(call.input(0, "X")?.element)
}

pub fn bitwise(call: &mut OpCall, op: fn(i64, i64) -> i64) -> Result<OpOutput> {
    let element = integer_type(call)?;
    call.host_zip(move |a, b| Scalar::I64(element.wrap(op(as_integer(a), as_integer(b)))))
}

pub fn bitwise_not(call: &mut OpCall) -> Result<OpOutput> {
    let element = integer_type(call)?;
    call.host_routine([1, 1], move |inputs| {
        let x = inputs.get(0)?;
        let flipped = |at| Scalar::I64(element.wrap(!as_integer(x.get(at))));
        Ok(vec![host::build(x.dtype(), x.shape(), flipped)?])
    })
}

pub fn bit_shift(call: &mut OpCall) -> Result<OpOutput> {
    // Carrier types are sign-extended, so a shift beyond a narrow type's width needs no special
    // case.
    let left: fn(i64, i64) -> i64 = |x, by| if (0..64).contains(&by) { x << by } else { 0 };
    let right: fn(i64, i64) -> i64 = |x, by| x >> if (0..64).contains(&by) { by } else { 63 };
    require!(call.text("direction")?.is_some(), "attribute `direction` is missing");
    let op = call.choice("direction", &[("LEFT", left), ("RIGHT", right)])?;
    bitwise(call, op)
}

pub fn bit_cast(call: &mut OpCall) -> Result<OpOutput> {
    let (from, to) = (call.input(0, "X")?.element, Element::from_code(call.required_int("to")?)?);
    require!(from.bits() == to.bits(), "{} and {} differ in width", from.name(), to.name());
    call.declare(0, to);
    let bits = move |value: Scalar| match from {
        Element::Float16 => f16::from_f64(as_real(value)).to_bits().into(),
        Element::BFloat16 => bf16::from_f64(as_real(value)).to_bits().into(),
        _ => value.bits(),
    };
    let value = move |bits: u64| match to {
        Element::Float16 => Scalar::F32(f16::from_bits(bits as u16).into()),
        Element::BFloat16 => Scalar::F32(bf16::from_bits(bits as u16).into()),
        Element::Float | Element::Double => Scalar::from((to.carrier(), bits)),
        _ => Scalar::I64(to.wrap(bits.cast_signed())),
    };
    call.host_routine([1, 1], move |inputs| {
        let x = inputs.get(0)?;
        Ok(vec![host::build(to.carrier(), x.shape(), |at| value(bits(x.get(at))))?])
    })
}
