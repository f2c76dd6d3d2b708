//! Rewrites of a verified [`Func`] that keep its meaning, one in each file, and their shared
//! helpers.

mod canonicalize;
mod empty;
mod fuse;
mod inline;
mod nibbles;
mod normalize;
mod order;
mod prune;
mod resize;
mod unit_axes;

pub use inline::InlineError;

use crate::{Axis, Expr, Func, Index, Role, Stage, TensorId, Var};

impl Expr {
    /// The variables that this node itself binds.
    fn bound_vars(&self) -> &[Var] {
        match self {
            Self::Reduce(_, vars, _) => vars,
            Self::Lookup(var, ..) => std::slice::from_ref(var),
            _ => &[],
        }
    }

    /// The variables that the expression uses and does not bind, out of the first `count`.
    pub fn free_vars(&self, count: usize) -> Vec<Var> {
        let (mut used, mut bound) = (vec![false; count], Vec::new());
        self.visit(&mut |node| {
            bound.extend_from_slice(node.bound_vars());
            node.indices().iter().for_each(|index| index.for_each_var(|var| used[var.0] = true));
        });
        (0..count).map(Var).filter(|var| used[var.0] && !bound.contains(var)).collect()
    }
}

impl Func {
    /// Declares a tensor that holds `expr`, whose variables refer to `axes`, for all values of
    /// `free`. Returns its stage, which the caller must place, and a read of it.
    pub fn tabulate(
        &mut self,
        name: &str,
        free: &[Var],
        axes: &[Axis],
        expr: &Expr,
    ) -> (Stage, Expr) {
        let shape: Vec<_> = free.iter().map(|var| axes[var.0].extent).collect();
        let tensor = self.declare(name, expr.dtype(&self.tensors), &shape, Role::Computed);
        let read = Expr::read(tensor, free.iter().copied().map(Index::from).collect());
        (Stage::from_expr(tensor, free, axes, expr), read)
    }
}

impl Stage {
    /// Builds a stage that computes `body`, whose variables refer to `axes`. The variables in
    /// `outer` become the output's axes. All variables are renumbered, and unused axes are dropped.
    pub fn from_expr(output: TensorId, outer: &[Var], axes: &[Axis], body: &Expr) -> Self {
        let outer_axes = outer.iter().map(|var| axes[var.0].clone()).collect();
        let mut stage = Self { output, axes: outer_axes, body: Expr::float(0.0) };
        let free = outer.iter().enumerate().map(|(position, &var)| (var, Var(position).into()));
        stage.body = stage.import_expr(body, axes, free);
        stage
    }

    /// Drops the axes that the body no longer binds.
    pub fn drop_unused_axes(&mut self, rank: usize) {
        let outer: Vec<Var> = (0..rank).map(Var).collect();
        *self = Self::from_expr(self.output, &outer, &self.axes, &self.body);
    }

    /// Copies `expr`, whose variables refer to `axes`, for use in this stage. Its free variables
    /// are replaced as `free` says, and the variables that it binds get new axes in this stage.
    pub(crate) fn import_expr(
        &mut self,
        expr: &Expr,
        axes: &[Axis],
        free: impl Iterator<Item = (Var, Index)>,
    ) -> Expr {
        let mut values = vec![Index::default(); axes.len()];
        let mut renamed = vec![Var(0); axes.len()];
        free.for_each(|(var, value)| values[var.0] = value);
        expr.visit(&mut |node| {
            for &Var(old) in node.bound_vars() {
                renamed[old] = self.add_axis(&axes[old].name, axes[old].extent);
                values[old] = renamed[old].into();
            }
        });
        let (mut copy, ranges) = (expr.clone(), self.ranges());
        copy.map_indices(&|index| index.substitute(&|var| values[var.0].clone(), &ranges));
        copy.rewrite(&mut |node| match node {
            Expr::Reduce(_, vars, _) => vars.iter_mut().for_each(|var| *var = renamed[var.0]),
            Expr::Lookup(var, ..) => *var = renamed[var.0],
            _ => {}
        });
        copy
    }
}
