//! Interpolation between the elements of a tensor. Each axis gets two tables, of the positions
//! around every point and of their weights:
//!
//! ```text
//! Y[o] = sum[t](Weights[o, t] * X[Positions[o, t]])
//! ```
//!
//! An element whose weight is 0 is left out, since it may be infinite or NaN.

use tunesmith_ir::DType::I32;
use tunesmith_ir::{DType, Expr, Index, Size, TensorId, Var};

use super::terms::*;
use crate::axes::{Axes, read};
use crate::error::{Result, require};
use crate::op_call::OpCall;

/// An `f32` holds every integer up to this exactly.
pub const MAX_EXACT_IN_F32: i64 = 1 << 24;

#[derive(Clone, Copy)]
pub enum Filter {
    /// Nearest neighbour, with the function that rounds a coordinate.
    Nearest(fn(Expr) -> Expr),
    Linear,
    /// Cubic convolution, with its coefficient `a`.
    Cubic(f64),
}

/// What lies beyond the ends of an axis.
#[derive(Clone, Copy, PartialEq)]
pub enum BorderMode {
    Edge,
    Zeros,
    /// Taps outside are dropped, and the other weights are scaled to sum to 1.
    Excluded,
    /// The axis is reflected, at this distance outside its first and last elements.
    Mirror(f64),
}

/// The settings from which the tables for an axis are built.
#[derive(Clone, Copy)]
pub struct Interpolator {
    pub filter: Filter,
    pub border: BorderMode,
    /// The scale of an antialiased downsampling, which widens the filter. Otherwise it is 1.
    pub shrink: f64,
    pub coordinate_type: DType,
    pub element_type: DType,
}

/// The tables for one axis.
pub struct Taps {
    positions: TensorId,
    /// `None` if all weights are 1.
    weights: Option<TensorId>,
    /// The number of taps for each point.
    count: i64,
    /// The size of the input's axis.
    size: Size,
}

impl Interpolator {
    /// Builds the tables for an input axis of `size`. `points` is the shape of the points to
    /// sample, and `coordinate` gives each one's position, in terms of the axes of that shape.
    pub fn taps(
        self,
        call: &mut OpCall,
        points: &[Size],
        coordinate: Expr,
        size: Size,
    ) -> Result<Taps> {
        let most =
            if self.coordinate_type == DType::F64 { i32::MAX.into() } else { MAX_EXACT_IN_F32 };
        require!(
            call.witness.between(size, 1, most),
            "it cannot interpolate an axis of {size}; the range is 1 to {most}"
        );
        let tap = Var(points.len());
        let reach = |radius: f64| ((radius / self.shrink).ceil() as i64).clamp(1, most);
        let around = |reach: i64| {
            (
                2 * reach,
                floor(coordinate.clone()),
                index_as_float(self.coordinate_type, Index::from(tap) + 1 - reach),
            )
        };
        let (count, base, step) = match self.filter {
            Filter::Nearest(round) => (1, round(coordinate.clone()), float(0.0)),
            Filter::Linear => around(reach(1.0)),
            Filter::Cubic(_) => around(reach(2.0)),
        };
        let position = base.clone() + step.clone();
        let (shape, last) = ([points, &[count.into()]].concat(), float_size(size - 1));
        let inner = match self.border {
            BorderMode::Mirror(margin) if call.witness.at_most(2, size) => {
                mirrored(position.clone(), margin, size)
            }
            _ => position.clone(),
        };
        // Clamp again after the cast, which may turn a NaN into any integer.
        let inner = cast(I32, clamp(inner, float(0.0), last.clone()));
        let inner = clamp(inner, literal(I32, 0), literal(I32, size - 1));
        let positions = call.stage_over("Positions", &shape, |_| inner)?;

        // Compute the distance from `step`, since rounding would lose it in a large `position`.
        let distance = scaled(abs(step - (coordinate - base)), self.shrink);
        let drops = matches!(self.border, BorderMode::Zeros | BorderMode::Excluded);
        let inside = drops.then(|| between(position, float(0.0), last));
        let weight = match self.filter {
            Filter::Nearest(_) if self.border != BorderMode::Zeros => {
                return Ok(Taps { positions, weights: None, count, size });
            }
            Filter::Nearest(_) => literal(self.coordinate_type, 1),
            Filter::Linear => max(float(1.0) - distance, float(0.0)),
            Filter::Cubic(a) => cubic(distance, a),
        };
        let weight = convert(
            self.coordinate_type,
            self.element_type,
            select_if_all(inside, weight, float(0.0)),
        );
        let raw = call.stage_over("Weights", &shape, |_| weight)?;
        let mut weights = raw;
        if self.border == BorderMode::Excluded || self.shrink < 1.0 {
            weights = call.stage_over("Shares", &shape, |axes| {
                let other = axes.bind(count);
                let total = sum([other], read(raw, axes.point_with(tap.0, other)));
                read(raw, axes.point()) / max(total, float(f32::MIN_POSITIVE))
            })?;
        }
        Ok(Taps { positions, weights: Some(weights), count, size })
    }
}

fn mirrored(position: Expr, margin: f64, size: Size) -> Expr {
    let (offset, period) = (position + float(margin), float_affine(size - 1, 2.0, 4.0 * margin));
    abs(offset.clone() - round(offset / period.clone()) * period) - float(margin)
}

/// Keys' cubic convolution kernel.
fn cubic(distance: Expr, a: f64) -> Expr {
    let polynomial = |highest: f64, rest: [f64; 3]| {
        rest.into_iter().fold(float(highest), |sum, next| sum * distance.clone() + float(next))
    };
    let near = polynomial(a + 2.0, [-a - 3.0, 0.0, 1.0]);
    let far = polynomial(a, [-5.0 * a, 8.0 * a, -4.0 * a]);
    let far = select(lt(distance.clone(), float(2.0)), far, float(0.0));
    select(le(distance, float(1.0)), near, far)
}

/// The interpolated value for entry `point` of the tables. `element` reads the input, given a
/// position on each interpolated axis.
pub fn interpolated(
    axes: &mut Axes,
    tables: &[Taps],
    point: &[Index],
    element: impl FnOnce(Vec<Index>) -> Expr,
) -> Expr {
    let picked: Vec<Var> = tables.iter().map(|taps| axes.bind(taps.size)).collect();
    let (mut term, mut summed) = (element(picked.iter().map(|&var| var.into()).collect()), vec![]);
    let mut factors = Vec::new();
    for (taps, var) in tables.iter().zip(picked) {
        let tap = (taps.count > 1).then(|| axes.bind(taps.count));
        let entry = [point, &[tap.map_or(0.into(), Index::from)]].concat();
        term = lookup(var, read(taps.positions, entry.clone()), term);
        factors.extend(taps.weights.map(|weights| read(weights, entry)));
        summed.extend(tap);
    }
    let is_weighted = factors.iter().map(|factor| ne(factor.clone(), float(0.0)));
    let term = select_if_all(is_weighted, term, float(0.0));
    sum(summed, factors.into_iter().fold(term, |term, factor| term * factor))
}
