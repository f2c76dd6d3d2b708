//! The refusal of a model whose operators are not all supported.

use std::collections::BTreeMap;

use crate::error::{Result, refuse};
use crate::proto::{GraphProto, ModelProto, NodeProto, is_standard};
use crate::{expand, ops};

/// What writes the operators of a domain, and what the user can do about it.
const MAKERS: [(&str, &str); 8] = [
    ("ai.onnx.contrib", "onnxruntime-extensions, for steps like tokenizing; run those steps apart"),
    (
        "com.microsoft",
        "ONNX Runtime's optimizers, quantizers and model builders; use the file from before that step",
    ),
    (
        "com.microsoft.nchwc",
        "ONNX Runtime, when it saves a model at `ORT_ENABLE_ALL`; save it at `ORT_ENABLE_EXTENDED`",
    ),
    (
        "com.ms.internal.nhwc",
        "ONNX Runtime, when it saves a model for one provider; use the original file",
    ),
    ("org.pytorch._caffe2", "PyTorch's exporter for Caffe2; export the model again for plain ONNX"),
    ("org.pytorch.aten", "PyTorch's exporter, for operators that it could not translate"),
    ("trt", "NVIDIA's tools, for TensorRT alone"),
    ("trt.plugins", "NVIDIA's tools, for TensorRT alone"),
];

/// Lists every missing operator, including those in subgraphs and functions.
pub fn check(model: &ModelProto, graph: &GraphProto) -> Result<()> {
    let mut counts = BTreeMap::<(&str, &str), usize>::new();
    let (mut nodes, mut called) = (Vec::from_iter(&graph.node), Vec::new());
    while let Some(node) = nodes.pop() {
        nodes.extend(node.subgraphs().flat_map(|graph| &graph.node));
        if let Some(function) = model.function_of(node) {
            if !called.contains(&std::ptr::from_ref(function)) {
                called.push(function);
                nodes.extend(&function.node);
            }
        } else if !is_supported(node) {
            let domain = if is_standard(&node.domain) { "" } else { &node.domain };
            *counts.entry((domain, &node.op_type)).or_default() += 1;
        }
    }
    if counts.is_empty() {
        return Ok(());
    }
    let describe = |((domain, name), &count): (&(&str, &str), &usize)| {
        let dot = if domain.is_empty() { "" } else { "." };
        format!("{domain}{dot}{name} ({count} node{})", if count == 1 { "" } else { "s" })
    };
    let mut message = Vec::from_iter(counts.iter().map(describe)).join(", ");
    for (domain, maker) in MAKERS {
        if counts.keys().any(|&(used, _)| used == domain) {
            message += &format!("\n{domain} comes from {maker}");
        }
    }
    if !model.producer_name.is_empty() {
        message += &format!("\nthe file says that it was made by {:?}", model.producer_name);
    }
    refuse!("the model uses unsupported operators: {message}")
}

fn is_supported(node: &NodeProto) -> bool {
    ops::is_supported(node) || expand::find(node).is_some()
}
