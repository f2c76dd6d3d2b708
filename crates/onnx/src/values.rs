//! The values that a model takes and gives, and the tensors that are live between its segments.

use std::ops::Range;
use std::sync::Arc;

use tunesmith_ir::{DType, Data, Tensor};

use crate::element::Element;
use crate::openness::Openness;

/// One of a model's inputs or outputs. A non-empty optional is represented by its tensor or list.
#[derive(Clone, Debug, PartialEq)]
pub enum Value<T> {
    /// One tensor.
    Tensor(T),
    /// What ONNX calls a sequence: tensors of one type, which may differ in shape.
    List(Vec<T>),
    /// An optional that is empty.
    Absent,
}

impl<T> Value<T> {
    /// Its tensors, in order.
    pub fn tensors(&self) -> &[T] {
        match self {
            Self::Tensor(tensor) => std::slice::from_ref(tensor),
            Self::List(members) => members,
            Self::Absent => &[],
        }
    }

    /// A value of the same kind, with `change` applied to each tensor.
    pub fn map<U>(self, mut change: impl FnMut(T) -> U) -> Value<U> {
        match self {
            Self::Tensor(tensor) => Value::Tensor(change(tensor)),
            Self::List(members) => Value::List(members.into_iter().map(change).collect()),
            Self::Absent => Value::Absent,
        }
    }
}

/// A row-major array that is either borrowed from the caller or reference-counted.
#[derive(Clone)]
pub enum Array<'a> {
    /// The type, the shape and the bytes. The length of the bytes must match the other two.
    Borrowed(DType, &'a [i64], &'a [u8]),
    Shared(Arc<Tensor>),
}

/// A tensor that is live while the model runs.
#[derive(Clone)]
pub struct LiveTensor<'a> {
    pub array: Array<'a>,
    /// The ONNX type of the elements, which may be narrower than that of the array.
    pub element: Element,
    /// Whether it follows from shapes and constants, so that a plan may be specialized on it.
    pub is_fixed: bool,
    /// Which of its sizes may differ between calls.
    pub openness: Openness,
}

impl Array<'_> {
    pub fn dtype(&self) -> DType {
        match self {
            Self::Borrowed(dtype, ..) => *dtype,
            Self::Shared(tensor) => tensor.dtype(),
        }
    }

    pub fn shape(&self) -> &[i64] {
        match self {
            Self::Borrowed(_, shape, _) => shape,
            Self::Shared(tensor) => tensor.shape(),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Borrowed(.., bytes) => bytes,
            Self::Shared(tensor) => tensor.bytes(),
        }
    }

    /// The element at a row-major position, if there is one and it is an integer.
    pub(crate) fn integer(&self, position: usize) -> Option<i64> {
        let bytes = self.bytes().get(position * self.dtype().bytes()..)?;
        match self.dtype() {
            DType::I32 => Some(i32::from_ne_bytes(*bytes.first_chunk()?).into()),
            DType::I64 => Some(i64::from_ne_bytes(*bytes.first_chunk()?)),
            _ => None,
        }
    }

    /// Whether it holds integers that all have this value.
    pub(crate) fn is_all(&self, value: i64) -> bool {
        (0..self.bytes().len() / self.dtype().bytes()).all(|at| self.integer(at) == Some(value))
    }

    /// The array as a shared tensor. A borrowed array is copied.
    pub fn to_shared(&self) -> Arc<Tensor> {
        match self {
            Self::Borrowed(dtype, shape, bytes) => {
                Tensor::from_bytes(*dtype, shape.to_vec(), bytes).expect("the bytes fit").into()
            }
            Self::Shared(tensor) => Arc::clone(tensor),
        }
    }

    /// Copies the elements in `range` along an axis. If the range has length 1, the axis is
    /// dropped unless `keep_axis` is set.
    pub fn slice(&self, axis: usize, range: Range<i64>, keep_axis: bool) -> Tensor {
        let (dtype, mut shape) = (self.dtype(), self.shape().to_vec());
        let bytes_from = |first| shape[first..].iter().product::<i64>() as usize * dtype.bytes();
        let [block_bytes, stride] = [axis, axis + 1].map(bytes_from);
        let taken = range.start as usize * stride..range.end as usize * stride;
        let runs = self.bytes().chunks(block_bytes.max(1)).map(|block| &block[taken.clone()]);
        shape[axis] = range.end - range.start;
        if !keep_axis && shape[axis] == 1 {
            shape.remove(axis);
        }
        Tensor::from_bytes(dtype, shape, &Vec::from_iter(runs).concat()).expect("the steps fill it")
    }
}

impl<'a> LiveTensor<'a> {
    pub fn new(array: Array<'a>, element: Element) -> Self {
        Self { array, element, is_fixed: false, openness: Openness::default() }
    }

    pub fn owning(tensor: Tensor, element: Element) -> Self {
        Self::new(Array::Shared(tensor.into()), element)
    }

    /// A tensor of rank 0. `data` must have one element.
    pub fn scalar(data: Data) -> Self {
        let tensor = Tensor::new(Vec::new(), data).expect("it has one element");
        let element = Element::of(tensor.dtype());
        Self::owning(tensor, element)
    }
}
