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

pub use self::binaries::Keep;
pub use self::link::Linker;
pub use self::standalone::{StandalonePlan, Written};
use crate::identity::{Identity, derived};
use crate::{Error, Result};

/// What buffers are aligned to when several share one block of memory: a cache line.
pub const ALIGN: usize = 64;

pub fn allocate(bytes: usize) -> Result<Memory> {
    Memory::zeroed(bytes).map_err(Error::failed)
}

pub fn copy_of(bytes: &[u8]) -> Result<Memory> {
    let mut memory = allocate(bytes.len())?;
    memory.as_mut_slice().copy_from_slice(bytes);
    Ok(memory)
}

pub enum Generated {
    Machine(Object),
    Source(Source),
}

/// What the names of kernels in source start with.
const PREFIX: &str = "kernel";

/// A task under one schedule, compiled.
pub struct Program {
    pub schedule: Schedule,
    /// Without the bodies of the kernels that a call runs, if this CPU can run their machine code.
    pub lowered: LoweredFunc,
    pub generated: Generated,
    isa: Isa,
    /// Made when first wanted, since what is only shown or exported need not run here.
    code: OnceLock<Arc<Code>>,
    /// The positions of the buffers that are used at load, and of those used on every call.
    used: [Vec<usize>; 2],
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
            // They take many times the memory of their code, and a session keeps many programs.
            let running = lowered.kernels.iter_mut().filter(|kernel| kernel.phase == Phase::Run);
            running.for_each(|kernel| kernel.body = Vec::new());
        }
        let (code, packing) = Default::default();
        Ok(Self { schedule, lowered, generated, isa, code, used, packing })
    }

    /// Its machine code, if this CPU can run that.
    fn native(&self) -> Option<&Object> {
        let Generated::Machine(object) = &self.generated else { return None };
        Host::isas().contains(&self.isa).then_some(object)
    }

    /// Another CPU's lowered function runs here as C, which is how an export for it packs its weights.
    pub fn code(&self, keep: Keep) -> Result<&Arc<Code>> {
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

    pub fn from_text(task: &Task, schedule: &str, target: &Target) -> Result<Self> {
        Self::compile(task, schedule.parse().map_err(Error::failed)?, target)
    }

    /// The buffers that the kernels of `phase` use, each with its position.
    pub fn buffers(&self, phase: Phase) -> impl Iterator<Item = (usize, &Buffer)> {
        self.used[usize::from(phase == Phase::Run)]
            .iter()
            .map(|&position| (position, &self.lowered.buffers[position]))
    }

    /// Equal for programs that pack their constants alike.
    pub fn packing(&self) -> Identity {
        let sizes = self.buffers(Phase::Load).map(|(_, buffer)| buffer.bytes() as Identity);
        *self.packing.get_or_init(|| derived(&self.lowered.load_text(), sizes))
    }
}

pub fn run_error(error: RunError) -> Error {
    match error {
        RunError::Lookup { .. } => Error::refused("an index read from a tensor is out of range"),
        RunError::Workspace | RunError::Interrupted | RunError::Device(_) => Error::failed(error),
        _ => Error::refused(error),
    }
}
