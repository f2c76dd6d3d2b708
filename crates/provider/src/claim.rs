//! Decides which of a graph's nodes Tunesmith runs.

use std::collections::{HashMap, HashSet};

use tunesmith_compile::{Error, Result, stack};
use tunesmith_onnx::{self as onnx, Element, Shapes};

use crate::grouping::{self, Vertex};
use crate::ort::{Graph, Logger, Node};
use crate::translate;

/// The nodes to claim, in groups that each become one node.
pub fn groups(graph: Graph, logger: Logger) -> Result<Vec<Vec<Node>>> {
    let (nodes, mut vertices, mut producers) = (graph.nodes()?, Vec::new(), HashMap::new());
    for (position, &node) in nodes.iter().enumerate() {
        let mut vertex = Vertex { is_supported: !node.is_assigned()?, ..Default::default() };
        if vertex.is_supported
            && let Err(why) = stack::deep(|| try_alone(graph, node))
        {
            let (name, (_, operator)) = (node.name()?, node.operator()?);
            logger.info(&format!("{operator} node `{name}` is left to ONNX Runtime: {why}"));
            vertex.is_supported = false;
        }
        for value in node.reads()? {
            match producers.get(&value.name()?) {
                Some(&producer) => vertex.producers.push(producer),
                None => vertex.reads_input |= !value.is_constant()?,
            }
        }
        vertices.push(vertex);
        for output in node.outputs()?.into_iter().flatten() {
            producers.insert(output.name()?, position);
        }
    }
    // Subgraphs are offered before their node, which can be claimed whole only if they are untouched.
    if vertices.iter().all(|vertex| vertex.is_supported) && is_loop_or_branch(graph.parent()?)? {
        return Ok(Vec::new());
    }
    let nodes_of = |group: Vec<usize>| group.into_iter().map(|at| nodes[at]).collect();
    Ok(grouping::groups(&vertices).into_iter().map(nodes_of).collect())
}

fn is_loop_or_branch(node: Option<Node>) -> Result<bool> {
    let operator = node.map(Node::operator).transpose()?;
    Ok(operator.is_some_and(|(_, name)| ["If", "Loop", "Scan"].contains(&name.as_str())))
}

/// Imports a model of one node, as far as its shapes are known.
fn try_alone(graph: Graph, node: Node) -> Result<()> {
    let (mut inputs, mut seen) = (Vec::new(), HashSet::new());
    for value in node.reads()? {
        if !value.is_constant()? && seen.insert(value.name()?) {
            inputs.push(value);
        }
    }
    let outputs = Vec::from_iter(node.outputs()?.into_iter().flatten());
    // Any of these may end up between two providers.
    for value in inputs.iter().chain(&outputs) {
        if value.tensor_type()?.is_none_or(|it| it.elem_type == Element::String as i32) {
            return Err(Error::refused(format!("`{}` is no tensor of numbers", value.name()?)));
        }
    }
    let model = onnx::Model::from_proto(&translate::model(graph, &[node], &inputs, &outputs)?)?;
    match Shapes::default().bind(model.inputs()).map(|shapes| model.import_first(&shapes)) {
        Ok(Err(error @ onnx::Error::Refused(_))) => Err(error.into()),
        _ => Ok(()),
    }
}
