//! Normalisations. Variances are computed from centred values, which avoids cancellation.

use tunesmith_ir::{Expr, Index, ReduceOp, Scalar, Size, TensorId, Var};

use super::movement::rearranged;
use super::reduce::{Reduction, norm, order};
use super::terms::*;
use crate::axes::{Axes, TensorRef, axis_mask, read};
use crate::element::Element;
use crate::error::{Result, refuse, require};
use crate::op_call::{OpCall, OpOutput};

fn epsilon(call: &mut OpCall) -> Result<Expr> {
    call.float_or("epsilon", 1e-5).map(float)
}

/// Defined as `X * Scale[c] + Shift[c]`. With constant parameters, `Scale` and `Shift` are constant
/// stages, which later passes can fold into a producer's weights by structure alone.
pub fn batch(call: &mut OpCall) -> Result<OpOutput> {
    let (x, epsilon) = (call.float_operand(0, "X")?, epsilon(call)?);
    let momentum = call.float_or("momentum", 0.9)?;
    // Some exporters clear `spatial`, yet give a parameter for each channel.
    let spatial = call.opset >= 9 || call.flag("spatial", true)?;
    let spatial = spatial || call.input(1, "Gamma")?.shape.len() == 1;
    let (shape, place): (_, Vec<Index>) = match x.rank() {
        0 => refuse!("X is a scalar, with no batch"),
        1 => (&const { [Size::new(1)] }[..], vec![0.into()]),
        rank => {
            let along = 1..if spatial { 2 } else { rank };
            (&x.shape[along.clone()], along.map(|axis| Var(axis).into()).collect())
        }
    };
    let mut parameter =
        |position, name| call.shaped_operand(position, name, shape).map(TensorRef::here);
    let (gamma, beta) = (parameter(1, "Gamma")?, parameter(2, "Beta")?);
    let stored = [parameter(3, "Mean")?, parameter(4, "Variance")?];

    let is_test = call.opset < 7 && call.flag("is_test", false)?;
    let trains = match call.opset {
        ..14 => !is_test && call.node.output.iter().skip(1).any(|name| !name.is_empty()),
        _ => call.flag("training_mode", false)?,
    };
    let mut statistics = stored.clone();
    if trains {
        let over = Reduction::new(x.shape, |axis| !(1..=shape.len()).contains(&axis), false);
        statistics =
            moments(call, x, &over, |variance| variance)?.map(|moment| over.read_result(moment));
    }
    let [mean, variance] = statistics.clone();
    let scale = call.stage_over("Scale", shape, |_| gamma / sqrt(variance + epsilon))?;
    let shift = call.stage_over("Shift", shape, |axes| beta - mean * read(scale, axes.point()))?;
    let body = x.here() * read(scale, place.clone()) + read(shift, place);
    if !trains {
        return call.result(Axes::new(x.shape), body);
    }
    let mut outputs = vec![call.stage("Y", Axes::new(x.shape), body)?];
    let kept = call.input(3, "Mean")?;
    for (old, new) in stored.into_iter().zip(statistics) {
        let running = scaled(old, momentum) + scaled(new, 1.0 - momentum);
        call.declare(outputs.len(), kept.element);
        outputs.push(call.stage_over("Running", shape, |_| convert(x.dtype, kept.dtype, running))?);
    }
    Ok(OpOutput::Stages(outputs))
}

/// Adds stages for the mean and for `invert` of the variance.
fn moments(
    call: &mut OpCall,
    x: TensorRef,
    over: &Reduction,
    invert: impl FnOnce(Expr) -> Expr,
) -> Result<[TensorId; 2]> {
    let mean = over.stage(call, "Mean", over.mean(over.term(x)))?;
    let variance = over.mean(square(over.term(x) - over.read_result(mean)));
    Ok([mean, over.stage(call, "Inverse", invert(variance))?])
}

/// Returns the stages for the mean and the inverse standard deviation, and an element of the
/// standardised tensor.
fn standardised(
    call: &mut OpCall,
    x: TensorRef,
    over: &Reduction,
) -> Result<([TensorId; 2], Expr)> {
    let epsilon = epsilon(call)?;
    let [mean, inverse] = moments(call, x, over, |variance| power(variance + epsilon, -0.5))?;
    Ok(([mean, inverse], (x.here() - over.broadcast_result(mean)) * over.broadcast_result(inverse)))
}

pub fn layer(call: &mut OpCall) -> Result<OpOutput> {
    let x = call.float_operand(0, "X")?;
    let (first, stash) = (call.axis(-1, x.rank())?, call.element("stash_type")?);
    let over = Reduction::new(x.shape, |axis| axis >= first, call.wants_extra_outputs());
    let ([mean, inverse], standard) = standardised(call, x, &over)?;
    let axes = Axes::new(x.shape);
    let mut body = standard * call.float_operand(1, "Scale")?.broadcast(call.witness, &axes)?;
    if call.has_input(2) {
        body = body + call.float_operand(2, "B")?.broadcast(call.witness, &axes)?;
    }
    if !call.wants_extra_outputs() {
        return call.result(axes, body);
    }
    let (stash, mut outputs) =
        (stash.unwrap_or(Element::Float), vec![call.stage("Y", axes, body)?]);
    for statistic in [mean, inverse] {
        call.declare(outputs.len(), stash);
        let body = convert(x.dtype, stash.carrier(), over.read_result(statistic));
        outputs.push(call.stage("Stashed", Axes::new(&over.axes.shape()), body)?);
    }
    Ok(OpOutput::Stages(outputs))
}

pub fn root_mean_square(call: &mut OpCall) -> Result<OpOutput> {
    let (x, scale) = (call.float_operand(0, "X")?, call.float_operand(1, "Scale")?);
    let (first, epsilon) = (call.axis(-1, x.rank())?, epsilon(call)?);
    call.element("stash_type")?;
    let element = call.input(1, "Scale")?.element;
    call.declare(0, element);
    let over = Reduction::new(x.shape, |axis| axis >= first, false);
    let inverse = power(over.mean(square(over.term(x))) + epsilon, -0.5);
    let (inverse, axes) = (over.stage(call, "Inverse", inverse)?, Axes::new(x.shape));
    let body = x.here() * over.broadcast_result(inverse) * scale.broadcast(call.witness, &axes)?;
    call.result(axes, convert(x.dtype, element.carrier(), body))
}

/// `standard * Scale[at] + B[at]`, with `count` of each parameter.
fn affine(
    call: &mut OpCall,
    x: TensorRef,
    standard: Expr,
    count: Size,
    at: Index,
) -> Result<OpOutput> {
    let (scale, bias) =
        (call.shaped_operand(1, "Scale", &[count])?, call.shaped_operand(2, "B", &[count])?);
    call.result(Axes::new(x.shape), standard * scale.at([at.clone()]) + bias.at([at]))
}

pub fn instance(call: &mut OpCall) -> Result<OpOutput> {
    let (x, channels) = call.input_with_channels()?;
    let (_, standard) = standardised(call, x, &Reduction::new(x.shape, |axis| axis >= 2, false))?;
    affine(call, x, standard, channels, Var(1).into())
}

/// Before opset 21, there is one scale and bias for each group rather than for each channel.
pub fn group(call: &mut OpCall) -> Result<OpOutput> {
    let ((x, channels), groups) = (call.input_with_channels()?, call.required_int("num_groups")?);
    let channels = call.witness.fixed(channels);
    require!(groups >= 1 && channels % groups == 0, "{channels} channels are not {groups} groups");
    call.element("stash_type")?;
    let shape = [&[x.shape[0], groups.into(), (channels / groups).into()], &x.shape[2..]].concat();
    let id = call.stage_over("Grouped", &shape, |axes| rearranged(x, axes))?;
    let over = Reduction::new(&shape, |axis| axis >= 2, false);
    let (statistics, _) = standardised(call, TensorRef { id, shape: &shape, ..x }, &over)?;
    let ranges = Axes::new(x.shape).ranges();
    let group = Index::from(Var(1)).div_floor((channels / groups).max(1), &ranges);
    let [mean, inverse] = statistics.map(|tensor| read(tensor, [Var(0).into(), group.clone()]));
    let (count, at) = if call.opset < 21 { (groups, group) } else { (channels, Var(1).into()) };
    affine(call, x, (x.here() - mean) * inverse, count.into(), at)
}

pub fn mean_variance(call: &mut OpCall) -> Result<OpOutput> {
    let (x, epsilon) = (call.float_operand(0, "X")?, float(call.float_or("epsilon", 1e-9)?));
    let (mut listed, mut divides) = (call.ints("axes")?.unwrap_or(&[0, 2, 3]), true);
    if call.opset < 9 {
        listed = if call.flag("across_channels", false)? { &[] } else { listed };
        divides = call.flag("normalize_variance", true)?;
    }
    let mask = axis_mask(listed, x.rank())?;
    let over = Reduction::new(x.shape, |axis| listed.is_empty() || mask[axis], false);
    if !divides {
        let mean = over.stage(call, "Mean", over.mean(over.term(x)))?;
        return call.result(Axes::new(x.shape), x.here() - over.broadcast_result(mean));
    }
    let invert = |variance| float(1.0) / (sqrt(variance) + epsilon);
    let [mean, inverse] = moments(call, x, &over, invert)?;
    call.result(
        Axes::new(x.shape),
        (x.here() - over.broadcast_result(mean)) * over.broadcast_result(inverse),
    )
}

/// Each line is divided by its largest element first, so that no power overflows.
pub fn lp(call: &mut OpCall) -> Result<OpOutput> {
    let (x, p) = (call.float_operand(0, "X")?, order(call)?);
    let axis = call.axis(-1, x.rank())?;
    let over = Reduction::new(x.shape, |other| other == axis, false);
    let (largest, least) = float_limits(x.dtype);
    let peak = over.of(ReduceOp::Max, abs(over.term(x)));
    let peak = over.stage(call, "Peak", clamp(peak, float(least), float(largest)))?;
    let length =
        norm(over.term(x) / over.read_result(peak), p, |term| over.of(ReduceOp::Sum, term));
    let length = over.stage(call, "Length", max(length, float(least)))?;
    call.result(
        Axes::new(x.shape),
        x.here() / over.broadcast_result(peak) / over.broadcast_result(length),
    )
}

pub fn local_response(call: &mut OpCall) -> Result<OpOutput> {
    let ((x, _), size) = (call.input_with_channels()?, call.required_int("size")?);
    require!((1..=i32::MAX.into()).contains(&size), "attribute `size` is {size}");
    let (alpha, beta) = (call.float_or("alpha", 1e-4)?, call.float_or("beta", 0.75)?);
    let mut axes = Axes::new(x.shape);
    let (mut neighbour, tap) = (axes.point(), axes.bind(size));
    neighbour[1] = Index::from(Var(1)) + tap - (size - 1) / 2;
    let energy = sum([tap], square(x.at_or(neighbour, Scalar::from_int(x.dtype, 0), &axes)));
    let base = scaled(energy, alpha / size as f64) + float(call.float_or("bias", 1.0)?);
    call.result(axes, x.here() * power(base, -beta))
}
