//! Element types, single values and plain row-major arrays.

use std::fmt;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DType {
    F32,
    I32,
    I64,
    Bool,
    F64,
}

impl DType {
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// The registers that a CPU takes for a vector of it, which has as many lanes as any other.
    pub fn registers(self) -> usize {
        if self == Self::F64 { 2 } else { 1 }
    }

    /// The size of one element in memory.
    pub fn bytes(self) -> usize {
        match self {
            Self::F32 | Self::I32 => 4,
            Self::I64 | Self::F64 => 8,
            Self::Bool => 1,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::Bool => "bool",
        })
    }
}

/// One value. Equal means the same type and bits, so NaN equals itself and 0 is not -0.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(from = "(DType, u64)", into = "(DType, u64)")]
pub enum Scalar {
    F32(f32),
    F64(f64),
    I32(i32),
    I64(i64),
    Bool(bool),
}

impl Scalar {
    pub fn dtype(self) -> DType {
        <(DType, u64)>::from(self).0
    }

    /// The value's bits, zero-extended.
    pub fn bits(self) -> u64 {
        <(DType, u64)>::from(self).1
    }

    /// A whole number in the given type.
    pub fn from_int(dtype: DType, value: i64) -> Self {
        match dtype {
            DType::F32 => Self::F32(value as f32),
            DType::F64 => Self::F64(value as f64),
            DType::I32 => Self::I32(value as i32),
            DType::I64 => Self::I64(value),
            DType::Bool => Self::Bool(value != 0),
        }
    }

    /// A number in the given type: the nearest float, or the integer toward zero.
    pub fn from_float(dtype: DType, value: f64) -> Self {
        match dtype {
            DType::F32 => Self::F32(value as f32),
            DType::F64 => Self::F64(value),
            DType::Bool => Self::Bool(value != 0.0),
            DType::I32 | DType::I64 => Self::from_int(dtype, value as i64),
        }
    }

    /// The value, if it is a float.
    pub fn as_float(self) -> Option<f64> {
        match self {
            Self::F32(value) => Some(value.into()),
            Self::F64(value) => Some(value),
            _ => None,
        }
    }
}

impl From<Scalar> for (DType, u64) {
    fn from(scalar: Scalar) -> Self {
        match scalar {
            Scalar::F32(value) => (DType::F32, value.to_bits().into()),
            Scalar::F64(value) => (DType::F64, value.to_bits()),
            Scalar::I32(value) => (DType::I32, value.cast_unsigned().into()),
            Scalar::I64(value) => (DType::I64, value.cast_unsigned()),
            Scalar::Bool(value) => (DType::Bool, value.into()),
        }
    }
}

impl From<(DType, u64)> for Scalar {
    fn from((dtype, bits): (DType, u64)) -> Self {
        match dtype {
            DType::F32 => Self::F32(f32::from_bits(bits as u32)),
            DType::F64 => Self::F64(f64::from_bits(bits)),
            _ => Self::from_int(dtype, bits.cast_signed()),
        }
    }
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        (self.dtype(), self.bits()) == (other.dtype(), other.bits())
    }
}

impl Eq for Scalar {}

impl Hash for Scalar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.dtype(), self.bits()).hash(state);
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            _ if self.as_float().is_some_and(f64::is_nan) => f.write_str("nan"),
            Self::F32(value) => write!(f, "{value:?}"),
            Self::F64(value) => write!(f, "{value:?}"),
            Self::I32(value) => write!(f, "{value}"),
            Self::I64(value) => write!(f, "{value}"),
            Self::Bool(value) => write!(f, "{value}"),
        }
    }
}

/// A tensor's elements, in row-major order.
#[derive(Clone, Debug, PartialEq)]
pub enum Data {
    F32(Vec<f32>),
    F64(Vec<f64>),
    I32(Vec<i32>),
    I64(Vec<i64>),
    Bool(Vec<bool>),
}

/// A row-major array that owns its elements.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    shape: Vec<i64>,
    data: Data,
}

impl Tensor {
    /// `None` unless `data` has exactly the elements that `shape` calls for.
    pub fn new(shape: Vec<i64>, data: Data) -> Option<Self> {
        let wanted = shape.iter().try_fold(1usize, |n, &e| n.checked_mul(e.try_into().ok()?))?;
        let tensor = Self { shape, data };
        (tensor.bytes().len() / tensor.dtype().bytes() == wanted).then_some(tensor)
    }

    /// Reads elements in this machine's byte order; any non-zero byte is a true `bool`.
    pub fn from_bytes(dtype: DType, shape: Vec<i64>, bytes: &[u8]) -> Option<Self> {
        if !bytes.len().is_multiple_of(dtype.bytes()) {
            return None;
        }
        let data = match dtype {
            DType::F32 => Data::F32(bytemuck::pod_collect_to_vec(bytes)),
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

    /// What the tensor comes to after `steps` changes like that from it to `next`. Only integers
    /// may change.
    pub fn in_line_with(&self, next: &Self, steps: i64) -> Option<Self> {
        fn extend<T: Copy + Into<i64> + TryFrom<i64>>(
            a: &[T],
            b: &[T],
            steps: i64,
        ) -> Option<Vec<T>> {
            let one = |(&a, &b): (&T, &T)| {
                let change = b.into().checked_sub(a.into())?.checked_mul(steps)?;
                change.checked_add(a.into())?.try_into().ok()
            };
            a.iter().zip(b).map(one).collect()
        }
        let data = match (&self.data, &next.data) {
            _ if self.shape != next.shape => return None,
            (Data::I32(a), Data::I32(b)) => Data::I32(extend(a, b, steps)?),
            (Data::I64(a), Data::I64(b)) => Data::I64(extend(a, b, steps)?),
            _ => (self.bytes() == next.bytes()).then(|| self.data.clone())?,
        };
        Some(Self { shape: self.shape.clone(), data })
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
