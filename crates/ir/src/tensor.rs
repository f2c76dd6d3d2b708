//! Row-major arrays.

use std::sync::Arc;

use crate::{DType, FloatSource, Floats, Scalar};

/// A tensor's elements, in row-major order.
#[derive(Clone, Debug, PartialEq)]
pub enum Data {
    F32(Floats),
    F64(Vec<f64>),
    I32(Vec<i32>),
    I64(Vec<i64>),
    Bool(Vec<bool>),
}

/// A row-major array.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    shape: Vec<i64>,
    data: Data,
}

impl Tensor {
    /// Returns `None` unless `data` has exactly the number of elements in `shape`.
    pub fn new(shape: Vec<i64>, data: Data) -> Option<Self> {
        let wanted = shape.iter().try_fold(1usize, |n, &e| n.checked_mul(e.try_into().ok()?))?;
        let tensor = Self { shape, data };
        (tensor.byte_count() / tensor.dtype().bytes() == wanted).then_some(tensor)
    }

    /// The source of the elements, if they are [deferred](Floats::deferred).
    pub fn source(&self) -> Option<&Arc<dyn FloatSource>> {
        if let Data::F32(values) = &self.data { values.source() } else { None }
    }

    /// The length of [`Self::bytes`], found without asking for deferred elements.
    pub fn byte_count(&self) -> usize {
        self.source().map_or_else(|| self.bytes().len(), |source| source.count() * size_of::<f32>())
    }

    /// Reads elements in this machine's byte order; any non-zero byte is a true `bool`.
    pub fn from_bytes(dtype: DType, shape: Vec<i64>, bytes: &[u8]) -> Option<Self> {
        if !bytes.len().is_multiple_of(dtype.bytes()) {
            return None;
        }
        let data = match dtype {
            DType::F32 => Data::F32(bytemuck::pod_collect_to_vec(bytes).into()),
            DType::F64 => Data::F64(bytemuck::pod_collect_to_vec(bytes)),
            DType::I32 => Data::I32(bytemuck::pod_collect_to_vec(bytes)),
            DType::I64 => Data::I64(bytemuck::pod_collect_to_vec(bytes)),
            DType::Bool => Data::Bool(bytes.iter().map(|&byte| byte != 0).collect()),
        };
        Self::new(shape, data)
    }

    pub fn shape(&self) -> &[i64] {
        &self.shape
    }

    pub fn data(&self) -> &Data {
        &self.data
    }

    pub fn into_data(self) -> Data {
        self.data
    }

    pub fn dtype(&self) -> DType {
        match self.data {
            Data::F32(_) => DType::F32,
            Data::F64(_) => DType::F64,
            Data::I32(_) => DType::I32,
            Data::I64(_) => DType::I64,
            Data::Bool(_) => DType::Bool,
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match &self.data {
            Data::F32(values) => bytemuck::cast_slice(values),
            Data::F64(values) => bytemuck::cast_slice(values),
            Data::I32(values) => bytemuck::cast_slice(values),
            Data::I64(values) => bytemuck::cast_slice(values),
            Data::Bool(values) => bytemuck::cast_slice(values),
        }
    }

    /// The element at a row-major position.
    pub fn get(&self, position: usize) -> Scalar {
        match &self.data {
            Data::F32(values) => Scalar::F32(values[position]),
            Data::F64(values) => Scalar::F64(values[position]),
            Data::I32(values) => Scalar::I32(values[position]),
            Data::I64(values) => Scalar::I64(values[position]),
            Data::Bool(values) => Scalar::Bool(values[position]),
        }
    }
}
