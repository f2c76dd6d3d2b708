//! The graph passes, which turn a graph of operators into the nodes that are compiled: constant
//! folding, fusion, layouts and the memory plan. Every pass matches the structure of expressions,
//! never an operator's name. [`optimize_with`] lists the passes in order.
//!
//! Internal to Tunesmith: only the `tunesmith` crate's API is stable.

mod append;
mod chain;
mod evaluate;
mod expr;
mod fold;
mod fuse;
mod hoist;
mod layout_choice;
mod layouts;
mod memory;
mod merge_axes;
mod operand_limit;
mod ordered;
mod panels;
mod partitioned;
mod parts;
mod pbqp;
mod prune;
mod quantized;
mod rows;
mod scaling;
mod sensitivity;
mod sink;
mod stage_graph;
mod views;
mod weights;
mod widen;

use tunesmith_ir::{Graph, Node, Target, Task, TensorId};

pub use append::{Append, append_in_place, embeddings};
pub use layout_choice::{LayoutChoice, apply_layouts, cheapest_layouts};
pub use memory::{Lifetime, MemoryPlan, buffers_below, plan_memory};
pub use merge_axes::merge_open_axes;
pub use panels::pack_panels;
pub use parts::Part;
pub use views::{Views, find_views};

/// The result of [`optimize`].
#[derive(Clone)]
pub struct Optimized {
    pub graph: Graph,
    /// For each node, the original names of its function's tensors: a value's name, or
    /// `NODE.TENSOR` for a tensor that was internal to a node.
    pub names: Vec<Vec<String>>,
}

/// The optional passes. The first two are left out only to measure their benefit.
#[derive(Clone, Copy, Debug)]
pub struct Passes {
    pub fusion: bool,
    pub layouts: bool,
    /// Whether the operands of products may be rounded to `bf16`.
    pub bf16: bool,
}

/// Rewrites a verified graph into one with the same inputs and outputs that does less work per run.
///
/// In the result, a node whose outputs are [constant](constant_values) is a *load node*, which runs
/// once when the model is loaded. It declares its arguments as inputs, and other nodes declare its
/// outputs as constants. The strictest [numerics](tunesmith_ir::Func::numerics) of any node apply
/// to all nodes, and a node whose rounding errors the model would magnify gets stricter ones still.
///
/// The result is right for every value of the graph's open sizes. What is fused, and which layouts
/// are chosen, follows their typical values.
pub fn optimize(graph: Graph, target: &Target) -> Optimized {
    optimize_with(Passes { fusion: true, layouts: true, bf16: false }, graph, target)
}

/// Like [`optimize`], with a choice of passes.
pub fn optimize_with(passes: Passes, mut graph: Graph, target: &Target) -> Optimized {
    let is_for_cpu = target.isa.gpu().is_none();
    prune::prune_nodes(&mut graph);
    evaluate::evaluate_small_constants(&mut graph);
    ordered::separate(&mut graph, target.isa);
    // Unrolled steps may leave dead nodes, and a slice of a constant for each step.
    prune::prune_nodes(&mut graph);
    evaluate::evaluate_small_constants(&mut graph);
    let mut stages = stage_graph::StageGraph::new(graph);
    // This comes first, while each conversion is still a stage of its own.
    quantized::keep_narrow(&mut stages, target, passes.bf16);
    // Prune now, so that a dead reader does not keep a value from being fused.
    prune::prune(&mut stages);
    if passes.fusion {
        sink::sink_maps(&mut stages);
        prune::prune(&mut stages);
    }
    // Hoist before fusion, so that fusion sees only the stages that run on every call.
    hoist::hoist_constants(&mut stages);
    if passes.fusion {
        fuse::fuse(&mut stages);
        // Fold after fusion, which brings a sum and its scale into one expression.
        fold::fold_scales(&mut stages);
        quantized::fold_requantization(&mut stages);
        // Chain after fusion, so that the reductions already have their epilogues.
        if is_for_cpu {
            chain::chain_reductions(&mut stages);
        }
        rows::group_rows(&mut stages);
    }
    // These split stages once the groups are final, or fusion would inline the parts again.
    match target.isa.gpu() {
        None => widen::widen_masks(&mut stages),
        Some(gpu) => operand_limit::limit_operands(&mut stages, gpu),
    }
    let numerics = sensitivity::numerics(&stages);
    let mut optimized = stages.into_graph(&numerics);
    // Layouts come last, since only the values that remain between nodes need one.
    if passes.layouts {
        layouts::choose_layouts(&mut optimized.graph, target.isa);
    }
    optimized
}

/// Whether each value is known at load: a weight, or the output of a node that reads only such
/// values, has no open size, and writes no output of the graph.
pub fn constant_values(graph: &Graph) -> Vec<bool> {
    let mut constant: Vec<bool> = graph.values.iter().map(|value| value.data.is_some()).collect();
    let is_output = graph.output_flags();
    for node in &graph.nodes {
        let at_load = node.inputs.iter().all(|input| constant[input.0])
            && !node.outputs.iter().any(|output| is_output[output.0])
            && !node.func.is_open();
        node.outputs.iter().for_each(|output| constant[output.0] = at_load);
    }
    constant
}

/// The task that is scheduled and tuned for a node. Its arguments and outputs are in the node's
/// order.
pub fn task_of(graph: &Graph, node: &Node) -> Task {
    traced_task_of(graph, node).0
}

/// A node's task and, for each of the task's tensors, the matching tensor of the node's function if
/// there is one.
pub fn traced_task_of(graph: &Graph, node: &Node) -> (Task, Vec<Option<TensorId>>) {
    let mut func = node.func.clone();
    if !ordered::is_ordered(&func) {
        func.fuse_stages();
    }
    let mut sources: Vec<_> =
        func.tensors.iter().map(|tensor| node.func.find(&tensor.name)).collect();
    func.canonicalize();
    let mut task = Task::row_major(func);
    let tensors = task.func.arguments().chain(task.func.outputs.iter().copied());
    for (tensor, &value) in tensors.zip(node.inputs.iter().chain(&node.outputs)) {
        task.layouts[tensor.0] = graph.value(value).layout.clone();
    }
    task.pack_nibbles();

    sources.resize(task.func.tensors.len(), None);
    (task, sources)
}
