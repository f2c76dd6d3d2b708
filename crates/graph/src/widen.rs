//! Widens masks to 32 bits in a stage of their own. A vector lane can load neither a bool nor an
//! `i64`, so a stage that read the mask directly could not be vectorized.
//!
//! ```text
//! before   Y[h, i, j] = select(M[i, j], sum[d](Q[h, i, d] * K[h, j, d]), -inf)
//!
//! after    T[i, j] = i32(M[i, j])
//!          Y[h, i, j] = select(bool(T[i, j]), sum[d](Q[h, i, d] * K[h, j, d]), -inf)
//! ```

use tunesmith_ir::{Axis, DType, Expr, TensorId, Var};

use crate::expr::{is_pointwise, points, variables};
use crate::stage_graph::StageGraph;

pub fn widen_masks(graph: &mut StageGraph) {
    for mut group in std::mem::take(&mut graph.groups) {
        let computed: Vec<_> = group.stages.iter().map(|stage| stage.output).collect();
        for stage in &mut group.stages {
            if graph.tensor(stage.output).dtype == DType::F32 && !graph.is_constant(stage.output) {
                let rank = graph.tensor(stage.output).shape.len();
                let summed = stage.body.reduction().map_or(&[][..], |(_, vars, _)| vars);
                let work = points(&stage.axes, (0..rank).map(Var).chain(summed.iter().copied()));
                let owner = Owner { name: &group.name, computed: &computed };
                widen_within(graph, owner, &mut stage.body, &stage.axes, work);
            }
        }
        graph.groups.push(group);
    }
}

/// The group that a mask is moved out of.
#[derive(Clone, Copy)]
struct Owner<'a> {
    name: &'a str,
    /// The tensors that the group computes. The mask will run before it, so cannot read these.
    computed: &'a [TensorId],
}

/// `work` is the number of points in the stage. A mask with as many points gains nothing by moving.
fn widen_within(graph: &mut StageGraph, owner: Owner, expr: &mut Expr, axes: &[Axis], work: i64) {
    let is_wide = |dtype: DType| matches!(dtype.wide(), DType::F32 | DType::I32);
    let reads = expr.reads();
    let are_narrow = reads.iter().all(|read| !is_wide(graph.tensor(read.tensor).dtype));
    let is_mask = are_narrow
        && !reads.is_empty()
        && reads.iter().all(|read| !owner.computed.contains(&read.tensor))
        && is_pointwise(expr)
        && !expr.any(&|node| matches!(node, Expr::Bound(_)));
    let name = || format!("{}.mask", owner.name);
    match expr.dtype(&graph.tensors) {
        _ if matches!(expr, Expr::Lookup(..)) => {}
        DType::F32 if is_mask && (2..work).contains(&points(axes, variables(expr))) => {
            *expr = graph.tabulate(name(), expr.clone(), axes);
        }
        DType::Bool if is_mask && (2..work).contains(&points(axes, variables(expr))) => {
            let widened = Expr::Cast(DType::I32, expr.clone().into());
            *expr = Expr::Cast(DType::Bool, graph.tabulate(name(), widened, axes).into());
        }
        _ => expr.children_mut().for_each(|child| widen_within(graph, owner, child, axes, work)),
    }
}
