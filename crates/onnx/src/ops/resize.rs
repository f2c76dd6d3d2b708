//! Resizing, one axis after another.

use tunesmith_ir::DType::{F32, F64};
use tunesmith_ir::{DType, Expr, Size, Var};

use super::host::{self, resized};
use super::sampling::{BorderMode, Filter, Interpolator, MAX_EXACT_IN_F32, interpolated};
use super::terms::*;
use crate::axes::{axis_list, positive, read};
use crate::error::{Result, refuse, require};
use crate::op_call::{OpCall, OpOutput};
use crate::witness::Witness;

/// The largest denominator of a scale that is recognised as a fraction.
const MAX_DENOMINATOR: i64 = 1024;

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
    input: Size,
    output: Size,
    /// The scale as a numerator and a denominator, so that positions that should be whole come out
    /// exact. It is `None` if it is open, and then it is the output over the input.
    scale: Option<[f64; 2]>,
    /// The start and end of the region of interest, as fractions of the input.
    region: [f64; 2],
}

impl AxisResize {
    /// The sizes must be fixed if [`Self::needs_numbers`] says so.
    fn coordinate(self, transform: CoordinateTransform, dtype: DType) -> Expr {
        let Self { input, output, scale, region: [start, end], .. } = self;
        let position = index_as_float(dtype, Var(0));
        let times = |x, size: Size| if size == 1 { x } else { x * float_size(size) };
        let unscaled = |x| match scale {
            Some([up, down]) => scaled(x, down) / float(up),
            None => times(x, input) / float_size(output),
        };
        let centre = unscaled(position.clone() + float(0.5));
        let spread = |x| times(x, input - 1) / float_size((output - 1).max(1));
        let numbers = input.fixed().zip(output.fixed()).map(|(a, b)| (a as f64, b as f64));
        match (transform, numbers, scale) {
            (CoordinateTransform::Pytorch, ..) if output == 1 => literal(dtype, 0),
            (CoordinateTransform::Pytorch, ..) if output.is_open() && output.least() <= 1 => {
                select(eq(index(output), index(1)), float(0.0), centre - float(0.5))
            }
            (CoordinateTransform::HalfPixel | CoordinateTransform::Pytorch, ..) => {
                centre - float(0.5)
            }
            (CoordinateTransform::Symmetric, Some((input, output)), Some([up, down])) => {
                centre + float((input - output * down / up - 1.0) / 2.0)
            }
            (CoordinateTransform::Symmetric, ..) => centre - float(0.5),
            (CoordinateTransform::AlignCorners, ..) => spread(position),
            (CoordinateTransform::Asymmetric, ..) => unscaled(position),
            (CoordinateTransform::TfHalfPixel, ..) => centre,
            (CoordinateTransform::Crop, Some((input, 1.0)), _) => {
                Expr::number(dtype, (start + end) / 2.0 * (input - 1.0))
            }
            (CoordinateTransform::Crop, ..) => {
                let offset = numbers.map_or(0.0, |(input, _)| start * (input - 1.0));
                spread(scaled(position, end - start)) + float(offset)
            }
        }
    }

    /// Whether the coordinates or the filter have a constant that is worked out from the sizes.
    fn needs_numbers(self, transform: CoordinateTransform, antialias: bool) -> bool {
        match (transform, self.scale) {
            (CoordinateTransform::Crop, _) => true,
            (CoordinateTransform::Symmetric, Some([up, down])) => {
                up.fract() != 0.0 || self.input * up as i64 != self.output * down as i64
            }
            (_, scale) => antialias && scale.is_none(),
        }
    }

    /// Whether the axis stays as it is.
    fn is_identity(self, witness: &Witness, transform: CoordinateTransform) -> bool {
        match self.scale {
            Some([up, down]) => {
                up == down && self.output == self.input && self.region == [0.0, 1.0]
            }
            // Every other transform maps each position to itself when the sizes happen to be equal.
            None => {
                transform == CoordinateTransform::TfHalfPixel
                    && witness.equal(self.output, self.input)
            }
        }
    }

    /// The scale, if it is a whole number.
    fn factor(self) -> Option<i64> {
        let (factor, [up, down]) =
            (self.output.div_floor(positive(self.input)).fixed()?, self.scale?);
        (factor as f64 * down == up && self.input * factor == self.output).then_some(factor)
    }
}

/// The size of an axis that is scaled. The product is rounded to `f32`, so that 10 times 0.7 is 7.
fn scaled_size(witness: &Witness, size: Size, scale: f64) -> Size {
    if size.is_open() && scale.fract() == 0.0 && scale <= MAX_EXACT_IN_F32 as f64 {
        return size * scale as i64;
    }
    // Within these errors, the rounded product has the same whole part as that of the fraction.
    let fraction = |down: i64| {
        let up = (scale * down as f64).round();
        let error = (scale * down as f64 / up - 1.0) * MAX_EXACT_IN_F32 as f64;
        (error > -0.5 && error <= 1.0).then_some((up as i64, down))
    };
    if size.is_open()
        && let Some((up, down)) = (2..=MAX_DENOMINATOR).find_map(fraction)
        && witness.at_most(size * up, MAX_EXACT_IN_F32 / 4)
    {
        return (size * up).div_floor(down);
    }
    Size::from(match witness.fixed(size) as f64 * scale {
        size if size <= MAX_EXACT_IN_F32 as f64 => size as f32 as i64,
        size => size as i64,
    })
}

/// The scale from one size to another, unless it is open.
fn scale_between(input: Size, output: Size) -> Option<[f64; 2]> {
    let ratio = |a: Size, b: Size| Some(a.div_exact(b)?.fixed()? as f64);
    match (input.fixed(), output.fixed()) {
        (Some(input), Some(output)) => Some([output as f64, input as f64]),
        _ => ratio(output, input)
            .map(|up| [up, 1.0])
            .or(ratio(input, output).map(|down| [1.0, down])),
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
    shape: &[Size],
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
            (known_floats(call, 2, "scales")?, call.known_extent_list(3, "sizes")?)
        }
    };
    let count = axes.len();
    let region =
        if transform == CoordinateTransform::Crop { known_floats(call, 1, "roi")? } else { None };
    let region = region.unwrap_or_else(|| [vec![0.0; count], vec![1.0; count]].concat());
    require!(region.len() == 2 * count, "its roi {region:?} is not for {count} axes");
    let policies = [("stretch", 0.0), ("not_larger", 1.0), ("not_smaller", -1.0)];
    let policy: f64 = call.choice("keep_aspect_ratio_policy", &policies)?;

    let (inputs, witness) = (axes.iter().map(|&axis| shape[axis]), call.witness);
    let results: Vec<(Size, Option<[f64; 2]>)> = match (scales, sizes) {
        (Some(scales), None) if scales.len() == count && scales.iter().all(|&s| s > 0.0) => {
            let result = |(size, scale)| (scaled_size(witness, size, scale), Some([scale, 1.0]));
            inputs.zip(scales).map(result).collect()
        }
        (None, Some(sizes)) if sizes.len() == count && policy == 0.0 => {
            inputs.zip(sizes).map(|(input, size)| (size, scale_between(input, size))).collect()
        }
        (None, Some(sizes)) if sizes.len() == count => {
            let number = |size| witness.fixed(size) as f64;
            let scales = inputs.clone().zip(sizes).map(|(input, size)| [size, input].map(number));
            let key = |[up, down]: &[f64; 2]| policy * up / down;
            let [up, down] = scales.min_by(|a, b| key(a).total_cmp(&key(b))).unwrap_or([1.0; 2]);
            let size = |input| Size::from((number(input) * up / down).round() as i64);
            inputs.map(|input| (size(input), Some([up, down]))).collect()
        }
        _ => refuse!("it needs either {count} positive scales or {count} sizes"),
    };
    let resize = |(at, (axis, (output, scale))): (usize, (usize, (Size, _)))| AxisResize {
        axis,
        input: shape[axis],
        output: witness.extent(output),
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
    let witness = call.witness;
    resizes.retain(|resize| !resize.is_identity(witness, transform));
    for resize in resizes.iter_mut().filter(|resize| resize.needs_numbers(transform, antialias)) {
        [resize.input, resize.output] =
            [resize.input, resize.output].map(|size| witness.fixed(size).into());
        resize.scale = resize.scale.or(scale_between(resize.input, resize.output));
    }
    if resizes.is_empty() {
        return Ok(OpOutput::Input(0));
    }
    let exact = x.dtype.is_float() || smooth.is_none() && transform != Crop;
    if !exact {
        x = call.mapped("Real", x, |x| cast(float_for(element), x))?;
    }
    // Compute positions in `f32` if it can hold them, as ONNX Runtime does, since the rounding
    // decides ties.
    let is_long = resizes
        .iter()
        .flat_map(|resize| [resize.input, resize.output])
        .any(|size| !witness.at_most(size, MAX_EXACT_IN_F32));
    let coordinate_type = if is_long || x.dtype == F64 && smooth.is_some() { F64 } else { F32 };
    // Resizing the last axis needs gathers, so do it first, before the other axes have grown.
    resizes.sort_by_key(|resize| std::cmp::Reverse(resize.axis));
    let (mut y, mut shape) = (x.id, x.shape.to_vec());
    for resize @ AxisResize { axis, input, output, scale, .. } in resizes.clone() {
        // An open scale does not come with an old opset or with antialiasing.
        let [up, down] = scale.unwrap_or([1.0; 2]);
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
            let last = float_size(resize.input - 1);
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
