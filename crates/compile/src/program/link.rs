//! Joins programs into a plan.

use std::sync::Arc;

use tunesmith_ir::Size;
use tunesmith_ir::loops::Phase;
use tunesmith_runtime::{Call, Place, Plan, Port};

use super::Program;
use super::binaries::CachePolicy;
use crate::Result;

/// Builds a plan from programs for one target.
pub struct Linker {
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

    /// Appends the kernels of `phase`, given where each of the program's buffers is. Their sizes
    /// must be fixed, as those of the kernels that run at load always are.
    pub fn add(&mut self, program: &Program, phase: Phase, places: &[Place]) -> Result<()> {
        assert!(phase == Phase::Load || program.interface.parameters.is_empty(), "sizes are open");
        let sizes = Vec::from_iter(program.interface.sizes().map(Size::typical));
        self.add_sized(program, phase, places, &sizes)
    }

    /// Like [`Self::add`], with the values of [`Interface::sizes`](super::Interface::sizes). They,
    /// and the parameter block among the places, must be for the same values of the symbols.
    pub(crate) fn add_sized(
        &mut self,
        program: &Program,
        phase: Phase,
        places: &[Place],
        sizes: &[i64],
    ) -> Result<()> {
        let (bytes, rest) = sizes.split_at(program.interface.buffers.len());
        let (work, scratch_bytes) = rest.split_at(program.interface.kernels.len());
        for (position, buffer) in program.buffers(phase) {
            let bytes = bytes[position] as usize;
            let capacity = match places[position] {
                Place::Input(input) => self.inputs[input].bytes,
                Place::Output(output) => self.outputs[output].bytes,
                Place::Constant(ref memory, offset) => memory.as_slice().len() - offset,
                Place::Table(ref tensor) => tensor.bytes().len(),
                Place::Arena(offset) => {
                    self.arena_bytes = self.arena_bytes.max(offset + bytes);
                    bytes
                }
                Place::Unused if !buffer.kind.is_passed() => continue,
                Place::Unused => 0,
            };
            assert!(bytes <= capacity, "buffer {} does not fit its place", buffer.name);
        }
        self.scratch_bytes = self.scratch_bytes.max(scratch_bytes[0] as usize);
        let kernels = program.interface.kernels.iter().enumerate();
        for (number, _) in kernels.filter(|(_, kernel)| kernel.phase == phase) {
            let (code, args) = (Arc::clone(program.code(CachePolicy::OnDisk)?), places.to_vec());
            let entry = program.native().map_or(number, |object| object.entries[number]);
            self.calls.push(Call { code, entry, args, work: work[number] });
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
