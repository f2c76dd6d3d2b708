//! Constructors for ONNX's protobuf messages, used by the zoo, expansions, the upgrader and the tests.

use crate::proto::{AttributeProto, AttributeType, Dimension, GraphProto, NodeProto, TensorProto};
use crate::proto::{
    ModelProto, OperatorSetIdProto, TensorShapeProto, TensorType, TypeProto, ValueInfoProto,
};

impl GraphProto {
    /// Adds a node named after its one output, and returns that name.
    pub fn add_node(
        &mut self,
        name: &str,
        op_type: &str,
        inputs: &[&str],
        attributes: &[AttributeProto],
    ) -> String {
        self.node.push(NodeProto {
            input: inputs.iter().map(|&input| input.into()).collect(),
            output: vec![name.into()],
            name: name.into(),
            op_type: op_type.into(),
            attribute: attributes.into(),
            ..NodeProto::default()
        });
        name.into()
    }
}

impl ModelProto {
    pub fn new(graph: GraphProto, opset: i64) -> Self {
        Self {
            ir_version: 8,
            producer_name: "tunesmith".into(),
            graph: Some(graph),
            opset_import: vec![OperatorSetIdProto { domain: String::new(), version: opset }],
            ..Self::default()
        }
    }
}

impl ValueInfoProto {
    pub fn floats(name: &str, shape: &[i64]) -> Self {
        Self::new(name, TensorProto::FLOAT, shape)
    }

    pub fn new(name: &str, elem_type: i32, shape: &[i64]) -> Self {
        let dim = |&size| Dimension { dim_value: Some(size), ..Default::default() };
        let shape = Some(TensorShapeProto { dim: shape.iter().map(dim).collect() });
        let tensor_type = Some(TensorType { elem_type, shape });
        Self { name: name.into(), r#type: Some(TypeProto { tensor_type, ..TypeProto::default() }) }
    }
}

impl TensorProto {
    pub fn integers(name: &str, values: &[i64]) -> Self {
        let raw_data =
            values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>().into();
        let (name, dims) = (name.into(), vec![values.len() as i64]);
        Self { name, dims, data_type: Self::INT64, raw_data, ..Self::default() }
    }

    pub fn floats(name: &str, shape: &[i64], values: impl Iterator<Item = f32>) -> Self {
        let raw_data = values.map(f32::to_le_bytes).collect::<Vec<_>>().into_flattened().into();
        let (name, dims) = (name.into(), shape.into());
        Self { name, dims, data_type: Self::FLOAT, raw_data, ..Self::default() }
    }
}

impl AttributeProto {
    pub fn new(name: &str, kind: AttributeType) -> Self {
        Self { name: name.into(), r#type: kind.into(), ..Self::default() }
    }
}

pub fn int(name: &str, value: i64) -> AttributeProto {
    AttributeProto { i: Some(value), ..AttributeProto::new(name, AttributeType::Int) }
}

pub fn ints(name: &str, values: &[i64]) -> AttributeProto {
    AttributeProto { ints: values.into(), ..AttributeProto::new(name, AttributeType::Ints) }
}

pub fn float(name: &str, value: f32) -> AttributeProto {
    AttributeProto { f: Some(value), ..AttributeProto::new(name, AttributeType::Float) }
}

pub fn text(name: &str, value: &str) -> AttributeProto {
    AttributeProto { s: value.into(), ..AttributeProto::new(name, AttributeType::String) }
}
