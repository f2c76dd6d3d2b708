//! Gives each recurrence and each scatter a node of its own. Their loops must keep an order, so the
//! other passes leave those nodes alone.
//!
//! A recurrence keeps its only reader, which can then use each step while it is in a cache. One
//! whose step is too much for one loop nest becomes a loop region instead.

mod steps;

use std::collections::HashMap;

use tunesmith_ir::region::Region;
use tunesmith_ir::{BinaryOp, Expr, Func, Graph, Isa, Node, Stage, TensorDecl, TensorId, ValueId};

/// Whether a function has a recurrence or a scatter.
pub fn is_ordered(func: &Func) -> bool {
    func.stages.iter().any(|stage| is_ordered_stage(stage, &func.tensors))
}

fn is_ordered_stage(stage: &Stage, tensors: &[TensorDecl]) -> bool {
    stage.is_recurrent() || stage.scatter(tensors).is_some()
}

pub fn separate(graph: &mut Graph, isa: Isa) {
    for node in std::mem::take(&mut graph.nodes) {
        // A scatter may be spelled over several stages, but most functions have no equality at all.
        let is_equality = |node: &Expr| matches!(node, Expr::Binary(BinaryOp::Eq, ..));
        let is_candidate = |stage: &Stage| stage.is_recurrent() || stage.body.any(&is_equality);
        let mut fused = node.func.stages.iter().any(is_candidate).then(|| node.func.clone());
        fused.iter_mut().for_each(Func::fuse_stages);
        let Some(mut func) = fused.filter(is_ordered) else {
            graph.nodes.push(node);
            continue;
        };
        let ports = func.arguments().chain(func.outputs.iter().copied());
        let values = ports.zip(node.inputs.into_iter().chain(node.outputs)).collect();
        let (stages, outputs) = (std::mem::take(&mut func.stages), func.outputs.clone());
        let mut splitter = Splitter { graph, isa, name: node.name, func, values };
        let regions = splitter.add_nodes(stages, &outputs);
        graph.regions.extend(regions);
    }
}

/// Turns the stages of one node into nodes.
struct Splitter<'a> {
    graph: &'a mut Graph,
    isa: Isa,
    name: String,
    /// Holds the tensors, but no stages.
    func: Func,
    values: HashMap<TensorId, ValueId>,
}

impl Splitter<'_> {
    fn value(&mut self, tensor: TensorId) -> ValueId {
        let TensorDecl { name, dtype, shape, .. } = self.func.tensor(tensor);
        let add = || self.graph.add_value(&format!("{}.{name}", self.name), *dtype, shape);
        *self.values.entry(tensor).or_insert_with(add)
    }

    /// Adds nodes for normalized stages, and returns the regions among them. `results` are the
    /// tensors that something else reads.
    fn add_nodes(&mut self, stages: Vec<Stage>, results: &[TensorId]) -> Vec<Region> {
        let (mut regions, mut waiting) = (Vec::new(), HashMap::new());
        for (at, stage) in stages.iter().enumerate() {
            if self.needs_region(stage) {
                regions.push(self.add_region(stage.clone()));
                continue;
            }
            let readers = stages[at + 1..].iter().filter(|it| it.body.reads_from(stage.output));
            if let [reader] = Vec::from_iter(readers)[..]
                && stage.is_recurrent()
                && !results.contains(&stage.output)
                && !is_ordered_stage(reader, &self.func.tensors)
                && !waiting.contains_key(&reader.output)
            {
                waiting.insert(reader.output, stage.clone());
                continue;
            }
            let together = waiting.remove(&stage.output).into_iter().chain([stage.clone()]);
            self.add_node(&Vec::from_iter(together));
        }
        regions
    }

    fn add_node(&mut self, stages: &[Stage]) {
        let (func, arguments) = self.func.stages_alone(stages);
        let output = stages[stages.len() - 1].output;
        let name = match self.func.outputs[..] {
            [only] if only == output => self.name.clone(),
            _ => format!("{}.{}", self.name, self.func.tensor(output).name),
        };
        let inputs = arguments.into_iter().map(|id| self.value(id)).collect();
        let outputs = vec![self.value(output)];
        self.graph.nodes.push(Node { name, func, inputs, outputs });
    }
}
