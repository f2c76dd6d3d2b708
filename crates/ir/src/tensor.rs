//! Row-major arrays.

use std::sync::Arc;

use crate::{DType, FloatSource, Floats, NarrowData, Number, Scalar};

/// A tensor's elements, in row-major order.
#[derive(Clone, Debug, PartialEq)]
pub enum Data {
    F32(Floats),
    F64(Vec<f64>),
    I32(Vec<i32>),
    I64(Vec<i64>),
    Bool(Vec<bool>),
    Narrow(NarrowData),
}

impl Data {
    /// Uses bytes where they are, if they are those of `f32` or of a narrow type.
    pub fn shared(dtype: DType, bytes: bytes::Bytes) -> Option<Self> {
        match dtype {
            DType::F32 => Floats::shared(bytes).map(Self::F32),
            _ => dtype.is_narrow().then(|| Self::Narrow(NarrowData::new(dtype, bytes))),
        }
    }

    /// Stores numbers as the given type.
    pub fn collect(dtype: DType, numbers: impl Iterator<Item = Number>) -> Self {
        match dtype {
            DType::F32 => Self::F32(numbers.map(|number| number.as_f64() as f32).collect()),
            DType::F64 => Self::F64(numbers.map(Number::as_f64).collect()),
            DType::I32 => Self::I32(numbers.map(|number| number.as_i64() as i32).collect()),
            DType::I64 => Self::I64(numbers.map(Number::as_i64).collect()),
            DType::Bool => Self::Bool(numbers.map(|number| number.as_f64() != 0.0).collect()),
            _ => Self::Narrow(NarrowData::encode(dtype, numbers.map(Number::as_f64))),
        }
    }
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
        let tensor = Self { shape, data };
        (tensor.dtype().bytes_in(&tensor.shape)? == tensor.byte_count()).then_some(tensor)
    }

    /// The elements in another type, which should hold them.
    pub fn converted(&self, dtype: DType) -> Self {
        let count = self.shape.iter().product::<i64>() as usize;
        let data = Data::collect(dtype, (0..count).map(|position| self.get(position).into()));
        Self { shape: self.shape.clone(), data }
    }

    /// The tensor in the type that arithmetic on it is done in.
    pub fn widened(self: &Arc<Self>) -> Arc<Self> {
        match self.dtype() {
            dtype if dtype.is_narrow() => self.converted(dtype.wide()).into(),
            _ => Arc::clone(self),
        }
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
            _ => Data::Narrow(NarrowData::copied(dtype, bytes)),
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
            Data::Narrow(ref data) => data.dtype(),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match &self.data {
            Data::F32(values) => bytemuck::cast_slice(values),
            Data::F64(values) => bytemuck::cast_slice(values),
            Data::I32(values) => bytemuck::cast_slice(values),
            Data::I64(values) => bytemuck::cast_slice(values),
            Data::Bool(values) => bytemuck::cast_slice(values),
            Data::Narrow(data) => data.bytes(),
        }
    }

    /// The element at a row-major position, widened.
    pub fn get(&self, position: usize) -> Scalar {
        match &self.data {
            Data::F32(values) => Scalar::F32(values[position]),
            Data::F64(values) => Scalar::F64(values[position]),
            Data::I32(values) => Scalar::I32(values[position]),
            Data::I64(values) => Scalar::I64(values[position]),
            Data::Bool(values) => Scalar::Bool(values[position]),
            Data::Narrow(data) => data.get(position),
        }
    }
}
