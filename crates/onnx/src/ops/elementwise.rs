//! Operators whose every output element comes from the matching input elements.

use tunesmith_ir::DType::F32;
use tunesmith_ir::{BinaryOp, Data, Expr, Scalar, Tensor, UnaryOp, Var};

use crate::axes::{Axes, broadcast_shape, broadcast_subscripts, read};
use crate::call::{Call, Outcome};
use crate::element::Element;
use crate::error::{Result, refuse, require};

/// The axes of the first input, and its element there.
fn element(call: &mut Call) -> Result<(Axes, Expr)> {
    let x = call.operand(0, "X")?;
    let axes = Axes::new(x.shape);
    let element = x.at(axes.point());
    Ok((axes, element))
}

pub fn unary(call: &mut Call, op: UnaryOp) -> Result<Outcome> {
    let (axes, x) = element(call)?;
    call.result(axes, Expr::unary(op, x))
}

pub fn relu(call: &mut Call) -> Result<Outcome> {
    let zero = Scalar::from_int(call.input(0, "X")?.dtype, 0);
    let (axes, x) = element(call)?;
    call.result(axes, Expr::binary(BinaryOp::Max, x, Expr::Const(zero)))
}

pub fn cast(call: &mut Call) -> Result<Outcome> {
    let Some(to) = call.int("to")? else { refuse!("attribute `to` is missing") };
    convert(call, Element::from_code(to)?)
}

pub fn cast_like(call: &mut Call) -> Result<Outcome> {
    let to = call.input(1, "target_type")?.element;
    convert(call, to)
}

fn convert(call: &mut Call, to: Element) -> Result<Outcome> {
    require!(to.range().is_none(), "it cannot cast to {}", to.name());
    call.declare(0, to);
    let to = to.carrier();
    // These matter only for 8-bit floats.
    call.int("saturate")?;
    call.text("round_mode")?;
    if call.input(0, "input")?.dtype == to {
        return Ok(Outcome::Input(0));
    }
    let (axes, x) = element(call)?;
    call.result(axes, Expr::Cast(to, x.into()))
}

pub fn clip(call: &mut Call) -> Result<Outcome> {
    let dtype = call.input(0, "X")?.dtype;
    let (axes, mut y) = element(call)?;
    if call.opset < 11 {
        y = Expr::binary(BinaryOp::Max, y, Expr::float(call.float("min")?.unwrap_or(f32::MIN)));
        y = Expr::binary(BinaryOp::Min, y, Expr::float(call.float("max")?.unwrap_or(f32::MAX)));
        return call.result(axes, y);
    }
    for (position, name, op) in [(1, "Low", BinaryOp::Max), (2, "High", BinaryOp::Min)] {
        if call.has_input(position) {
            let bound = call.typed(position, name, dtype)?;
            require!(bound.shape.iter().all(|&size| size == 1), "its bounds must be scalars");
            y = Expr::binary(op, y, bound.at(vec![0; bound.rank()]));
        }
    }
    call.result(axes, y)
}

pub fn binary(call: &mut Call, op: BinaryOp) -> Result<Outcome> {
    let a = call.operand(0, "A")?;
    let b = call.typed(1, "B", a.dtype)?;
    let axes = Axes::new(&broadcast_shape(a.shape, b.shape)?);
    let body = Expr::binary(op, a.broadcast(&axes)?, b.broadcast(&axes)?);
    call.result(axes, body)
}

/// Expressions have no integer division, so sizes are divided here.
pub fn div(call: &mut Call) -> Result<Outcome> {
    let (a, b) = (call.input(0, "A")?, call.input(1, "B")?);
    if a.dtype == F32 {
        return binary(call, BinaryOp::Div);
    }
    let known = (call.known(0, "A")?, call.known(1, "B")?);
    let (Data::I64(dividends), Data::I64(divisors)) = (known.0.data(), known.1.data()) else {
        refuse!("integers are divided only if both are i64 and follow from constants and shapes")
    };
    broadcast_subscripts(&b.shape, &a.shape)?;
    require!(
        divisors.len() == 1 || a.shape == b.shape,
        "an integer divisor must be one number, or have the dividend's shape"
    );
    let quotients = dividends.iter().zip(divisors.iter().cycle()).map(|(a, b)| a.checked_div(*b));
    let quotients = quotients.collect::<Option<_>>().map(Data::I64);
    match quotients.and_then(|data| Tensor::new(a.shape.clone(), data)) {
        Some(tensor) => Ok(Outcome::Known(tensor)),
        None => refuse!("it divides by zero, or overflows"),
    }
}

/// Stated as `X * Scale[c] + Shift[c]`. With constant parameters the two factors are stages of
/// constants only, which later passes can fold into a producer's weights by structure alone.
pub fn batch_normalization(call: &mut Call) -> Result<Outcome> {
    let training = call.flag("training_mode", false)?;
    require!(!training, "attribute `training_mode` must be 0; export the model for inference");
    let statistics = call.node.output.iter().skip(1).any(|name| !name.is_empty());
    require!(!statistics, "its extra outputs mean training; export the model for inference");
    require!(call.opset >= 9 || call.flag("spatial", true)?, "attribute `spatial` must be 1");
    let epsilon = Expr::float(call.float("epsilon")?.unwrap_or(1e-5));
    call.float("momentum")?; // Only training uses it.

    let x = call.typed(0, "X", F32)?;
    let &[_, channels, ..] = x.shape else {
        refuse!("X has shape {:?}, with no channels", x.shape)
    };
    let mut parameter = |position, name| {
        let operand = call.typed(position, name, F32)?;
        let shape = operand.shape;
        require!(shape == [channels], "{name} has shape {shape:?}, but X has {channels} channels");
        Ok(operand.at([Var(0)]))
    };
    let (gamma, beta) = (parameter(1, "Gamma")?, parameter(2, "Beta")?);
    let (mean, variance) = (parameter(3, "Mean")?, parameter(4, "Variance")?);

    let deviation = Expr::unary(UnaryOp::Sqrt, variance + epsilon);
    let scale = call.stage("Scale", Axes::new(&[channels]), gamma / deviation)?;
    let shift = call.stage("Shift", Axes::new(&[channels]), beta - mean * read(scale, [Var(0)]))?;
    let axes = Axes::new(x.shape);
    let body = x.at(axes.point()) * read(scale, [Var(1)]) + read(shift, [Var(1)]);
    call.result(axes, body)
}
