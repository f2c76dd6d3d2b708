//! Small queries and rewrites on expressions that several passes share.

use tunesmith_ir::{Axis, Expr, Index, Interval, Var};

/// The distinct variables in an expression's indices, sorted.
pub fn variables(expr: &Expr) -> Vec<Var> {
    let mut vars = Vec::new();
    expr.visit(&mut |node| {
        node.indices().iter().for_each(|index| index.for_each_var(|var| vars.push(var)));
    });
    vars.sort_unstable();
    vars.dedup();
    vars
}

/// Replaces the variables in an expression's indices by indices over `axes`.
pub fn substitute(expr: &mut Expr, axes: &[Axis], replace: impl Fn(Var) -> Index) {
    let ranges: Vec<Interval> = axes.iter().map(|axis| Interval::below(axis.extent)).collect();
    expr.map_indices(&|index| index.substitute(&replace, &ranges));
}

/// The number of points that `vars` run over.
pub fn points(axes: &[Axis], vars: impl IntoIterator<Item = Var>) -> i64 {
    vars.into_iter().fold(1, |count, var| count.saturating_mul(axes[var.0].extent))
}

/// Whether the expression binds no variable: it has no reduction and no lookup.
pub fn is_pointwise(expr: &Expr) -> bool {
    !matches!(expr, Expr::Reduce(..) | Expr::Lookup(..)) && expr.children().all(is_pointwise)
}
