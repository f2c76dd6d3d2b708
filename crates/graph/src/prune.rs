//! Dead code elimination: drops the nodes and stages that no output depends on.
//!
//! ```text
//! before   A = exp(X)    B = A + 1    Y = X * 2    output Y
//! after                               Y = X * 2    output Y
//! ```

use tunesmith_ir::Graph;

use crate::stage_graph::StageGraph;

/// Drops dead nodes. This runs before all else, since most of a model's arithmetic on shapes is
/// dead once it is imported.
pub fn prune_nodes(graph: &mut Graph) {
    let mut needed = graph.output_flags();
    for node in graph.nodes.iter().rev() {
        if node.outputs.iter().any(|output| needed[output.0]) {
            node.inputs.iter().for_each(|input| needed[input.0] = true);
        }
    }
    graph.nodes.retain(|node| node.outputs.iter().any(|output| needed[output.0]));
}

/// Drops dead stages, and the groups that this leaves empty.
pub fn prune(graph: &mut StageGraph) {
    let mut needed = vec![false; graph.tensors.len()];
    graph.outputs.iter().for_each(|output| needed[output.0] = true);
    for group in graph.groups.iter_mut().rev() {
        for stage in group.stages.iter().rev() {
            if needed[stage.output.0] {
                stage.body.reads().iter().for_each(|read| needed[read.tensor.0] = true);
            }
        }
        group.stages.retain(|stage| needed[stage.output.0]);
    }
    graph.groups.retain(|group| !group.stages.is_empty());
}
