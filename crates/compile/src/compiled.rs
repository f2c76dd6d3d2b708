//! What the compiler produces: a graph, and a program for each of its distinct tasks.

use std::sync::Arc;

use tunesmith_graph::Part;
use tunesmith_ir::{self as ir, Graph, Node, Task};
use tunesmith_store::Key;

use crate::program::{Keep, Program};
use crate::sync::parallel_map;
use crate::tensor_names::TaskNames;
use crate::{Origin, Result, origin};

/// A distinct task, which any number of nodes share.
pub struct Layer {
    /// That of its first node.
    pub name: String,
    pub task: Task,
    pub key: Key,
    /// The nodes that run it on every call. Others run it once, at load.
    pub count: usize,
    pub program: Arc<Program>,
    pub origin: Origin,
}

/// A model as machine code, not yet loaded.
pub struct Compiled {
    /// What messages call it.
    pub name: String,
    pub graph: Graph,
    /// For each value, whether it is known at load.
    pub constant: Vec<bool>,
    /// For each value, the one whose memory it lies in, if it has none of its own.
    pub parts: Vec<Option<Part>>,
    pub layers: Vec<Layer>,
    /// For each node, its position in `layers`.
    pub layer_of: Vec<usize>,
    /// For each node, what it calls its task's tensors.
    pub task_names: Vec<TaskNames>,
    pub target: ir::Target,
    /// Why some of the database's records, or a part of the model, were skipped.
    pub skipped: Vec<String>,
    /// Why no record serves any task, if that is so and there are records.
    pub why_untuned: Option<String>,
}

/// Whether the node computes only constants, so that it runs once and not on every call.
pub fn runs_at_load(node: &Node, constant: &[bool]) -> bool {
    node.outputs.iter().all(|value| constant[value.0])
}

impl Compiled {
    /// Has another compiler, if the target needs one, work on all the layers at once.
    pub fn build(&self) -> Result<()> {
        let layers = if self.target.isa.is_source() { &self.layers[..] } else { &[] };
        let build = |Layer { program, name, .. }: &Layer| {
            program.code(Keep::OnDisk).map(drop).map_err(|error| error.within(name))
        };
        parallel_map(layers, self.target.threads, build).into_iter().collect()
    }

    /// What a user should know about the records that were and were not used.
    pub fn notices(&self) -> Vec<String> {
        let running = self.layers.iter().filter(|layer| layer.count > 0);
        let tasks = running.map(|own| (own.origin, own.task.func.work() * own.count as f64));
        let (tasks, why) = (Vec::from_iter(tasks), self.why_untuned.as_deref());
        [self.skipped.clone(), origin::notices(&tasks, self.target.threads, why)].concat()
    }
}
