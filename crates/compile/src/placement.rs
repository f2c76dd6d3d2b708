//! Gives every buffer of a compiled model a place, and links its programs into one plan.

use std::collections::HashMap;

use tunesmith_graph::{Lifetime, MemoryPlan, Part, plan_memory};
use tunesmith_ir::loops::{BufferKind, Phase};
use tunesmith_ir::{Graph, Shape, Size, Value, ValueId};
use tunesmith_runtime::{Place, Plan, Port};

use crate::compiled::{Compiled, runs_at_load};
use crate::program::{Linker, Program};
use crate::{Result, memory_limit};

/// The places of constant buffers, by the position of the node and of the buffer in its program.
pub type ConstantPlaces = HashMap<(usize, usize), Place>;

/// Where a buffer will be, once the arena is planned.
#[derive(Clone)]
pub(crate) enum PendingPlace {
    Settled(Place),
    /// In the arena: a position in `Arena::lifetimes`, and a byte offset within that buffer.
    Arena(usize, Size),
}

/// The buffers in the arena. Values that lie inside another share its buffer.
pub(crate) struct Arena<'a> {
    graph: &'a Graph,
    parts: &'a [Option<Part>],
    /// Each buffer's life, with its typical size.
    pub lifetimes: Vec<Lifetime>,
    pub bytes: Vec<Size>,
    buffers: HashMap<ValueId, usize>,
}

impl Arena<'_> {
    /// Adds a buffer that is live only during `step`, and returns its position.
    fn add(&mut self, size: Size, step: usize) -> usize {
        let bytes = size.typical() as usize;
        self.bytes.push(size);
        self.lifetimes.push(Lifetime { bytes, first_step: step, last_step: step });
        self.lifetimes.len() - 1
    }

    /// Extends the lifetime of a value's buffer to `step`, and returns the value's place.
    fn keep_alive(&mut self, mut value: ValueId, step: usize) -> PendingPlace {
        let mut start = Size::new(0);
        while let Some(part) = self.parts[value.0] {
            (value, start) = (part.whole, start + part.start);
        }
        let (whole, known) = (self.graph.value(value), self.buffers.get(&value).copied());
        let buffer = known.unwrap_or_else(|| self.add(bytes_of(whole), step));
        self.buffers.insert(value, buffer);
        self.lifetimes[buffer].last_step = step;
        PendingPlace::Arena(buffer, start * whole.dtype.bytes() as i64)
    }
}

/// The programs that a call runs, in order, each with the places of its buffers.
pub struct Placement<'a> {
    pub steps: Vec<(&'a Program, Vec<Place>)>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
}

impl Placement<'_> {
    pub fn link(self) -> Result<Plan> {
        let mut linker = Linker::new(self.inputs, self.outputs);
        for (program, places) in &self.steps {
            linker.add(program, Phase::Run, places)?;
        }
        Ok(linker.finish())
    }
}

pub(crate) fn bytes_of(value: &Value) -> Size {
    value.layout.elements(&value.shape) * value.dtype.bytes() as i64
}

/// Finds the buffers that lie in the arena. Also returns the position of each node that runs on
/// every call, with the places of its program's buffers.
pub(crate) fn assign<'a>(
    graph: &'a Graph,
    compiled: &'a Compiled,
    mut constants: ConstantPlaces,
) -> (Arena<'a>, Vec<(usize, Vec<PendingPlace>)>) {
    let inputs = graph.inputs.iter().enumerate().map(|(n, &value)| (value, Place::Input(n)));
    let outputs = graph.outputs.iter().enumerate().map(|(n, &value)| (value, Place::Output(n)));
    let port_places: HashMap<ValueId, Place> = inputs.chain(outputs).collect();
    let ((lifetimes, bytes, buffers), mut steps) = (Default::default(), Vec::new());
    let mut arena = Arena { graph, parts: &compiled.parts, lifetimes, bytes, buffers };
    for (step, (node, &layer)) in graph.nodes.iter().zip(&compiled.layer_of).enumerate() {
        if runs_at_load(node, &compiled.constant) {
            continue;
        }
        let program = &compiled.layers[layer].program;
        let mut buffers =
            vec![PendingPlace::Settled(Place::Unused); program.interface.buffers.len()];
        for (position, buffer) in program.buffers(Phase::Run) {
            let mut place_of = |value| {
                port_places
                    .get(&value)
                    .cloned()
                    .map_or_else(|| arena.keep_alive(value, step), PendingPlace::Settled)
            };
            buffers[position] = match (constants.remove(&(step, position)), buffer.kind) {
                (Some(place), _) => PendingPlace::Settled(place),
                (_, BufferKind::Argument(number)) => place_of(node.inputs[number]),
                (_, BufferKind::Output(number)) => place_of(node.outputs[number]),
                (_, BufferKind::Shared) => {
                    PendingPlace::Arena(arena.add(buffer.size(), step), 0.into())
                }
                _ => continue,
            };
        }
        steps.push((step, buffers));
    }
    (arena, steps)
}

/// Plans the arena for all buffers but the `constants`. `graph` is the graph of `compiled`, and its
/// shapes are fixed.
pub fn place<'a>(
    graph: &Graph,
    compiled: &'a Compiled,
    constants: ConstantPlaces,
) -> Result<Placement<'a>> {
    let (arena, steps) = assign(graph, compiled, constants);
    let MemoryPlan { offsets, bytes } = plan_memory(&arena.lifetimes);
    if compiled.target.isa.gpu().is_none() {
        let ports = graph.inputs.iter().chain(&graph.outputs).map(|&id| graph.value(id));
        let port_bytes =
            ports.map(|port| memory_limit::bytes_of(port.dtype, &port.shape.typical()));
        let bytes = bytes as f64 + port_bytes.sum::<f64>();
        memory_limit::require(bytes, || format!("{}: the tensors of one call", compiled.name))?;
    }
    let place = |pending: PendingPlace| match pending {
        PendingPlace::Settled(place) => place,
        PendingPlace::Arena(buffer, start) => {
            Place::Arena(offsets[buffer].saturating_add(start.typical() as usize))
        }
    };
    let steps = steps.into_iter().map(|(node, places)| {
        let program = &*compiled.layers[compiled.layer_of[node]].program;
        (program, places.into_iter().map(place).collect())
    });
    let (inputs, outputs) = (ports(graph, &graph.inputs), ports(graph, &graph.outputs));
    Ok(Placement { steps: steps.collect(), inputs, outputs })
}

/// The size and alignment of each of these inputs or outputs of the graph.
fn ports(graph: &Graph, values: &[ValueId]) -> Vec<Port> {
    let port = |&id: &ValueId| {
        let value = graph.value(id);
        Port { bytes: bytes_of(value).typical() as usize, align: value.dtype.bytes() }
    };
    values.iter().map(port).collect()
}
