//! Leaves each stage with at most one reduction, which is computed once per output element.
//!
//! ```text
//!                                                  Y_sum[i] = sum[k](X[i, k])
//! Y[i, j] = X[i, j] / sum[k](X[i, k])    =>        Y[i, j] = X[i, j] / Y_sum[i]
//! ```

use crate::{Axis, Expr, Func, Stage, TensorId, Var};

impl Func {
    /// Merges directly nested reductions with the same operator. Then moves a reduction to a stage
    /// of its own if it is inside another reduction or a lookup, if it is not the stage's first, or
    /// if it is invariant along some axis of the output. New tensors are appended, so
    /// [`TensorId`]s stay valid. A reduction that reads its stage's own tensor cannot move.
    pub fn normalize(&mut self) {
        for mut stage in std::mem::take(&mut self.stages) {
            stage.body.rewrite(&mut merge_nested);
            self.push_normalized(stage);
        }
    }

    /// Appends the stage, after those that are split from it.
    fn push_normalized(&mut self, mut stage: Stage) {
        let output = self.tensor(stage.output);
        let rank = output.shape.len();
        let name = output.name.clone();
        let (own, axes) = (stage.output, &stage.axes);
        let kept_one = stage.body.any(&|it| matches!(it, Expr::Reduce(..)) && it.reads_from(own));
        let mut hoister = ReductionHoister { func: self, own, name, axes, rank, kept_one };
        let changed = hoister.hoist(&mut stage.body, true);
        if changed {
            stage.drop_unused_axes(rank);
        }
        self.stages.push(stage);
    }
}

fn merge_nested(node: &mut Expr) {
    let Expr::Reduce(op, vars, term) = node else { return };
    if let Expr::Reduce(inner_op, inner_vars, inner_term) = &**term
        && inner_op == op
    {
        vars.extend(inner_vars);
        *term = inner_term.clone();
    }
    if vars.is_empty() {
        *node = Expr::clone(term);
    }
}

/// Moves reductions out of one stage, into new stages.
struct ReductionHoister<'a> {
    func: &'a mut Func,
    own: TensorId,
    name: String,
    axes: &'a [Axis],
    rank: usize,
    /// Whether a reduction has already been chosen to stay in the stage.
    kept_one: bool,
}

impl ReductionHoister<'_> {
    /// Returns whether any reduction moved out of `expr`.
    fn hoist(&mut self, expr: &mut Expr, outermost: bool) -> bool {
        if let Expr::Reduce(op, ..) = *expr
            && !expr.reads_from(self.own)
        {
            let free = expr.free_vars(self.axes.len());
            let varies = |axis: usize| self.axes[axis].extent == 1 || free.contains(&Var(axis));
            if !(outermost && !self.kept_one && (0..self.rank).all(varies)) {
                let name = format!("{}_{}", self.name, op.symbol());
                let stage;
                (stage, *expr) = self.func.tabulate(&name, &free, self.axes, expr);
                self.func.push_normalized(stage);
                return true;
            }
            self.kept_one = true;
        }
        let outermost = outermost && expr.bound_vars().is_empty();
        let moved = expr.children_mut().map(|child| self.hoist(child, outermost));
        moved.filter(|moved| *moved).count() > 0
    }
}
