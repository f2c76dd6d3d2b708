//! Folds the divisor of a quantization into the scales of the integers that it is computed from.
//!
//! ```text
//! (f32(sum) * S[k] + B[k]) / D[]    =>    f32(sum) * (S[k] / D[]) + B[k] / D[]
//! ```

use tunesmith_ir::{Axis, BinaryOp, DType, Expr, Numerics, Stage, TensorId};

use crate::expr::is_pointwise;
use crate::stage_graph::StageGraph;

/// A smaller divisor could make a scale overflow.
const MIN_SCALE: f64 = 1e-9;

pub fn fold_requantization(graph: &mut StageGraph) {
    if graph.numerics == Numerics::Exact {
        return;
    }
    for mut group in std::mem::take(&mut graph.groups) {
        for Stage { output, axes, body } in &mut group.stages {
            let is_narrow = |id: TensorId| graph.tensor(id).dtype.is_narrow();
            if graph.is_constant(*output) || !body.reads().iter().any(|read| is_narrow(read.tensor))
            {
                continue;
            }
            body.rewrite(&mut |node| {
                let Expr::Binary(BinaryOp::Div, dividend, divisor) = node else { return };
                let is_ordinary = |scale: f64| (MIN_SCALE..=MIN_SCALE.recip()).contains(&scale);
                if graph.number(divisor).is_some_and(is_ordinary)
                    && divisor.dtype(&graph.tensors) == DType::F32
                    && is_scaled(graph, dividend, axes)
                {
                    let mut folded = Expr::clone(dividend);
                    divide(graph, &mut folded, divisor, (&group.name, axes));
                    *node = folded;
                }
            });
        }
        graph.groups.push(group);
    }
}

fn is_constant(graph: &StageGraph, expr: &Expr, axes: &[Axis]) -> bool {
    is_pointwise(expr)
        && graph.is_known_at_load(expr, axes)
        && !expr.any(&|node| matches!(node, Expr::Bound(_)))
}

/// Whether the expression only adds and clamps constants, and integers times constants.
fn is_scaled(graph: &StageGraph, expr: &Expr, axes: &[Axis]) -> bool {
    let is_integer = |x: &Expr| match (x, x.reduction()) {
        (Expr::Cast(DType::F32, whole), _) => whole.dtype(&graph.tensors) == DType::I32,
        // A short sum of integers is taken in floats.
        (_, Some((.., term))) => {
            matches!(term.factors()[0], Expr::Cast(DType::F32, whole) if whole.dtype(&graph.tensors) == DType::I32)
        }
        _ => false,
    };
    match expr {
        _ if is_constant(graph, expr, axes) => true,
        Expr::Binary(BinaryOp::Mul, x, scale) => is_integer(x) && is_constant(graph, scale, axes),
        Expr::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Max | BinaryOp::Min, a, b)
        | Expr::Select(_, a, b) => is_scaled(graph, a, axes) && is_scaled(graph, b, axes),
        _ => false,
    }
}

fn divide(graph: &mut StageGraph, expr: &mut Expr, divisor: &Expr, owner: (&str, &[Axis])) {
    let (name, axes) = owner;
    match expr {
        _ if is_constant(graph, expr, axes) => {
            *expr = graph.tabulate(format!("{name}.scale"), expr.clone() / divisor.clone(), axes);
        }
        Expr::Binary(BinaryOp::Mul, _, scale) => divide(graph, scale, divisor, owner),
        Expr::Binary(_, a, b) | Expr::Select(_, a, b) => {
            divide(graph, a, divisor, owner);
            divide(graph, b, divisor, owner);
        }
        _ => unreachable!("it is scaled"),
    }
}
