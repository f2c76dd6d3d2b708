//! Lets a sum of products read its operands through the reshapes, transposes and scalings before it.
//! It runs before fusion, which would give each of those to its producer's store instead.
//!
//! ```text
//! before   H[h, i, d] = Q[i, 64*h + d]
//!          T[h, i, d] = H[h, i, d] * C[]
//!          S[h, i, j] = sum[d](T[h, i, d] * K[h, d, j])
//!
//! after    S[h, i, j] = sum[d](Q[i, 64*h + d] * K[h, d, j]) * C[]
//! ```
//!
//! Weights that are divided by their own sum, as a softmax's are, are divided after the product.

use std::collections::HashMap;

use tunesmith_ir::{BinaryOp, Expr, Numerics, Read, ReduceOp, Stage, TensorId, UnaryOp};

use crate::fuse::reduction_overhead;
use crate::pieces::pieced_tensors;
use crate::program::{Program, variables};
use crate::sensitivity;

/// The most maps in a row that an operand is followed through.
const LONGEST_CHAIN: usize = 8;

pub fn sink_maps(program: &mut Program) {
    let (mut maps, mut shares) = (HashMap::new(), HashMap::new());
    let kept = pieced_tensors(program);
    let numerics = sensitivity::numerics(program);
    for position in 0..program.groups.len() {
        let stages = &program.groups[position].stages;
        shares.extend(
            stages
                .last()
                .filter(|_| ends_in_shares(stages))
                .map(|last| (last.output, last.clone())),
        );
        let [stage] = &stages[..] else { continue };
        if program.is_constant(stage.output) {
            continue;
        }
        if let Some(source) = mapped(program, &stage.body).filter(|_| !kept.contains(&stage.output))
        {
            maps.insert(stage.output, (stage.clone(), source));
        }
        let (mut best, is_exact) = (stage.clone(), numerics[stage.output.0] == Numerics::Exact);
        for operand in operands(stage) {
            let (mut trial, mut next) = (best.clone(), operand);
            for _ in 0..LONGEST_CHAIN {
                let Some((map, source)) = maps.get(&next) else { break };
                if is_exact && plain_read(&map.body).is_none() {
                    break;
                }
                let Some(deeper) = program.inline(map, &trial) else { break };
                (trial, next) = (deeper, *source);
                // A reshape may bring a division that the next one takes away.
                if reduction_overhead(&trial) <= reduction_overhead(&best) {
                    best = trial.clone();
                }
            }
        }
        if best != *stage && !is_exact {
            best.body.rewrite(&mut |node| lift_scales(program, node));
        }
        let shared = operands(&best).into_iter().filter_map(|operand| shares.get(&operand));
        let mut shared = shared.filter(|_| !is_exact);
        let divided = shared.find_map(|shares| lift_divisor(program.inline(shares, &best)?));
        program.groups[position].stages[0] = divided.unwrap_or(best);
    }
}

/// Whether the last stage divides exponentials by their sum. The product of those with anything is
/// then no nearer to overflowing than the sum is.
fn ends_in_shares(stages: &[Stage]) -> bool {
    let [.., weights, total, Stage { body: Expr::Binary(BinaryOp::Div, above, below), .. }] =
        stages
    else {
        return false;
    };
    matches!(weights.body, Expr::Unary(UnaryOp::Exp, _))
        && matches!(&total.body, Expr::Reduce(ReduceOp::Sum, _, term) if plain_read(term) == Some(weights.output))
        && (plain_read(above), plain_read(below)) == (Some(weights.output), Some(total.output))
}

/// Moves the division in a factor out of the sum, if the divisor is the same for all its terms.
fn lift_divisor(mut stage: Stage) -> Option<Stage> {
    let (op, vars, term) = stage.body.reduction()?;
    let (mut term, mut divisor) = (term.clone(), None);
    for factor in term.children_mut() {
        if let (Expr::Binary(BinaryOp::Div, above, below), None) = (factor.clone(), &divisor) {
            (*factor, divisor) = (*above, Some(*below));
        }
    }
    let divisor = divisor.filter(|own| variables(own).iter().all(|var| !vars.contains(var)))?;
    stage.body.replace_reduction(Expr::Reduce(op, vars.to_vec(), term.into()) / divisor);
    Some(stage)
}

/// The tensors that a stage multiplies and sums.
fn operands(stage: &Stage) -> Vec<TensorId> {
    let Some((ReduceOp::Sum, _, Expr::Binary(BinaryOp::Mul, a, b))) = stage.body.reduction() else {
        return Vec::new();
    };
    [a, b].into_iter().filter_map(|factor| plain_read(factor)).collect()
}

fn plain_read(expr: &Expr) -> Option<TensorId> {
    if let Expr::Read(Read { tensor, fill: None, .. }) = expr { Some(*tensor) } else { None }
}

fn is_scale(program: &Program, expr: &Expr) -> bool {
    let is_number = |tensor| program.is_constant(tensor) && program.tensor(tensor).elements() == 1;
    (matches!(expr, Expr::Const(_)) || plain_read(expr).is_some_and(is_number))
        && program.may_scale_terms(expr, true)
}

/// The tensor that an expression reads, if it does nothing else but scale it.
fn mapped(program: &Program, expr: &Expr) -> Option<TensorId> {
    let mut factors = expr.factors();
    factors.retain(|factor| !is_scale(program, factor));
    if let [only] = factors[..] { plain_read(only) } else { None }
}

fn lift_scales(program: &Program, node: &mut Expr) {
    let Expr::Reduce(ReduceOp::Sum, vars, term) = node else { return };
    let factors = term.factors().into_iter().cloned();
    let (scales, operands): (Vec<_>, Vec<_>) = factors.partition(|own| is_scale(program, own));
    let [scale, term] = [scales, operands].map(|all| all.into_iter().reduce(|a, b| a * b));
    if let (Some(scale), Some(term)) = (scale, term) {
        *node = Expr::Reduce(ReduceOp::Sum, vars.clone(), term.into()) * scale;
    }
}
