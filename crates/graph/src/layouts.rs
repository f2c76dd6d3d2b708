//! Gives intermediate values their default layouts: blocked along the channel axis, so that a
//! vector of outputs takes one store and its weights one load. Kernels read and write any layout,
//! so no conversions are needed. On a GPU the whole axis goes innermost, since a warp spans many
//! vectors.
//!
//! ```text
//!                                                 before   after (8 lanes)
//! A[k, i] = sum[c](X[c, i] * W[k, c])             0 1      0/8 1 0   only W has k
//! B[k, i] = max[r](A[k, 2*i + r])                 0 1      0/8 1 0   k comes through unchanged
//! Y[k, i] = sum[c](B[c, i] * V[k, c])             0 1      0 1       an output of the graph
//! ```

use std::collections::HashMap;

use tunesmith_ir::{
    BinaryOp, Expr, Func, Graph, Isa, Layout, Read, ReduceOp, Role, Stage, TensorDecl, TensorId,
    Var,
};

use crate::constant_values;
use crate::ordered::is_ordered;
use crate::partitioned::partitioned_values;

pub fn choose_layouts(graph: &mut Graph, isa: Isa) {
    let lanes = isa.lanes();
    let mut fixed = constant_values(graph);
    graph.ports().chain(partitioned_values(graph)).for_each(|value| fixed[value.0] = true);
    let ordered = graph.nodes.iter().filter(|node| is_ordered(&node.func));
    ordered
        .flat_map(|node| node.inputs.iter().chain(&node.outputs))
        .for_each(|it| fixed[it.0] = true);
    let mut blocked_values = HashMap::new();
    for node in &graph.nodes {
        let func = &node.func;
        let mut blocked: HashMap<TensorId, usize> = (func.arguments().zip(&node.inputs))
            .filter_map(|(argument, value)| Some((argument, *blocked_values.get(value)?)))
            .collect();
        for stage in &func.stages {
            let TensorDecl { shape, dtype, .. } = func.tensor(stage.output);
            let axis = channel_axis(func, stage).or_else(|| carried_axis(func, stage, &blocked));
            // If all later axes have extent 1, blocking would move no element. An open axis is
            // never blocked, since its last block would be partial in most calls.
            let is_profitable = |&axis: &usize| {
                shape[axis].fixed().is_some_and(|extent| extent % lanes == 0 || dtype.is_narrow())
                    && dtype.bits() > 4
                    && shape[axis + 1..].iter().any(|extent| extent.typical() > 1)
            };
            blocked.extend(axis.filter(is_profitable).map(|axis| (stage.output, axis)));
        }
        for (output, &id) in func.outputs.iter().zip(&node.outputs) {
            if let (Some(&axis), false) = (blocked.get(output), fixed[id.0]) {
                let value = &mut graph.values[id.0];
                value.layout = Layout::for_channels(value.shape.len(), axis, value.dtype, lanes);
                if isa.gpu().is_some() && !value.dtype.is_narrow() {
                    value.layout.0.remove(axis);
                }
                blocked_values.insert(id, axis);
            }
        }
    }
}

/// The channel axis of a sum of products: the last output axis that only the constant operand
/// indexes or, failing that, the last that both operands do.
fn channel_axis(func: &Func, stage: &Stage) -> Option<usize> {
    let (ReduceOp::Sum, _, term @ Expr::Binary(BinaryOp::Mul, ..)) = stage.body.reduction()? else {
        return None;
    };
    let (constants, others): (Vec<&Read>, _) =
        term.reads().into_iter().partition(|read| func.tensor(read.tensor).role == Role::Constant);
    let indexes = |reads: &[&Read], axis| {
        reads.iter().flat_map(|read| &read.subscripts).any(|subscript| subscript.uses(Var(axis)))
    };
    let shape = &func.tensor(stage.output).shape;
    (0..shape.len())
        .filter(|&axis| shape[axis].typical() > 1 && indexes(&constants, axis))
        .max_by_key(|&axis| !indexes(&others, axis))
}

/// The output axis that runs along the blocked axis of something that the stage reads.
fn carried_axis(func: &Func, stage: &Stage, blocked: &HashMap<TensorId, usize>) -> Option<usize> {
    let rank = func.tensor(stage.output).shape.len();
    stage.body.reads().into_iter().find_map(|read| {
        let Var(axis) = read.subscripts[*blocked.get(&read.tensor)?].as_var()?;
        (axis < rank).then_some(axis)
    })
}
