//! Operators that generate a tensor from a few numbers, or mask one by position.

use tunesmith_ir::DType::I64;
use tunesmith_ir::{DType, Data, Expr, Index, Scalar, Shape, Size, Tensor, Var};

use super::host::{self, as_integer, as_real};
use super::terms::*;
use crate::axes::Axes;
use crate::element::Element;
use crate::error::{Result, refuse, require};
use crate::op_call::{OpCall, OpOutput};
use crate::tensors;

pub fn constant(call: &mut OpCall) -> Result<OpOutput> {
    let floats =
        |values: &[f32]| Tensor::new(vec![values.len() as i64], Data::F32(values.to_vec().into()));
    let forms = [
        call.tensor("value")?,
        call.float("value_float")?
            .and_then(|value| Tensor::new(vec![], Data::F32(vec![value].into()))),
        call.int("value_int")?.and_then(|value| Tensor::new(vec![], Data::I64(vec![value]))),
        call.floats("value_floats")?.and_then(floats),
        call.ints("value_ints")?.map(|values| tensors::vector(values.into())),
    ];
    match (&call.node.attribute[..], forms.into_iter().flatten().next()) {
        ([_], Some(tensor)) => Ok(OpOutput::Known(tensor)),
        ([only], None) => refuse!("attribute `{}` is not supported", only.name),
        _ => refuse!("it must have exactly one attribute"),
    }
}

pub fn constant_of_shape(call: &mut OpCall) -> Result<OpOutput> {
    let value = match call.tensor("value")? {
        None => Scalar::F32(0.0),
        Some(tensor) if tensor.shape().iter().all(|&size| size == 1) => tensor.get(0),
        Some(_) => refuse!("attribute `value` must have one element"),
    };
    let shape = call.known_extents(0, "input")?;
    call.result(Axes::new(&shape), Expr::Const(value))
}

pub fn shape(call: &mut OpCall) -> Result<OpOutput> {
    let shape = &call.input(0, "data")?.shape;
    let rank = shape.len() as i64;
    let clamp = |axis: i64| (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize;
    let (start, end) = (call.int("start")?.unwrap_or(0), call.int("end")?.unwrap_or(rank));
    let sizes = shape.get(clamp(start)..clamp(end)).unwrap_or_default();
    call.declare(0, Element::Int64);
    match sizes.fixed() {
        Some(numbers) => Ok(OpOutput::Known(tensors::vector(numbers))),
        None => call.result(Axes::new(&[(sizes.len() as i64).into()]), listed(sizes, 0)),
    }
}

/// An element of a vector of sizes, of which the first is at position `first`.
fn listed(sizes: &[Size], first: i64) -> Expr {
    match sizes {
        [size, rest @ ..] if !rest.is_empty() => {
            select(le(index(Var(0)), index(first)), Expr::size(*size), listed(rest, first + 1))
        }
        _ => Expr::size(sizes[0]),
    }
}

pub fn size(call: &mut OpCall) -> Result<OpOutput> {
    let count = call.witness.count(&call.input(0, "data")?.shape)?;
    call.declare(0, Element::Int64);
    match count.fixed() {
        Some(count) => host::tensor(&[], Data::I64(vec![count])).map(OpOutput::Known),
        None => call.result(Axes::new(&[]), Expr::size(count)),
    }
}

pub fn range(call: &mut OpCall) -> Result<OpOutput> {
    call.element("stash_type")?;
    if let Some(output) = open_range(call)? {
        return Ok(output);
    }
    let (start, limit) = (call.known_number(0, "start")?, call.known_number(1, "limit")?);
    let (delta, dtype) = (call.known_number(2, "delta")?, start.dtype());
    require!(as_real(delta) != 0.0, "its delta is 0");
    if dtype.is_float() {
        let count = ((as_real(limit) - as_real(start)) / as_real(delta)).ceil() as i64;
        let body = Expr::Const(start) + index_as_float(dtype, Var(0)) * Expr::Const(delta);
        return call.result(Axes::new(&[count.max(0).into()]), body);
    }
    let [start, limit, delta] = [start, limit, delta].map(as_integer);
    let span = (i128::from(limit) - i128::from(start)) * i128::from(delta.signum());
    let count = span.max(0).unsigned_abs().div_ceil(delta.unsigned_abs().max(1).into());
    let body = match start.unsigned_abs().max(delta.unsigned_abs()) {
        ..=0xffff => index(Index::from(Var(0)) * delta + start),
        _ => index(start) + index(Var(0)) * index(delta),
    };
    call.result(
        Axes::new(&[count.try_into().unwrap_or(i64::MAX).into()]),
        convert(I64, dtype, body),
    )
}

/// A range whose start or limit is open, if its three numbers are whole and of a moderate size.
fn open_range(call: &mut OpCall) -> Result<Option<OpOutput>> {
    let open = [call.open_sizes(0, "start")?, call.open_sizes(1, "limit")?];
    if !open.iter().flatten().any(|sizes| sizes.is_open()) {
        return Ok(None);
    }
    let dtype = call.input(0, "start")?.dtype;
    let most: i64 = if dtype == DType::F32 { 1 << 22 } else { 1 << 31 };
    let mut whole = |position: usize, name| match open.get(position).and_then(Option::as_deref) {
        Some(&[size]) => Ok(Some(size)),
        _ => call.known_number(position, name).map(as_real).map(|number| {
            (number.fract() == 0.0 && number.abs() <= most as f64).then(|| (number as i64).into())
        }),
    };
    let (Some(start), Some(limit), Some(delta @ (..=-1 | 1..))) =
        (whole(0, "start")?, whole(1, "limit")?, whole(2, "delta")?.and_then(Size::fixed))
    else {
        return Ok(None);
    };
    let span = (limit - start) * delta.signum();
    let count = if call.witness.at_most(1, span) { span.div_ceil(delta.abs()) } else { 0.into() };
    let body = convert(I64, dtype, index(Index::from(Var(0)) * delta + start));
    call.result(Axes::new(&[count]), body).map(Some)
}

/// How far the element at the last two of `rank` axes lies above the diagonal.
fn diagonal(rank: usize) -> Expr {
    index(Index::from(Var(rank - 1)) - Var(rank - 2))
}

pub fn eye_like(call: &mut OpCall) -> Result<OpOutput> {
    let x = call.input(0, "input")?;
    require!(x.shape.len() == 2, "its input has shape {:?}, but must be a matrix", x.shape);
    let (element, k) = (call.element("dtype")?.unwrap_or(x.element), call.int("k")?.unwrap_or(0));
    call.declare(0, element);
    call.result(Axes::new(&x.shape), cast(element.carrier(), eq(diagonal(2), index(k))))
}

pub fn triangle(call: &mut OpCall) -> Result<OpOutput> {
    let x = call.operand(0, "X")?;
    require!(x.rank() >= 2, "X has shape {:?}, but needs two axes", x.shape);
    let k = call.optional(1, |call, at| call.number(at, "K", I64))?.unwrap_or(index(0));
    let above = diagonal(x.rank());
    let kept = if call.flag("upper", true)? { le(k, above) } else { le(above, k) };
    call.result(Axes::new(x.shape), select(kept, x.here(), literal(x.dtype, 0)))
}

pub fn one_hot(call: &mut OpCall) -> Result<OpOutput> {
    let (indices, depth) = (call.operand(0, "Indices")?, call.known_size(1, "depth")?);
    let (values, element) = (call.operand(2, "Values")?, call.input(2, "Values")?.element);
    let is_pair = call.witness.same_shape(values.shape, &[2]);
    require!(is_pair, "its values have shape {:?}, not [2]", values.shape);
    call.declare(0, element);
    let axis = call.axis(-1, indices.rank() + 1)?;
    let axes = Axes::new(&[&indices.shape[..axis], &[depth], &indices.shape[axis..]].concat());
    let mut hot = convert(indices.dtype, I64, indices.at(axes.point_without(axis)));
    if call.opset >= 11 {
        hot = from_start(hot, I64, depth);
    }
    call.result(axes, select(eq(hot, index(Var(axis))), values.at([1]), values.at([0])))
}
