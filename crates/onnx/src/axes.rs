//! Axes and subscripts, with ONNX's conventions: broadcasting, and axes counted from the end.

use tunesmith_ir::{
    Axis, DType, Expr, Index, Interval, Read, Scalar, Shape, Size, TensorId, Var, sizes,
};

use crate::error::{Result, refuse, require};
use crate::witness::Witness;

/// A tensor that a stage can read: an argument of the function, or an earlier stage.
#[derive(Clone, Copy)]
pub struct TensorRef<'a> {
    pub id: TensorId,
    pub dtype: DType,
    pub shape: &'a [Size],
}

impl TensorRef<'_> {
    pub fn rank(self) -> usize {
        self.shape.len()
    }

    pub fn is_empty(self) -> bool {
        self.shape.contains(&0.into())
    }

    /// Whether the tensor has exactly one element in every call.
    pub fn is_single(self) -> bool {
        self.shape.iter().all(|&size| size == 1)
    }

    /// Reads the element whose subscripts are the stage's first axes.
    pub fn here(self) -> Expr {
        self.at((0..self.rank()).map(Var))
    }

    pub fn at(self, subscripts: impl IntoIterator<Item = impl Into<Index>>) -> Expr {
        read(self.id, subscripts)
    }

    /// Reads an element, or `fill` if the subscripts are out of bounds. The bounds check is left
    /// out if they cannot be.
    pub fn at_or(self, subscripts: Vec<Index>, fill: Scalar, axes: &Axes) -> Expr {
        if self.is_empty() {
            return Expr::Const(fill);
        }
        let ranges = axes.ranges();
        let inside = |(at, &size): (&Index, &Size)| at.is_below(size, &ranges);
        let fill = (!subscripts.iter().zip(self.shape).all(inside)).then_some(fill);
        Expr::Read(Read { tensor: self.id, subscripts, fill })
    }

    /// Reads the tensor, broadcast to the stage's output shape.
    pub fn broadcast(self, witness: &Witness, axes: &Axes) -> Result<Expr> {
        Ok(self.at(broadcast_subscripts(witness, self.shape, &axes.shape())?))
    }
}

pub fn read(tensor: TensorId, subscripts: impl IntoIterator<Item = impl Into<Index>>) -> Expr {
    Expr::read(tensor, subscripts.into_iter().map(Into::into).collect())
}

/// The row-major position of subscripts in `shape`.
pub fn flat(shape: &[impl Into<Size> + Copy], subscripts: &[Index]) -> Index {
    shape
        .iter()
        .zip(subscripts)
        .fold(0.into(), |outer: Index, (&size, at)| outer * size + at.clone())
}

/// The shape that two shapes broadcast to.
pub fn broadcast_shape(witness: &Witness, a: &[Size], b: &[Size]) -> Result<Vec<Size>> {
    let (long, short) = if a.len() < b.len() { (b, a) } else { (a, b) };
    let mut shape = long.to_vec();
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        // An open size is asked whether it is 1 only as a last resort, since that guard would split
        // off the calls in which it happens to be.
        *size = match *size {
            size if size == 1 => other,
            size if other == 1 || witness.equal(size, other) || witness.equal(other, 1) => size,
            size if witness.equal(size, 1) => other,
            _ => refuse!("shapes {a:?} and {b:?} do not broadcast"),
        };
    }
    Ok(shape)
}

/// The subscripts that broadcast a tensor of `shape` over a stage whose output shape is `target`.
pub fn broadcast_subscripts(
    witness: &Witness,
    shape: &[Size],
    target: &[Size],
) -> Result<Vec<Index>> {
    let fits = witness.same_shape(&broadcast_shape(witness, shape, target)?, target);
    require!(fits, "shape {shape:?} does not broadcast to {target:?}");
    let subscript = |(&size, axis): (&Size, usize)| {
        let fills = size == target[axis] || size != 1 && witness.equal(size, target[axis]);
        if fills { Var(axis).into() } else { Index::from(0) }
    };
    Ok(shape.iter().zip(target.len() - shape.len()..).map(subscript).collect())
}

/// The axes of a stage under construction: first the `rank` axes of its output, then those that its
/// body binds.
#[derive(Clone)]
pub struct Axes {
    pub all: Vec<Axis>,
    pub rank: usize,
}

impl Axes {
    pub fn new(shape: &[Size]) -> Self {
        let axis = |(number, &extent)| Axis { name: format!("i{number}"), extent };
        Self { all: shape.iter().enumerate().map(axis).collect(), rank: shape.len() }
    }

    /// Like [`Self::new`], but first checks the shape against the limits. Use it on a shape from a
    /// model, before any arithmetic on its sizes.
    pub fn checked(witness: &Witness, shape: &[Size]) -> Result<Self> {
        witness.count(shape).map(|_| Self::new(shape))
    }

    pub fn shape(&self) -> Vec<Size> {
        self.all[..self.rank].iter().map(|axis| axis.extent).collect()
    }

    /// The output's axes, as subscripts.
    pub fn point(&self) -> Vec<Index> {
        (0..self.rank).map(|axis| Var(axis).into()).collect()
    }

    /// The output's axes as subscripts, with one of them replaced.
    pub fn point_with(&self, axis: usize, subscript: impl Into<Index>) -> Vec<Index> {
        let mut point = self.point();
        point[axis] = subscript.into();
        point
    }

    /// The output's axes as subscripts, with one of them left out.
    pub fn point_without(&self, axis: usize) -> Vec<Index> {
        (0..self.rank).filter(|&other| other != axis).map(|other| Var(other).into()).collect()
    }

    /// Returns the quotient and the remainder. A divisor of 0 occurs only in an empty stage, and is
    /// treated as 1.
    pub fn divide(&self, index: impl Into<Index>, divisor: impl Into<Size>) -> (Index, Index) {
        let (index, divisor, ranges) = (index.into(), positive(divisor.into()), self.ranges());
        (index.div_floor(divisor, &ranges), index.mod_floor(divisor, &ranges))
    }

    /// The subscripts of a row-major position in `shape`.
    pub fn unflatten(
        &self,
        position: impl Into<Index>,
        shape: &[impl Into<Size> + Copy],
    ) -> Vec<Index> {
        let (mut rest, mut subscripts) = (position.into(), vec![Index::from(0); shape.len()]);
        for (subscript, &size) in subscripts.iter_mut().zip(shape).rev() {
            (rest, *subscript) = self.divide(rest, size);
        }
        subscripts
    }

    /// Adds an axis for a reduction or a lookup.
    pub fn bind(&mut self, extent: impl Into<Size>) -> Var {
        self.all.push(Axis::new(format!("r{}", self.all.len() - self.rank), extent));
        Var(self.all.len() - 1)
    }

    /// The interval of each axis. An empty axis is treated as having size 1.
    pub fn ranges(&self) -> Vec<Interval> {
        self.all.iter().map(|axis| Interval::below(positive(axis.extent))).collect()
    }
}

/// An extent, or 1 if it is a number below that. An open extent is positive wherever it is used.
pub fn positive(extent: Size) -> Size {
    extent.fixed().map_or(extent, |number| number.max(1).into())
}

/// Converts an axis number, which may count from the end, to a position below `rank`.
pub fn axis_position(axis: i64, rank: usize) -> Result<usize> {
    let count = rank as i64;
    require!((-count..count).contains(&axis), "axis {axis} is out of range for rank {rank}");
    Ok(axis.rem_euclid(count) as usize)
}

/// For each axis below `rank`, whether `axes` lists it. An axis that is listed twice is refused.
pub fn axis_mask(axes: &[i64], rank: usize) -> Result<Vec<bool>> {
    let mut mask = vec![false; rank];
    for &axis in axes {
        let listed = &mut mask[axis_position(axis, rank)?];
        require!(!*listed, "axis {axis} is listed twice");
        *listed = true;
    }
    Ok(mask)
}

/// Like [`axis_mask`], but an axis may be listed twice.
pub fn axis_set(axes: &[i64], rank: usize) -> Result<Vec<bool>> {
    let mut mask = vec![false; rank];
    for &axis in axes {
        mask[axis_position(axis, rank)?] = true;
    }
    Ok(mask)
}

/// The positions of the given axes, which must be distinct. With `None`, those of all axes.
pub fn axis_list(axes: Option<&[i64]>, rank: usize) -> Result<Vec<usize>> {
    let Some(axes) = axes else { return Ok((0..rank).collect()) };
    axis_mask(axes, rank)?;
    axes.iter().map(|&axis| axis_position(axis, rank)).collect()
}

/// Checks that parts can be concatenated along `axis`, which is a new axis if `is_new` is set.
/// Returns the shape of the result and the position of that axis.
pub fn concat_shape(
    parts: &[(DType, &[i64])],
    axis: i64,
    is_new: bool,
) -> Result<(Vec<i64>, usize)> {
    let shapes: Vec<_> = parts.iter().map(|(_, shape)| sizes(shape)).collect();
    let parts: Vec<_> =
        parts.iter().zip(&shapes).map(|(part, shape)| (part.0, &shape[..])).collect();
    let (shape, axis) = concat_sizes(&Witness::default(), &parts, axis, is_new)?;
    Ok((shape.typical(), axis))
}

/// Like [`concat_shape`], for shapes that may be open.
pub fn concat_sizes(
    witness: &Witness,
    parts: &[(DType, &[Size])],
    axis: i64,
    is_new: bool,
) -> Result<(Vec<Size>, usize)> {
    let Some(&(dtype, first)) = parts.first() else { refuse!("there is nothing to join") };
    let (axis, mut shape) =
        (axis_position(axis, first.len() + usize::from(is_new))?, first.to_vec());
    let mut length = Size::new(0);
    for &(part_type, part) in parts {
        let is_alike = |at: usize| at == axis && !is_new || witness.equal(part[at], first[at]);
        let agree =
            part_type == dtype && part.len() == first.len() && (0..part.len()).all(is_alike);
        require!(agree, "{dtype}{first:?} and {part_type}{part:?} cannot be joined on axis {axis}");
        length += if is_new { 1.into() } else { part[axis] };
    }
    shape.splice(axis..axis + usize::from(!is_new), [length]);
    witness.count(&shape)?;
    Ok((shape, axis))
}
