//! The table of operators. To add one, write its definition and give it a row.

mod elementwise;
mod linear;
mod movement;
mod recurrent;
mod reduce;
mod slicing;
mod transposed;
mod window;

use tunesmith_ir::{BinaryOp, UnaryOp};

use crate::call::{Call, Outcome};
use crate::error::{Result, refuse};
use crate::proto::{NodeProto, is_standard};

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

pub fn is_supported(node: &NodeProto) -> bool {
    definition(node).is_some()
}
