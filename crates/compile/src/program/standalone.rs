//! Runs one program by itself: to pack or compute weights, or to time and check a candidate.

use std::collections::BTreeMap;
use std::sync::Arc;

use tunesmith_ir::loops::{BufferKind, Phase};
use tunesmith_ir::{Data, Size, Tensor};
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
    /// A copy of a program with open sizes that runs by itself with these values of its symbols.
    /// Returns `None` if they are out of their ranges, or too large for its kernels.
    pub fn bound_to(&self, symbols: &[i64]) -> Option<Self> {
        let (interface, mut is_in_range) = (&self.interface, true);
        for size in interface.sizes().chain(interface.parameters.iter().copied()) {
            size.for_each_symbol(&mut |symbol| {
                let value = symbols.get(symbol.number);
                is_in_range &= value.is_some_and(|n| (symbol.least..=symbol.most).contains(n));
            });
            size.eval(symbols)?;
        }
        let is_met = |size: &Size| size.eval(symbols).is_some_and(|slack| slack >= 0);
        let can_run = is_in_range && interface.requirements.iter().all(is_met);
        can_run.then(|| Self { symbols: symbols.into(), ..self.clone() })
    }

    /// Builds a plan that runs only the kernels of `phase`.
    pub fn standalone(&self, phase: Phase) -> Result<StandalonePlan> {
        let is_bound = !self.symbols.is_empty();
        let value = |size: Size| size.eval(&self.symbols).unwrap_or(size.typical());
        let sizes = Vec::from_iter(self.interface.sizes().map(value));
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
                    arena += (sizes[position] as usize).next_multiple_of(ALIGN);
                    Place::Arena(offset)
                }
                (BufferKind::Scratch | BufferKind::Local(_) | BufferKind::Sizes, _) => {
                    Place::Unused
                }
            };
        }
        let mut buffers = self.interface.buffers.iter();
        if let Some(position) = buffers.position(|buffer| buffer.kind == BufferKind::Sizes)
            && is_bound
        {
            let block = Vec::from_iter(self.interface.parameters.iter().copied().map(value));
            let block = Tensor::new(vec![block.len() as i64], Data::I64(block));
            places[position] = Place::Table(Arc::new(block.expect("it has an element for each")));
        }
        let ports = |positions: &[usize]| {
            let align = |at: usize| self.interface.buffers[at].dtype.bytes();
            positions
                .iter()
                .map(|&at| Port { bytes: sizes[at] as usize, align: align(at) })
                .collect()
        };
        let mut linker = Linker::new(ports(&inputs), ports(&outputs));
        match is_bound {
            true => linker.add_sized(self, phase, places.into_iter(), &sizes)?,
            false => linker.add(self, phase, &places)?,
        }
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
