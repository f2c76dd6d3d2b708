//! Rounds the operands of `f32` products to `bf16`, where the user has allowed it. Sums stay `f32`.

use tunesmith_ir::{BinaryOp, DType, Expr, Gpu, Read, ReduceOp, Scalar, Shape, Stage, Target, Var};

use super::products::Copies;
use super::widening::LARGE_ELEMENTS;
use crate::stage_graph::StageGraph;

/// Rounding an operand takes a pass over it, so at least this many outputs must use each element.
const MIN_REUSE: i64 = 16;

/// With the instructions for it, both operands are rounded. Without them only a large matrix of
/// weights is, which halves the memory that it streams from.
pub fn round_operands(
    graph: &mut StageGraph,
    stage: &mut Stage,
    copies: &mut Copies,
    target: &Target,
) {
    let Some((ReduceOp::Sum, vars, Expr::Binary(BinaryOp::Mul, a, b))) = stage.body.reduction()
    else {
        return;
    };
    let (Expr::Read(a), Expr::Read(b)) = (&**a, &**b) else { return };
    let is_float = |read: &&Read| {
        matches!(graph.tensor(read.tensor).dtype, DType::F32 | DType::Bf16)
            && read.fill.is_none_or(|fill| fill == Scalar::F32(0.0))
    };
    let Some(weights) = [a, b].into_iter().position(|read| graph.is_constant(read.tensor)) else {
        return;
    };
    if ![a, b].iter().all(is_float) || stage.has_lookup() {
        return;
    }
    let (data, shape) = ([a, b][1 - weights], &graph.tensor(stage.output).shape);
    let sharing =
        (0..shape.len()).filter(|&axis| !data.subscripts.iter().any(|at| at.uses(Var(axis))));
    let reuse: i64 = sharing.map(|axis| shape[axis].typical()).product();
    let has_tensor_cores = target.isa.gpu().is_some_and(Gpu::has_bf16_and_tf32);
    let has_dot = (target.extensions.bf16 || has_tensor_cores) && reuse >= MIN_REUSE;
    let is_large =
        graph.tensor([a, b][weights].tensor).shape.elements().typical() >= LARGE_ELEMENTS;
    if !(has_dot || is_large && vars.len() == 1) {
        return;
    }
    let mut reads = [a.clone(), b.clone()];
    for (position, read) in reads.iter_mut().enumerate() {
        let source = read.tensor;
        if (has_dot || position == weights) && graph.tensor(source).dtype == DType::F32 {
            read.tensor = *copies.entry((source, DType::Bf16)).or_insert_with(|| {
                let body = Expr::Cast(DType::Bf16, graph.whole_read(source).into());
                graph.define_like(source, "bf16", body, DType::Bf16)
            });
        }
    }
    let ([a, b], vars) = (reads.map(Expr::Read), vars.to_vec());
    stage.body.replace_reduction(Expr::Reduce(ReduceOp::Sum, vars, (a * b).into()));
}
