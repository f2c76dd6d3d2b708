//! The few things in which C, OpenCL and CUDA differ.

use tunesmith_ir::DType;
use tunesmith_ir::loops::{BufferKind, Launch, Sync};

/// A buffer that a kernel uses.
pub struct Named<'a> {
    pub position: usize,
    pub name: &'a str,
    pub element: &'static str,
    pub kind: BufferKind,
    pub is_written: bool,
    /// Whether no kernel of the same call writes it.
    pub is_constant: bool,
    pub scratch_offset: usize,
}

pub trait Dialect {
    /// Defines `i32`, `u32`, `i64`, `u64`, `u8`, `flag`, and the casts that keep the bits:
    /// `as_f32`, `as_u32`, `as_f64` and `as_u64`.
    fn prelude(&self, lanes: i64) -> String;
    /// The lines that open a kernel and give it its buffers, `item` and, on a GPU, `thread`.
    fn open(&self, launch: &Launch, buffers: &[Named]) -> Vec<String>;
    fn close(&self) -> &'static [&'static str] {
        &["}"]
    }
    /// What follows the names of the functions for a float, as in `expf`.
    fn suffix(&self, dtype: DType) -> &'static str {
        if dtype == DType::F32 { "f" } else { "" }
    }
    /// Unless the dialect has a better way, the compiler fuses it where the processor can. A call
    /// of `fma` would be emulated elsewhere.
    fn mul_add(&self, _: DType, a: &str, b: &str, c: &str) -> String {
        format!("{a} * {b} + {c}")
    }
    /// A product that the compiler will not fuse with a sum in a later statement, unless it is exact.
    fn unfused_product(&self, _: DType, a: &str, b: &str) -> String {
        format!("{a} * {b}")
    }
    /// A quotient of `f32`, and a root, that are exact if they can be.
    fn quotient(&self, a: &str, b: &str) -> String {
        format!("{a} / {b}")
    }
    fn root(&self, a: &str) -> String {
        format!("sqrtf({a})")
    }
    /// Whether `pow` gives every result that its type holds exactly.
    fn has_exact_pow(&self) -> bool {
        false
    }
    /// What comes before the type of a function that kernels call.
    fn function_qualifier(&self) -> &'static str {
        "static inline"
    }
    /// What comes before the type that a pointer to such a buffer points to.
    fn space(&self, _: BufferKind) -> &'static str {
        ""
    }
    fn vector(&self, kind: &str, lanes: &[String]) -> String;
    /// What keeps a loop from being unrolled.
    fn rolled(&self) -> Option<&'static str> {
        None
    }
    fn sync(&self, _: Sync) -> Option<String> {
        None
    }
}
