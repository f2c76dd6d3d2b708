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

use std::collections::HashMap;

use tunesmith_ir::{BinaryOp, Expr, Read, ReduceOp, Stage, TensorId};

use crate::fuse::reduction_overhead;
use crate::program::Program;

/// The most maps in a row that an operand is followed through.
const LONGEST_CHAIN: usize = 8;

pub fn sink_maps(program: &mut Program) {
    let mut maps = HashMap::new();
    for position in 0..program.groups.len() {
        let [stage] = &program.groups[position].stages[..] else { continue };
        if program.is_constant(stage.output) {
            continue;
        }
        if let Some(source) = mapped(program, &stage.body) {
            maps.insert(stage.output, (stage.clone(), source));
        }
        let mut best = stage.clone();
        for operand in operands(stage) {
            let (mut trial, mut next) = (best.clone(), operand);
            for _ in 0..LONGEST_CHAIN {
                let Some((map, source)) = maps.get(&next) else { break };
                let Some(deeper) = program.inline(map, &trial) else { break };
                (trial, next) = (deeper, *source);
                // A reshape may bring a division that the next one takes away.
                if reduction_overhead(&trial) <= reduction_overhead(&best) {
                    best = trial.clone();
                }
            }
        }
        if best != *stage {
            best.body.rewrite(&mut |node| lift_scales(program, node));
            program.groups[position].stages[0] = best;
        }
    }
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
    matches!(expr, Expr::Const(_)) || plain_read(expr).is_some_and(is_number)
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
