//! Turns the loop IR into position-independent machine code that calls nothing.
//!
//! Everything but the `x86` module is written once, over the [`machine::Machine`] trait.
//!
//! Internal to Tunesmith: only the `tunesmith` crate's API is stable.

mod allocate;
mod cursors;
mod emit;
mod machine;
mod math;
mod operations;
mod select;
mod source;
mod x86;

use tunesmith_ir::Isa;
use tunesmith_ir::loops::Routine;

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

/// A routine's kernels, followed by their constants. Load it at a multiple of 64 bytes.
///
/// Each kernel is an `extern "sysv64" fn(args: *const *mut u8, scratch: *mut u8, begin: i64,
/// end: i64) -> i32` that runs the work items `begin..end`, with the routine's buffers in `args`.
/// It returns non-zero if a lookup was out of range.
#[derive(Clone, Debug)]
pub struct Object {
    pub code: Vec<u8>,
    /// Where each kernel starts.
    pub entries: Vec<usize>,
    names: Vec<String>,
    constants_start: usize,
}

impl Object {
    pub fn disassemble(&self) -> String {
        let ends = self.entries.iter().skip(1).chain([&self.constants_start]);
        let kernels = self.names.iter().zip(&self.entries).zip(ends);
        let listing = |((name, &start), &end)| {
            format!("{name}:\n{}", x86::disassemble(&self.code[start..end], start))
        };
        kernels.map(listing).collect::<Vec<_>>().join("\n")
    }
}

/// Generates code for a routine that passes its verifier.
pub fn compile(routine: &Routine, isa: Isa) -> Result<Object, Error> {
    let mut machine = x86::X86::new(isa);
    let kernels = routine.kernels.iter();
    let entries = kernels.map(|kernel| emit::kernel(&mut machine, routine, kernel));
    let entries = entries.collect::<Result<_, _>>()?;
    let (code, constants_start) = machine.finish()?;
    let names = routine.kernels.iter().map(|kernel| kernel.name.clone()).collect();
    Ok(Object { code, entries, names, constants_start })
}
