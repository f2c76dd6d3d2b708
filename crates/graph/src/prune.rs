//! Drops what no output needs.
//!
//! ```text
//! before   A = exp(X)    B = A + 1    Y = X * 2    output Y
//! after                               Y = X * 2    output Y
//! ```

use tunesmith_ir::Graph;

use crate::program::Program;

/// Whole nodes go first, since most of a model's arithmetic on shapes is dead once it is imported.
pub fn prune_nodes(graph: &mut Graph) {
    let mut needed = vec![false; graph.values.len()];
    graph.outputs.iter().for_each(|output| needed[output.0] = true);
    for node in graph.nodes.iter().rev() {
        if node.outputs.iter().any(|output| needed[output.0]) {
            node.inputs.iter().for_each(|input| needed[input.0] = true);
        }
    }
    graph.nodes.retain(|node| node.outputs.iter().any(|output| needed[output.0]));
}

pub fn prune(program: &mut Program) {
    let mut needed = vec![false; program.tensors.len()];
    program.outputs.iter().for_each(|output| needed[output.0] = true);
    for group in program.groups.iter_mut().rev() {
        for stage in group.stages.iter().rev() {
            if needed[stage.output.0] {
                stage.body.reads().iter().for_each(|read| needed[read.tensor.0] = true);
            }
        }
        group.stages.retain(|stage| needed[stage.output.0]);
    }
    program.groups.retain(|group| !group.stages.is_empty());
}
