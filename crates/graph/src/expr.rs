//! Small queries and rewrites on expressions that several passes share.

use std::borrow::Cow;

use tunesmith_ir::{Axis, BinaryOp, Expr, Func, Index, Interval, Scalar, Stage, TensorId, Var};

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

/// The number of points that `vars` run over in a typical call.
pub fn points(axes: &[Axis], vars: impl IntoIterator<Item = Var>) -> i64 {
    vars.into_iter().fold(1, |count, var| count.saturating_mul(axes[var.0].extent.typical()))
}

/// The stage with the axes and indices that it has in a typical call. Only heuristics may use it.
pub fn typical_stage(stage: &Stage) -> Cow<'_, Stage> {
    if !stage.is_open() {
        return Cow::Borrowed(stage);
    }
    let mut stage = stage.clone();
    stage.axes.iter_mut().for_each(|axis| axis.extent = axis.extent.typical().into());
    let ranges = stage.ranges();
    stage.body.map_indices(&|index| {
        index.map_sizes(&|symbol| symbol.typical.into(), &ranges).simplify(&ranges)
    });
    Cow::Owned(stage)
}

/// Whether the expression binds no variable: it has no reduction and no lookup.
pub fn is_pointwise(expr: &Expr) -> bool {
    !matches!(expr, Expr::Reduce(..) | Expr::Lookup(..)) && expr.children().all(is_pointwise)
}

/// A stage with a pointwise body, over the axes of `output`.
pub fn stage_over(func: &Func, output: TensorId, body: Expr) -> Stage {
    Stage { output, axes: Axis::of_shape(&func.tensor(output).shape), body }
}

/// If a test compares two indices, the left one minus the right one.
pub fn index_difference(test: &Expr) -> Option<Index> {
    let as_index = |side: &Expr| match side {
        Expr::Index(index) => Some(index.clone()),
        // A larger literal could make the difference overflow.
        Expr::Const(Scalar::I64(number)) => i32::try_from(*number).ok().map(|_| (*number).into()),
        _ => None,
    };
    match test {
        Expr::Binary(op, left, right) if op.is_comparison() => {
            Some(as_index(left)? - as_index(right)?)
        }
        _ => None,
    }
}

/// The outcome of a comparison of indices, if the ranges of their variables settle it.
pub fn decide(test: &Expr, ranges: &[Interval]) -> Option<bool> {
    let (Expr::Binary(op, ..), difference) = (test, index_difference(test)?) else { return None };
    let holds = |sign: i64| match op {
        BinaryOp::Lt => sign < 0,
        BinaryOp::Le => sign <= 0,
        BinaryOp::Eq => sign == 0,
        _ => sign != 0,
    };
    let Interval { lo, hi, .. } = difference.bounds(ranges);
    let first = holds(lo.signum());
    (lo.signum()..=hi.signum()).all(|sign| holds(sign) == first).then_some(first)
}
