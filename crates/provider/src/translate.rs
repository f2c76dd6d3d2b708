//! Writes some of ONNX Runtime's nodes as an ONNX model.

use std::collections::HashSet;

use tunesmith_compile::Result;
use tunesmith_onnx::proto::{
    AttributeProto, AttributeType, GraphProto, ModelProto, NodeProto, TypeProto, ValueInfoProto,
};

use crate::ort::{Graph, Node, ValueInfo};

/// Before this version of the format, each initializer had to be an input too.
const LEAST_IR_VERSION: i64 = 4;

/// A model of some of `graph`'s nodes, with a copy of each constant that they read.
pub fn model(
    graph: Graph,
    nodes: &[Node],
    inputs: &[ValueInfo],
    outputs: &[ValueInfo],
) -> Result<ModelProto> {
    Ok(ModelProto {
        ir_version: graph.ir_version()?.max(LEAST_IR_VERSION),
        opset_import: graph.opsets()?,
        graph: Some(graph_proto(nodes, inputs, outputs, false)?),
        ..Default::default()
    })
}

fn graph_proto(
    nodes: &[Node],
    inputs: &[ValueInfo],
    outputs: &[ValueInfo],
    is_nested: bool,
) -> Result<GraphProto> {
    let declared = |values: &[ValueInfo]| values.iter().map(declare).collect::<Result<Vec<_>>>();
    let (input, output) = (declared(inputs)?, declared(outputs)?);
    let mut seen: HashSet<_> = input.iter().map(|input| input.name.clone()).collect();
    let (reads, mut initializer) = (nodes.iter().map(|node| node.reads()), Vec::new());
    for value in reads.collect::<Result<Vec<_>>>()?.iter().flatten().chain(outputs) {
        // The graph round a nested one has the constants that it shares.
        if !(is_nested && value.is_from_outer_scope()?)
            && seen.insert(value.name()?)
            && let Some(constant) = value.constant()?
        {
            initializer.push(constant.to_proto(value.name()?)?);
        }
    }
    let node = nodes.iter().map(node_proto).collect::<Result<_>>()?;
    Ok(GraphProto { name: "part".into(), node, initializer, input, output, ..Default::default() })
}

fn declare(value: &ValueInfo) -> Result<ValueInfoProto> {
    let kind = value.tensor_type()?;
    let kind = kind.map(|tensor| TypeProto { tensor_type: Some(tensor), ..Default::default() });
    Ok(ValueInfoProto { name: value.name()?, r#type: kind })
}

fn node_proto(node: &Node) -> Result<NodeProto> {
    let names = |values: Vec<Option<ValueInfo>>| {
        let name = |value: Option<ValueInfo>| value.map_or(Ok(String::new()), ValueInfo::name);
        values.into_iter().map(name).collect::<Result<_>>()
    };
    let mut attribute = node.attributes()?;
    for (name, graph) in node.subgraphs()? {
        let [inputs, outputs] = [graph.inputs()?, graph.outputs()?]
            .map(|values| Vec::from_iter(values.into_iter().flatten()));
        let g = Some(graph_proto(&graph.nodes()?, &inputs, &outputs, true)?);
        let kind = AttributeType::Graph.into();
        attribute.push(AttributeProto { name, g, r#type: kind, ..Default::default() });
    }
    let (domain, op_type) = node.operator()?;
    let (input, output) = (names(node.inputs()?)?, names(node.outputs()?)?);
    Ok(NodeProto {
        name: node.name()?,
        domain,
        op_type,
        attribute,
        input,
        output,
        ..Default::default()
    })
}
