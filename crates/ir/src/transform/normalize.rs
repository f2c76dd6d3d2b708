//! Leaves each stage with at most one reduction, which is computed once per output element.
//!
//! ```text
//!                                                  Y_sum[i] = sum[k](X[i, k])
//! Y[i, j] = X[i, j] / sum[k](X[i, k])    =>        Y[i, j] = X[i, j] / Y_sum[i]
//! ```

use crate::{Axis, Expr, Func, Index, Role, Stage, Var};

impl Func {
    /// Merges directly nested reductions with the same operator. Then moves a reduction to a stage
    /// of its own if it is inside another reduction or a lookup, if it is not the stage's first, or
    /// if it is invariant along some axis of the output. New tensors are appended, so
    /// [`crate::TensorId`]s stay valid.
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
        let mut hoister =
            ReductionHoister { func: self, name, axes: &stage.axes, rank, kept_one: false };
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
    name: String,
    axes: &'a [Axis],
    rank: usize,
    /// Whether a reduction has already been chosen to stay in the stage.
    kept_one: bool,
}

impl ReductionHoister<'_> {
    /// Returns whether any reduction moved out of `expr`.
    fn hoist(&mut self, expr: &mut Expr, outermost: bool) -> bool {
        if let Expr::Reduce(op, ..) = *expr {
            let free = self.free_vars(expr);
            let varies = |axis: usize| self.axes[axis].extent == 1 || free.contains(&Var(axis));
            if !(outermost && !self.kept_one && (0..self.rank).all(varies)) {
                *expr = self.materialize(&format!("{}_{}", self.name, op.symbol()), &free, expr);
                return true;
            }
            self.kept_one = true;
        }
        let outermost = outermost && expr.bound_vars().is_empty();
        let moved = expr.children_mut().map(|child| self.hoist(child, outermost));
        moved.filter(|moved| *moved).count() > 0
    }

    /// Defines a tensor that holds `expr` for all values of `free`, and returns a read of it.
    fn materialize(&mut self, name: &str, free: &[Var], expr: &Expr) -> Expr {
        let shape: Vec<_> = free.iter().map(|var| self.axes[var.0].extent).collect();
        let dtype = expr.dtype(&self.func.tensors);
        let tensor = self.func.declare(name, dtype, &shape, Role::Computed);
        self.func.push_normalized(Stage::from_expr(tensor, free, self.axes, expr));
        Expr::read(tensor, free.iter().copied().map(Index::from).collect())
    }

    fn free_vars(&self, expr: &Expr) -> Vec<Var> {
        let (mut used, mut bound) = (vec![false; self.axes.len()], Vec::new());
        expr.visit(&mut |node| {
            bound.extend_from_slice(node.bound_vars());
            node.indices().iter().for_each(|index| index.for_each_var(|var| used[var.0] = true));
        });
        (0..used.len()).map(Var).filter(|var| used[var.0] && !bound.contains(var)).collect()
    }
}
