//! A loaded plan, with the names and shapes that its callers and its errors need.

use std::sync::Arc;
use std::time::Duration;

use tunesmith_compile::{
    Compiled, Error, Layer, Origin, Result, TensorSpec, placement, random, run_error, runs_at_load,
    user_layouts,
};
use tunesmith_ir::loops::Phase;
use tunesmith_ir::{self as ir, Graph, Node, Shape, ValueId};
use tunesmith_onnx::Array;
use tunesmith_runtime::gpu::Buffer;
use tunesmith_runtime::{Plan, Progress, RunError};

use crate::constants;
use crate::output_buffer::OutputBuffer;
use crate::roofline::Demand;
use crate::runner::Runner;
use crate::state::{BoundAppend, PendingState, WritableBytes};
use crate::weight_cache::WeightCache;

/// The time that one node of the optimized graph takes within a whole call.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NodeProfile {
    /// The node's name, as `Stage::Graph` shows it.
    pub name: String,
    /// The shape of its first output.
    pub shape: Vec<i64>,
    /// The number of arithmetic operations in the node's expression. It does not depend on the
    /// algorithm that computes them. Like the times, it covers all the trips of a loop.
    pub flops: f64,
    /// The roofline bound: the least time that this machine's measured peak rate and bandwidth
    /// allow for the node's operations and data. An algorithm that saves operations can beat it.
    pub roofline: Duration,
    /// Where its schedule came from.
    pub origin: Origin,
    /// The name and median time of each of its kernels. A kernel that only converts a layout has a
    /// name that ends in `.converted`.
    pub kernels: Vec<(String, Duration)>,
}

impl NodeProfile {
    /// The sum of its kernels' times.
    pub fn time(&self) -> Duration {
        self.kernels.iter().map(|(_, time)| *time).sum()
    }
}

/// A compiled model whose weights are packed and whose code is loaded, ready to be called.
pub struct Executable {
    pub(crate) plan: Plan,
    pub inputs: Vec<TensorSpec>,
    pub outputs: Vec<TensorSpec>,
    /// The outputs whose first rows must be an input's before the plan runs.
    pub(crate) appends: Vec<BoundAppend>,
    /// For each of the plan's calls, the name of its node.
    pub(crate) owners: Vec<Arc<str>>,
    /// For each input that is used as indices, the exclusive upper bound of its integers.
    pub index_limits: Vec<Option<i64>>,
    /// The nodes that run on every call, with zero times. Their kernels, in order, are the plan's
    /// calls.
    pub(crate) nodes: Vec<NodeProfile>,
    /// The arithmetic and memory traffic of each of those nodes.
    pub(crate) demands: Vec<Demand>,
    pub(crate) target: ir::Target,
    /// Notices about the records that were and were not used.
    pub notices: Vec<String>,
}

/// An output that a call is about to write.
enum Output {
    Plain(OutputBuffer),
    State(PendingState),
}

/// The operations of a node's task. A layer that was scheduled for other sizes cannot tell them.
fn flops_of(node: &Node, layer: &Layer) -> f64 {
    match layer.program.interface.parameters.is_empty() {
        true => layer.task.func.flops(),
        false => node.func.flops(),
    }
}

/// For each kernel that some nodes run in a call, the name of its node. The nodes are given by
/// their positions and names.
pub(crate) fn owners_of_calls(
    nodes: impl Iterator<Item = (usize, Arc<str>)>,
    compiled: &Compiled,
) -> Vec<Arc<str>> {
    let of_node = |(node, name): (usize, Arc<str>)| {
        let kernels = &compiled.layers[compiled.layer_of[node]].program.interface.kernels;
        let running = kernels.iter().filter(|kernel| kernel.phase == Phase::Run);
        running.map(move |_| Arc::clone(&name))
    };
    nodes.flat_map(of_node).collect()
}

impl Executable {
    /// Packs the weights and links the plan. `graph` is the graph of `compiled`, passed by value so
    /// that each weight can be freed once it is packed.
    pub fn load(
        mut graph: Graph,
        compiled: &Compiled,
        runner: &Runner,
        weight_cache: &WeightCache,
    ) -> Result<Self> {
        compiled.build()?;
        let constants = constants::place(&mut graph, compiled, &*runner.pool()?, weight_cache)?;
        let plan = placement::place(&graph, compiled, constants)?.link()?;
        runner.prepare(&plan)?;
        Ok(Self::described(plan, &graph, compiled))
    }

    /// An executable with only what a call needs. It cannot be profiled.
    pub(crate) fn runnable(
        plan: Plan,
        inputs: Vec<TensorSpec>,
        outputs: Vec<TensorSpec>,
        owners: Vec<Arc<str>>,
        target: ir::Target,
    ) -> Self {
        let (appends, index_limits, nodes, demands, notices) = Default::default();
        Self {
            plan,
            inputs,
            outputs,
            appends,
            owners,
            index_limits,
            nodes,
            demands,
            target,
            notices,
        }
    }

    /// The executable for a plan that was linked from `compiled`, whose graph is `graph`.
    pub(crate) fn described(plan: Plan, graph: &Graph, compiled: &Compiled) -> Self {
        let describe =
            |values: &[ValueId]| values.iter().map(|&id| TensorSpec::of(graph.value(id))).collect();
        let (inputs, outputs) = (describe(&graph.inputs), describe(&graph.outputs));
        let index_limits = random::input_limits(graph);
        let layers = compiled.layer_of.iter().map(|&layer| &compiled.layers[layer]);
        let running = graph.nodes.iter().zip(layers.zip(&compiled.task_names));
        let running = running.filter(|(node, _)| !runs_at_load(node, &compiled.constant));
        let nodes = running.map(|(node, (layer, task_names))| {
            let converts = user_layouts::is_conversion(&layer.task);
            let name = |canonical| match task_names.user_name(canonical) {
                name if converts && !name.ends_with(ir::Layout::CONVERTED) => {
                    name + ir::Layout::CONVERTED
                }
                name => name,
            };
            let kernels = layer.program.interface.kernels.iter().filter(|k| k.phase == Phase::Run);
            NodeProfile {
                name: node.name.clone(),
                shape: graph.value(node.outputs[0]).shape.typical(),
                flops: flops_of(node, layer),
                roofline: Duration::ZERO,
                origin: layer.origin,
                kernels: kernels.map(|kernel| (name(&kernel.name), Duration::ZERO)).collect(),
            }
        });
        let named = graph.nodes.iter().enumerate();
        let named = named.filter(|(_, node)| !runs_at_load(node, &compiled.constant));
        let owners =
            owners_of_calls(named.map(|(at, node)| (at, node.name.as_str().into())), compiled);
        Self {
            index_limits,
            nodes: nodes.collect(),
            demands: Demand::of_nodes(graph, compiled),
            notices: compiled.notices(),
            ..Self::runnable(plan, inputs, outputs, owners, compiled.target)
        }
    }

    /// Runs once, and returns the outputs in new arrays.
    pub fn call(
        &self,
        runner: &Runner,
        inputs: &[&[u8]],
        interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<Vec<ir::Tensor>> {
        self.call_watched(runner, inputs, &[], &mut |_| !interrupted())
    }

    /// Like [`Self::call`], with the input of each append, and the callback of [`Self::run`].
    pub(crate) fn call_watched(
        &self,
        runner: &Runner,
        inputs: &[&[u8]],
        pasts: &[&Array],
        goes_on: &mut dyn FnMut(Progress) -> bool,
    ) -> Result<Vec<ir::Tensor>> {
        let buffer = |(at, spec): (usize, &TensorSpec)| match self
            .appends
            .iter()
            .zip(pasts)
            .find(|(append, _)| append.output == at)
        {
            Some((append, past)) => {
                PendingState::new(append, past, &spec.shape, runner).map(Output::State)
            }
            None => OutputBuffer::new(spec.dtype, spec.shape.clone()).map(Output::Plain),
        };
        let mut buffers =
            self.outputs.iter().enumerate().map(buffer).collect::<Result<Vec<_>>>()?;
        // Every copy of a past has been made by now, so this call waits for no lock of its own.
        let mut borrowed = Vec::from_iter(buffers.iter_mut().map(|buffer| match buffer {
            Output::Plain(buffer) => WritableBytes::Exclusive(buffer.bytes_mut()),
            Output::State(state) => state.bytes_mut(),
        }));
        let mut outputs = Vec::from_iter(borrowed.iter_mut().map(WritableBytes::get));
        self.run(runner, inputs, &mut outputs, goes_on)?;
        drop(borrowed);
        let finish = |buffer| match buffer {
            Output::Plain(buffer) => buffer.finish(),
            Output::State(state) => state.finish(),
        };
        Ok(buffers.into_iter().map(finish).collect())
    }

    /// Runs once into `outputs`. After each kernel and each trip of a loop it calls `goes_on`, and
    /// stops if that returns false.
    pub fn run(
        &self,
        runner: &Runner,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        goes_on: &mut dyn FnMut(Progress) -> bool,
    ) -> Result<()> {
        runner.run(&self.plan, inputs, outputs, goes_on)?.map_err(|error| self.explain(error))
    }

    /// Runs once on a GPU, where some of the arrays may be already.
    ///
    /// # Safety
    /// There must be a buffer for each input and output, with its size.
    #[allow(unsafe_code, reason = "an address on a device has no known size")]
    pub unsafe fn run_on_device(
        &self,
        inputs: &[Buffer<&[u8]>],
        outputs: &mut [Buffer<&mut [u8]>],
    ) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { self.plan.run_on_device(inputs, outputs) }.map_err(|error| self.explain(error))
    }

    fn explain(&self, error: RunError) -> Error {
        match if let RunError::Lookup { call } = error { self.owners.get(call) } else { None } {
            Some(node) => run_error(error).within(format!("node `{node}`")),
            None => run_error(error),
        }
    }
}
