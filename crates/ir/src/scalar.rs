//! Element types, and single values of those types.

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

    /// The number of CPU registers that hold a vector of this type. Vectors of all types have the
    /// same number of lanes, so one of `f64` takes two.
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

/// A single value. Two are equal if their types and bits are, so NaN equals itself and 0 is not -0.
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

    /// Converts a number to the given type, rounding to the nearest float or toward zero for an
    /// integer.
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
