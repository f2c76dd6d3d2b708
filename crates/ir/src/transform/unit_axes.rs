//! Writes the subscripts on an axis that has become 1 as the importer writes them for a fixed 1.
//!
//! Where `b < 1`, the subscripts `b` and `0` mean the same but give tasks different keys. The
//! importer writes `0` in a reshape, and `b` in a broadcast:
//!
//! ```text
//! before   Y[b < 1, h, i] = X[b, 8*h + i] + T[4*b + h, i] + P[0, h, i]
//! after    Y[b < 1, h, i] = X[0, 8*h + i] + T[h, i] + P[b, h, i]
//! ```
//!
//! Fusion can leave no trace of a reshape, as when a second one undoes it. The keys then differ,
//! and the two tasks do not share their tuning records.

use crate::{Expr, Index, Read, Size, Stage, TensorDecl, Var};

impl Stage {
    /// Rewrites the subscripts for `unit`, an output axis of extent 1. No value changes.
    pub fn respell_unit_axis(&mut self, unit: Var, tensors: &[TensorDecl]) {
        let (ranges, zero) = (self.ranges(), Index::from(0));
        let rank = tensors[self.output.0].shape.len();
        let cleared =
            |at: &Index| at.substitute_some(&|var| (var == unit).then_some(&zero), &ranges);
        self.body.map_indices(&|at| match at.uses(unit) && at.as_var().is_none() {
            true => cleared(at),
            false => at.clone(),
        });
        self.body.rewrite(&mut |node| {
            let Expr::Read(read) = node else { return };
            let shape = &tensors[read.tensor.0].shape;
            if is_reshape(read, shape, rank) {
                read.subscripts
                    .iter_mut()
                    .filter(|at| at.uses(unit))
                    .for_each(|at| *at = cleared(at));
            } else if let Some(axis) = (unit.0 + shape.len()).checked_sub(rank)
                && shape[axis] == 1
                && read.subscripts[axis] == zero
                && shape.len() <= rank
            {
                read.subscripts[axis] = unit.into();
            }
        });
    }
}

/// Whether a read in a stage of this rank splits or joins axes, or drops one of extent 1.
fn is_reshape(read: &Read, shape: &[Size], rank: usize) -> bool {
    let regroups = |at: &Index| at.as_var().is_none() && at.any_var(&mut |_| true);
    let drops_unit_axis = shape.len() > rank && shape.last().is_some_and(|&extent| extent == 1);
    drops_unit_axis || (shape.len() != rank && read.subscripts.iter().any(regroups))
}
