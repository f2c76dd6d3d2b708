//! Single values of the types that arithmetic is done in.

use std::fmt;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

use crate::DType;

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

    /// A whole number in the given type, or for a narrow type in its wide one.
    pub fn from_int(dtype: DType, value: i64) -> Self {
        match dtype.wide() {
            DType::F32 => Self::F32(value as f32),
            DType::F64 => Self::F64(value as f64),
            DType::I64 => Self::I64(value),
            DType::Bool => Self::Bool(value != 0),
            _ => Self::I32(value as i32),
        }
    }

    /// Converts a number to the given type, rounding to the nearest float or toward zero for an
    /// integer.
    pub fn from_float(dtype: DType, value: f64) -> Self {
        match dtype.wide() {
            DType::F32 => Self::F32(value as f32),
            DType::F64 => Self::F64(value),
            DType::Bool => Self::Bool(value != 0.0),
            _ => Self::from_int(dtype, value as i64),
        }
    }

    /// The value, if it is an integer.
    pub fn as_integer(self) -> Option<i64> {
        match self {
            Self::I32(value) => Some(value.into()),
            Self::I64(value) => Some(value),
            _ => None,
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
