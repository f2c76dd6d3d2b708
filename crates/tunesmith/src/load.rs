//! From compiled layers to one plan: weights computed and packed, and a place for every buffer.

use std::collections::HashMap;
use std::sync::Arc;

use tunesmith_graph::{Lifetime, Part, plan_memory};
use tunesmith_ir::loops::{BufferKind, Phase};
use tunesmith_ir::{Graph, Tensor, Value, ValueId};
use tunesmith_runtime::{Memory, Place, Plan, Pool, Port};

use crate::Result;
use crate::pipeline::{Compiled, runs_at_load};
use crate::program::{ALIGN, Linker, allocate};
use crate::weights::{Sharing, sharing_key};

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
    /// A position in the list of lifetimes, and an offset in that buffer.
    Arena(usize, usize),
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

/// The buffers in the arena. Values that lie inside another share its buffer.
struct Arena<'a> {
    graph: &'a Graph,
    parts: &'a [Option<Part>],
    lifetimes: Vec<Lifetime>,
    buffers: HashMap<ValueId, usize>,
}

impl Arena<'_> {
    fn add(&mut self, bytes: usize, step: usize) -> usize {
        self.lifetimes.push(Lifetime { bytes, first_step: step, last_step: step });
        self.lifetimes.len() - 1
    }

    /// Keeps a value's buffer alive up to `step`.
    fn hold(&mut self, mut value: ValueId, step: usize) -> Slot {
        let mut start = 0;
        while let Some(part) = self.parts[value.0] {
            (value, start) = (part.whole, start + part.start);
        }
        let Value { dtype, shape, layout, .. } = self.graph.value(value);
        let known = self.buffers.get(&value).copied();
        let buffer = known
            .unwrap_or_else(|| self.add(layout.elements(shape) as usize * dtype.bytes(), step));
        self.buffers.insert(value, buffer);
        self.lifetimes[buffer].last_step = step;
        Slot::Arena(buffer, start as usize * dtype.bytes())
    }
}

/// Makes the plan of `graph`, which is that of `compiled`. Each weight is let go as soon as the
/// last node that reads it has what it needs.
pub(crate) fn load(mut graph: Graph, compiled: &Compiled, pool: &Pool) -> Result<Plan> {
    let constant = &compiled.constant;
    let weights = graph.values.iter_mut().map(|value| value.data.take().map(Constant::Weight));
    let mut constants: Vec<_> = weights.collect();
    let mut last_step = vec![0; graph.values.len()];
    for (step, node) in graph.nodes.iter().enumerate() {
        node.inputs.iter().chain(&node.outputs).for_each(|value| last_step[value.0] = step);
    }

    // Room that a weight with several readers leaves over is never touched, and costs nothing.
    let mut weights = Weights { memory: allocate(Sharing::new(&graph, compiled).bytes)?, used: 0 };
    let inputs = graph.inputs.iter().enumerate().map(|(n, &value)| (value, Slot::Input(n)));
    let outputs = graph.outputs.iter().enumerate().map(|(n, &value)| (value, Slot::Output(n)));
    let mut slots: HashMap<ValueId, Slot> = inputs.chain(outputs).collect();
    let (lifetimes, buffers) = Default::default();
    let mut arena = Arena { graph: &graph, parts: &compiled.parts, lifetimes, buffers };
    let (mut packings, mut steps) = (HashMap::new(), Vec::new());

    for (step, (node, &layer)) in graph.nodes.iter().zip(&compiled.layer_of).enumerate() {
        let program = &compiled.layers[layer].program;
        let known = |value: &ValueId| constants[value.0].as_ref().map_or(&[][..], Constant::bytes);
        let arguments: Vec<_> = node.inputs.iter().map(known).collect();
        if runs_at_load(node, constant) {
            let results = program.run_once(pool, &arguments, allocate);
            let results = results.map_err(|error| error.within(&node.name))?;
            for (value, memory) in node.outputs.iter().zip(results) {
                constants[value.0] = Some(Constant::Computed(memory));
            }
        } else {
            let key = sharing_key(node, layer, constant);
            if !packings.contains_key(&key) {
                let packed =
                    program.pack(pool, &arguments).map_err(|error| error.within(&node.name))?;
                let used =
                    program.buffers(Phase::Run).filter(|own| own.1.kind == BufferKind::Packed);
                let kept = used.map(|(at, _)| (at, weights.keep(packed[&at].as_slice())));
                packings.insert(key.clone(), kept.collect::<HashMap<_, _>>());
            }
            let mut buffers = vec![Slot::Unused; program.routine.buffers.len()];
            for (position, buffer) in program.buffers(Phase::Run) {
                let mut slot_of = |value: ValueId| match slots.get(&value) {
                    Some(&slot) => slot,
                    None if constant[value.0] => {
                        *slots.entry(value).or_insert(weights.keep(known(&value)))
                    }
                    None => arena.hold(value, step),
                };
                buffers[position] = match buffer.kind {
                    BufferKind::Argument(number) => slot_of(node.inputs[number]),
                    BufferKind::Output(number) => slot_of(node.outputs[number]),
                    BufferKind::Packed => packings[&key][&position],
                    BufferKind::Shared => Slot::Arena(arena.add(buffer.bytes(), step), 0),
                    BufferKind::Scratch => Slot::Unused,
                };
            }
            steps.push((program, buffers));
        }
        for value in node.inputs.iter().filter(|value| last_step[value.0] == step) {
            constants[value.0] = None;
        }
    }

    let (arena, weights) = (plan_memory(&arena.lifetimes), Arc::new(weights.memory));
    let place = |slot: Slot| match slot {
        Slot::Input(input) => Place::Input(input),
        Slot::Output(output) => Place::Output(output),
        Slot::Arena(buffer, start) => Place::Arena(arena.offsets[buffer] + start),
        Slot::Weights(offset) => Place::Constant(Arc::clone(&weights), offset),
        Slot::Unused => Place::Unused,
    };
    let mut linker = Linker::new(ports(&graph, &graph.inputs), ports(&graph, &graph.outputs));
    for (program, buffers) in steps {
        linker.add(program, Phase::Run, &buffers.into_iter().map(place).collect::<Vec<_>>());
    }
    Ok(linker.finish())
}

fn ports(graph: &Graph, values: &[ValueId]) -> Vec<Port> {
    let port = |&id: &ValueId| {
        let (shape, align) = (&graph.value(id).shape, graph.value(id).dtype.bytes());
        Port { bytes: shape.iter().product::<i64>() as usize * align, align }
    };
    values.iter().map(port).collect()
}
