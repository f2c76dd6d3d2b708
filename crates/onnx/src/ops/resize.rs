//! Resizing, one axis after another.

use tunesmith_ir::DType::{F32, F64};
use tunesmith_ir::{DType, Expr, Var};

use super::host::{self, resized};
use super::sampling::{BorderMode, Filter, Interpolator, MAX_EXACT_IN_F32, interpolated};
use super::terms::*;
use crate::axes::{axis_list, read};
use crate::error::{Result, refuse, require};
use crate::op_call::{OpCall, OpOutput};

/// How a position in the result maps to one in the input.
#[derive(Clone, Copy, PartialEq)]
enum CoordinateTransform {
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

/// How one axis is resized.
#[derive(Clone, Copy)]
struct AxisResize {
    axis: usize,
    input: i64,
    output: i64,
    /// The scale as a numerator and a denominator, so that positions that should be whole come out
    /// exact.
    scale: [f64; 2],
    /// The start and end of the region of interest, as fractions of the input.
    region: [f64; 2],
}

impl AxisResize {
    fn coordinate(self, transform: CoordinateTransform, dtype: DType) -> Expr {
        let Self { input, output, scale: [up, down], region: [start, end], .. } = self;
        let (position, last) = (index_as_float(dtype, Var(0)), (input - 1) as f64);
        let unscaled = |x| scaled(x, down) / float(up);
        let centre = unscaled(position.clone() + float(0.5));
        let spread = |x| scaled(x, last) / float((output - 1).max(1) as f64);
        match transform {
            CoordinateTransform::Pytorch if output == 1 => literal(dtype, 0),
            CoordinateTransform::HalfPixel | CoordinateTransform::Pytorch => centre - float(0.5),
            CoordinateTransform::Symmetric => {
                centre + float((input as f64 - output as f64 * down / up - 1.0) / 2.0)
            }
            CoordinateTransform::AlignCorners => spread(position),
            CoordinateTransform::Asymmetric => unscaled(position),
            CoordinateTransform::TfHalfPixel => centre,
            CoordinateTransform::Crop if output == 1 => {
                Expr::number(dtype, (start + end) / 2.0 * last)
            }
            CoordinateTransform::Crop => {
                spread(scaled(position, end - start)) + float(start * last)
            }
        }
    }

    /// The scale, if it is a whole number.
    fn factor(self) -> Option<i64> {
        let factor = self.output / self.input.max(1);
        (factor as f64 * self.scale[1] == self.scale[0] && factor * self.input == self.output)
            .then_some(factor)
    }
}

/// The values of an optional float input. An empty tensor counts as omitted.
fn known_floats(call: &mut OpCall, position: usize, name: &str) -> Result<Option<Vec<f64>>> {
    let Some(tensor) = call.optional(position, |call, at| call.known(at, name))? else {
        return Ok(None);
    };
    let values: Vec<_> = (0..host::len(&tensor)).map(host::reals(&tensor, name)?).collect();
    Ok(Some(values).filter(|values| !values.is_empty()))
}

fn axis_resizes(
    call: &mut OpCall,
    shape: &[i64],
    transform: CoordinateTransform,
) -> Result<Vec<AxisResize>> {
    let axes = axis_list(call.list("axes")?, shape.len())?;
    let (scales, sizes) = match call.opset {
        ..9 => (
            call.floats("scales")?.map(|all| all.iter().map(|&scale| scale.into()).collect()),
            None,
        ),
        9 | 10 => (known_floats(call, 1, "scales")?, None),
        _ => {
            call.optional(1, |call, at| call.input(at, "roi"))?;
            (known_floats(call, 2, "scales")?, call.known_list(3, "sizes")?)
        }
    };
    let count = axes.len();
    let region =
        if transform == CoordinateTransform::Crop { known_floats(call, 1, "roi")? } else { None };
    let region = region.unwrap_or_else(|| [vec![0.0; count], vec![1.0; count]].concat());
    require!(region.len() == 2 * count, "its roi {region:?} is not for {count} axes");
    let policies = [("stretch", 0.0), ("not_larger", 1.0), ("not_smaller", -1.0)];
    let policy: f64 = call.choice("keep_aspect_ratio_policy", &policies)?;

    let inputs = axes.iter().map(|&axis| shape[axis]);
    let results: Vec<(i64, [f64; 2])> = match (scales, sizes) {
        (Some(scales), None) if scales.len() == count && scales.iter().all(|&s| s > 0.0) => {
            // The product is rounded to `f32`, so that 10 times 0.7 is 7.
            let size = |n: i64, scale: f64| match n as f64 * scale {
                size if size <= MAX_EXACT_IN_F32 as f64 => size as f32 as i64,
                size => size as i64,
            };
            inputs.zip(scales).map(|(n, scale)| (size(n, scale), [scale, 1.0])).collect()
        }
        (None, Some(sizes)) if sizes.len() == count => {
            let requested: Vec<_> = inputs
                .clone()
                .zip(sizes)
                .map(|(n, size)| (size, [size as f64, n as f64]))
                .collect();
            let key = |[up, down]: &[f64; 2]| policy * up / down;
            let common =
                requested.iter().map(|&(_, scale)| scale).min_by(|a, b| key(a).total_cmp(&key(b)));
            match common.filter(|_| policy != 0.0) {
                None => requested,
                Some(scale @ [up, down]) => {
                    let size = |n: i64| (n as f64 * up / down).round() as i64;
                    inputs.map(|n| (size(n), scale)).collect()
                }
            }
        }
        _ => refuse!("it needs either {count} positive scales or {count} sizes"),
    };
    let resize = |(at, (axis, (output, scale))): (usize, (usize, _))| AxisResize {
        axis,
        input: shape[axis],
        output,
        scale,
        region: [region[at], region[at + count]],
    };
    Ok(axes.into_iter().zip(results).enumerate().map(resize).collect())
}

/// Defines Resize, and Upsample, which Resize replaced at opset 10.
pub fn resize(call: &mut OpCall) -> Result<OpOutput> {
    use {CoordinateTransform::*, Rounding::*};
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
    let border =
        if call.flag("exclude_outside", false)? { BorderMode::Excluded } else { BorderMode::Edge };
    let antialias = call.flag("antialias", false)? && smooth.is_some();
    let beyond = call.float_or("extrapolation_value", 0.0)?;
    let copies = smooth.is_none()
        && matches!(
            (transform, rounding),
            (Asymmetric, Down) | (HalfPixel | Symmetric | Pytorch, HalfDown | HalfUp)
        );

    let (mut x, element) = (call.operand(0, "X")?, call.input(0, "X")?.element);
    let mut resizes = axis_resizes(call, x.shape, transform)?;
    resizes.retain(|resize| {
        resize.output != resize.input
            || resize.scale[0] != resize.scale[1]
            || resize.region != [0.0, 1.0]
    });
    if resizes.is_empty() {
        return Ok(OpOutput::Input(0));
    }
    let exact = x.dtype.is_float() || smooth.is_none() && transform != Crop;
    if !exact {
        x = call.mapped("Real", x, |x| cast(float_for(element), x))?;
    }
    // Compute positions in `f32` if it can hold them, as ONNX Runtime does, since the rounding
    // decides ties.
    let is_long = resizes.iter().any(|resize| resize.input.max(resize.output) > MAX_EXACT_IN_F32);
    let coordinate_type = if is_long || x.dtype == F64 && smooth.is_some() { F64 } else { F32 };
    // Resizing the last axis needs gathers, so do it first, before the other axes have grown.
    resizes.sort_by_key(|resize| std::cmp::Reverse(resize.axis));
    let (mut y, mut shape) = (x.id, x.shape.to_vec());
    for resize @ AxisResize { axis, input, output, scale: [up, down], .. } in resizes.clone() {
        shape = resized(&shape, axis, output);
        if let Some(factor) = resize.factor().filter(|_| copies) {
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
        let interpolator = Interpolator {
            filter: smooth.unwrap_or(Filter::Nearest(round)),
            border,
            shrink,
            coordinate_type,
            element_type: x.dtype,
        };
        let taps = interpolator.taps(
            call,
            &[output],
            resize.coordinate(transform, coordinate_type),
            input,
        )?;
        y = call.stage_over("Resized", &shape, |axes| {
            let outer = axes.clone();
            interpolated(axes, &[taps], &[Var(axis).into()], |picked| {
                read(y, outer.point_with(axis, picked[0].clone()))
            })
        })?;
    }
    if transform == Crop {
        let mut inside = Vec::new();
        for resize in resizes {
            let table = call.stage_over("Places", &[resize.output], |_| {
                resize.coordinate(Crop, coordinate_type)
            })?;
            let last = float((resize.input - 1) as f64);
            inside.push(between(read(table, [Var(resize.axis)]), float(0.0), last));
        }
        y = call.stage_over("Cropped", &shape, |axes| {
            select_if_all(inside, read(y, axes.point()), float(beyond))
        })?;
    }
    if !exact {
        y =
            call.stage_over("Y", &shape, |axes| saturated(round(read(y, axes.point())), element))?;
    }
    Ok(OpOutput::Computed(y))
}
