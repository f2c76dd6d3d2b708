//! From compiled layers to one plan: weights computed and packed, and a place for every buffer.

use std::collections::HashMap;
use std::sync::Arc;

use tunesmith_graph::{Lifetime, plan_memory};
use tunesmith_ir::loops::{BufferKind, Phase};
use tunesmith_ir::{Graph, Node, Tensor, ValueId};
use tunesmith_runtime::{Memory, Place, Plan, Pool, Port};

use crate::Result;
use crate::pipeline::runs_at_load;
use crate::program::{ALIGN, Linker, Program, allocate};

/// A value that is known at load.
enum Constant {
    Weight(Arc<Tensor>),
    Computed(Memory),
}

impl Constant {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Weight(tensor) => tensor.bytes(),
            Self::Computed(memory) => memory.as_slice(),
        }
    }
}

/// Where a buffer will be, once the arena is planned and the weights are all in.
#[derive(Clone, Copy)]
enum Slot {
    Input(usize),
    Output(usize),
    /// A position in the list of lifetimes.
    Arena(usize),
    /// An offset in the block of weights.
    Weights(usize),
    Unused,
}

/// The weights that runs read, end to end in the order of their use, so that even small ones get
/// huge pages.
struct Weights {
    memory: Memory,
    used: usize,
}

impl Weights {
    fn keep(&mut self, bytes: &[u8]) -> Slot {
        let offset = self.used;
        self.memory.as_mut_slice()[offset..][..bytes.len()].copy_from_slice(bytes);
        self.used += bytes.len().next_multiple_of(ALIGN);
        Slot::Weights(offset)
    }
}

/// Makes the plan of a graph, given each node's program and which values are constant. Each weight
/// is let go as soon as the last node that reads it has what it needs.
pub(crate) fn load(
    mut graph: Graph,
    constant: &[bool],
    programs: &[&Program],
    pool: &Pool,
) -> Result<Plan> {
    let weights = graph.values.iter_mut().map(|value| value.data.take().map(Constant::Weight));
    let mut constants: Vec<_> = weights.collect();
    let mut last_step = vec![0; graph.values.len()];
    for (step, node) in graph.nodes.iter().enumerate() {
        node.inputs.iter().chain(&node.outputs).for_each(|value| last_step[value.0] = step);
    }

    // Room that a weight with several readers leaves over is never touched, and costs nothing.
    let room = graph.nodes.iter().zip(programs).map(|(node, p)| weight_bytes(node, p, constant));
    let mut weights = Weights { memory: allocate(room.sum())?, used: 0 };
    let inputs = graph.inputs.iter().enumerate().map(|(n, &value)| (value, Slot::Input(n)));
    let outputs = graph.outputs.iter().enumerate().map(|(n, &value)| (value, Slot::Output(n)));
    let mut slots: HashMap<ValueId, Slot> = inputs.chain(outputs).collect();
    let (mut lifetimes, mut steps) = (Vec::new(), Vec::new());

    for (step, (node, program)) in graph.nodes.iter().zip(programs).enumerate() {
        let known = |value: &ValueId| constants[value.0].as_ref().map_or(&[][..], Constant::bytes);
        let arguments: Vec<_> = node.inputs.iter().map(known).collect();
        if runs_at_load(node, constant) {
            let results = program.run_once(pool, &arguments, allocate);
            let results = results.map_err(|error| error.within(&node.name))?;
            for (value, memory) in node.outputs.iter().zip(results) {
                constants[value.0] = Some(Constant::Computed(memory));
            }
        } else {
            let packed =
                program.pack(pool, &arguments).map_err(|error| error.within(&node.name))?;
            let mut buffers = vec![Slot::Unused; program.routine.buffers.len()];
            for (position, buffer) in program.buffers(Phase::Run) {
                let mut arena = |last_step| {
                    lifetimes.push(Lifetime { bytes: buffer.bytes(), first_step: step, last_step });
                    Slot::Arena(lifetimes.len() - 1)
                };
                buffers[position] = match buffer.kind {
                    // Any argument that has no slot yet is a constant.
                    BufferKind::Argument(n) => {
                        *slots.entry(node.inputs[n]).or_insert_with(|| weights.keep(arguments[n]))
                    }
                    BufferKind::Output(n) => {
                        let value = node.outputs[n];
                        *slots.entry(value).or_insert_with(|| arena(last_step[value.0]))
                    }
                    BufferKind::Packed => weights.keep(packed[&position].as_slice()),
                    BufferKind::Shared => arena(step),
                    BufferKind::Scratch => Slot::Unused,
                };
            }
            steps.push((program, buffers));
        }
        for value in node.inputs.iter().filter(|value| last_step[value.0] == step) {
            constants[value.0] = None;
        }
    }

    let (arena, weights) = (plan_memory(&lifetimes), Arc::new(weights.memory));
    let place = |slot: Slot| match slot {
        Slot::Input(input) => Place::Input(input),
        Slot::Output(output) => Place::Output(output),
        Slot::Arena(lifetime) => Place::Arena(arena.offsets[lifetime]),
        Slot::Weights(offset) => Place::Constant(Arc::clone(&weights), offset),
        Slot::Unused => Place::Unused,
    };
    let mut linker = Linker::new(ports(&graph, &graph.inputs), ports(&graph, &graph.outputs));
    for (program, buffers) in steps {
        linker.add(program, Phase::Run, &buffers.into_iter().map(place).collect::<Vec<_>>());
    }
    Ok(linker.finish())
}

/// The size of the weights that a node reads on every call, packed or as they came.
pub(crate) fn weight_bytes(node: &Node, program: &Program, constant: &[bool]) -> usize {
    let weights = program.buffers(Phase::Run).filter(|(_, buffer)| match buffer.kind {
        _ if runs_at_load(node, constant) => false,
        BufferKind::Argument(n) => constant[node.inputs[n].0],
        kind => kind == BufferKind::Packed,
    });
    weights.map(|(_, buffer)| buffer.bytes().next_multiple_of(ALIGN)).sum()
}

fn ports(graph: &Graph, values: &[ValueId]) -> Vec<Port> {
    let port = |&id: &ValueId| {
        let (shape, align) = (&graph.value(id).shape, graph.value(id).dtype.bytes());
        Port { bytes: shape.iter().product::<i64>() as usize * align, align }
    };
    values.iter().map(port).collect()
}
