//! The few things in which C, OpenCL and CUDA differ.

use tunesmith_ir::DType;
use tunesmith_ir::loops::{BufferKind, Launch, Sync};

/// A buffer that a kernel uses, with what a dialect needs to declare it.
pub struct KernelBuffer<'a> {
    pub position: usize,
    pub name: &'a str,
    pub element: &'static str,
    pub kind: BufferKind,
    pub is_written: bool,
    /// Whether the buffer holds packed weights, which no kernel of the same run writes.
    pub is_constant: bool,
    pub scratch_offset: String,
}

pub trait Dialect {
    /// Defines `i32`, `u32`, `i64`, `u64`, `u8`, `flag`, and the casts that keep the bits:
    /// `as_f32`, `as_u32`, `as_f64` and `as_u64`.
    fn prelude(&self, lanes: i64) -> String;
    /// The lines that open a kernel, and define its buffers, `item` and, on a GPU, `thread`.
    fn open(&self, launch: &Launch, buffers: &[KernelBuffer]) -> Vec<String>;
    fn close(&self) -> &'static [&'static str] {
        &["}"]
    }
    /// The suffix of the maths functions for this type, such as the `f` of `expf`.
    fn suffix(&self, dtype: DType) -> &'static str {
        if dtype == DType::F32 { "f" } else { "" }
    }
    /// A multiply-add. The default leaves the compiler to fuse it where the processor can, since a
    /// call of `fma` would be emulated slowly on other processors.
    fn mul_add(&self, _: DType, a: &str, b: &str, c: &str) -> String {
        format!("{a} * {b} + {c}")
    }
    /// A product that the compiler will not fuse with a sum in a later statement, unless the
    /// product is exact.
    fn unfused_product(&self, _: DType, a: &str, b: &str) -> String {
        format!("{a} * {b}")
    }
    /// An `f32` division that is exact if the type can hold the result.
    fn quotient(&self, a: &str, b: &str) -> String {
        format!("{a} / {b}")
    }
    /// An `f32` square root that is exact if the type can hold the result.
    fn root(&self, a: &str) -> String {
        format!("sqrtf({a})")
    }
    /// Whether the language's `pow` is exact whenever the type can hold the result.
    fn has_exact_pow(&self) -> bool {
        false
    }
    /// The qualifiers of a helper function that kernels call.
    fn function_qualifier(&self) -> &'static str {
        "static inline"
    }
    /// The address space qualifier for a pointer into this kind of buffer.
    fn address_space(&self, _: BufferKind) -> &'static str {
        ""
    }
    /// An expression that builds a vector of type `kind` from its lanes.
    fn vector(&self, kind: &str, lanes: &[String]) -> String;
    /// The pragma that keeps a loop from being unrolled.
    fn no_unroll_pragma(&self) -> Option<&'static str> {
        None
    }
    fn sync(&self, _: Sync) -> Option<String> {
        None
    }
}
