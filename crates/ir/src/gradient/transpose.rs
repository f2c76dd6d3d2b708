//! Turns the adjoint of a read into a term of its tensor's adjoint.
//!
//! `dX[x]` sums the read's adjoint over the indices at which its subscripts equal `x`. Each subscript
//! is solved for one index if it can be, so that the sum is no longer than the stage's own:
//!
//! ```text
//! Y[h] = sum[r](X[2*h + r] * W[r])      dX[x] = sum[r](select((x - r) % 2 == 0, dY[(x - r) / 2] ?? 0 * W[r], 0))
//! ```

use super::chain_rule::Flow;
use super::stages::{StageParts, axes_of};
use crate::{
    Axis, BinaryOp, DType, Expr, Func, Index, Interval, Read, ReduceOp, Scalar, Stage, Var,
};

pub fn term(func: &Func, stage: &Stage, read: &Read, flow: Flow) -> StageParts {
    // The tensor's axes come first, and then all of the stage's.
    let mut axes = axes_of(func.tensor(read.tensor));
    let rank = axes.len();
    axes.extend(stage.axes.iter().cloned());
    let ranges = Vec::from_iter(axes.iter().map(|axis| Interval::below(axis.extent)));
    let reduced = stage.body.reduction().map_or(&[][..], |(_, vars, _)| vars);
    let own = (0..func.tensor(stage.output).shape.len()).chain(reduced.iter().map(|var| var.0));
    let mut summed = Vec::from_iter(own.map(|old| Var(rank + old)));

    // The value of each of the stage's indices, and the indices that must be zero.
    let mut values = Vec::from_iter((rank..axes.len()).map(|new| Index::from(Var(new))));
    let (mut zeros, mut solved) = (Vec::<Index>::new(), Vec::new());
    for (axis, subscript) in read.subscripts.iter().enumerate() {
        let gap =
            Index::from(Var(axis)) - subscript.substitute(&|var| values[var.0].clone(), &ranges);
        let steps = summed.iter().filter_map(|&var| Some((var, -gap.stride(var)?)));
        let longest = steps.filter(|&(_, step)| step != 0).max_by_key(|&(var, step)| {
            // An open extent is likely the longer, and a window's taps the shorter.
            let extent = axes[var.0].extent;
            (extent.is_open(), extent.typical(), step.abs())
        });
        let Some((var, step)) = longest else {
            zeros.push(gap);
            continue;
        };
        let multiple = (gap + Index::from(var) * step) * step.signum();
        let value = multiple.div_floor(step.abs(), &ranges);
        for index in values.iter_mut().chain(&mut zeros) {
            *index = index.substitute_some(&|other| (other == var).then_some(&value), &ranges);
        }
        zeros.push(multiple.mod_floor(step.abs(), &ranges));
        summed.retain(|&other| other != var);
        solved.push(Var(var.0 - rank));
        axes[axis].name = axes[var.0].name.clone();
    }

    let compare = |op, a: Index, b: Index| Expr::binary(op, Expr::Index(a), Expr::Index(b));
    zeros.retain(|index| index.as_constant() != Some(0));
    let mut tests = Vec::from_iter(zeros.into_iter().map(|it| compare(BinaryOp::Eq, it, 0.into())));
    solved.retain(|var| !values[var.0].is_below(stage.axes[var.0].extent, &ranges));
    for var in solved.iter().filter(|&&var| !vanishes_outside(&flow, var, func, stage)) {
        let (value, extent) = (&values[var.0], stage.axes[var.0].extent);
        tests.push(compare(BinaryOp::Le, 0.into(), value.clone()));
        tests.push(compare(BinaryOp::Lt, value.clone(), extent.into()));
    }
    let moved = |mut expr: Expr| {
        expr.map_indices(&|index| index.substitute(&|var| values[var.0].clone(), &ranges));
        expr.rewrite(&mut |node| match node {
            Expr::Reduce(..) => unreachable!("reductions are hoisted"),
            Expr::Lookup(var, position, _) => {
                // Outside its range an index may give any position, which must not fail the run.
                if !solved.is_empty() {
                    **position = clamped(position, stage, *var, func);
                }
                var.0 += rank;
            }
            _ => {}
        });
        expr
    };
    let Flow { value, conditions, lookups } = flow;
    let zero = Expr::number(value.dtype(&func.tensors), 0.0);
    tests.extend(conditions.into_iter().map(moved));
    let mut pinned = Vec::new();
    // The stage's own lookups go outside these, so their positions must not need a pinned index.
    if lookups.is_empty() {
        pinned = take_pinned(&mut summed, &tests, &axes, func);
    }
    let mut body = moved(value).masked(tests, Scalar::from_int(zero.dtype(&func.tensors), 0));
    for (var, position) in pinned {
        body = Expr::Lookup(var, position.into(), body.into());
    }
    for (var, position) in lookups.into_iter().rev() {
        let Expr::Lookup(var, position, _) =
            moved(Expr::Lookup(var, position.into(), zero.clone().into()))
        else {
            unreachable!("it stays a lookup")
        };
        body = Expr::Lookup(var, position, body.into());
    }
    if !summed.is_empty() {
        body = Expr::Reduce(ReduceOp::Sum, summed, body.into());
    }
    StageParts { axes, body }
}

/// Takes out of the sum the indices that a test pins to a position which data gives, as a scatter's
/// test does. Looking that position up costs one term, where the sum would cost the whole axis.
fn take_pinned(
    summed: &mut Vec<Var>,
    tests: &[Expr],
    axes: &[Axis],
    func: &Func,
) -> Vec<(Var, Expr)> {
    let mut pinned = Vec::<(Var, Expr)>::new();
    summed.retain(|&var| {
        let conjuncts = tests.iter().flat_map(Expr::conjuncts);
        let found = conjuncts.filter_map(|it| it.solved_for(var, &func.tensors)).find(|position| {
            !position.reads().is_empty() && pinned.iter().all(|(other, _)| !position.uses(*other))
        });
        let Some(position) = found else { return true };
        pinned.push((var, position.clamped(axes[var.0].extent, &func.tensors)));
        false
    });
    pinned
}

/// Whether the adjoint is a product of reads, of which one gives its fill of zero wherever the
/// index is out of range. Like a padded convolution, it then needs no test.
fn vanishes_outside(flow: &Flow, var: Var, func: &Func, stage: &Stage) -> bool {
    let factors = flow.value.factors();
    let spans = |read: &Read| {
        let mut axes = read.subscripts.iter().zip(&func.tensor(read.tensor).shape);
        read.fill.is_none()
            && axes.any(|(at, &size)| at.as_var() == Some(var) && size == stage.axes[var.0].extent)
    };
    let is_finite =
        |read: &Read| read.fill.and_then(|fill| fill.as_float()).is_none_or(f64::is_finite);
    factors.iter().all(|factor| matches!(factor, Expr::Read(read) if is_finite(read)))
        && flow.value.reads().into_iter().any(spans)
}

fn clamped(position: &Expr, stage: &Stage, var: Var, func: &Func) -> Expr {
    let wide = match position.dtype(&func.tensors) {
        DType::I64 => position.clone(),
        _ => Expr::Cast(DType::I64, position.clone().into()),
    };
    wide.clamped(stage.axes[var.0].extent, &func.tensors)
}
