//! A program: one task's kernels under one schedule, compiled.

mod binaries;
mod cached;
mod link;
mod standalone;

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use tunesmith_codegen::{Object, Source, render};
use tunesmith_ir::loops::{Buffer, Kernel, LoweredFunc, Phase};
use tunesmith_ir::{Size, Target, Task};
use tunesmith_runtime::{Code, Host, Memory, RunError};
use tunesmith_schedule::{Schedule, generalize, lower, lower_sample};

pub use self::binaries::CachePolicy;
pub use self::cached::ScheduleRequest;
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
#[derive(Clone)]
pub enum Generated {
    Machine(Object),
    Source(Source),
}

/// The prefix of the kernels' names in source text.
const PREFIX: &str = "kernel";

/// Whether programs for `target` are machine code that this CPU can run.
fn is_native(target: &Target) -> bool {
    !target.isa.is_source() && Host::runs(target.isa, target.extensions)
}

/// What a caller must know of a program in order to run its kernels.
#[derive(Clone, Serialize, Deserialize)]
pub struct Interface {
    pub buffers: Vec<Buffer>,
    pub kernels: Vec<KernelInfo>,
    /// The scratch memory that each thread needs.
    pub scratch_bytes: Size,
    /// As in [`LoweredFunc`]. Both are empty if the task's sizes are fixed.
    pub parameters: Vec<Size>,
    pub requirements: Vec<Size>,
    /// The positions of the buffers that are used at load, and of those used on every call.
    used: [Vec<usize>; 2],
}

#[derive(Clone, Serialize, Deserialize)]
pub struct KernelInfo {
    pub name: String,
    pub phase: Phase,
    /// The number of work items, and of the rounds that they come in.
    pub work: Size,
    pub rounds: Size,
}

impl Interface {
    fn of(lowered: &LoweredFunc) -> Self {
        let describe = |kernel: &Kernel| KernelInfo {
            name: kernel.name.clone(),
            phase: kernel.phase,
            work: kernel.work(),
            rounds: kernel.rounds(),
        };
        let used = [Phase::Load, Phase::Run].map(|phase| {
            (0..lowered.buffers.len()).filter(|&at| lowered.uses(phase, at)).collect()
        });
        Self {
            buffers: lowered.buffers.clone(),
            kernels: lowered.kernels.iter().map(describe).collect(),
            scratch_bytes: lowered.scratch_bytes(),
            parameters: lowered.parameters.clone(),
            requirements: lowered.requirements.clone(),
            used,
        }
    }

    /// The bytes of each buffer, then each kernel's work and rounds, and last the bytes of scratch
    /// memory.
    pub fn sizes(&self) -> impl Iterator<Item = Size> {
        let work = self.kernels.iter().flat_map(|kernel| [kernel.work, kernel.rounds]);
        self.buffers.iter().map(Buffer::size).chain(work).chain([self.scratch_bytes])
    }
}

/// A task under one schedule, compiled.
#[derive(Clone)]
pub struct Program {
    /// If the task's sizes are open, this is the schedule for their typical values.
    pub schedule: Schedule,
    pub interface: Interface,
    pub generated: Generated,
    /// The loop IR, which is whole only if this CPU cannot run the machine code. Otherwise it has
    /// just the load kernels, or nothing in a program from the cache.
    pub lowered: LoweredFunc,
    target: Target,
    /// The loaded code. It is made on first use, since a program that is only shown or exported
    /// need not be able to run here.
    code: OnceLock<Arc<Code>>,
    /// The result of [`Self::packing`].
    packing: OnceLock<Identity>,
    /// The values of the symbols that it runs by itself with, if its sizes are open.
    symbols: Vec<i64>,
}

impl Program {
    pub fn compile(task: &Task, schedule: Schedule, target: &Target) -> Result<Self> {
        let lowered = match task.is_open() {
            true => generalize(task, &schedule, target).and_then(|any| lower(task, &any, target)),
            false => lower(task, &schedule, target),
        };
        Self::of_loops(lowered.map_err(Error::failed)?, schedule, target)
    }

    /// A program that does about `share` of a task's work, for timing only. It comes with the
    /// factors that [`lower_sample`] gives.
    pub fn sample(
        task: &Task,
        schedule: Schedule,
        target: &Target,
        share: f64,
    ) -> Result<(Self, Vec<f64>)> {
        let (lowered, scales) =
            lower_sample(task, &schedule, target, share).map_err(Error::failed)?;
        Ok((Self::of_loops(lowered, schedule, target)?, scales))
    }

    fn of_loops(mut lowered: LoweredFunc, schedule: Schedule, target: &Target) -> Result<Self> {
        let (isa, interface) = (target.isa, Interface::of(&lowered));
        let generated = match isa.is_source() {
            true => Generated::Source(render(&lowered, isa, PREFIX)),
            false => Generated::Machine(
                tunesmith_codegen::compile(&lowered, isa).map_err(Error::failed)?,
            ),
        };
        if is_native(target) {
            // The loops take many times the memory of their code, and a session keeps many programs.
            lowered.kernels.retain(|kernel| kernel.phase == Phase::Load);
        }
        let (code, packing, symbols) = Default::default();
        Ok(Self {
            schedule,
            interface,
            generated,
            lowered,
            target: *target,
            code,
            packing,
            symbols,
        })
    }

    /// The program's machine code, if this CPU can run it.
    fn native(&self) -> Option<&Object> {
        let Generated::Machine(object) = &self.generated else { return None };
        is_native(&self.target).then_some(object)
    }

    /// Loads the code on first use. A program for another kind of CPU is compiled as C instead, so
    /// that an export for that CPU can pack its weights here.
    pub fn code(&self, keep: CachePolicy) -> Result<&Arc<Code>> {
        if let Some(code) = self.code.get() {
            return Ok(code);
        }
        let code = match (self.native(), &self.generated) {
            (Some(object), _) => Code::load(&object.code).map_err(Error::failed)?.into(),
            (_, Generated::Source(source)) => binaries::build(source, self.target.isa.gpu(), keep)?,
            _ => binaries::build(&render(&self.lowered, self.target.isa, PREFIX), None, keep)?,
        };
        Ok(self.code.get_or_init(|| code))
    }

    /// Like [`Self::compile`], for a schedule in its text form.
    pub fn from_text(task: &Task, schedule: &str, target: &Target) -> Result<Self> {
        Self::compile(task, schedule.parse().map_err(Error::failed)?, target)
    }

    /// The buffers that the kernels of `phase` use, each with its position.
    pub fn buffers(&self, phase: Phase) -> impl Iterator<Item = (usize, &Buffer)> {
        self.interface.used[usize::from(phase == Phase::Run)]
            .iter()
            .map(|&position| (position, &self.interface.buffers[position]))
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
