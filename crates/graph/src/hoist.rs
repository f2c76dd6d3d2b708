//! Moves stages and subexpressions of constants into nodes of their own, which run once at load.
//!
//! ```text
//! before   run:   S[c] = G[c] / sqrt(V[c])
//!                 Y[c, i] = X[c, i] * S[c] + (B[c] - M[c] * S[c])
//!
//! after    load:  S[c] = G[c] / sqrt(V[c])
//!          load:  T[c] = B[c] - M[c] * S[c]
//!          run:   Y[c, i] = X[c, i] * S[c] + T[c]
//! ```

use tunesmith_ir::{Axis, Expr};

use crate::program::{Program, is_pointwise, points, variables};

pub fn hoist_constants(program: &mut Program) {
    for mut group in std::mem::take(&mut program.groups) {
        for mut stage in std::mem::take(&mut group.stages) {
            if program.is_constant(stage.output) {
                program.add_group(stage);
            } else {
                hoist_within(program, &group.name, &mut stage.body, &stage.axes);
                group.stages.push(stage);
            }
        }
        if !group.stages.is_empty() {
            program.groups.push(group);
        }
    }
}

fn hoist_within(program: &mut Program, owner: &str, expr: &mut Expr, axes: &[Axis]) {
    if is_worth_a_table(program, expr, axes) {
        *expr = program.tabulate(format!("{owner}.constant"), expr.clone(), axes);
    } else {
        expr.children_mut().for_each(|child| hoist_within(program, owner, child, axes));
    }
}

/// Whether `expr` does arithmetic on constants alone, and has no more values than the largest of
/// them: an outer product is cheaper to compute than to fetch.
fn is_worth_a_table(program: &Program, expr: &Expr, axes: &[Axis]) -> bool {
    let fits = |tensor| program.tensor(tensor).elements() >= points(axes, variables(expr));
    expr.children().next().is_some()
        && is_pointwise(expr)
        && program.reads_only_constants(expr)
        && expr.reads().iter().any(|read| fits(read.tensor))
}
