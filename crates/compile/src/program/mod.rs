//! A program: one task's kernels under one schedule, compiled.

mod binaries;
mod link;
mod standalone;

use std::sync::{Arc, OnceLock};

use tunesmith_codegen::{Object, Source, render};
use tunesmith_ir::loops::{Buffer, LoweredFunc, Phase};
use tunesmith_ir::{Isa, Target, Task};
use tunesmith_runtime::{Code, Host, Memory, RunError};
use tunesmith_schedule::Schedule;

pub use self::binaries::CachePolicy;
pub use self::link::Linker;
pub use self::standalone::{StandalonePlan, WrittenBuffers};
use crate::identity::{Identity, derived_identity};
use crate::{Error, Result};

/// The alignment of buffers that share one block of memory: a cache line.
pub const ALIGN: usize = 64;

/// Allocates zeroed memory for a kernel's buffer.
pub fn allocate(bytes: usize) -> Result<Memory> {
    Memory::zeroed(bytes).map_err(Error::failed)
}

pub fn copy_of(bytes: &[u8]) -> Result<Memory> {
    let mut memory = allocate(bytes.len())?;
    memory.as_mut_slice().copy_from_slice(bytes);
    Ok(memory)
}

/// What code generation gives: machine code, or source text for another compiler.
pub enum Generated {
    Machine(Object),
    Source(Source),
}

/// The prefix of the kernels' names in source text.
const PREFIX: &str = "kernel";

/// A task under one schedule, compiled.
pub struct Program {
    pub schedule: Schedule,
    /// The loop IR. If this CPU can run the machine code, the bodies of the `Phase::Run` kernels
    /// are dropped to save memory.
    pub lowered: LoweredFunc,
    pub generated: Generated,
    isa: Isa,
    /// The loaded code. It is made on first use, since a program that is only shown or exported
    /// need not be able to run here.
    code: OnceLock<Arc<Code>>,
    /// The positions of the buffers that are used at load, and of those used on every call.
    used: [Vec<usize>; 2],
    /// Caches the result of [`Self::packing`].
    packing: OnceLock<Identity>,
}

impl Program {
    pub fn compile(task: &Task, schedule: Schedule, target: &Target) -> Result<Self> {
        let mut lowered =
            tunesmith_schedule::lower(task, &schedule, target).map_err(Error::failed)?;
        let isa = target.isa;
        let generated = match isa.is_source() {
            true => Generated::Source(render(&lowered, isa, PREFIX)),
            false => Generated::Machine(
                tunesmith_codegen::compile(&lowered, isa).map_err(Error::failed)?,
            ),
        };
        let used = [Phase::Load, Phase::Run].map(|phase| {
            (0..lowered.buffers.len()).filter(|&at| lowered.uses(phase, at)).collect()
        });
        if !isa.is_source() && Host::isas().contains(&isa) {
            // The bodies take many times the memory of their code, and a session keeps many
            // programs.
            let running = lowered.kernels.iter_mut().filter(|kernel| kernel.phase == Phase::Run);
            running.for_each(|kernel| kernel.body = Vec::new());
        }
        let (code, packing) = Default::default();
        Ok(Self { schedule, lowered, generated, isa, code, used, packing })
    }

    /// The program's machine code, if this CPU can run it.
    fn native(&self) -> Option<&Object> {
        let Generated::Machine(object) = &self.generated else { return None };
        Host::isas().contains(&self.isa).then_some(object)
    }

    /// Loads the code on first use. A program for another kind of CPU is compiled as C instead, so
    /// that an export for that CPU can pack its weights here.
    pub fn code(&self, keep: CachePolicy) -> Result<&Arc<Code>> {
        if let Some(code) = self.code.get() {
            return Ok(code);
        }
        let code = match (self.native(), &self.generated) {
            (Some(object), _) => Code::load(&object.code).map_err(Error::failed)?.into(),
            (_, Generated::Source(source)) => binaries::build(source, self.isa.gpu(), keep)?,
            _ => binaries::build(&render(&self.lowered, self.isa, PREFIX), None, keep)?,
        };
        Ok(self.code.get_or_init(|| code))
    }

    /// Like [`Self::compile`], for a schedule in its text form.
    pub fn from_text(task: &Task, schedule: &str, target: &Target) -> Result<Self> {
        Self::compile(task, schedule.parse().map_err(Error::failed)?, target)
    }

    /// The buffers that the kernels of `phase` use, each with its position.
    pub fn buffers(&self, phase: Phase) -> impl Iterator<Item = (usize, &Buffer)> {
        self.used[usize::from(phase == Phase::Run)]
            .iter()
            .map(|&position| (position, &self.lowered.buffers[position]))
    }

    /// A hash of the load kernels, equal for programs that pack their constants in the same way.
    pub fn packing(&self) -> Identity {
        let sizes = self.buffers(Phase::Load).map(|(_, buffer)| buffer.bytes() as Identity);
        *self.packing.get_or_init(|| derived_identity(&self.lowered.load_text(), sizes))
    }
}

/// Converts a plan's error, and decides whether the caller's input was at fault.
pub fn run_error(error: RunError) -> Error {
    match error {
        RunError::Lookup { .. } => Error::refused("an index read from a tensor is out of range"),
        RunError::Workspace | RunError::Interrupted | RunError::Device(_) => Error::failed(error),
        _ => Error::refused(error),
    }
}
