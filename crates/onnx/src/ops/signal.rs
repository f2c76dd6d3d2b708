//! Fourier transforms, windows and mel filters.

use std::f64::consts::TAU;

use tunesmith_ir::{Scalar, Shape, Size, Tensor, Var};

use super::fourier::{Complex, Fft};
use super::host::{self, Lines, as_integer, as_real, resized};
use super::terms::{convert, cos, float, float_for, index_as_float, scaled};
use crate::axes::{Axes, axis_position};
use crate::element::Element;
use crate::error::{Result, refuse, require};
use crate::op_call::{OpCall, OpOutput};

fn output_type(call: &mut OpCall) -> Result<Element> {
    let element = call.element("output_datatype")?.unwrap_or(Element::Float);
    call.declare(0, element);
    Ok(element)
}

/// A cosine-sum window with these coefficients, such as Hann's or Blackman's.
pub fn window(call: &mut OpCall, coefficients: &[f64]) -> Result<OpOutput> {
    let (size, element) = (call.known_int(0, "size")?, output_type(call)?);
    let period = size.saturating_sub(i64::from(!call.flag("periodic", true)?)) as f64;
    let dtype = float_for(element);
    let term = |(multiple, &factor): (i32, &f64)| match multiple {
        0 => float(factor),
        _ => scaled(
            cos(index_as_float(dtype, Var(0)) * float(TAU * f64::from(multiple) / period)),
            factor,
        ),
    };
    let body = (0..).zip(coefficients).map(term).fold(float(0.0), |sum, term| sum + term);
    call.result(Axes::new(&[size.into()]), convert(dtype, element.carrier(), body))
}

pub fn hamming_window(call: &mut OpCall) -> Result<OpOutput> {
    let [alpha, beta] = match call.opset {
        ..29 => [25.0 / 46.0, 21.0 / 46.0],
        _ => [call.float_or("alpha", 0.54)?, call.float_or("beta", 0.46)?],
    };
    window(call, &[alpha, -beta])
}

pub fn mel_weight_matrix(call: &mut OpCall) -> Result<OpOutput> {
    let dtype = output_type(call)?.carrier();
    call.expect_shape(0, [None, None]);
    call.host_routine([5, 5], move |inputs| {
        let number = |at| inputs.get(at).and_then(|x| host::single(x, "a parameter")).map(as_real);
        let (bands, length, rate) = (number(0)?, number(1)?, number(2)?);
        let [low, high] = [number(3)?, number(4)?].map(|hertz| (hertz / 700.0).ln_1p());
        let bin = |edge: f64| {
            let hertz = 700.0 * (low + edge * (high - low) / (bands + 2.0)).exp_m1();
            ((length + 1.0) * hertz / rate).floor()
        };
        let weight = |at: usize| {
            let (row, band) = ((at / bands as usize) as f64, (at % bands as usize) as f64);
            let [start, peak, end] = [band, band + 1.0, band + 2.0].map(bin);
            let width = if row < peak { peak - start } else { end - peak };
            Scalar::F64(if row == peak { 1.0 } else { (1.0 - (row - peak).abs() / width).max(0.0) })
        };
        Ok(vec![host::build(dtype, &[length as i64 / 2 + 1, bands as i64], weight)?])
    })
}

/// Returns a signal's shape without its last axis, and a reader of its samples. That axis has size
/// 1 for a real signal and 2 for a complex one.
fn samples<'a>(
    signal: &Tensor,
    full_shape: &'a [i64],
) -> Result<(&'a [i64], impl Fn(usize) -> Complex)> {
    let value = host::reals(signal, "signal")?;
    let Some((&parts @ (1 | 2), shape)) = full_shape.split_last() else {
        refuse!("its signal has shape {full_shape:?}, which must end in 1 or 2")
    };
    Ok((shape, move |at: usize| match parts {
        1 => [value(at), 0.0],
        _ => [value(2 * at), value(2 * at + 1)],
    }))
}

/// The expected extent of an axis that follows from these sizes and from the inputs at `positions`.
fn expected(call: &mut OpCall, sizes: &[Size], positions: &[usize]) -> Option<Size> {
    let is_constant = |&at: &usize| !call.has_input(at) || call.constant(at).is_some();
    (!sizes.is_open() && positions.iter().all(is_constant)).then_some(1.into())
}

pub fn dft(call: &mut OpCall) -> Result<OpOutput> {
    let (inverse, onesided) = (call.flag("inverse", false)?, call.flag("onesided", false)?);
    let (default, count) =
        if call.opset < 20 { (call.int("axis")?.unwrap_or(1), 2) } else { (-2, 3) };
    let input = &call.input(0, "number 1")?.shape;
    let stated =
        (count > 2).then(|| call.constant(2)).flatten().filter(|axis| host::len(axis) == 1);
    let axis = axis_position(stated.map_or(default, |axis| as_integer(axis.get(0))), input.len());
    if let Ok(axis) = axis {
        let source = if call.has_input(1) { &[] } else { &input[axis..=axis] };
        let shape = Vec::from_iter(input.iter().copied().map(Some));
        let length = expected(call, source, &[1]);
        call.expect_shape(0, resized(&shape, axis, length));
    }
    call.host_routine([1, count], move |inputs| {
        let (shape, sample) = samples(inputs.get(0)?, inputs.get(0)?.shape())?;
        let axis = inputs.number(2, "axis")?.map_or(default, as_integer);
        let axis = axis_position(axis, shape.len() + 1)?;
        require!(axis < shape.len(), "it cannot transform the last axis");
        // The inverse of a one-sided spectrum is a real signal.
        let to_real = inverse && onesided;
        let default_length = if to_real { 2 * (shape[axis] - 1) } else { shape[axis] };
        let length = inputs.number(1, "dft_length")?.map_or(default_length, as_integer);
        let transform = Fft::new(length, inverse)?;
        let kept = resized(shape, axis, if onesided && !inverse { length / 2 + 1 } else { length });
        let (from, to) = (Lines::new(shape, axis), Lines::new(&kept, axis));
        let (parts, scale) = (2 - usize::from(to_real), if inverse { length as f64 } else { 1.0 });
        let shape = [kept, vec![parts as i64]].concat();
        let mut y = host::filled(&shape, 0.0)?;
        for line in 0..to.count {
            let given = |step| {
                if step < from.length { sample(from.position(line, step)) } else { [0.0; 2] }
            };
            let spectrum = transform.run(|step| match length as usize - step {
                mirror if to_real && mirror < step => [given(mirror)[0], -given(mirror)[1]],
                _ => given(step),
            });
            for (step, value) in spectrum[..to.length].iter().enumerate() {
                let at = to.position(line, step) * parts;
                (0..parts).for_each(|part| y[at + part] = value[part] / scale);
            }
        }
        Ok(vec![host::rounded(inputs.get(0)?.dtype(), &shape, y)?])
    })
}

pub fn stft(call: &mut OpCall) -> Result<OpOutput> {
    let onesided = call.flag("onesided", true)?;
    let signal = &call.input(0, "number 1")?.shape;
    let samples_axis = signal.get(1..2).unwrap_or_default();
    let window = call.optional(2, |call, at| call.input(at, "window"))?;
    let bins = match (call.has_input(3), window) {
        (true, _) => expected(call, &[], &[3]),
        (false, window) => expected(call, window.map_or(samples_axis, |window| &window.shape), &[]),
    };
    let frames = bins.and(expected(call, samples_axis, &[1]));
    call.expect_shape(0, [signal.first().copied(), frames, bins]);
    call.host_routine([2, 4], move |inputs| {
        let signal = inputs.get(0)?;
        // PyTorch leaves out a real signal's last axis.
        let shape = [signal.shape(), if signal.shape().len() == 2 { &[1] } else { &[] }].concat();
        let (shape, sample) = samples(signal, &shape)?;
        let &[batch, size] = shape else { refuse!("its signal must have three axes") };
        let hop = inputs.number(1, "frame_step")?.map_or(0, as_integer);
        let window = inputs.optional(2).map(|window| host::reals(window, "window")).transpose()?;
        let window_length = inputs.optional(2).map(|window| host::len(window) as i64);
        let length =
            inputs.number(3, "frame_length")?.map(as_integer).or(window_length).unwrap_or(size);
        require!(
            window_length.is_none_or(|given| given == length),
            "its window is not {length} long"
        );
        require!(hop >= 1 && length <= size, "frames of {length}, {hop} apart, do not fit {size}");
        let transform = Fft::new(length, false)?;
        let (frames, bins) =
            ((size - length) / hop + 1, if onesided { length / 2 + 1 } else { length });
        let shape = [batch, frames, bins, 2];
        let mut y = host::with_capacity(&shape)?;
        for frame in 0..batch * frames {
            let start = (frame / frames * size + frame % frames * hop) as usize;
            let spectrum = transform.run(|step| {
                sample(start + step).map(|part| part * window.map_or(1.0, |weight| weight(step)))
            });
            y.extend(spectrum[..bins as usize].iter().flatten());
        }
        Ok(vec![host::rounded(signal.dtype(), &shape, y)?])
    })
}
