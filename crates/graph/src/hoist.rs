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

use tunesmith_ir::{Axis, Expr, Index, Stage, TensorId};

use crate::expr::{is_pointwise, points, variables};
use crate::quantized::is_large_and_narrow;
use crate::stage_graph::StageGraph;

pub fn hoist_constants(graph: &mut StageGraph) {
    for mut group in std::mem::take(&mut graph.groups) {
        for mut stage in std::mem::take(&mut group.stages) {
            if graph.is_constant(stage.output) {
                graph.add_group(stage);
            } else {
                hoist_within(graph, &group.name, &mut stage.body, &stage.axes);
                group.stages.push(stage);
            }
        }
        if !group.stages.is_empty() {
            graph.groups.push(group);
        }
    }
}

fn hoist_within(graph: &mut StageGraph, group_name: &str, expr: &mut Expr, axes: &[Axis]) {
    if is_worth_a_table(graph, expr, axes) {
        *expr = graph.tabulate(format!("{group_name}.constant"), expr.clone(), axes);
    } else if is_constant_reduction(graph, expr, axes) {
        let free = expr.free_vars(axes.len());
        let Stage { axes, body, .. } = Stage::from_expr(TensorId(0), &free, axes, expr);
        let (name, dtype) = (format!("{group_name}.constant"), body.dtype(&graph.tensors));
        let table = graph.define_as(name, free.len(), axes, body, dtype);
        *expr = Expr::read(table, free.into_iter().map(Index::from).collect());
    } else {
        expr.children_mut().for_each(|child| hoist_within(graph, group_name, child, axes));
    }
}

/// A recurrence that starts from zeros has one of these in its first step.
fn is_constant_reduction(graph: &StageGraph, expr: &Expr, axes: &[Axis]) -> bool {
    let Expr::Reduce(_, vars, term) = expr else { return false };
    is_pointwise(term)
        && !vars.iter().any(|var| axes[var.0].extent.is_open())
        && graph.is_known_at_load(expr, axes)
}

/// Whether `expr` does arithmetic on constants alone, and its table would be no larger than the
/// largest of them. An outer product, for example, is cheaper to compute than to load.
fn is_worth_a_table(graph: &StageGraph, expr: &Expr, axes: &[Axis]) -> bool {
    let fits = |tensor| graph.tensor(tensor).elements().typical() >= points(axes, variables(expr));
    expr.children().next().is_some()
        && is_pointwise(expr)
        && !expr.reads().iter().any(|read| is_large_and_narrow(graph, read.tensor))
        && graph.is_known_at_load(expr, axes)
        && expr.reads().iter().any(|read| fits(read.tensor))
}
