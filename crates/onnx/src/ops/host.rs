//! Helpers with which host routines read and build row-major tensors.

use tunesmith_ir::{DType, Data, Number, Scalar, Shape, Tensor, sizes};

use crate::axes::broadcast_shape;
use crate::error::{Result, refuse, require};
use crate::tensors;
use crate::witness::Witness;

/// A routine's inputs, by position.
#[derive(Clone, Copy)]
pub struct Inputs<'a>(pub &'a [Option<&'a Tensor>]);

impl<'a> Inputs<'a> {
    pub fn optional(self, position: usize) -> Option<&'a Tensor> {
        self.0.get(position).copied().flatten()
    }

    pub fn get(self, position: usize) -> Result<&'a Tensor> {
        let Some(tensor) = self.optional(position) else {
            refuse!("its input number {} is missing", position + 1)
        };
        Ok(tensor)
    }

    /// An optional input with one element.
    pub fn number(self, position: usize, name: &str) -> Result<Option<Scalar>> {
        self.optional(position).map(|tensor| single(tensor, name)).transpose()
    }
}

pub fn len(tensor: &Tensor) -> usize {
    size(tensor.shape())
}

/// The product of the sizes. They must come from a valid shape, so that it cannot overflow.
pub fn size(shape: &[i64]) -> usize {
    shape.iter().product::<i64>() as usize
}

pub fn single(tensor: &Tensor, name: &str) -> Result<Scalar> {
    require!(len(tensor) == 1, "{name} has shape {:?}, not one element", tensor.shape());
    Ok(tensor.get(0))
}

pub fn as_real(value: Scalar) -> f64 {
    Number::from(value).as_f64()
}

pub fn as_integer(value: Scalar) -> i64 {
    match value {
        Scalar::I64(value) => value,
        _ => as_real(value) as i64,
    }
}

/// The elements of a tensor of either float type, by row-major position.
pub fn reals<'a>(tensor: &'a Tensor, name: &str) -> Result<impl Fn(usize) -> f64 + Copy + use<'a>> {
    let dtype = tensor.dtype();
    require!(dtype.is_float(), "its input {name} is {dtype}, but must hold floats");
    Ok(|at| as_real(tensor.get(at)))
}

pub fn floats(tensor: &Tensor, name: &str) -> Result<Vec<f32>> {
    let at = reals(tensor, name)?;
    Ok((0..len(tensor)).map(|position| at(position) as f32).collect())
}

pub fn integers(tensor: &Tensor, name: &str) -> Result<Vec<i64>> {
    match tensor.data() {
        Data::I64(values) => Ok(values.clone()),
        Data::I32(values) => Ok(values.iter().map(|&value| value.into()).collect()),
        _ => refuse!("its input {name} is {}, but must hold integers", tensor.dtype()),
    }
}

/// An empty vector with capacity for a tensor of this shape, or an error if memory is short.
pub fn with_capacity<T>(shape: &[i64]) -> Result<Vec<T>> {
    let mut values = Vec::new();
    let fits = values.try_reserve_exact(tensors::count(shape)? as usize).is_ok();
    require!(fits, "there is not enough memory for a tensor of shape {shape:?}");
    Ok(values)
}

pub fn filled<T: Clone>(shape: &[i64], value: T) -> Result<Vec<T>> {
    let mut values = with_capacity(shape)?;
    values.resize(size(shape), value);
    Ok(values)
}

pub fn tensor(shape: &[i64], data: Data) -> Result<Tensor> {
    let Some(tensor) = Tensor::new(shape.to_vec(), data) else {
        refuse!("the result does not fill the shape {shape:?}")
    };
    Ok(tensor)
}

/// A tensor whose elements are a function of their row-major positions.
pub fn build(dtype: DType, shape: &[i64], at: impl Fn(usize) -> Scalar) -> Result<Tensor> {
    fn collect<T>(shape: &[i64], at: impl Fn(usize) -> T) -> Result<Vec<T>> {
        let mut values = with_capacity(shape)?;
        values.extend((0..size(shape)).map(at));
        Ok(values)
    }
    let data = match dtype {
        DType::F32 => Data::F32(collect(shape, |n| as_real(at(n)) as f32)?.into()),
        DType::F64 => Data::F64(collect(shape, |n| as_real(at(n)))?),
        DType::I32 => Data::I32(collect(shape, |n| as_integer(at(n)) as i32)?),
        DType::I64 => Data::I64(collect(shape, |n| as_integer(at(n)))?),
        DType::Bool => Data::Bool(collect(shape, |n| as_real(at(n)) != 0.0)?),
        _ => Data::collect(dtype, (0..size(shape)).map(|n| at(n).into())),
    };
    tensor(shape, data)
}

/// A tensor of `dtype`, rounded from values that were computed in double precision.
pub fn rounded(dtype: DType, shape: &[i64], values: Vec<f64>) -> Result<Tensor> {
    match dtype {
        DType::F64 => tensor(shape, Data::F64(values)),
        _ => build(dtype, shape, |at| Scalar::F64(values[at])),
    }
}

/// Applies `combine` to the matching elements of the first two inputs, which broadcast.
pub fn zip(inputs: Inputs, combine: impl Fn(Scalar, Scalar) -> Scalar) -> Result<Vec<Tensor>> {
    let (a, b) = (inputs.get(0)?, inputs.get(1)?);
    let shape =
        broadcast_shape(&Witness::default(), &sizes(a.shape()), &sizes(b.shape()))?.typical();
    let element = |tensor: &Tensor, mut rest: usize| {
        let (mut position, mut stride) = (0, 1);
        for (&extent, &full) in tensor.shape().iter().rev().zip(shape.iter().rev()) {
            position += rest % extent as usize * stride;
            (rest, stride) = (rest / full as usize, stride * extent as usize);
        }
        tensor.get(position)
    };
    Ok(vec![build(a.dtype(), &shape, |at| combine(element(a, at), element(b, at)))?])
}

/// The row-major position of `point`. A negative subscript counts from the end of its axis.
pub fn position(shape: &[i64], point: &[i64]) -> Result<usize> {
    shape.iter().zip(point).try_fold(0, |position, (&size, &at)| {
        require!((-size..size).contains(&at), "index {at} is out of range for a size of {size}");
        Ok(position * size as usize + at.rem_euclid(size) as usize)
    })
}

/// A tensor seen as lines along one axis.
#[derive(Clone, Copy)]
pub struct Lines {
    /// The number of lines, which is 0 if the tensor is empty.
    pub count: usize,
    pub length: usize,
    pub stride: usize,
}

impl Lines {
    pub fn new(shape: &[i64], axis: usize) -> Self {
        let length = shape[axis] as usize;
        Self { count: size(shape) / length.max(1), length, stride: size(&shape[axis + 1..]) }
    }

    pub fn position(self, line: usize, step: usize) -> usize {
        (line / self.stride * self.length + step) * self.stride + line % self.stride
    }

    /// The inverse of [`Self::position`]: the line that a position is on, and its step along it.
    pub fn locate(self, position: usize) -> (usize, usize) {
        let (rest, inner) = (position / self.stride, position % self.stride);
        (rest / self.length * self.stride + inner, rest % self.length)
    }
}

/// A shape with one size changed.
pub fn resized<T: Copy>(shape: &[T], axis: usize, size: T) -> Vec<T> {
    [&shape[..axis], &[size], &shape[axis + 1..]].concat()
}
