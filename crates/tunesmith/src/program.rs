//! One task's machine code, and joining such code into plans.

use std::sync::{Arc, OnceLock};

use tunesmith_codegen::{Object, Source, render};
use tunesmith_ir::loops::{Buffer, BufferKind, LoweredFunc, Phase};
use tunesmith_ir::{Isa, Target, Task};
use tunesmith_runtime::{Call, Code, Host, Memory, Place, Plan, Pool, Port, RunError, Workspace};
use tunesmith_schedule::Schedule;

use crate::binaries::{self, Keep};
use crate::shelf::{Identity, derived};
use crate::{Error, Result};

/// What buffers are aligned to when several share one block of memory: a cache line.
pub(crate) const ALIGN: usize = 64;

pub(crate) fn allocate(bytes: usize) -> Result<Memory> {
    Memory::zeroed(bytes).map_err(Error::failed)
}

pub(crate) fn copy_of(bytes: &[u8]) -> Result<Memory> {
    let mut memory = allocate(bytes.len())?;
    memory.as_mut_slice().copy_from_slice(bytes);
    Ok(memory)
}

pub(crate) enum Generated {
    Machine(Object),
    Source(Source),
}

/// What the names of kernels in source start with.
const PREFIX: &str = "kernel";

/// A task under one schedule, compiled.
pub(crate) struct Program {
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

    /// A plan of one phase alone.
    pub fn alone(&self, phase: Phase) -> Result<Alone> {
        let mut places = vec![Place::Unused; self.lowered.buffers.len()];
        let (mut inputs, mut outputs, mut arena) = (Vec::new(), Vec::new(), 0);
        for (position, buffer) in self.buffers(phase) {
            places[position] = match (buffer.kind, phase) {
                (BufferKind::Argument(_), _) | (BufferKind::Packed, Phase::Run) => {
                    inputs.push(position);
                    Place::Input(inputs.len() - 1)
                }
                (BufferKind::Output(_) | BufferKind::Packed, _) => {
                    outputs.push(position);
                    Place::Output(outputs.len() - 1)
                }
                (BufferKind::Shared, _) => {
                    let offset = arena;
                    arena += buffer.bytes().next_multiple_of(ALIGN);
                    Place::Arena(offset)
                }
                (BufferKind::Scratch | BufferKind::Local(_), _) => Place::Unused,
            };
        }
        let ports = |positions: &[usize]| {
            let buffers = positions.iter().map(|&position| &self.lowered.buffers[position]);
            buffers
                .map(|buffer| Port { bytes: buffer.bytes(), align: buffer.dtype.bytes() })
                .collect()
        };
        let mut linker = Linker::new(ports(&inputs), ports(&outputs));
        linker.add(self, phase, &places)?;
        Ok(Alone { plan: linker.finish(), inputs, outputs })
    }

    /// Runs the load kernels, which read only the constant ones among `arguments`.
    pub fn pack(&self, pool: &Pool, arguments: &[&[u8]]) -> Result<Written> {
        self.run_phase(Phase::Load, pool, arguments, &Written::new(), allocate)
    }

    /// Packs, runs once and returns the task's outputs, whose memory comes from `allocate`.
    pub fn run_once(
        &self,
        pool: &Pool,
        arguments: &[&[u8]],
        allocate: impl Fn(usize) -> Result<Memory>,
    ) -> Result<Vec<Memory>> {
        let packed = self.pack(pool, arguments)?;
        let written = self.run_phase(Phase::Run, pool, arguments, &packed, allocate)?;
        let numbered = written.into_iter().filter_map(|(position, memory)| {
            let BufferKind::Output(number) = self.lowered.buffers[position].kind else {
                return None;
            };
            Some((number, memory))
        });
        Ok(numbered.collect::<Written>().into_values().collect())
    }

    /// The same for a task with one output, which goes to the start of `room`.
    pub fn run_into(&self, pool: &Pool, arguments: &[&[u8]], room: &mut [u8]) -> Result<()> {
        let (packed, alone) = (self.pack(pool, arguments)?, self.alone(Phase::Run)?);
        self.run_alone(
            &alone,
            pool,
            arguments,
            &packed,
            &mut [&mut room[..alone.plan.outputs()[0].bytes]],
        )
    }

    /// What a buffer that is only read holds: an argument, or what [`Self::pack`] made.
    pub fn contents<'a>(
        &self,
        buffer: usize,
        arguments: &[&'a [u8]],
        packed: &'a Written,
    ) -> &'a [u8] {
        match self.lowered.buffers[buffer].kind {
            BufferKind::Argument(number) => arguments[number],
            _ => packed[&buffer].as_slice(),
        }
    }

    fn run_phase(
        &self,
        phase: Phase,
        pool: &Pool,
        arguments: &[&[u8]],
        packed: &Written,
        allocate: impl Fn(usize) -> Result<Memory>,
    ) -> Result<Written> {
        let alone = self.alone(phase)?;
        let written = alone.plan.outputs().iter().map(|port| allocate(port.bytes));
        let mut written = written.collect::<Result<Vec<_>>>()?;
        let mut slices: Vec<_> = written.iter_mut().map(Memory::as_mut_slice).collect();
        self.run_alone(&alone, pool, arguments, packed, &mut slices)?;
        Ok(alone.outputs.into_iter().zip(written).collect())
    }

    fn run_alone(
        &self,
        Alone { plan, inputs, .. }: &Alone,
        pool: &Pool,
        arguments: &[&[u8]],
        packed: &Written,
        outputs: &mut [&mut [u8]],
    ) -> Result<()> {
        let inputs: Vec<_> = inputs.iter().map(|&b| self.contents(b, arguments, packed)).collect();
        let mut workspace = Workspace::new(plan, pool).map_err(Error::failed)?;
        plan.run(pool, &mut workspace, &inputs, outputs).map_err(run_error)
    }
}

/// The buffers that a phase has written, by their positions in the lowered function.
pub(crate) type Written = std::collections::BTreeMap<usize, Memory>;

/// A plan of one program, and the buffer that each of its inputs and outputs is.
pub(crate) struct Alone {
    pub plan: Plan,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
}

pub(crate) fn run_error(error: RunError) -> Error {
    match error {
        RunError::Lookup { .. } => Error::refused("an index read from a tensor is out of range"),
        RunError::Workspace | RunError::Interrupted | RunError::Device(_) => Error::failed(error),
        _ => Error::refused(error),
    }
}

/// Builds a plan from programs for one target.
pub(crate) struct Linker {
    calls: Vec<Call>,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    arena_bytes: usize,
    scratch_bytes: usize,
}

impl Linker {
    pub fn new(inputs: Vec<Port>, outputs: Vec<Port>) -> Self {
        Self { calls: Vec::new(), inputs, outputs, arena_bytes: 0, scratch_bytes: 0 }
    }

    /// Appends the kernels of `phase`, given where each of the program's buffers is.
    pub fn add(&mut self, program: &Program, phase: Phase, places: &[Place]) -> Result<()> {
        for (position, buffer) in program.buffers(phase) {
            let room = match places[position] {
                Place::Input(input) => self.inputs[input].bytes,
                Place::Output(output) => self.outputs[output].bytes,
                Place::Constant(ref memory, offset) => memory.as_slice().len() - offset,
                Place::Table(ref tensor) => tensor.bytes().len(),
                Place::Arena(offset) => {
                    self.arena_bytes = self.arena_bytes.max(offset + buffer.bytes());
                    buffer.bytes()
                }
                Place::Unused if !buffer.kind.is_passed() => continue,
                Place::Unused => 0,
            };
            assert!(buffer.bytes() <= room, "buffer {} does not fit its place", buffer.name);
        }
        self.scratch_bytes = self.scratch_bytes.max(program.lowered.scratch_bytes());
        let kernels = program.lowered.kernels.iter().enumerate();
        for (number, kernel) in kernels.filter(|own| own.1.phase == phase) {
            let (code, args) = (Arc::clone(program.code(Keep::OnDisk)?), places.to_vec());
            let entry = program.native().map_or(number, |object| object.entries[number]);
            self.calls.push(Call { code, entry, args, work: kernel.work() });
        }
        Ok(())
    }

    #[allow(unsafe_code, reason = "the one place where generated code comes to be trusted")]
    pub fn finish(self) -> Plan {
        let Self { calls, inputs, outputs, arena_bytes, scratch_bytes } = self;
        // SAFETY: a `Program` is only ever made by lowering a legal schedule and generating code
        // for it, and such code keeps to its buffers. `add` saw that each of those fits its place.
        unsafe { Plan::new(calls, inputs, outputs, arena_bytes, scratch_bytes) }
    }
}
