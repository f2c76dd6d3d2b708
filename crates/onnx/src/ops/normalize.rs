//! Normalisations. A variance is that of the centred values, which does not cancel.

use tunesmith_ir::DType::F32;
use tunesmith_ir::{Expr, Index, ReduceOp, Scalar, TensorId, Var};

use super::movement::rearranged;
use super::reduce::{Reduction, norm, order};
use super::terms::*;
use crate::axes::{Axes, Operand, axis_mask, read};
use crate::call::{Call, Outcome};
use crate::element::Element;
use crate::error::{Result, require};

fn epsilon(call: &mut Call) -> Result<Expr> {
    call.float_or("epsilon", 1e-5).map(float)
}

/// Stated as `X * Scale[c] + Shift[c]`. With constant parameters the two factors are stages of
/// constants only, which later passes can fold into a producer's weights by structure alone.
pub fn batch(call: &mut Call) -> Result<Outcome> {
    let training = call.flag("training_mode", false)?;
    require!(!training, "attribute `training_mode` must be 0; export the model for inference");
    let statistics = call.node.output.iter().skip(1).any(|name| !name.is_empty());
    require!(!statistics, "its extra outputs mean training; export the model for inference");
    let (epsilon, (x, _)) = (epsilon(call)?, call.channelled()?);
    call.float("momentum")?; // Only training uses it.
    let spatial = call.opset >= 9 || call.flag("spatial", true)?;
    let shape = &x.shape[1..if spatial { 2 } else { x.rank() }];

    let mut parameter = |position, name| call.shaped(position, name, shape).map(Operand::here);
    let (gamma, beta) = (parameter(1, "Gamma")?, parameter(2, "Beta")?);
    let (mean, variance) = (parameter(3, "Mean")?, parameter(4, "Variance")?);
    let scale = call.stage_over("Scale", shape, |_| gamma / sqrt(variance + epsilon))?;
    let shift = call.stage_over("Shift", shape, |axes| beta - mean * read(scale, axes.point()))?;
    let own = |tensor| read(tensor, (1..=shape.len()).map(Var));
    call.result(Axes::new(x.shape), x.here() * own(scale) + own(shift))
}

/// The mean, and a factor that `invert` makes of the variance.
fn moments(
    call: &mut Call,
    x: Operand,
    over: &Reduction,
    invert: impl FnOnce(Expr) -> Expr,
) -> Result<[TensorId; 2]> {
    let mean = over.stage(call, "Mean", over.mean(over.term(x)))?;
    let variance = over.mean(square(over.term(x) - over.own(mean)));
    Ok([mean, over.stage(call, "Inverse", invert(variance))?])
}

/// The mean and the inverse deviation, and with them an element of the standardised tensor.
fn standardised(call: &mut Call, x: Operand, over: &Reduction) -> Result<([TensorId; 2], Expr)> {
    let epsilon = epsilon(call)?;
    let [mean, inverse] = moments(call, x, over, |variance| power(variance + epsilon, -0.5))?;
    Ok(([mean, inverse], (x.here() - over.spread(mean)) * over.spread(inverse)))
}

pub fn layer(call: &mut Call) -> Result<Outcome> {
    let x = call.typed(0, "X", F32)?;
    let (first, stash) = (call.axis(-1, x.rank())?, call.element("stash_type")?);
    let over = Reduction::new(x.shape, |axis| axis >= first, call.wants_more());
    let ([mean, inverse], standard) = standardised(call, x, &over)?;
    let axes = Axes::new(x.shape);
    let mut body = standard * call.typed(1, "Scale", F32)?.broadcast(&axes)?;
    if call.has_input(2) {
        body = body + call.typed(2, "B", F32)?.broadcast(&axes)?;
    }
    if !call.wants_more() {
        return call.result(axes, body);
    }
    (1..3).for_each(|output| call.declare(output, stash.unwrap_or(Element::Float)));
    Ok(Outcome::Steps(vec![call.stage("Y", axes, body)?, mean, inverse]))
}

pub fn root_mean_square(call: &mut Call) -> Result<Outcome> {
    let (x, scale) = (call.typed(0, "X", F32)?, call.typed(1, "Scale", F32)?);
    let (first, epsilon) = (call.axis(-1, x.rank())?, epsilon(call)?);
    call.element("stash_type")?;
    let element = call.input(1, "Scale")?.element;
    call.declare(0, element);
    let over = Reduction::new(x.shape, |axis| axis >= first, false);
    let inverse = power(over.mean(square(over.term(x))) + epsilon, -0.5);
    let (inverse, axes) = (over.stage(call, "Inverse", inverse)?, Axes::new(x.shape));
    let body = x.here() * over.spread(inverse) * scale.broadcast(&axes)?;
    call.result(axes, body)
}

/// `standard * Scale[at] + B[at]`, with `count` of each parameter.
fn affine(call: &mut Call, x: Operand, standard: Expr, count: i64, at: Index) -> Result<Outcome> {
    let (scale, bias) = (call.shaped(1, "Scale", &[count])?, call.shaped(2, "B", &[count])?);
    call.result(Axes::new(x.shape), standard * scale.at([at.clone()]) + bias.at([at]))
}

pub fn instance(call: &mut Call) -> Result<Outcome> {
    let (x, channels) = call.channelled()?;
    let (_, standard) = standardised(call, x, &Reduction::new(x.shape, |axis| axis >= 2, false))?;
    affine(call, x, standard, channels, Var(1).into())
}

/// Until opset 21, the parameters are those of groups and not of channels.
pub fn group(call: &mut Call) -> Result<Outcome> {
    let ((x, channels), groups) = (call.channelled()?, call.required_int("num_groups")?);
    require!(groups >= 1 && channels % groups == 0, "{channels} channels are not {groups} groups");
    call.element("stash_type")?;
    let shape = [&[x.shape[0], groups, channels / groups], &x.shape[2..]].concat();
    let id = call.stage_over("Grouped", &shape, |axes| rearranged(x, axes))?;
    let over = Reduction::new(&shape, |axis| axis >= 2, false);
    let (statistics, _) = standardised(call, Operand { id, dtype: F32, shape: &shape }, &over)?;
    let ranges = Axes::new(x.shape).ranges();
    let group = Index::from(Var(1)).div_floor((channels / groups).max(1), &ranges);
    let [mean, inverse] = statistics.map(|tensor| read(tensor, [Var(0).into(), group.clone()]));
    let (count, at) = if call.opset < 21 { (groups, group) } else { (channels, Var(1).into()) };
    affine(call, x, (x.here() - mean) * inverse, count, at)
}

pub fn mean_variance(call: &mut Call) -> Result<Outcome> {
    let (x, epsilon) = (call.typed(0, "X", F32)?, float(call.float_or("epsilon", 1e-9)?));
    let listed = call.ints("axes")?.unwrap_or(&[0, 2, 3]);
    let mask = axis_mask(listed, x.rank())?;
    let over = Reduction::new(x.shape, |axis| listed.is_empty() || mask[axis], false);
    let invert = |variance| float(1.0) / (sqrt(variance) + epsilon);
    let [mean, inverse] = moments(call, x, &over, invert)?;
    call.result(Axes::new(x.shape), (x.here() - over.spread(mean)) * over.spread(inverse))
}

/// Each line is divided by its largest element first, so that no power overflows.
pub fn lp(call: &mut Call) -> Result<Outcome> {
    let (x, p) = (call.typed(0, "X", F32)?, order(call)?);
    let axis = call.axis(-1, x.rank())?;
    let over = Reduction::new(x.shape, |own| own == axis, false);
    let peak = over.of(ReduceOp::Max, abs(over.term(x)));
    let peak = over.stage(call, "Peak", clamp(peak, float(f32::MIN_POSITIVE), float(f32::MAX)))?;
    let length = norm(over.term(x) / over.own(peak), p, |term| over.of(ReduceOp::Sum, term));
    let length = over.stage(call, "Length", max(length, float(f32::MIN_POSITIVE)))?;
    call.result(Axes::new(x.shape), x.here() / over.spread(peak) / over.spread(length))
}

pub fn local_response(call: &mut Call) -> Result<Outcome> {
    let ((x, _), size) = (call.channelled()?, call.required_int("size")?);
    require!((1..=i32::MAX.into()).contains(&size), "attribute `size` is {size}");
    let (alpha, beta) = (call.float_or("alpha", 1e-4)?, call.float_or("beta", 0.75)?);
    let mut axes = Axes::new(x.shape);
    let (mut neighbour, tap) = (axes.point(), axes.bind(size));
    neighbour[1] = Index::from(Var(1)) + tap - (size - 1) / 2;
    let energy = sum([tap], square(x.at_or(neighbour, Scalar::F32(0.0), &axes)));
    let base = scaled(energy, alpha / size as f32) + float(call.float_or("bias", 1.0)?);
    call.result(axes, x.here() * power(base, -beta))
}
