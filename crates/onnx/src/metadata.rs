//! What a model's file says of itself. Some clients keep a vocabulary or class names there.

use std::collections::BTreeMap;

use crate::proto::{Dimension, GraphProto, ModelProto, PropertyProto};

#[derive(Clone, Debug, Default)]
pub struct Metadata {
    pub producer: String,
    pub domain: String,
    pub version: i64,
    pub description: String,
    pub graph_name: String,
    pub graph_description: String,
    pub properties: BTreeMap<String, String>,
    /// How the file writes each axis of the inputs and outputs that are tensors, by their names.
    pub axes: BTreeMap<String, Vec<Dimension>>,
}

impl Metadata {
    pub(crate) fn of(model: &ModelProto, graph: &GraphProto) -> Self {
        // Text that no result depends on is no reason to refuse a model.
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let property = |it: &PropertyProto| (text(&it.key), text(&it.value));
        let axes = graph.input.iter().chain(&graph.output).filter_map(|info| {
            let shape = info.r#type.as_ref()?.tensor_type.as_ref()?.shape.as_ref()?;
            Some((info.name.clone(), shape.dim.clone()))
        });
        Self {
            axes: axes.collect(),
            producer: model.producer_name.clone(),
            domain: text(&model.domain),
            // ONNX Runtime's clients see this for a model that has no version.
            version: model.model_version.unwrap_or(i64::MAX),
            description: text(&model.doc_string),
            graph_name: graph.name.clone(),
            graph_description: text(&graph.doc_string),
            properties: model.metadata_props.iter().map(property).collect(),
        }
    }
}
