//! Groups a graph's nodes by task, so that like nodes share their code and their records.

use std::collections::HashMap;

use tunesmith_ir::{Blocks, Graph, Task};
use tunesmith_store::Key;

use crate::compiled::runs_at_load;
use crate::context::CompileContext;
use crate::samples::TaskVariant;

/// A distinct task that has no schedule yet.
pub struct SharedTask<'a> {
    pub variant: TaskVariant,
    /// The task at its typical sizes, which is what records and searches know.
    pub typical: Task,
    pub key: Key,
    /// The names of the nodes that run it.
    pub nodes: Vec<&'a str>,
    /// How often a typical call runs those nodes. It is 0 if they all run at load.
    pub count: usize,
}

impl SharedTask<'_> {
    /// A task that no node runs yet.
    pub fn new(variant: TaskVariant, context: &CompileContext) -> Self {
        let typical = variant.task.at_typical_sizes();
        Self { key: context.key(typical.key()), variant, typical, nodes: Vec::new(), count: 0 }
    }
}

/// Given each node's task, returns the distinct tasks, and each node's position among them.
pub fn group<'a>(
    graph: &'a Graph,
    tasks: Vec<TaskVariant>,
    constant: &[bool],
    blocks: &Blocks,
    context: &CompileContext,
) -> (Vec<SharedTask<'a>>, Vec<usize>) {
    let (mut distinct, mut task_of, mut positions) = (Vec::new(), Vec::new(), HashMap::new());
    for (node, task) in graph.nodes.iter().zip(tasks) {
        let position = *positions.entry(task).or_insert_with_key(|task: &TaskVariant| {
            distinct.push(SharedTask::new(task.clone(), context));
            distinct.len() - 1
        });
        distinct[position].nodes.push(&node.name);
        distinct[position].count +=
            if runs_at_load(node, constant) { 0 } else { blocks.runs(node) };
        task_of.push(position);
    }
    (distinct, task_of)
}
