//! Arithmetic, comparisons and conversions of matching elements.

use tunesmith_ir::DType::{Bool, F32};
use tunesmith_ir::{BinaryOp, Expr, Scalar};

use super::dense::{self, as_integer, as_real};
use super::terms::*;
use crate::axes::{Axes, Operand, broadcast_shape};
use crate::call::{Call, Outcome};
use crate::element::Element;
use crate::error::{Result, require};

/// A function of each element of the first input.
pub fn map(call: &mut Call, formula: impl FnOnce(Expr) -> Expr) -> Result<Outcome> {
    let x = call.operand(0, "X")?;
    Ok(Outcome::Computed(call.mapped("Y", x, formula)?.id))
}

/// As [`map`], where a narrow integer can overflow.
pub fn map_wrapping(call: &mut Call, formula: fn(Expr) -> Expr) -> Result<Outcome> {
    let element = call.input(0, "X")?.element;
    map(call, |x| wrapped(formula(x), element))
}

/// The axes that the operands broadcast to, and the element of each there.
pub fn aligned(operands: &[Operand]) -> Result<(Axes, Vec<Expr>)> {
    let shape = operands.iter().try_fold(vec![], |shape, x| broadcast_shape(&shape, x.shape))?;
    let axes = Axes::new(&shape);
    let elements = operands.iter().map(|x| x.broadcast(&axes)).collect::<Result<_>>()?;
    Ok((axes, elements))
}

/// A function of two inputs of one type, which broadcast.
pub fn zip(call: &mut Call, formula: impl FnOnce(Expr, Expr) -> Expr) -> Result<Outcome> {
    let a = call.operand(0, "A")?;
    let (axes, both) = aligned(&[a, call.typed(1, "B", a.dtype)?])?;
    call.result(axes, formula(both[0].clone(), both[1].clone()))
}

pub fn arithmetic(call: &mut Call, op: BinaryOp) -> Result<Outcome> {
    let element = call.input(0, "A")?.element;
    let op = if op == BinaryOp::Div && element.carrier() != F32 { BinaryOp::Quotient } else { op };
    zip(call, |a, b| wrapped(Expr::binary(op, a, b), element))
}

pub fn choose(call: &mut Call) -> Result<Outcome> {
    let (condition, yes) = (call.typed(0, "Condition", Bool)?, call.operand(1, "A")?);
    let (axes, all) = aligned(&[condition, yes, call.typed(2, "B", yes.dtype)?])?;
    call.result(axes, select(all[0].clone(), all[1].clone(), all[2].clone()))
}

pub fn modulo(call: &mut Call) -> Result<Outcome> {
    let (dtype, truncates) = (call.input(0, "A")?.dtype, call.flag("fmod", false)?);
    if dtype == F32 {
        let rest = move |a: f64, b: f64| match a % b {
            rest if truncates => rest,
            0.0 => 0f64.copysign(b),
            rest if (rest < 0.0) != (b < 0.0) => rest + b,
            rest => rest,
        };
        return call.routine([2, 2], move |inputs| {
            dense::zip(inputs, |a, b| Scalar::F32(rest(as_real(a), as_real(b)) as f32))
        });
    }
    zip(call, |a, b| {
        let (rest, zero) = (a.clone() - quotient(a, b.clone()) * b.clone(), whole(dtype, 0));
        if truncates {
            return rest;
        }
        let opposed = ne(lt(rest.clone(), zero.clone()), lt(b.clone(), zero.clone()));
        rest.clone() + select(and(ne(rest, zero.clone()), opposed), b, zero)
    })
}

pub fn raise(call: &mut Call) -> Result<Outcome> {
    let (base, exponent) = (call.input(0, "X")?, call.input(1, "Exponent")?);
    let fixed = call.constant_number(1, "Exponent")?.map(|value| as_real(value) as f32);
    match fixed.filter(|_| exponent.shape.len() <= base.shape.len()) {
        Some(fixed) if base.dtype == F32 => return map(call, |x| power(x, fixed)),
        Some(fixed @ (1.0 | 2.0 | 3.0)) => {
            return map(call, |x| wrapped(power(x, fixed), base.element));
        }
        _ if base.dtype != F32 => {
            require!(base.element.range().is_none(), "its base is a narrow integer");
            return call.routine([2, 2], |inputs| dense::zip(inputs, integer_power));
        }
        _ => {}
    }
    let (axes, both) = aligned(&[call.operand(0, "X")?, call.operand(1, "Exponent")?])?;
    call.result(axes, pow(both[0].clone(), convert(exponent.dtype, F32, both[1].clone())))
}

fn integer_power(base: Scalar, exponent: Scalar) -> Scalar {
    Scalar::I64(match u32::try_from(as_integer(exponent)) {
        Ok(whole) if exponent.dtype() != F32 => as_integer(base).wrapping_pow(whole),
        _ => as_real(base).powf(as_real(exponent)) as i64,
    })
}

pub fn sign(call: &mut Call) -> Result<Outcome> {
    let dtype = call.input(0, "X")?.dtype;
    let number = |value| whole(dtype, value);
    map(call, |x| {
        let other = select(lt(x.clone(), number(0)), number(-1), x.clone());
        select(lt(number(0), x), number(1), other)
    })
}

pub fn is_infinite(call: &mut Call) -> Result<Outcome> {
    let mut sought = Vec::new();
    for (name, sign) in [("detect_negative", -1.0), ("detect_positive", 1.0)] {
        sought.extend(call.flag(name, true)?.then_some(float(sign * f32::INFINITY)));
    }
    let tests = |x: Expr| sought.into_iter().map(|infinity| eq(x.clone(), infinity)).reduce(or);
    map(call, |x| tests(x).unwrap_or(whole(Bool, 0)))
}

pub fn clip(call: &mut Call) -> Result<Outcome> {
    if call.opset < 11 {
        let (low, high) = (call.float_or("min", f32::MIN)?, call.float_or("max", f32::MAX)?);
        return map(call, |x| clamp(x, float(low), float(high)));
    }
    let dtype = call.input(0, "X")?.dtype;
    let low = call.optional(1, |call, at| call.number(at, "Low", dtype))?;
    let high = call.optional(2, |call, at| call.number(at, "High", dtype))?;
    map(call, |x| high.into_iter().fold(low.into_iter().fold(x, max), min))
}

pub fn cast_to(call: &mut Call) -> Result<Outcome> {
    let to = Element::from_code(call.required_int("to")?)?;
    conversion(call, to)
}

pub fn cast_like(call: &mut Call) -> Result<Outcome> {
    let to = call.input(1, "target_type")?.element;
    conversion(call, to)
}

fn conversion(call: &mut Call, to: Element) -> Result<Outcome> {
    // These matter only for 8-bit floats.
    call.int("saturate")?;
    call.text("round_mode")?;
    call.declare(0, to);
    let x = call.input(0, "input")?;
    let covers = |(low, high), (least, most)| low <= least && most <= high;
    let fits = x.dtype == Bool
        || to.range().is_none_or(|to| x.element.range().is_some_and(|from| covers(to, from)));
    if x.dtype == to.carrier() && fits {
        return Ok(Outcome::Input(0));
    }
    map(call, |value| {
        let value = convert(x.dtype, to.carrier(), value);
        match to.range().filter(|_| !fits) {
            None => value,
            // A float out of range has no specified result. These are the ones that NumPy gives.
            Some((low, high)) if x.dtype == F32 && to.bits() < 8 => {
                let [low, high, zero] = [low, high, 0].map(|number| whole(to.carrier(), number));
                select(between(value.clone(), low, high), value, zero)
            }
            Some(_) => wrapped(value, to),
        }
    })
}

pub fn dropout(call: &mut Call) -> Result<Outcome> {
    let x = call.input(0, "X")?;
    if call.opset < 12 {
        call.float("ratio")?;
    } else {
        call.int("seed")?;
        call.optional(1, |call, at| call.input(at, "ratio"))?;
        if call.optional(2, |call, at| call.known_int(at, "training_mode"))?.unwrap_or(0) != 0 {
            let ratio = call.optional(1, |call, at| call.known_number(at, "ratio"))?;
            let keeps_all = ratio.is_some_and(|ratio| as_real(ratio) == 0.0);
            require!(keeps_all, "its training_mode must be false; export the model for inference");
        }
    }
    if !call.wants_more() {
        return Ok(Outcome::Input(0));
    }
    let kept = whole(if call.opset < 10 { x.dtype } else { Bool }, 1);
    let mask = call.stage_over("Mask", &x.shape, |_| kept)?;
    let x = call.operand(0, "X")?;
    Ok(Outcome::Steps(vec![call.mapped("Y", x, |x| x)?.id, mask]))
}
