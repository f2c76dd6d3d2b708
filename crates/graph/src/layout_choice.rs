//! Chooses, by their prices, which nodes keep the blocked layouts that the rule gave them.
//!
//! A node may take its inputs, its outputs, or both in plain order. Where a reader and a writer then
//! disagree, a conversion goes between them.

use std::collections::HashMap;

use tunesmith_ir::{Func, Graph, Layout, Node, Task, Value, ValueId};

use crate::pbqp::Pbqp;
use crate::{Optimized, task_of};

/// The sides on which a node leaves the rule. What an epilogue reads goes with the outputs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LayoutChoice {
    pub plain_inputs: bool,
    pub plain_outputs: bool,
}

/// Prices are noisy, so leaving the rule has to seem this much better than it is.
const CAUTION: f64 = 1.1;

impl LayoutChoice {
    /// Whether it is plain for the node's inputs and then for its outputs, in order.
    fn of_values(self, node: &Node) -> Vec<bool> {
        let terms = node.func.stages.iter().filter_map(|stage| stage.body.reduction());
        let reduced: Vec<_> = terms.flat_map(|own| own.2.reads()).map(|read| read.tensor).collect();
        let inputs =
            node.func.arguments().map(|id| match reduced.is_empty() || reduced.contains(&id) {
                true => self.plain_inputs,
                false => self.plain_outputs,
            });
        inputs.chain(node.outputs.iter().map(|_| self.plain_outputs)).collect()
    }

    fn task(self, graph: &Graph, node: &Node) -> Task {
        let mut task = task_of(graph, node);
        let ends = task.func.arguments().chain(task.func.outputs.iter().copied());
        for (id, _) in ends.zip(self.of_values(node)).filter(|end| end.1) {
            task.layouts[id.0] = Layout::row_major(task.func.tensor(id).shape.len());
        }
        task
    }
}

/// The sides that make a difference to a node, with their tasks. The rule's comes first.
fn options(graph: &Graph, node: &Node) -> Vec<(LayoutChoice, Task)> {
    let mut options: Vec<(LayoutChoice, Task)> = Vec::new();
    for (plain_inputs, plain_outputs) in
        [(false, false), (true, false), (false, true), (true, true)]
    {
        let sides = LayoutChoice { plain_inputs, plain_outputs };
        let task = sides.task(graph, node);
        if options.iter().all(|other| other.1 != task) {
            options.push((sides, task));
        }
    }
    options
}

/// The sides, for each node, with the least total price. `price` gets a node's position and a task
/// that it could run, or a conversion of one of its inputs. It may be infinite.
pub fn cheapest_layouts(
    graph: &Graph,
    mut price: impl FnMut(usize, &Task) -> f64,
) -> Vec<LayoutChoice> {
    let is_blocked = |id: &ValueId| !graph.value(*id).layout.is_row_major();
    let (mut problem, mut all, mut writers) =
        (Pbqp::default(), Vec::<Vec<LayoutChoice>>::new(), HashMap::new());
    for (at, node) in graph.nodes.iter().enumerate() {
        if !node.inputs.iter().chain(&node.outputs).any(is_blocked) {
            problem.add_variable(vec![0.0]);
            all.push(vec![LayoutChoice::default()]);
            continue;
        }
        let options = options(graph, node);
        let weight =
            |sides: LayoutChoice| if sides == LayoutChoice::default() { 1.0 } else { CAUTION };
        problem.add_variable(
            options.iter().map(|(sides, task)| weight(*sides) * price(at, task)).collect(),
        );
        all.push(options.into_iter().map(|option| option.0).collect());
        for (position, id) in node.inputs.iter().enumerate().filter(|input| is_blocked(input.1)) {
            let writer: usize = writers[id];
            let prices = [false, true]
                .map(|to_plain| price(at, &conversion_task(graph.value(*id), to_plain)));
            problem.add_edge(writer, at, |written, read| {
                let is_plain = all[at][read].of_values(node)[position];
                if is_plain == all[writer][written].plain_outputs {
                    0.0
                } else {
                    prices[usize::from(is_plain)]
                }
            });
        }
        writers.extend(node.outputs.iter().map(|&id| (id, at)));
    }
    all.iter().zip(problem.solve()).map(|(options, choice)| options[choice]).collect()
}

/// Gives each node its sides. Readers of one value share its conversion.
pub fn apply_layouts(Optimized { graph, names }: &mut Optimized, sides: &[LayoutChoice]) {
    let (ruled, mut converted) = (graph.values.clone(), HashMap::new());
    let nodes = std::mem::take(&mut graph.nodes).into_iter().zip(std::mem::take(names));
    for ((mut node, mut own_names), sides) in nodes.zip(sides) {
        let layout = |id: ValueId, is_plain: bool| match is_plain {
            true => Layout::row_major(ruled[id.0].shape.len()),
            false => ruled[id.0].layout.clone(),
        };
        for (position, is_plain) in
            sides.of_values(&node).into_iter().take(node.inputs.len()).enumerate()
        {
            let (source, wanted) = (node.inputs[position], layout(node.inputs[position], is_plain));
            if graph.value(source).layout == wanted {
                continue;
            }
            node.inputs[position] = *converted.entry(source).or_insert_with(|| {
                let Value { name: from, dtype, shape, .. } = &ruled[source.0];
                let name = from.clone() + Layout::CONVERTED;
                let copy = graph.add_value(&name, *dtype, shape);
                graph.values[copy.0].layout = wanted;
                names.push(vec![from.clone(), name]);
                let (name, func) = (format!("convert.{from}"), copy_func(&ruled[source.0]));
                graph.nodes.push(Node { name, func, inputs: vec![source], outputs: vec![copy] });
                copy
            });
            own_names[position].clone_from(&graph.value(node.inputs[position]).name);
        }
        for &id in &node.outputs {
            graph.values[id.0].layout = layout(id, sides.plain_outputs);
        }
        graph.nodes.push(node);
        names.push(own_names);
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
