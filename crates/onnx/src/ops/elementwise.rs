//! Arithmetic, comparisons and conversions of matching elements.

use tunesmith_ir::DType::{Bool, F32, F64};
use tunesmith_ir::{BinaryOp, Expr, Scalar, UnaryOp};

use super::host::{as_integer, as_real};
use super::terms::*;
use crate::axes::{Axes, TensorRef, axis_position, broadcast_shape};
use crate::element::Element;
use crate::error::{Result, refuse};
use crate::op_call::{OpCall, OpOutput};
use crate::witness::Witness;

/// Applies `formula` to each element of the first input.
pub fn map(call: &mut OpCall, formula: impl FnOnce(Expr) -> Expr) -> Result<OpOutput> {
    let x = call.operand(0, "X")?;
    Ok(OpOutput::Computed(call.mapped("Y", x, formula)?.id))
}

/// Like [`map`], but wraps the result, for a formula that can overflow a narrow integer.
pub fn map_wrapping(call: &mut OpCall, formula: fn(Expr) -> Expr) -> Result<OpOutput> {
    let element = call.input(0, "X")?.element;
    map(call, |x| wrapped(formula(x), element))
}

/// The axes that the operands broadcast to, and each operand's element at those axes.
pub fn aligned(witness: &Witness, operands: &[TensorRef]) -> Result<(Axes, Vec<Expr>)> {
    let shape =
        operands.iter().try_fold(vec![], |shape, x| broadcast_shape(witness, &shape, x.shape))?;
    let axes = Axes::new(&shape);
    let elements = operands.iter().map(|x| x.broadcast(witness, &axes)).collect::<Result<_>>()?;
    Ok((axes, elements))
}

/// The element of an operand whose first axis lies along `axis` of the output.
pub fn starting_at(witness: &Witness, b: TensorRef, axis: usize, axes: &Axes) -> Result<Expr> {
    let shape = axes.shape();
    let Some(leading) = shape.get(..axis + b.rank()) else {
        refuse!("shape {:?} does not fit {shape:?} from axis {axis} on", b.shape)
    };
    b.broadcast(witness, &Axes::new(leading))
}

/// Broadcasts two operands together. Before opset 7, the attribute `axis` may say where the second
/// one's axes start.
fn paired(call: &mut OpCall, a: TensorRef, b: TensorRef) -> Result<(Axes, [Expr; 2])> {
    let axis = if call.opset < 7 { call.int("axis")? } else { None };
    if let Some(axis) = axis.filter(|_| !b.is_single()) {
        let axes = Axes::new(a.shape);
        let second = starting_at(call.witness, b, axis_position(axis, a.rank())?, &axes)?;
        return Ok((axes, [a.here(), second]));
    }
    let (axes, both) = aligned(call.witness, &[a, b])?;
    Ok((axes, [0, 1].map(|at| both[at].clone())))
}

/// Applies `formula` to the elements of two inputs of one type, which broadcast.
pub fn zip(call: &mut OpCall, formula: impl FnOnce(Expr, Expr) -> Expr) -> Result<OpOutput> {
    let a = call.operand(0, "A")?;
    let b = call.typed(1, "B", a.dtype)?;
    let (axes, [a, b]) = paired(call, a, b)?;
    call.result(axes, formula(a, b))
}

pub fn arithmetic(call: &mut OpCall, op: BinaryOp) -> Result<OpOutput> {
    let element = call.input(0, "A")?.element;
    let truncates = op == BinaryOp::Div && !element.carrier().is_float();
    let op = if truncates { BinaryOp::Quotient } else { op };
    zip(call, |a, b| wrapped(Expr::binary(op, a, b), element))
}

pub fn choose(call: &mut OpCall) -> Result<OpOutput> {
    let (condition, yes) = (call.typed(0, "Condition", Bool)?, call.operand(1, "A")?);
    let (axes, all) = aligned(call.witness, &[condition, yes, call.typed(2, "B", yes.dtype)?])?;
    call.result(axes, select(all[0].clone(), all[1].clone(), all[2].clone()))
}

pub fn modulo(call: &mut OpCall) -> Result<OpOutput> {
    let (dtype, truncates) = (call.input(0, "A")?.dtype, call.flag("fmod", false)?);
    if dtype.is_float() {
        let rest = move |a: f64, b: f64| match a % b {
            rest if truncates => rest,
            0.0 => 0f64.copysign(b),
            rest if (rest < 0.0) != (b < 0.0) => rest + b,
            rest => rest,
        };
        return call.host_zip(move |a, b| Scalar::F64(rest(as_real(a), as_real(b))));
    }
    zip(call, |a, b| {
        let (rest, zero) = (a.clone() - quotient(a, b.clone()) * b.clone(), literal(dtype, 0));
        if truncates {
            return rest;
        }
        let opposed = ne(lt(rest.clone(), zero.clone()), lt(b.clone(), zero.clone()));
        rest.clone() + select(and(ne(rest, zero.clone()), opposed), b, zero)
    })
}

pub fn raise(call: &mut OpCall) -> Result<OpOutput> {
    let (base, exponent) = (call.input(0, "X")?, call.input(1, "Exponent")?);
    let element = base.element;
    let fixed = call.constant_number(1, "Exponent")?.map(as_real);
    match fixed.filter(|_| exponent.shape.len() <= base.shape.len() && call.opset >= 7) {
        Some(fixed)
            if base.dtype == F64 || base.dtype == F32 && f64::from(fixed as f32) == fixed =>
        {
            return map(call, |x| power(x, fixed));
        }
        Some(fixed @ (1.0 | 2.0 | 3.0)) => return map(call, |x| wrapped(power(x, fixed), element)),
        _ if !base.dtype.is_float() => {
            return call.host_zip(move |x, y| Scalar::I64(element.wrap(integer_power(x, y))));
        }
        _ => {}
    }
    let (x, y) = (call.operand(0, "X")?, call.operand(1, "Exponent")?);
    let wide = if y.dtype == F64 { F64 } else { x.dtype };
    let (axes, [a, b]) = paired(call, x, y)?;
    let result = pow(convert(x.dtype, wide, a), convert(y.dtype, wide, b));
    call.result(axes, convert(wide, x.dtype, result))
}

/// A whole exponent gives the exact power, wrapped to 64 bits. Other powers are rounded toward
/// zero.
fn integer_power(base: Scalar, exponent: Scalar) -> i64 {
    let (x, n) = (as_integer(base), as_integer(exponent));
    if exponent.as_float().is_some_and(|real| real != n as f64) || n < 0 && !matches!(x, 1 | -1) {
        return as_real(base).powf(as_real(exponent)) as i64;
    }
    let bits = (0..u64::BITS).rev().map(|bit| n.unsigned_abs() >> bit & 1 == 1);
    bits.fold(1, |all: i64, is_set| all.wrapping_mul(all).wrapping_mul(if is_set { x } else { 1 }))
}

pub fn sign(call: &mut OpCall) -> Result<OpOutput> {
    let dtype = call.input(0, "X")?.dtype;
    let number = |value: i64| literal(dtype, value);
    map(call, |x| {
        let other = select(lt(x.clone(), number(0)), number(-1), x.clone());
        select(lt(number(0), x), number(1), other)
    })
}

pub fn is_infinite(call: &mut OpCall) -> Result<OpOutput> {
    let mut sought = Vec::new();
    for (name, sign) in [("detect_negative", -1.0), ("detect_positive", 1.0)] {
        sought.extend(call.flag(name, true)?.then_some(float(sign * f64::INFINITY)));
    }
    let tests = |x: Expr| sought.into_iter().map(|infinity| eq(x.clone(), infinity)).reduce(or);
    map(call, |x| tests(x).unwrap_or(literal(Bool, 0)))
}

pub fn clip(call: &mut OpCall) -> Result<OpOutput> {
    if call.opset < 11 {
        let most = if call.opset < 6 { f32::INFINITY } else { f32::MAX };
        let (low, high) = (call.float_or("min", -most)?, call.float_or("max", most)?);
        return map(call, |x| clamp(x, float(low), float(high)));
    }
    let dtype = call.input(0, "X")?.dtype;
    let low = call.optional(1, |call, at| call.number(at, "Low", dtype))?;
    let high = call.optional(2, |call, at| call.number(at, "High", dtype))?;
    map(call, |x| high.into_iter().fold(low.into_iter().fold(x, max), min))
}

pub fn cast_to(call: &mut OpCall) -> Result<OpOutput> {
    let to = Element::from_code(call.required_int("to")?)?;
    conversion(call, to)
}

pub fn cast_like(call: &mut OpCall) -> Result<OpOutput> {
    let to = call.input(1, "target_type")?.element;
    conversion(call, to)
}

fn conversion(call: &mut OpCall, to: Element) -> Result<OpOutput> {
    // These attributes are accepted and ignored, since they matter only for 8-bit floats.
    call.int("saturate")?;
    call.text("round_mode")?;
    call.declare(0, to);
    let x = call.input(0, "input")?;
    if (x.element == Element::String) != (to == Element::String) {
        refuse!("it cannot convert between strings and numbers");
    }
    // Integers of up to 8 bits need no rounding, since both 16-bit floats hold them exactly.
    if let Some(format) = to.half().filter(|_| x.element != to && x.element.bits() > 8) {
        let wide = if x.dtype == F64 { F64 } else { F32 };
        let rounded = |value| Expr::unary(UnaryOp::RoundTo(format), convert(x.dtype, wide, value));
        return map(call, |value| convert(wide, F32, rounded(value)));
    }
    let covers = |(low, high), (least, most)| low <= least && most <= high;
    let fits = x.dtype == Bool
        || to.range().is_none_or(|to| x.element.range().is_some_and(|from| covers(to, from)));
    if x.dtype == to.carrier() && fits {
        return Ok(OpOutput::Input(0));
    }
    map(call, |value| {
        let value = convert(x.dtype, to.carrier(), value);
        match to.range().filter(|_| !fits) {
            None => value,
            // The specification gives no result for a float out of range, so follow NumPy.
            Some((low, high)) if x.dtype.is_float() && to.bits() < 8 => {
                let [low, high, zero] = [low, high, 0].map(|number| literal(to.carrier(), number));
                select(between(value.clone(), low, high), value, zero)
            }
            Some(_) => wrapped(value, to),
        }
    })
}
