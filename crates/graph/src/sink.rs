//! Inlines *maps* (reshapes, transposes and scalings) into the sum of products that reads them.
//! This runs before fusion, which would fuse each map into its producer instead.
//!
//! ```text
//! before   H[h, i, d] = Q[i, 64*h + d]
//!          T[h, i, d] = H[h, i, d] * C[]
//!          S[h, i, j] = sum[d](T[h, i, d] * K[h, d, j])
//!
//! after    S[h, i, j] = sum[d](Q[i, 64*h + d] * K[h, d, j]) * C[]
//! ```
//!
//! The pass also moves a softmax's division by its sum to after the product that reads it.

use std::collections::HashMap;

use tunesmith_ir::{BinaryOp, Expr, Numerics, Read, ReduceOp, Stage, TensorId, UnaryOp};

use crate::expr::variables;
use crate::fuse::reduction_overhead;
use crate::partitioned::partitioned_tensors;
use crate::scaling::is_safe_gain;
use crate::sensitivity;
use crate::stage_graph::StageGraph;

/// The most consecutive maps that are inlined into one operand.
const MAX_CHAIN: usize = 8;

pub fn sink_maps(graph: &mut StageGraph) {
    let (mut maps, mut softmaxes) = (HashMap::new(), HashMap::new());
    let partitioned = partitioned_tensors(graph);
    let numerics = sensitivity::numerics(graph);
    for position in 0..graph.groups.len() {
        let stages = &graph.groups[position].stages;
        if let Some(last) = stages.last().filter(|_| ends_in_softmax(stages)) {
            softmaxes.insert(last.output, last.clone());
        }
        let [stage] = &stages[..] else { continue };
        if graph.is_constant(stage.output) {
            continue;
        }
        if let Some(source) =
            map_source(graph, &stage.body).filter(|_| !partitioned.contains(&stage.output))
        {
            maps.insert(stage.output, (stage.clone(), source));
        }
        let (mut best, is_exact) = (stage.clone(), numerics[stage.output.0] == Numerics::Exact);
        for operand in operands(stage) {
            let (mut inlined, mut next) = (best.clone(), operand);
            for _ in 0..MAX_CHAIN {
                let Some((map, source)) = maps.get(&next) else { break };
                if is_exact && unpadded_read(&map.body).is_none() {
                    break;
                }
                let Some(deeper) = graph.inline(map, &inlined) else { break };
                (inlined, next) = (deeper, *source);
                // Keep going even if this is worse: the next reshape may cancel an index division.
                if reduction_overhead(&inlined) <= reduction_overhead(&best) {
                    best = inlined.clone();
                }
            }
        }
        if !has_safe_scales(graph, &best) {
            best = stage.clone();
        }
        if best != *stage && !is_exact {
            best.body.rewrite(&mut |node| lift_scales(graph, node));
        }
        let divided = (operands(&best).into_iter().filter(|_| !is_exact))
            .find_map(|operand| lift_divisor(graph.inline(softmaxes.get(&operand)?, &best)?));
        graph.groups[position].stages[0] = divided.unwrap_or(best);
    }
}

/// Whether the last stage divides exponentials by their sum. Delaying that division is safe: a
/// product with the exponentials is no nearer to overflowing than their sum is.
fn ends_in_softmax(stages: &[Stage]) -> bool {
    let [.., weights, total, Stage { body: Expr::Binary(BinaryOp::Div, dividend, divisor), .. }] =
        stages
    else {
        return false;
    };
    let Expr::Reduce(ReduceOp::Sum, _, term) = &total.body else { return false };
    matches!(weights.body, Expr::Unary(UnaryOp::Exp, _))
        && unpadded_read(term) == Some(weights.output)
        && (unpadded_read(dividend), unpadded_read(divisor))
            == (Some(weights.output), Some(total.output))
}

/// Moves the division in a factor out of the sum, if the divisor is the same for all its terms.
fn lift_divisor(mut stage: Stage) -> Option<Stage> {
    let (op, vars, term) = stage.body.reduction()?;
    let (mut term, mut divisor) = (term.clone(), None);
    for factor in term.children_mut() {
        if let (Expr::Binary(BinaryOp::Div, dividend, by), None) = (factor.clone(), &divisor) {
            (*factor, divisor) = (*dividend, Some(*by));
        }
    }
    let divisor =
        divisor.filter(|divisor| variables(divisor).iter().all(|var| !vars.contains(var)))?;
    stage.body.replace_reduction(Expr::Reduce(op, vars.to_vec(), term.into()) / divisor);
    Some(stage)
}

/// The tensors that a stage multiplies and sums.
fn operands(stage: &Stage) -> Vec<TensorId> {
    let Some((ReduceOp::Sum, _, Expr::Binary(BinaryOp::Mul, a, b))) = stage.body.reduction() else {
        return Vec::new();
    };
    [a, b].into_iter().filter_map(|factor| unpadded_read(factor)).collect()
}

fn unpadded_read(expr: &Expr) -> Option<TensorId> {
    if let Expr::Read(Read { tensor, fill: None, .. }) = expr { Some(*tensor) } else { None }
}

/// Whether `expr` is a constant scalar that may leave a sum, which divides the terms by it.
fn is_scale(graph: &StageGraph, expr: &Expr) -> bool {
    graph.number(expr).is_some_and(|number| is_safe_gain(number.abs().recip()))
}

/// Whether the scales among the factors of a stage's sum may also leave it all together.
fn has_safe_scales(graph: &StageGraph, stage: &Stage) -> bool {
    let factors = stage.body.reduction().into_iter().flat_map(|(_, _, term)| term.factors());
    let scales = factors.filter(|factor| is_scale(graph, factor));
    is_safe_gain(scales.filter_map(|scale| graph.number(scale)).product::<f64>().abs().recip())
}

/// The tensor that a map reads. `None` if `expr` does more than read one tensor and scale it.
fn map_source(graph: &StageGraph, expr: &Expr) -> Option<TensorId> {
    let mut factors = expr.factors();
    factors.retain(|factor| !is_scale(graph, factor));
    if let [only] = factors[..] { unpadded_read(only) } else { None }
}

/// If `node` is a sum, moves the constant scalar factors of its term outside it.
fn lift_scales(graph: &StageGraph, node: &mut Expr) {
    let Expr::Reduce(ReduceOp::Sum, vars, term) = node else { return };
    let factors = term.factors().into_iter().cloned();
    let (scales, operands): (Vec<_>, Vec<_>) = factors.partition(|factor| is_scale(graph, factor));
    let [scale, term] = [scales, operands].map(|all| all.into_iter().reduce(|a, b| a * b));
    if let (Some(scale), Some(term)) = (scale, term) {
        *node = Expr::Reduce(ReduceOp::Sum, vars.clone(), term.into()) * scale;
    }
}
