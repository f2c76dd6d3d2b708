//! Decides whether a constant factor can be moved within a product without risking an overflow.
//!
//! Only literals and stored weights are checked. Any other constant, such as one that is computed
//! at load, is assumed to be safe.

use tunesmith_ir::{Expr, Read, Scalar};

use crate::stage_graph::StageGraph;

/// Moving a factor larger than this, or smaller than its inverse, could cause an overflow.
const MAX_FACTOR: f64 = 65536.0;
/// The most that moving a factor may enlarge the terms of a sum. Enlarged terms could overflow
/// even though the sum does not.
const MAX_GAIN: f64 = 32.0;

/// Whether a constant factor may change its place in a product. This limits only a scalar: a
/// tensor of scales may well hold zeros or tiny numbers for some channels.
pub fn may_move(graph: &StageGraph, factor: &Expr) -> bool {
    let is_moderate = |number: f64| (1.0 / MAX_FACTOR..=MAX_FACTOR).contains(&number.abs());
    graph.number(factor).is_none_or(is_moderate)
}

/// Whether the terms of a sum may be multiplied by a constant or, with `divides`, divided by it.
/// On top of [`may_move`], no element of the constant may enlarge the terms by much.
pub fn may_scale_terms(graph: &StageGraph, constant: &Expr, divides: bool) -> bool {
    let has_small_gain = |value: Scalar| {
        let size = value.as_float().map_or(1.0, f64::abs);
        if divides { size * MAX_GAIN >= 1.0 } else { size <= MAX_GAIN }
    };
    may_move(graph, constant)
        && match constant {
            Expr::Const(value) => has_small_gain(*value),
            Expr::Read(Read { tensor, .. }) => graph.stored(*tensor).is_none_or(|scales| {
                let count = graph.tensor(*tensor).elements() as usize;
                (0..count).all(|at| has_small_gain(scales.get(at)))
            }),
            _ => true,
        }
}
