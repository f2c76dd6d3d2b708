//! From a scheduled program to the loop IR.

mod builder;
mod facts;
mod gpu;
mod nest;
mod prefetch;
mod shuffles;
mod sites;
mod tile;
mod values;

use tunesmith_ir::loops::{Buffer, BufferKind, Kernel, Phase, Routine};
use tunesmith_ir::{Isa, TensorId};

use crate::Error;
use crate::bound::Bound;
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
    let mut buffers = (0..func.tensors.len()).map(TensorId).map(buffer).collect();

    let mut kernels = Vec::new();
    for stage in func.stages.iter().filter(|stage| program.nests[stage.output.0].host.is_none()) {
        let (mut bases, tensor) = (Bases::default(), stage.output);
        let mut kernel = Kernel {
            name: program.name(tensor).into(),
            phase: if constants[tensor.0] { Phase::Load } else { Phase::Run },
            lanes: isa.lanes() as usize,
            may_flush: true,
            names: program.names.clone(),
            ranges: program.ranges.clone(),
            bases: Vec::new(),
            grid: Vec::new(),
            threads: Vec::new(),
            body: Vec::new(),
        };
        if let Isa::Gpu(limits) = isa {
            gpu::fill(&mut kernel, &Bound::new(program, tensor, limits)?, &mut buffers, &mut bases);
        } else {
            let nest = nest::Lowering::new(program, tensor, isa, &mut bases)?;
            kernel.body = nest.statements(&Facts::new(&program.ranges), &mut bases);
            kernel.grid = nest.grid();
        }
        kernels.push(Kernel { bases: bases.into_list(), ..kernel });
    }
    Ok(Routine { buffers, kernels })
}
