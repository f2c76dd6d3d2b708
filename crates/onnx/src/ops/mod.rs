//! The table of operators. To add one, write its definition and give it a row.

mod elementwise;
mod linear;
mod movement;
mod recurrent;
mod reduce;
mod slicing;
mod transposed;
mod window;

use std::collections::BTreeMap;

use tunesmith_ir::{BinaryOp, UnaryOp};

use crate::call::{Call, Outcome};
use crate::error::{Result, refuse};
use crate::proto::{GraphProto, NodeProto, is_standard};

pub use movement::copy;

/// States a node's output in terms of its inputs, by the meaning of `call.opset`.
type Definition = fn(&mut Call) -> Result<Outcome>;

pub const OPERATORS: &[(&str, Definition)] = &[
    ("Abs", |call| elementwise::unary(call, UnaryOp::Abs)),
    ("Add", |call| elementwise::binary(call, BinaryOp::Add)),
    ("AveragePool", window::average_pool),
    ("BatchNormalization", elementwise::batch_normalization),
    ("Cast", elementwise::cast),
    ("CastLike", elementwise::cast_like),
    ("Clip", elementwise::clip),
    ("Concat", slicing::concat),
    ("Constant", movement::constant),
    ("ConstantOfShape", movement::constant_of_shape),
    ("Conv", window::conv),
    ("ConvTranspose", transposed::conv_transpose),
    ("Div", elementwise::div),
    ("Erf", |call| elementwise::unary(call, UnaryOp::Erf)),
    ("Exp", |call| elementwise::unary(call, UnaryOp::Exp)),
    ("Expand", movement::expand),
    ("Flatten", movement::flatten),
    ("Gather", movement::gather),
    ("Gemm", linear::gemm),
    ("GlobalAveragePool", reduce::global_average_pool),
    ("Identity", |call| call.input(0, "input").map(|_| Outcome::Input(0))),
    ("LSTM", recurrent::lstm),
    ("Log", |call| elementwise::unary(call, UnaryOp::Log)),
    ("MatMul", linear::mat_mul),
    ("MaxPool", window::max_pool),
    ("Mul", |call| elementwise::binary(call, BinaryOp::Mul)),
    ("Neg", |call| elementwise::unary(call, UnaryOp::Neg)),
    ("ReduceMean", reduce::reduce_mean),
    ("Relu", elementwise::relu),
    ("Reshape", movement::reshape),
    ("Shape", movement::shape),
    ("Sigmoid", |call| elementwise::unary(call, UnaryOp::Sigmoid)),
    ("Slice", slicing::slice),
    ("Softmax", reduce::softmax),
    ("Split", slicing::split),
    ("Sqrt", |call| elementwise::unary(call, UnaryOp::Sqrt)),
    ("Squeeze", movement::squeeze),
    ("Sub", |call| elementwise::binary(call, BinaryOp::Sub)),
    ("Tanh", |call| elementwise::unary(call, UnaryOp::Tanh)),
    ("Transpose", movement::transpose),
    ("Unsqueeze", movement::unsqueeze),
];

fn definition(node: &NodeProto) -> Option<Definition> {
    let row = OPERATORS.iter().find(|(name, _)| *name == node.op_type);
    row.filter(|_| is_standard(&node.domain)).map(|row| row.1)
}

pub fn apply(call: &mut Call) -> Result<Outcome> {
    let Some(define) = definition(call.node) else { refuse!("the operator is not supported") };
    define(call)
}

/// Refuses a graph with every operator that it lacks, those in subgraphs too.
pub fn check_supported(graph: &GraphProto) -> Result<()> {
    let mut counts = BTreeMap::<(&str, &str), usize>::new();
    let mut nodes: Vec<_> = graph.node.iter().collect();
    while let Some(node) = nodes.pop() {
        let subgraphs = node.attribute.iter().filter_map(|attribute| attribute.g.as_ref());
        nodes.extend(subgraphs.flat_map(|graph| &graph.node));
        if definition(node).is_none() {
            let domain = if is_standard(&node.domain) { "" } else { &node.domain };
            *counts.entry((domain, &node.op_type)).or_default() += 1;
        }
    }
    if counts.is_empty() {
        return Ok(());
    }
    let describe = |((domain, name), count): ((&str, &str), usize)| {
        let (dot, plural) =
            (if domain.is_empty() { "" } else { "." }, if count == 1 { "" } else { "s" });
        format!("{domain}{dot}{name} ({count} node{plural})")
    };
    let list: Vec<_> = counts.into_iter().map(describe).collect();
    refuse!("the model uses unsupported operators: {}", list.join(", "))
}
