//! ONNX's element types. Each is computed in one of five IR types, its *carrier*. Weights keep
//! their own type, where the IR has it.

use tunesmith_ir::{DType, HalfFloat};

use crate::error::{Result, refuse};

/// An element type as a model declares it, by its number in `onnx.proto`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    Float = 1,
    UInt8 = 2,
    Int8 = 3,
    UInt16 = 4,
    Int16 = 5,
    Int32 = 6,
    Int64 = 7,
    /// Held as numbers in a table of [`Strings`](crate::Strings).
    String = 8,
    Bool = 9,
    Float16 = 10,
    Double = 11,
    UInt32 = 12,
    BFloat16 = 16,
    UInt4 = 21,
    Int4 = 22,
}

/// Each type with NumPy's name for it, its bits in a file, and its carrier. The first row with a
/// carrier is the type that is identical to that carrier.
const TYPES: [(Element, &str, usize, DType); 15] = [
    (Element::Float, "float32", 32, DType::F32),
    (Element::Int32, "int32", 32, DType::I32),
    (Element::Int64, "int64", 64, DType::I64),
    (Element::Bool, "bool", 8, DType::Bool),
    (Element::Double, "float64", 64, DType::F64),
    (Element::Float16, "float16", 16, DType::F32),
    (Element::BFloat16, "bfloat16", 16, DType::F32),
    (Element::UInt4, "uint4", 4, DType::I32),
    (Element::Int4, "int4", 4, DType::I32),
    (Element::UInt8, "uint8", 8, DType::I32),
    (Element::Int8, "int8", 8, DType::I32),
    (Element::UInt16, "uint16", 16, DType::I32),
    (Element::Int16, "int16", 16, DType::I32),
    (Element::UInt32, "uint32", 32, DType::I64),
    (Element::String, "str", 32, DType::I32),
];

const NARROW: [(Element, DType); 7] = [
    (Element::Float16, DType::F16),
    (Element::BFloat16, DType::Bf16),
    (Element::UInt8, DType::U8),
    (Element::Int8, DType::I8),
    (Element::Int16, DType::I16),
    (Element::UInt4, DType::U4),
    (Element::Int4, DType::I4),
];

const UNSUPPORTED: [(i64, &str); 9] = [
    (0, "undefined"),
    (13, "uint64"),
    (14, "complex64"),
    (15, "complex128"),
    (17, "float8e4m3fn"),
    (18, "float8e4m3fnuz"),
    (19, "float8e5m2"),
    (20, "float8e5m2fnuz"),
    (23, "float4e2m1"),
];

impl Element {
    pub fn from_code(code: i64) -> Result<Self> {
        if let Some(&(element, ..)) = TYPES.iter().find(|&&(element, ..)| element as i64 == code) {
            return Ok(element);
        }
        match UNSUPPORTED.iter().find(|&&(number, _)| number == code) {
            Some((_, name)) => refuse!("element type {name} is not supported"),
            None => refuse!("element type number {code} is not supported"),
        }
    }

    /// Looks a type up by its name in `onnx.proto`, like `FLOAT`.
    pub(crate) fn from_name(name: &str) -> Result<Self> {
        match TYPES.iter().find(|(element, ..)| format!("{element:?}").eq_ignore_ascii_case(name)) {
            Some(&(element, ..)) => Ok(element),
            None => refuse!("element type `{name}` is not supported"),
        }
    }

    /// The element type that is identical to an IR type.
    pub fn of(dtype: DType) -> Self {
        let row = TYPES.iter().find(|&&(element, ..)| element.storage() == dtype);
        let &(element, ..) = row.expect("each type has a row");
        element
    }

    /// The type of a result that is stored as `dtype`. It is the first type with that carrier among
    /// the declared type and those of the `operands`, or else `dtype` itself.
    pub(crate) fn of_result(
        dtype: DType,
        declared: Option<&Option<Self>>,
        operands: impl Iterator<Item = Self>,
    ) -> Self {
        let mut candidates = declared.copied().flatten().into_iter().chain(operands);
        candidates.find(|element| element.carrier() == dtype).unwrap_or(Self::of(dtype))
    }

    fn row(self) -> &'static (Self, &'static str, usize, DType) {
        TYPES.iter().find(|&&(element, ..)| element == self).expect("each type has a row")
    }

    pub fn name(self) -> &'static str {
        self.row().1
    }

    pub(crate) fn bits(self) -> usize {
        self.row().2
    }

    /// The IR type that is identical to this one if there is one, and otherwise the carrier.
    pub fn storage(self) -> DType {
        NARROW.iter().find(|&&(element, _)| element == self).map_or(self.carrier(), |row| row.1)
    }

    /// The IR type in which elements of this type are computed, and passed between plans.
    pub fn carrier(self) -> DType {
        self.row().3
    }

    /// The least and the greatest value of an integer type that is narrower than its carrier.
    pub fn range(self) -> Option<(i64, i64)> {
        let count = || 1i64 << self.bits();
        match self {
            Self::UInt4 | Self::UInt8 | Self::UInt16 | Self::UInt32 => Some((0, count() - 1)),
            Self::Int4 | Self::Int8 | Self::Int16 => Some((-count() / 2, count() / 2 - 1)),
            _ => None,
        }
    }

    /// Wraps an integer into the range of this type, keeping its low bits.
    pub(crate) fn wrap(self, value: i64) -> i64 {
        let Some((low, high)) = self.range() else { return value };
        (value.wrapping_sub(low) & (high - low)) + low
    }

    /// The format of a float that is narrower than its carrier.
    pub(crate) fn half(self) -> Option<HalfFloat> {
        match self {
            Self::Float16 => Some(HalfFloat::F16),
            Self::BFloat16 => Some(HalfFloat::Bf16),
            _ => None,
        }
    }

    /// The notice for the user, if this type is computed in another precision.
    pub(crate) fn notice(self) -> Option<String> {
        self.half().map(|_| format!("the model's {} arithmetic runs in f32", self.name()))
    }
}
