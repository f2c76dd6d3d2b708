//! Finds a log-softmax that a model spells out, so that it is as accurate as the operator.
//!
//! ```text
//! D = X - ReduceMax(X);  Log(ReduceSum(Exp(D)))    =>    ReduceLogSumExp(D)
//! ```
//!
//! As written, the sum adds the largest term, which is 1, to terms that may be below its last bit.
//! When one class has a probability near 1, those lost terms are the whole result.

use std::collections::HashMap;

use crate::bodies::{BodyNode, Symbol};
use crate::proto::NodeProto;

/// Replaces each Log node that ends the pattern. Nodes that become dead are pruned later.
pub fn rewrite(nodes: &mut [BodyNode]) {
    let outputs =
        nodes.iter().enumerate().filter_map(|(at, node)| Some(((*node.outputs.first()?)?, at)));
    let producers: HashMap<Symbol, usize> = outputs.collect();
    for at in 0..nodes.len() {
        if let Some(new) = rewritten(&nodes[at], |symbol| Some(&nodes[*producers.get(&symbol)?])) {
            nodes[at] = new;
        }
    }
}

/// The ReduceLogSumExp node that replaces `log`, if `log` ends the pattern.
fn rewritten<'a>(
    log: &'a BodyNode,
    producer: impl Fn(Symbol) -> Option<&'a BodyNode>,
) -> Option<BodyNode> {
    let source = |node: &BodyNode, input: usize, operator: &str| {
        producer((*node.inputs.get(input)?)?).filter(|found| found.proto.op_type == operator)
    };
    (log.proto.op_type == "Log").then_some(())?;
    let sum = source(log, 0, "ReduceSum")?;
    let exp = source(sum, 0, "Exp")?;
    let shifted = source(exp, 0, "Sub")?;
    (source(shifted, 1, "ReduceMax")?.inputs.first() == shifted.inputs.first()).then_some(())?;

    let (op_type, attribute) = ("ReduceLogSumExp".into(), sum.proto.attribute.clone());
    let input = [&exp.proto.input[..1], &sum.proto.input[1..]].concat();
    Some(BodyNode {
        proto: NodeProto { op_type, attribute, input, ..log.proto.clone() },
        // The axes became an input at opset 13 for a sum, and at 18 for the other reductions.
        opset: if sum.opset < 13 { sum.opset } else { sum.opset.max(18) },
        inputs: [&exp.inputs[..1], &sum.inputs[1..]].concat(),
        ..log.clone()
    })
}
