//! What the compiler produces: a graph, and a program for each of its distinct tasks.

use std::sync::Arc;

use tunesmith_graph::{Append, Part};
use tunesmith_ir::{self as ir, Blocks, Gpu, Graph, Isa, Node, Task};
use tunesmith_store::Key;

use crate::cache_folder::CacheFolder;
use crate::program::{CachePolicy, Program, ScheduleRequest};
use crate::samples::Sample;
use crate::sync::parallel_map;
use crate::tensor_names::TaskNames;
use crate::{Origin, Result, origin};

/// A distinct task and its program, which any number of nodes share.
#[derive(Clone)]
pub struct Layer {
    /// The name of the first node that runs the task.
    pub name: String,
    /// The task, at the sizes that its schedule was chosen for.
    pub task: Task,
    pub key: Key,
    /// How often a typical call runs the task. Nodes that run once, at load, are not counted.
    pub count: usize,
    pub program: Arc<Program>,
    pub origin: Origin,
    /// `None` if the task's sizes are fixed.
    pub open: Option<OpenTask>,
}

/// The task that a program with open sizes computes.
#[derive(Clone)]
pub struct OpenTask {
    /// Its typical sizes are those that the program's schedule is for.
    pub task: Task,
    /// The key of its [`Thresholds`](crate::samples::Thresholds), which all its samples share.
    pub thresholds: Key,
}

/// When a call runs a node of a graph with open sizes. Such a graph has a copy of a node for each
/// of its task's samples, and a call runs the copy whose sample is nearest.
#[derive(Clone)]
pub struct Choice {
    pub sample: Sample,
    /// Whether the node is a copy of the one before it.
    pub is_alternative: bool,
}

/// A model as machine code, not yet loaded.
#[derive(Clone)]
pub struct Compiled {
    /// The model's name in messages.
    pub name: String,
    pub graph: Graph,
    /// For each value, whether it is known at load.
    pub constant: Vec<bool>,
    /// For each value that is a view, where it lies inside another value.
    pub parts: Vec<Option<Part>>,
    /// The outputs whose first rows the caller must fill with an input's.
    pub appends: Vec<Append>,
    /// The nodes are in the order of their blocks.
    pub blocks: Blocks,
    pub layers: Vec<Layer>,
    /// For each node, its position in `layers`.
    pub layer_of: Vec<usize>,
    /// For each node, when it runs. It is empty if the graph's sizes are fixed.
    pub choices: Vec<Choice>,
    /// For each node, the user's names for its task's tensors.
    pub task_names: Vec<TaskNames>,
    pub target: ir::Target,
    /// Notices about records, or parts of the model, that were skipped.
    pub skipped: Vec<String>,
    /// The reason, if there are records but none of them serves any task.
    pub why_untuned: Option<String>,
}

/// Whether the node computes only constants, so that it runs once and not on every call.
pub fn runs_at_load(node: &Node, constant: &[bool]) -> bool {
    node.outputs.iter().all(|value| constant[value.0])
}

impl Compiled {
    /// If the target's kernels are source text, runs its external compiler on all layers in
    /// parallel.
    pub fn build(&self) -> Result<()> {
        let layers = if self.target.isa.is_source() { &self.layers[..] } else { &[] };
        let build = |Layer { program, name, .. }: &Layer| {
            program.code(CachePolicy::OnDisk).map(drop).map_err(|error| error.within(name))
        };
        parallel_map(layers, self.target.threads, build).into_iter().collect()
    }

    /// Builds the kernels. A layer whose kernel the driver allows fewer threads than its schedule has
    /// gets the default schedule for that many, unless the user wrote it.
    pub fn fit_to_device(&mut self) -> Result<()> {
        let gpu = match (self.build(), self.target.isa) {
            (Err(_), Isa::Gpu(gpu)) => gpu,
            (built, _) => return built,
        };
        let (mut target, cache) = (self.target, CacheFolder::from_env());
        for layer in &mut self.layers {
            let mut threads = gpu.threads;
            while let Err(error) = layer.program.code(CachePolicy::OnDisk) {
                let allowed = error
                    .allowed_threads
                    .filter(|&allowed| allowed < threads && layer.origin != Origin::HandWritten);
                threads = allowed.ok_or_else(|| error.within(&layer.name))?;
                target.isa = Isa::Gpu(Gpu { threads, ..gpu });
                let task = layer.open.as_ref().map_or(&layer.task, |open| &open.task);
                let program = Program::cached(task, ScheduleRequest::Default, &target, &cache)?;
                (layer.program, layer.origin) = (program.into(), Origin::Default);
            }
        }
        Ok(())
    }

    /// What remains of a model with open sizes in one call: the `nodes` that it runs, and the
    /// shapes that follow from its `symbols`.
    pub fn in_call(&self, symbols: &[i64], nodes: &[usize]) -> Self {
        fn pick<T: Clone>(all: &[T], nodes: &[usize]) -> Vec<T> {
            nodes.iter().map(|&at| all[at].clone()).collect()
        }
        let mut call = Self {
            layer_of: pick(&self.layer_of, nodes),
            task_names: pick(&self.task_names, nodes),
            choices: Vec::new(),
            ..self.clone()
        };
        call.graph.nodes = pick(&self.graph.nodes, nodes);
        call.graph.map_sizes(&|symbol| symbols[symbol.number].into());
        call.layers.iter_mut().for_each(|layer| layer.count = 0);
        call.layer_of.iter().for_each(|&layer| call.layers[layer].count += 1);
        call
    }

    /// What a user should know about the records that were and were not used.
    pub fn notices(&self) -> Vec<String> {
        self.notices_about(self.layers.iter().map(|layer| layer.count))
    }

    /// Like [`Self::notices`], for a call that runs only these nodes.
    pub fn notices_for(&self, nodes: &[usize]) -> Vec<String> {
        let mut counts = vec![0; self.layers.len()];
        nodes.iter().for_each(|&node| counts[self.layer_of[node]] += 1);
        self.notices_about(counts.into_iter())
    }

    /// `counts` says how many times a call runs each layer.
    fn notices_about(&self, counts: impl Iterator<Item = usize>) -> Vec<String> {
        let running = self.layers.iter().zip(counts).filter(|&(_, count)| count > 0);
        let tasks =
            running.map(|(layer, count)| (layer.origin, layer.task.func.work() * count as f64));
        let (tasks, why) = (Vec::from_iter(tasks), self.why_untuned.as_deref());
        [self.skipped.clone(), origin::notices(&tasks, self.target.threads, why)].concat()
    }
}
