//! Splits a stage that reads more tensors than a GPU's kernel has room for among its parameters.
//!
//! ```text
//!                                         T[i] = A[i] + B[i] + C[i]
//! Y[i] = A[i] + B[i] + C[i] + D[i]   =>   Y[i] = T[i] + D[i]              for three operands
//! ```

use std::collections::BTreeSet;

use tunesmith_ir::{Expr, Gpu, Stage};

use crate::stage_graph::StageGraph;

pub fn limit_operands(graph: &mut StageGraph, gpu: Gpu) {
    let most = (gpu.buffers as usize).saturating_sub(Gpu::OTHER_BUFFERS);
    for mut group in std::mem::take(&mut graph.groups) {
        for mut stage in std::mem::take(&mut group.stages) {
            if operands(&stage.body) > most {
                // The new stages may read this group's earlier ones, so those go first.
                let earlier = std::mem::take(&mut group.stages);
                earlier.into_iter().for_each(|earlier| graph.add_group(earlier));
                let mut body = stage.body.clone();
                split(graph, &group.name, &stage, &mut body, most);
                stage.body = body;
            }
            group.stages.push(stage);
        }
        graph.groups.push(group);
    }
}

fn operands(expr: &Expr) -> usize {
    BTreeSet::from_iter(expr.reads().into_iter().map(|read| read.tensor)).len()
}

fn split(graph: &mut StageGraph, name: &str, stage: &Stage, expr: &mut Expr, most: usize) {
    if operands(expr) <= most {
        return;
    }
    expr.children_mut().for_each(|child| split(graph, name, stage, child, most));
    while operands(expr) > most {
        let can_move = |child: &&mut Expr| {
            operands(child) > 1 && !child.reads_from(stage.output) && !uses_outer_value(child)
        };
        let Some(child) = expr.children_mut().filter(can_move).max_by_key(|it| operands(it)) else {
            return;
        };
        *child = graph.tabulate(format!("{name}.part"), child.clone(), &stage.axes);
    }
}

/// Whether it uses the value of a `Let` that is around it.
fn uses_outer_value(expr: &Expr) -> bool {
    match expr {
        Expr::Bound(_) => true,
        Expr::Let(value, _) => uses_outer_value(value),
        _ => expr.children().any(uses_outer_value),
    }
}
