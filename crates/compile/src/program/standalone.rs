//! Runs one program by itself: to pack or compute weights, or to time and check a candidate.

use std::collections::BTreeMap;

use tunesmith_ir::loops::{BufferKind, Phase};
use tunesmith_runtime::{Memory, Place, Plan, Pool, Port, Workspace};

use super::link::Linker;
use super::{ALIGN, Program, allocate, run_error};
use crate::{Error, Result};

/// The buffers that a phase has written, by their positions in the lowered function.
pub type WrittenBuffers = BTreeMap<usize, Memory>;

/// A plan that runs one phase of one program.
pub struct StandalonePlan {
    pub plan: Plan,
    /// For each of the plan's inputs, the position of its buffer in the lowered function.
    pub inputs: Vec<usize>,
    /// For each of the plan's outputs, the position of its buffer in the lowered function.
    pub outputs: Vec<usize>,
}

impl Program {
    /// Builds a plan that runs only the kernels of `phase`.
    pub fn standalone(&self, phase: Phase) -> Result<StandalonePlan> {
        let mut places = vec![Place::Unused; self.interface.buffers.len()];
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
                (BufferKind::Scratch | BufferKind::Local(_) | BufferKind::Sizes, _) => {
                    Place::Unused
                }
            };
        }
        let ports = |positions: &[usize]| {
            let buffers = positions.iter().map(|&position| &self.interface.buffers[position]);
            buffers
                .map(|buffer| Port { bytes: buffer.bytes(), align: buffer.dtype.bytes() })
                .collect()
        };
        let mut linker = Linker::new(ports(&inputs), ports(&outputs));
        linker.add(self, phase, &places)?;
        Ok(StandalonePlan { plan: linker.finish(), inputs, outputs })
    }

    /// Runs the load kernels, which read only the constant ones among `arguments`.
    pub fn pack(&self, pool: &Pool, arguments: &[&[u8]]) -> Result<WrittenBuffers> {
        self.run_phase(Phase::Load, pool, arguments, &WrittenBuffers::new(), allocate)
    }

    /// Like [`Self::pack`], but writes the wanted buffers into zeroed `destinations`, given by their
    /// positions, and drops the others.
    pub fn pack_into(
        &self,
        pool: &Pool,
        arguments: &[&[u8]],
        destinations: BTreeMap<usize, &mut [u8]>,
    ) -> Result<()> {
        let standalone = self.standalone(Phase::Load)?;
        let mut temporaries = WrittenBuffers::new();
        for (position, port) in standalone.outputs.iter().zip(standalone.plan.outputs()) {
            if !destinations.contains_key(position) {
                temporaries.insert(*position, allocate(port.bytes)?);
            }
        }
        let temporaries = temporaries.iter_mut().map(|(&at, memory)| (at, memory.as_mut_slice()));
        let mut all: BTreeMap<_, _> = temporaries.chain(destinations).collect();
        let mut outputs = Vec::from_iter(standalone.outputs.iter().filter_map(|at| all.remove(at)));
        self.run_standalone(&standalone, pool, arguments, &WrittenBuffers::new(), &mut outputs)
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
            let BufferKind::Output(number) = self.interface.buffers[position].kind else {
                return None;
            };
            Some((number, memory))
        });
        Ok(numbered.collect::<WrittenBuffers>().into_values().collect())
    }

    /// Like [`Self::run_once`], but writes the task's only output to the start of `destination`.
    pub fn run_into(&self, pool: &Pool, arguments: &[&[u8]], destination: &mut [u8]) -> Result<()> {
        let (packed, standalone) = (self.pack(pool, arguments)?, self.standalone(Phase::Run)?);
        self.run_standalone(
            &standalone,
            pool,
            arguments,
            &packed,
            &mut [&mut destination[..standalone.plan.outputs()[0].bytes]],
        )
    }

    /// The bytes of a read-only buffer: one of the `arguments`, or a result of [`Self::pack`].
    pub fn contents<'a>(
        &self,
        buffer: usize,
        arguments: &[&'a [u8]],
        packed: &'a WrittenBuffers,
    ) -> &'a [u8] {
        match self.interface.buffers[buffer].kind {
            BufferKind::Argument(number) => arguments[number],
            _ => packed[&buffer].as_slice(),
        }
    }

    fn run_phase(
        &self,
        phase: Phase,
        pool: &Pool,
        arguments: &[&[u8]],
        packed: &WrittenBuffers,
        allocate: impl Fn(usize) -> Result<Memory>,
    ) -> Result<WrittenBuffers> {
        let standalone = self.standalone(phase)?;
        let written = standalone.plan.outputs().iter().map(|port| allocate(port.bytes));
        let mut written = written.collect::<Result<Vec<_>>>()?;
        let mut slices: Vec<_> = written.iter_mut().map(Memory::as_mut_slice).collect();
        self.run_standalone(&standalone, pool, arguments, packed, &mut slices)?;
        Ok(standalone.outputs.into_iter().zip(written).collect())
    }

    fn run_standalone(
        &self,
        StandalonePlan { plan, inputs, .. }: &StandalonePlan,
        pool: &Pool,
        arguments: &[&[u8]],
        packed: &WrittenBuffers,
        outputs: &mut [&mut [u8]],
    ) -> Result<()> {
        let inputs: Vec<_> = inputs.iter().map(|&b| self.contents(b, arguments, packed)).collect();
        let mut workspace = Workspace::new(plan, pool).map_err(Error::failed)?;
        plan.run(pool, &mut workspace, &inputs, outputs).map_err(run_error)
    }
}
