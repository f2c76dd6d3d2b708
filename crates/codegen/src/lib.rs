//! Turns the loop IR into position-independent machine code that calls nothing, or into source.
//!
//! For machine code, `emit` walks each kernel's loops, with the pointers that `cursors` plans. Each
//! block of vector code goes through `select`, `interleave` and `regalloc`. Those passes are written once,
//! over the [`machine::Machine`] trait, which `x86` and `neon` implement. `source` writes C, OpenCL
//! and CUDA.
//!
//! Internal to Tunesmith: only the `tunesmith` crate's API is stable.

mod cursors;
mod emit;
mod interleave;
mod machine;
mod math;
mod neon;
mod regalloc;
mod select;
mod source;
mod x86;

use serde::{Deserialize, Serialize};
use tunesmith_ir::Isa;
use tunesmith_ir::loops::LoweredFunc;

pub use source::{Source, render};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0} is too large to generate code for")]
    TooLarge(&'static str),
    #[error("the loops have {0} lanes, which {1} vectors do not")]
    Lanes(usize, Isa),
    #[error("a register tile has {0} accumulators, more than {1} can hold")]
    Accumulators(usize, Isa),
    #[error("an instruction could not be encoded: {0}")]
    Encoding(String),
}

/// A lowered function's kernels, followed by their constants. Load it at a multiple of 64 bytes.
///
/// Each kernel is an `extern "C" fn(args: *const *mut u8, scratch: *mut u8, begin: i64, end: i64)
/// -> i32` that runs the work items `begin..end`, with the lowered function's buffers in `args`. It
/// returns non-zero if a lookup was out of range. On x86-64 the convention is System V's on every
/// system, so the same code runs on Windows, whose callers save what that does not.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Object {
    pub code: Vec<u8>,
    /// The offset in `code` at which each kernel starts.
    pub entries: Vec<usize>,
    isa: Isa,
    names: Vec<String>,
    constants_start: usize,
}

impl Object {
    pub fn disassemble(&self) -> String {
        let disassemble = if self.isa == Isa::Neon { neon::disassemble } else { x86::disassemble };
        let ends = self.entries.iter().skip(1).chain([&self.constants_start]);
        let kernels = self.names.iter().zip(&self.entries).zip(ends);
        let listing = |((name, &start), &end)| {
            format!("{name}:\n{}", disassemble(&self.code[start..end], start))
        };
        kernels.map(listing).collect::<Vec<_>>().join("\n")
    }
}

/// Generates machine code for a lowered function that passes its verifier. `isa` must be a CPU's
/// instruction set; for C and GPUs, use [`render`].
pub fn compile(lowered: &LoweredFunc, isa: Isa) -> Result<Object, Error> {
    fn emit_all(
        machine: &mut impl machine::Machine,
        lowered: &LoweredFunc,
    ) -> Result<Vec<usize>, Error> {
        lowered.kernels.iter().map(|kernel| emit::kernel(machine, lowered, kernel)).collect()
    }
    let (entries, (code, constants_start)) = if isa == Isa::Neon {
        let mut machine = neon::Neon::default();
        (emit_all(&mut machine, lowered)?, machine.finish()?)
    } else {
        let mut machine = x86::X86::new(isa);
        (emit_all(&mut machine, lowered)?, machine.finish()?)
    };
    let names = lowered.kernels.iter().map(|kernel| kernel.name.clone()).collect();
    Ok(Object { code, entries, isa, names, constants_start })
}
