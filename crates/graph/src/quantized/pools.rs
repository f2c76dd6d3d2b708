//! Takes the maximum of quantized values before they are dequantized, which a positive scale allows.
//!
//! ```text
//! max[r](f32(X[i + r] - Z[]) * S[])    =>    f32(max[r](X[i + r]) - Z[]) * S[]
//! ```

use tunesmith_ir::{DType, Expr, Index, Read, ReduceOp, Scalar, Size, Stage, Var};

use super::Definitions;
use super::affine::Affine;
use crate::stage_graph::StageGraph;

pub fn make_integer(graph: &StageGraph, stage: &mut Stage, definitions: &Definitions) {
    let Some((ReduceOp::Max, vars, term)) = stage.body.reduction() else { return };
    let Some(found) = Affine::find(graph, term, &stage.axes, definitions) else { return };
    let (ranges, shape) = (stage.ranges(), &graph.tensor(found.read.tensor).shape);
    // Minus infinity has no integer, so every window must have an element inside.
    let meets = |(at, &extent): (&Index, &Size)| {
        let (taps, start) = at.partition(|var| vars.contains(&var));
        let ([first, last], [near, far]) = (start.span(&ranges), taps.span(&ranges));
        let is_dense = matches!(taps.terms(), [(_, 1)]);
        at.is_below(extent, &ranges)
            || (is_dense && (first + far).least() >= 0 && (last + near + 1).is_at_most(extent))
    };
    let is_padded =
        found.fill == Some(f64::NEG_INFINITY) && found.read.subscripts.iter().zip(shape).all(meets);
    let scale = found.scale.as_ref().and_then(|scale| graph.uniform(scale)?.as_float());
    if scale.is_some_and(|scale| scale.is_normal() && scale > 0.0)
        && graph.tensor(found.read.tensor).dtype == found.dtype
        && found.is_uniform(graph, vars, &ranges)
        && (found.fill.is_none() || is_padded)
    {
        let fill: Option<Scalar> = is_padded.then(|| ReduceOp::Max.identity(DType::I32));
        let term = Expr::Read(Read { fill, ..found.read.clone() });
        let vars: Vec<Var> = vars.to_vec();
        stage.body.replace_reduction(found.applied_to(Expr::Reduce(
            ReduceOp::Max,
            vars,
            term.into(),
        )));
    }
}
