//! Element types.
//!
//! Arithmetic is done in `f32`, `f64`, `i32`, `i64` and `bool`. The other types are *narrow*, and
//! only store: a read of one gives a value of its [wide](DType::wide) type.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Interval, Size};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DType {
    F32,
    I32,
    I64,
    Bool,
    F64,
    F16,
    Bf16,
    U8,
    I8,
    I16,
    /// Two elements share a byte, with the first in its low half.
    U4,
    I4,
    /// Signed bytes from -64 to 64, as a quantizer's reduced range gives. Two of their products with
    /// bytes fit 16 bits. Only the compiler makes such a tensor, from weights that it has checked.
    ReducedI8,
}

impl DType {
    /// The types that a user can name.
    pub const ALL: [Self; 12] = {
        use DType::*;
        [F32, F64, I32, I64, Bool, F16, Bf16, U8, I8, I16, U4, I4]
    };

    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::Bool => "bool",
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::U8 => "u8",
            Self::I8 => "i8",
            Self::I16 => "i16",
            Self::U4 => "u4",
            Self::I4 => "i4",
            Self::ReducedI8 => "reduced_i8",
        }
    }

    /// The type in which arithmetic on these elements is done.
    pub fn wide(self) -> Self {
        match self {
            Self::F16 | Self::Bf16 => Self::F32,
            Self::U8 | Self::I8 | Self::I16 | Self::U4 | Self::I4 | Self::ReducedI8 => Self::I32,
            _ => self,
        }
    }

    pub fn is_narrow(self) -> bool {
        self.wide() != self
    }

    pub fn is_float(self) -> bool {
        matches!(self.wide(), Self::F32 | Self::F64)
    }

    /// The format of a 16-bit float.
    pub fn half(self) -> Option<HalfFloat> {
        match self {
            Self::F16 => Some(HalfFloat::F16),
            Self::Bf16 => Some(HalfFloat::Bf16),
            _ => None,
        }
    }

    /// The values of an integer type of up to 32 bits.
    pub fn range(self) -> Option<Interval> {
        let count = || 1i64 << self.bits();
        match self {
            Self::ReducedI8 => Some(Interval::new(-64, 64)),
            Self::U4 | Self::U8 => Some(Interval::new(0, count() - 1)),
            Self::I4 | Self::I8 | Self::I16 | Self::I32 => {
                Some(Interval::new(-count() / 2, count() / 2 - 1))
            }
            _ => None,
        }
    }

    pub fn is_signed(self) -> bool {
        !matches!(self, Self::U4 | Self::U8 | Self::Bool)
    }

    /// Keeps the low bits of an integer that this type has room for.
    pub fn wrap(self, value: i64) -> i64 {
        let Some(Interval { lo, hi, .. }) = self.in_memory().range() else { return value };
        (value.wrapping_sub(lo) & (hi - lo)) + lo
    }

    /// The type that has a whole byte for each of the same values.
    pub fn in_bytes(self) -> Self {
        match self {
            Self::U4 => Self::U8,
            Self::I4 => Self::I8,
            _ => self,
        }
    }

    /// The type whose bits these elements have.
    pub fn in_memory(self) -> Self {
        if self == Self::ReducedI8 { Self::I8 } else { self }
    }

    /// The number of CPU registers that hold a vector of this type. Vectors of all types have the
    /// same number of lanes, so one of `f64` takes two.
    pub fn registers(self) -> usize {
        if self == Self::F64 { 2 } else { 1 }
    }

    pub fn bits(self) -> usize {
        match self {
            Self::U4 | Self::I4 => 4,
            Self::Bool | Self::U8 | Self::I8 | Self::ReducedI8 => 8,
            Self::F16 | Self::Bf16 | Self::I16 => 16,
            Self::F32 | Self::I32 => 32,
            Self::I64 | Self::F64 => 64,
        }
    }

    /// The bytes that one element needs by itself, which is also its alignment.
    pub fn bytes(self) -> usize {
        self.bits().div_ceil(8)
    }

    /// The bytes that so many elements take.
    pub fn bytes_for(self, elements: impl Into<Size>) -> Size {
        match self.bits() {
            4 => elements.into().div_ceil(2),
            _ => elements.into() * self.bytes() as i64,
        }
    }

    /// The bytes of an array of this shape, unless the shape is negative or absurdly large.
    pub fn bytes_in(self, shape: &[i64]) -> Option<usize> {
        let count = shape.iter().try_fold(1usize, |n, &e| n.checked_mul(e.try_into().ok()?))?;
        Some(count.checked_mul(self.bits())?.div_ceil(8))
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A 16-bit floating-point format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum HalfFloat {
    F16,
    Bf16,
}

impl HalfFloat {
    /// The stored bits of the significand.
    pub fn fraction_bits(self) -> i32 {
        if self == Self::F16 { 10 } else { 7 }
    }

    /// The range of exponents of the format's normal numbers.
    pub fn exponents(self) -> std::ops::RangeInclusive<i32> {
        if self == Self::F16 { -14..=15 } else { -126..=127 }
    }

    /// Whether a number is zero, or is exactly one of the format's normal numbers.
    #[inline]
    pub fn holds(self, number: f32) -> bool {
        let (bits, stored) = (number.abs().to_bits(), f32::MANTISSA_DIGITS as i32 - 1);
        let exponent = (bits >> stored) as i32 - (f32::MAX_EXP - 1);
        let is_short = bits.trailing_zeros() as i32 >= stored - self.fraction_bits();
        bits == 0 || (is_short && self.exponents().contains(&exponent))
    }

    /// The largest finite value.
    pub fn largest(self) -> f64 {
        (2.0 - 2f64.powi(-self.fraction_bits())) * 2f64.powi(*self.exponents().end())
    }
}
