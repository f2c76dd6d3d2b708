//! Finds the phase of a short-time Fourier transform as PyTorch exports it, and settles its branch cut.
//!
//! ```text
//! Where(Greater(imaginary, 0), Atan(..) + π, Atan(..) - π)    =>    Where(GreaterOrEqual(..
//! ```
//!
//! The first and middle bins of a real signal have an imaginary part of exactly 0. PyTorch gives such
//! a bin the phase π if it is negative, and the exported form gives it -π. Where the length is no
//! power of two, ONNX Runtime's transform leaves a rounding error in place of the 0, which is how
//! vocoders like Kokoro come to work there. An exact transform would change their sound.

use std::collections::HashMap;

use crate::bodies::{Bodies, BodyNode, Symbol, SymbolOrigin};

/// The operators that may pick the imaginary parts out of the transform's result.
const MOVES: [&str; 6] = ["Gather", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"];

pub fn rewrite(nodes: &mut [BodyNode], bodies: &Bodies) {
    if !nodes.iter().any(|node| node.proto.op_type == "STFT") {
        return;
    }
    let outputs =
        nodes.iter().enumerate().filter_map(|(at, node)| Some(((*node.outputs.first()?)?, at)));
    let producers: HashMap<Symbol, usize> = outputs.collect();
    let source = |node: &BodyNode, input| Some(&nodes[*producers.get(&node.input(input)?)?]);
    let number = |node: &BodyNode, input| match &bodies[node.input(input)?].origin {
        SymbolOrigin::Weight(weight, _) if weight.shape.iter().all(|&size| size == 1) => {
            Some(tunesmith_ir::Number::from(weight.get().ok()?.get(0)).as_f64())
        }
        _ => None,
    };
    let comparison = |choice: &BodyNode| {
        let is = |node: &&BodyNode, operator: &str| node.proto.op_type == operator;
        let greater = source(choice, 0).filter(|it| is(it, "Greater") && is(&choice, "Where"))?;
        source(source(choice, 1).filter(|it| is(it, "Add"))?, 0).filter(|it| is(it, "Atan"))?;
        let mut before = std::iter::successors(source(greater, 0), |node| source(node, 0));
        let transform = before.find(|node| !MOVES.contains(&node.proto.op_type.as_str()));
        let length = number(transform.filter(|it| is(it, "STFT"))?, 3)? as u64;
        (number(greater, 1)? == 0.0 && !length.is_power_of_two()).then_some(())?;
        Some(producers[&choice.input(0)?])
    };
    for at in Vec::from_iter(nodes.iter().filter_map(comparison)) {
        nodes[at].proto.op_type = "GreaterOrEqual".into();
    }
}
