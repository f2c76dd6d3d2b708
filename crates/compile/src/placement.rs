//! Gives every buffer of a compiled model a place, and links its programs into one plan.

use std::collections::HashMap;

use tunesmith_graph::{MemoryPlan, plan_memory};
use tunesmith_ir::loops::{BufferKind, Phase};
use tunesmith_ir::{Graph, Shape, Size, ValueId};
use tunesmith_runtime::step::{Step, StepMap};
use tunesmith_runtime::{Place, Plan, Port};

use crate::arena::{Arena, PendingPlace, bytes_of};
use crate::compiled::{Compiled, runs_at_load};
use crate::flow::{FlowPlacer, PendingStep};
use crate::program::{Linker, Program};
use crate::{Result, memory_limit};

/// The places of constant buffers, by the position of the node and of the buffer in its program.
pub type ConstantPlaces = HashMap<(usize, usize), Place>;

/// The programs that a call runs, each with the places of its buffers.
pub struct Placement<'a> {
    pub steps: Vec<(&'a Program, Vec<Place>)>,
    /// The order in which they run. Its calls are positions in `steps`.
    pub flow: Vec<Step<Place>>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
}

impl Placement<'_> {
    pub fn link(self) -> Result<Plan> {
        let mut linker = Linker::with_flow(self.inputs, self.outputs, self.flow);
        for (program, places) in &self.steps {
            linker.add(program, Phase::Run, places)?;
        }
        Ok(linker.finish())
    }
}

/// A plan whose arena has yet to be planned.
pub(crate) struct PendingPlan<'a> {
    pub arena: Arena<'a>,
    /// The position of each node that runs on every call, with the places of its program's buffers.
    pub nodes: Vec<(usize, Vec<PendingPlace>)>,
    /// The order in which they run. Its calls count those nodes that are not alternatives.
    pub flow: Vec<PendingStep>,
}

/// Gives each buffer a place, and finds those that lie in the arena.
pub(crate) fn assign<'a>(
    graph: &'a Graph,
    compiled: &'a Compiled,
    mut constants: ConstantPlaces,
) -> PendingPlan<'a> {
    let mut blocks = vec![Vec::new(); compiled.blocks.count()];
    for (position, node) in graph.nodes.iter().enumerate() {
        if !runs_at_load(node, &compiled.constant) {
            blocks[compiled.blocks.of_node(node)].push(position);
        }
    }
    let (mut blocks, mut nodes, mut calls) = (blocks.into_iter(), Vec::new(), 0);
    let mut next_block = |arena: &mut Arena| {
        let first = calls;
        for position in blocks.next().expect("the regions have not changed") {
            nodes.push((position, place_node(arena, graph, compiled, position, &mut constants)));
            calls +=
                usize::from(compiled.choices.get(position).is_none_or(|it| !it.is_alternative));
            arena.advance();
        }
        Step::Calls(first..calls)
    };
    let mut arena = Arena::new(graph, &compiled.parts);
    let flow = FlowPlacer::new(&mut arena, &mut next_block).body(&graph.regions, Vec::new());
    PendingPlan { arena, nodes, flow }
}

/// The places of the buffers of the program that a node runs.
fn place_node(
    arena: &mut Arena,
    graph: &Graph,
    compiled: &Compiled,
    at: usize,
    constants: &mut ConstantPlaces,
) -> Vec<PendingPlace> {
    let (node, program) = (&graph.nodes[at], &compiled.layers[compiled.layer_of[at]].program);
    let mut places = vec![PendingPlace::Settled(Place::Unused); program.interface.buffers.len()];
    for (position, buffer) in program.buffers(Phase::Run) {
        places[position] = match (constants.remove(&(at, position)), buffer.kind) {
            (Some(place), _) => PendingPlace::Settled(place),
            (_, BufferKind::Argument(number)) => arena.place_of(node.inputs[number]),
            (_, BufferKind::Output(number)) => arena.place_of(node.outputs[number]),
            (_, BufferKind::Shared) => arena.add(buffer.size()),
            _ => continue,
        };
    }
    places
}

/// Plans the arena for all buffers but the `constants`. `graph` is the graph of `compiled`, and its
/// shapes are fixed.
pub fn place<'a>(
    graph: &Graph,
    compiled: &'a Compiled,
    constants: ConstantPlaces,
) -> Result<Placement<'a>> {
    let PendingPlan { arena, nodes, flow } = assign(graph, compiled, constants);
    let MemoryPlan { offsets, bytes } = plan_memory(&arena.lifetimes);
    if compiled.target.isa.gpu().is_none() {
        let ports = graph.inputs.iter().chain(&graph.outputs).map(|&id| graph.value(id));
        let port_bytes =
            ports.map(|port| memory_limit::bytes_of(port.dtype, &port.shape.typical()));
        let bytes = bytes as f64 + port_bytes.sum::<f64>();
        memory_limit::require(bytes, || format!("{}: the tensors of one call", compiled.name))?;
    }
    let place = |pending: &PendingPlace| match *pending {
        PendingPlace::Settled(ref place) => place.clone(),
        PendingPlace::Arena(buffer, start) => {
            Place::Arena(offsets[buffer].saturating_add(start.typical() as usize))
        }
    };
    let number = &mut |size: &Size| size.typical() as usize;
    let flow = StepMap { place: &mut { place }, number, call: &|at| at }.apply(&flow);
    let steps = nodes.into_iter().map(|(node, places)| {
        let program = &*compiled.layers[compiled.layer_of[node]].program;
        (program, places.iter().map(place).collect())
    });
    let (inputs, outputs) = (ports(graph, &graph.inputs), ports(graph, &graph.outputs));
    Ok(Placement { steps: steps.collect(), flow, inputs, outputs })
}

/// The size and alignment of each of these inputs or outputs of the graph.
fn ports(graph: &Graph, values: &[ValueId]) -> Vec<Port> {
    let port = |&id: &ValueId| {
        let value = graph.value(id);
        Port { bytes: bytes_of(value).typical() as usize, align: value.dtype.bytes() }
    };
    values.iter().map(port).collect()
}
