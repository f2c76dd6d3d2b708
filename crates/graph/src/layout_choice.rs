//! Chooses, by cost, which nodes keep the default blocked layouts from `layouts.rs`.
//!
//! A node may instead take its inputs, its outputs or both in row-major ("plain") order. Where a
//! producer and a consumer then disagree, a conversion node goes between them.

use std::collections::HashMap;

use tunesmith_ir::{Func, Graph, Layout, Node, Task, Value, ValueId};

use crate::pbqp::Pbqp;
use crate::{Optimized, task_of};

/// Whether a node's inputs and outputs are row-major instead of in their default layouts. An input
/// that only the epilogue reads, such as a residual, follows the outputs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LayoutChoice {
    pub plain_inputs: bool,
    pub plain_outputs: bool,
}

/// Measured costs are noisy, so any choice but the default has its cost multiplied by this.
const NON_DEFAULT_PENALTY: f64 = 1.1;

impl LayoutChoice {
    /// Whether each of the node's inputs, and then each of its outputs, is row-major under this
    /// choice.
    fn plain_flags(self, node: &Node) -> Vec<bool> {
        let terms = node.func.stages.iter().filter_map(|stage| stage.body.reduction());
        let reduced: Vec<_> =
            terms.flat_map(|(.., term)| term.reads()).map(|read| read.tensor).collect();
        let inputs =
            node.func.arguments().map(|id| match reduced.is_empty() || reduced.contains(&id) {
                true => self.plain_inputs,
                false => self.plain_outputs,
            });
        inputs.chain(node.outputs.iter().map(|_| self.plain_outputs)).collect()
    }

    fn task(self, graph: &Graph, node: &Node) -> Task {
        let mut task = task_of(graph, node);
        let interface = task.func.arguments().chain(task.func.outputs.iter().copied());
        for (id, _) in interface.zip(self.plain_flags(node)).filter(|&(_, is_plain)| is_plain) {
            task.layouts[id.0] = Layout::row_major(task.func.tensor(id).shape.len());
        }
        task
    }
}

/// The choices that give a node distinct tasks, each with its task. The default comes first.
fn options(graph: &Graph, node: &Node) -> Vec<(LayoutChoice, Task)> {
    let mut options: Vec<(LayoutChoice, Task)> = Vec::new();
    for (plain_inputs, plain_outputs) in
        [(false, false), (true, false), (false, true), (true, true)]
    {
        let choice = LayoutChoice { plain_inputs, plain_outputs };
        let task = choice.task(graph, node);
        if options.iter().all(|(_, other)| *other != task) {
            options.push((choice, task));
        }
    }
    options
}

/// The choice for each node that minimizes the total cost. `cost` gets a node's position and either
/// a task that the node could run or the conversion of one of its inputs. It may return infinity.
pub fn cheapest_layouts(
    graph: &Graph,
    mut cost: impl FnMut(usize, &Task) -> f64,
) -> Vec<LayoutChoice> {
    let is_blocked = |id: &ValueId| !graph.value(*id).layout.is_row_major();
    let (mut problem, mut writers) = (Pbqp::default(), HashMap::new());
    // The solver has one variable for each node, whose values index that node's list here.
    let mut candidates: Vec<Vec<LayoutChoice>> = Vec::new();
    for (at, node) in graph.nodes.iter().enumerate() {
        if !node.inputs.iter().chain(&node.outputs).any(is_blocked) {
            problem.add_variable(vec![0.0]);
            candidates.push(vec![LayoutChoice::default()]);
            continue;
        }
        let options = options(graph, node);
        let penalty = |choice: LayoutChoice| {
            if choice == LayoutChoice::default() { 1.0 } else { NON_DEFAULT_PENALTY }
        };
        problem.add_variable(
            options.iter().map(|(choice, task)| penalty(*choice) * cost(at, task)).collect(),
        );
        candidates.push(options.into_iter().map(|(choice, _)| choice).collect());
        for (position, id) in node.inputs.iter().enumerate().filter(|(_, id)| is_blocked(id)) {
            let writer: usize = writers[id];
            let conversion_costs = [false, true]
                .map(|to_plain| cost(at, &conversion_task(graph.value(*id), to_plain)));
            problem.add_edge(writer, at, |written, read| {
                let is_plain = candidates[at][read].plain_flags(node)[position];
                if is_plain == candidates[writer][written].plain_outputs {
                    0.0
                } else {
                    conversion_costs[usize::from(is_plain)]
                }
            });
        }
        writers.extend(node.outputs.iter().map(|&id| (id, at)));
    }
    candidates.iter().zip(problem.solve()).map(|(options, best)| options[best]).collect()
}

/// Applies one choice to each node, and inserts conversions. All readers of a value share its
/// conversion.
pub fn apply_layouts(Optimized { graph, names }: &mut Optimized, choices: &[LayoutChoice]) {
    let (defaults, mut converted) = (graph.values.clone(), HashMap::new());
    let nodes = std::mem::take(&mut graph.nodes).into_iter().zip(std::mem::take(names));
    for ((mut node, mut node_names), choice) in nodes.zip(choices) {
        let layout = |id: ValueId, is_plain: bool| match is_plain {
            true => Layout::row_major(defaults[id.0].shape.len()),
            false => defaults[id.0].layout.clone(),
        };
        for (position, is_plain) in
            choice.plain_flags(&node).into_iter().take(node.inputs.len()).enumerate()
        {
            let (source, wanted) = (node.inputs[position], layout(node.inputs[position], is_plain));
            if graph.value(source).layout == wanted {
                continue;
            }
            node.inputs[position] = *converted.entry(source).or_insert_with(|| {
                let Value { name: from, dtype, shape, .. } = &defaults[source.0];
                let name = from.clone() + Layout::CONVERTED;
                let copy = graph.add_value(&name, *dtype, shape);
                graph.values[copy.0].layout = wanted;
                names.push(vec![from.clone(), name]);
                let (name, func) = (format!("convert.{from}"), copy_func(&defaults[source.0]));
                graph.nodes.push(Node { name, func, inputs: vec![source], outputs: vec![copy] });
                copy
            });
            node_names[position].clone_from(&graph.value(node.inputs[position]).name);
        }
        for &id in &node.outputs {
            graph.values[id.0].layout = layout(id, choice.plain_outputs);
        }
        graph.nodes.push(node);
        names.push(node_names);
    }
}

fn copy_func(value: &Value) -> Func {
    let mut func = Func::copy(value.dtype, &value.shape);
    func.canonicalize();
    func
}

fn conversion_task(blocked: &Value, to_plain: bool) -> Task {
    let mut task = Task::row_major(copy_func(blocked));
    task.layouts[usize::from(!to_plain)] = blocked.layout.clone();
    task
}
