//! How names, types and constants are spelled in every dialect.

use tunesmith_ir::{DType, Scalar};

/// Makes a valid identifier. The number keeps it distinct from other names and from keywords.
pub fn identifier(name: &str, number: usize) -> String {
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    match name.trim_start_matches(|c: char| !c.is_ascii_alphabetic()) {
        "" => format!("t_{number}_"),
        name => format!("{name}_{number}_"),
    }
}

/// The type of a value, or of the elements of a narrow buffer. A 16-bit float is held as its bits.
pub fn value_type(dtype: DType) -> &'static str {
    match dtype {
        DType::U8 | DType::U4 | DType::I4 => "u8",
        DType::I8 | DType::ReducedI8 => "signed char",
        DType::I16 => "short",
        DType::F16 | DType::Bf16 => "unsigned short",
        DType::F32 => "float",
        DType::F64 => "double",
        DType::I32 => "i32",
        DType::I64 => "i64",
        DType::Bool => "flag",
    }
}

pub fn literal(value: Scalar) -> String {
    match value {
        Scalar::F32(value) if value.is_finite() => format!("({value:e}f)"),
        Scalar::F32(value) => format!("as_f32({:#x}u)", value.to_bits()),
        Scalar::F64(value) if value.is_finite() => format!("({value:e})"),
        Scalar::F64(value) => format!("as_f64((u64){:#x}u)", value.to_bits()),
        Scalar::I32(i32::MIN) => format!("({} - 1)", i32::MIN + 1),
        Scalar::I32(value) => format!("({value})"),
        Scalar::I64(i64::MIN) => format!("((i64){} - 1)", i64::MIN + 1),
        Scalar::I64(value) => format!("((i64){value})"),
        Scalar::Bool(value) => u8::from(value).to_string(),
    }
}
