//! From a scheduled program to the loop IR.

mod builder;
mod facts;
mod nest;
mod prefetch;
mod shuffles;
mod sites;
mod tile;
mod values;

use tunesmith_ir::loops::{Buffer, BufferKind, Kernel, Phase, Routine};
use tunesmith_ir::{Isa, TensorId};

use crate::Error;
use crate::program::Program;
use facts::Facts;
use sites::Bases;

/// Buffers are numbered like tensors.
pub fn routine(program: &Program, isa: Isa) -> Result<Routine, Error> {
    let (func, constants) = (&program.func, program.constants());
    let buffer = |id: TensorId| {
        let argument = func.arguments().position(|argument| argument == id);
        let kind = match (argument, func.outputs.iter().position(|&output| output == id)) {
            (Some(position), _) => BufferKind::Argument(position),
            (_, Some(position)) => BufferKind::Output(position),
            _ if program.nests[id.0].host.is_some() => BufferKind::Scratch,
            _ if constants[id.0] => BufferKind::Packed,
            _ => BufferKind::Shared,
        };
        let elements = program.layouts[id.0].elements(program.stored_shape(id));
        Buffer { name: program.name(id).into(), dtype: func.tensor(id).dtype, elements, kind }
    };
    let buffers = (0..func.tensors.len()).map(TensorId).map(buffer).collect();

    let mut kernels = Vec::new();
    for stage in func.stages.iter().filter(|stage| program.nests[stage.output.0].host.is_none()) {
        let mut bases = Bases::default();
        let nest = nest::Lowering::new(program, stage.output, isa, &mut bases)?;
        let body = nest.statements(&Facts::new(&program.ranges), &mut bases);
        kernels.push(Kernel {
            name: program.name(stage.output).into(),
            phase: if constants[stage.output.0] { Phase::Load } else { Phase::Run },
            lanes: isa.lanes() as usize,
            names: program.names.clone(),
            ranges: program.ranges.clone(),
            bases: bases.into_list(),
            grid: nest.grid(),
            body,
        });
    }
    Ok(Routine { buffers, kernels })
}
