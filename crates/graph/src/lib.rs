//! From a graph of operators to the nodes that are compiled: folding, fusion, layouts and the
//! memory plan. Every pass matches the structure of expressions, never an operator's name.
//!
//! Internal to Tunesmith: only the `tunesmith` crate's API is stable.

mod bounded;
mod evaluate;
mod fold;
mod fuse;
mod hoist;
mod layout_choice;
mod layouts;
mod memory;
mod pair;
mod panels;
mod pbqp;
mod pieces;
mod program;
mod prune;
mod rows;
mod sensitivity;
mod sink;
mod views;
mod weights;
mod widen;

use tunesmith_ir::{Graph, Node, Target, Task, TensorId};

pub use bounded::{Bounded, Line, bound};
pub use layout_choice::{LayoutChoice, apply_layouts, cheapest_layouts};
pub use memory::{Lifetime, MemoryPlan, plan_memory};
pub use panels::pack_panels;
pub use views::{Part, Views, find_views};

/// What [`optimize`] gives.
#[derive(Clone)]
pub struct Optimized {
    pub graph: Graph,
    /// For each node, what the tensors of its function were called: a value's name, or
    /// `NODE.TENSOR` for one that lay inside a node.
    pub names: Vec<Vec<String>>,
}

/// Passes to leave out, so that what they are worth can be measured.
#[derive(Clone, Copy, Debug, Default)]
pub struct Omitted {
    pub fusion: bool,
    pub layouts: bool,
}

/// Rewrites a verified graph into one with the same inputs and outputs that does less work per run.
///
/// In the result, a node whose outputs are [constant](constant_values) is a *load node*, to be run
/// once. Its own arguments are declared as inputs; other nodes declare its outputs as constants.
/// The strictest [numerics](tunesmith_ir::Func::numerics) of any node hold for all, and those whose
/// rounding the model can tell get stricter ones.
pub fn optimize(graph: Graph, target: &Target) -> Optimized {
    optimize_without(Omitted::default(), graph, target)
}

pub fn optimize_without(omitted: Omitted, mut graph: Graph, target: &Target) -> Optimized {
    let is_for_cpu = target.isa.gpu().is_none();
    prune::prune_nodes(&mut graph);
    evaluate::evaluate_small_constants(&mut graph);
    let mut program = program::Program::new(graph);
    // First, so that a dead reader does not keep a value from being fused.
    prune::prune(&mut program);
    if !omitted.fusion {
        sink::sink_maps(&mut program);
        prune::prune(&mut program);
    }
    // Before fusion, which then sees each node as just the stages that run every time.
    hoist::hoist_constants(&mut program);
    if !omitted.fusion {
        fuse::fuse(&mut program);
        // After fusion, which brings a sum and its scale into one expression.
        fold::fold_scales(&mut program);
        // After fusion, so that each of the two has its epilogue already.
        if is_for_cpu {
            pair::pair_reductions(&mut program);
        }
        rows::group_rows(&mut program);
    }
    // After the groups are final, or a mask would be inlined again.
    if is_for_cpu {
        widen::widen_masks(&mut program);
    }
    let mut optimized = program.into_graph();
    // Last, since only the values left between nodes need a layout.
    if !omitted.layouts {
        layouts::choose_layouts(&mut optimized.graph, target.isa);
    }
    optimized
}

/// Whether each value is known at load: a weight, or the output of a node that reads only such
/// values and writes no output of the graph.
pub fn constant_values(graph: &Graph) -> Vec<bool> {
    let mut constant: Vec<bool> = graph.values.iter().map(|value| value.data.is_some()).collect();
    let is_output = graph.output_flags();
    for node in &graph.nodes {
        let at_load = node.inputs.iter().all(|input| constant[input.0])
            && !node.outputs.iter().any(|output| is_output[output.0]);
        node.outputs.iter().for_each(|output| constant[output.0] = at_load);
    }
    constant
}

/// What is scheduled and tuned for a node. Its arguments and outputs are in the node's order.
pub fn task_of(graph: &Graph, node: &Node) -> Task {
    traced_task_of(graph, node).0
}

/// A node's task, and for each of its tensors the one in the node's function, if that has it.
pub fn traced_task_of(graph: &Graph, node: &Node) -> (Task, Vec<Option<TensorId>>) {
    let mut func = node.func.clone();
    func.fuse_stages();
    let sources = func.tensors.iter().map(|tensor| node.func.find(&tensor.name)).collect();
    func.canonicalize();
    let mut task = Task::row_major(func);
    let tensors = task.func.arguments().chain(task.func.outputs.iter().copied());
    for (tensor, &value) in tensors.zip(node.inputs.iter().chain(&node.outputs)) {
        task.layouts[tensor.0] = graph.value(value).layout.clone();
    }
    (task, sources)
}
