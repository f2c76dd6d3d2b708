//! Resizing, one axis after another.

use tunesmith_ir::DType::{F32, F64};
use tunesmith_ir::{DType, Expr, Var};

use super::dense::{self, resized};
use super::sampling::{Border, Filter, MOST_IN_F32, Sampler, interpolated};
use super::terms::*;
use crate::axes::{axis_list, read};
use crate::error::{Result, refuse, require};
use crate::op_call::{OpCall, OpOutput};

/// How a position in the result maps to one in the input.
#[derive(Clone, Copy, PartialEq)]
enum Transform {
    HalfPixel,
    Symmetric,
    Pytorch,
    AlignCorners,
    Asymmetric,
    TfHalfPixel,
    Crop,
}

#[derive(Clone, Copy, PartialEq)]
enum Rounding {
    HalfDown,
    HalfUp,
    Down,
    Up,
}

/// What becomes of one axis.
#[derive(Clone, Copy)]
struct Stretch {
    axis: usize,
    input: i64,
    output: i64,
    /// The scale as a fraction, so that positions which should be whole are.
    scale: [f64; 2],
    region: [f64; 2],
}

impl Stretch {
    fn coordinate(self, transform: Transform, dtype: DType) -> Expr {
        let Self { input, output, scale: [up, down], region: [start, end], .. } = self;
        let (position, last) = (real(dtype, Var(0)), (input - 1) as f64);
        let unscaled = |x| scaled(x, down) / float(up);
        let centre = unscaled(position.clone() + float(0.5));
        let spread = |x| scaled(x, last) / float((output - 1).max(1) as f64);
        match transform {
            Transform::Pytorch if output == 1 => whole(dtype, 0),
            Transform::HalfPixel | Transform::Pytorch => centre - float(0.5),
            Transform::Symmetric => {
                centre + float((input as f64 - output as f64 * down / up - 1.0) / 2.0)
            }
            Transform::AlignCorners => spread(position),
            Transform::Asymmetric => unscaled(position),
            Transform::TfHalfPixel => centre,
            Transform::Crop if output == 1 => Expr::number(dtype, (start + end) / 2.0 * last),
            Transform::Crop => spread(scaled(position, end - start)) + float(start * last),
        }
    }

    /// The scale, if it is a whole number.
    fn factor(self) -> Option<i64> {
        let factor = self.output / self.input.max(1);
        (factor as f64 * self.scale[1] == self.scale[0] && factor * self.input == self.output)
            .then_some(factor)
    }
}

/// The elements of an input of floats, unless it is missing or empty.
fn known_floats(call: &mut OpCall, position: usize, name: &str) -> Result<Option<Vec<f64>>> {
    let Some(tensor) = call.optional(position, |call, at| call.known(at, name))? else {
        return Ok(None);
    };
    let values: Vec<_> = (0..dense::len(&tensor)).map(dense::reals(&tensor, name)?).collect();
    Ok(Some(values).filter(|values| !values.is_empty()))
}

fn stretches(call: &mut OpCall, shape: &[i64], transform: Transform) -> Result<Vec<Stretch>> {
    let axes = axis_list(call.list("axes")?, shape.len())?;
    let (scales, sizes) = match call.opset {
        ..9 => {
            (call.floats("scales")?.map(|all| all.iter().map(|&own| own.into()).collect()), None)
        }
        9 | 10 => (known_floats(call, 1, "scales")?, None),
        _ => {
            call.optional(1, |call, at| call.input(at, "roi"))?;
            (known_floats(call, 2, "scales")?, call.known_list(3, "sizes")?)
        }
    };
    let count = axes.len();
    let region = if transform == Transform::Crop { known_floats(call, 1, "roi")? } else { None };
    let region = region.unwrap_or_else(|| [vec![0.0; count], vec![1.0; count]].concat());
    require!(region.len() == 2 * count, "its roi {region:?} is not for {count} axes");
    let policies = [("stretch", 0.0), ("not_larger", 1.0), ("not_smaller", -1.0)];
    let policy: f64 = call.choice("keep_aspect_ratio_policy", &policies)?;

    let inputs = axes.iter().map(|&axis| shape[axis]);
    let results: Vec<(i64, [f64; 2])> = match (scales, sizes) {
        (Some(scales), None) if scales.len() == count && scales.iter().all(|&s| s > 0.0) => {
            // The product is rounded to `f32`, so that 10 by 0.7 is 7.
            let size = |n: i64, scale: f64| match n as f64 * scale {
                size if size <= MOST_IN_F32 as f64 => size as f32 as i64,
                size => size as i64,
            };
            inputs.zip(scales).map(|(n, scale)| (size(n, scale), [scale, 1.0])).collect()
        }
        (None, Some(sizes)) if sizes.len() == count => {
            let own: Vec<_> = inputs
                .clone()
                .zip(sizes)
                .map(|(n, size)| (size, [size as f64, n as f64]))
                .collect();
            let key = |[up, down]: &[f64; 2]| policy * up / down;
            let common = own.iter().map(|own| own.1).min_by(|a, b| key(a).total_cmp(&key(b)));
            match common.filter(|_| policy != 0.0) {
                None => own,
                Some(scale @ [up, down]) => {
                    let size = |n: i64| (n as f64 * up / down).round() as i64;
                    inputs.map(|n| (size(n), scale)).collect()
                }
            }
        }
        _ => refuse!("it needs either {count} positive scales or {count} sizes"),
    };
    let stretch = |(at, (axis, (output, scale))): (usize, (usize, _))| Stretch {
        axis,
        input: shape[axis],
        output,
        scale,
        region: [region[at], region[at + count]],
    };
    Ok(axes.into_iter().zip(results).enumerate().map(stretch).collect())
}

/// Also Upsample, which is Resize as of opset 10.
pub fn resize(call: &mut OpCall) -> Result<OpOutput> {
    use {Rounding::*, Transform::*};
    let transforms = [
        ("half_pixel", HalfPixel),
        ("half_pixel_symmetric", Symmetric),
        ("pytorch_half_pixel", Pytorch),
        ("align_corners", AlignCorners),
        ("asymmetric", Asymmetric),
        ("tf_half_pixel_for_nn", TfHalfPixel),
        ("tf_crop_and_resize", Crop),
    ];
    let roundings = [
        ("round_prefer_floor", HalfDown),
        ("round_prefer_ceil", HalfUp),
        ("floor", Down),
        ("ceil", Up),
    ];
    let (transform, rounding) = match call.opset {
        ..11 => (Asymmetric, Down),
        _ => (
            call.choice("coordinate_transformation_mode", &transforms)?,
            call.choice("nearest_mode", &roundings)?,
        ),
    };
    let cubic = Filter::Cubic(call.float_or("cubic_coeff_a", -0.75)?);
    let linear = Some(Filter::Linear);
    let modes =
        [("nearest", None), ("linear", linear), ("bilinear", linear), ("cubic", Some(cubic))];
    let smooth = call.choice("mode", &modes)?;
    let border = if call.flag("exclude_outside", false)? { Border::Excluded } else { Border::Edge };
    let antialias = call.flag("antialias", false)? && smooth.is_some();
    let beyond = call.float_or("extrapolation_value", 0.0)?;
    let copies = smooth.is_none()
        && matches!(
            (transform, rounding),
            (Asymmetric, Down) | (HalfPixel | Symmetric | Pytorch, HalfDown | HalfUp)
        );

    let (mut x, element) = (call.operand(0, "X")?, call.input(0, "X")?.element);
    let mut stretches = stretches(call, x.shape, transform)?;
    stretches.retain(|own| {
        own.output != own.input || own.scale[0] != own.scale[1] || own.region != [0.0, 1.0]
    });
    if stretches.is_empty() {
        return Ok(OpOutput::Input(0));
    }
    let exact = x.dtype.is_float() || smooth.is_none() && transform != Crop;
    if !exact {
        x = call.mapped("Real", x, |x| cast(float_for(element), x))?;
    }
    // Positions are worked out as ONNX Runtime does, which decides ties, if `f32` can hold them.
    let is_long = stretches.iter().any(|own| own.input.max(own.output) > MOST_IN_F32);
    let places = if is_long || x.dtype == F64 && smooth.is_some() { F64 } else { F32 };
    // The last axis needs gathers, so it goes first, while there is least to do.
    stretches.sort_by_key(|stretch| std::cmp::Reverse(stretch.axis));
    let (mut y, mut shape) = (x.id, x.shape.to_vec());
    for stretch @ Stretch { axis, input, output, scale: [up, down], .. } in stretches.clone() {
        shape = resized(&shape, axis, output);
        if let Some(factor) = stretch.factor().filter(|_| copies) {
            y = call.stage_over("Repeated", &shape, |axes| {
                read(y, axes.point_with(axis, axes.divide(Var(axis), factor).0))
            })?;
            continue;
        }
        let round: fn(Expr) -> Expr = match rounding {
            HalfDown => |x| ceil(x - float(0.5)),
            HalfUp => |x| floor(x + float(0.5)),
            Down if call.opset < 11 && up < down => ceil,
            Down => floor,
            Up => ceil,
        };
        let shrink = if antialias && up > 0.0 { (up / down).min(1.0) } else { 1.0 };
        let sampler = Sampler {
            filter: smooth.unwrap_or(Filter::Nearest(round)),
            border,
            shrink,
            places,
            values: x.dtype,
        };
        let taps = sampler.taps(call, &[output], stretch.coordinate(transform, places), input)?;
        y = call.stage_over("Resized", &shape, |axes| {
            let outer = axes.clone();
            interpolated(axes, &[taps], &[Var(axis).into()], |picked| {
                read(y, outer.point_with(axis, picked[0].clone()))
            })
        })?;
    }
    if transform == Crop {
        let mut inside = Vec::new();
        for stretch in stretches {
            let table =
                call.stage_over("Places", &[stretch.output], |_| stretch.coordinate(Crop, places))?;
            let last = float((stretch.input - 1) as f64);
            inside.push(between(read(table, [Var(stretch.axis)]), float(0.0), last));
        }
        y = call.stage_over("Cropped", &shape, |axes| {
            provided(inside, read(y, axes.point()), float(beyond))
        })?;
    }
    if !exact {
        y =
            call.stage_over("Y", &shape, |axes| saturated(round(read(y, axes.point())), element))?;
    }
    Ok(OpOutput::Computed(y))
}
