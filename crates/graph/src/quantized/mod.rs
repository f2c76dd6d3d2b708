//! Keeps quantized values narrow. A model spells its integer arithmetic as floats between
//! conversions, and these passes take the conversions out again.
//!
//! ```text
//! before   A[i, k] = f32(X[i, k] - 3) * S[]                  X is u8, and W is i8
//!          B[k, j] = f32(W[k, j]) * T[j]
//!          Y[i, j] = sum[k](A[i, k] * B[k, j])
//!
//! after    C[j] = sum[k](W[k, j])                            at load
//!          Y[i, j] = f32(sum[k](X[i, k] * W[k, j]) - 3 * C[j]) * (S[] * T[j])
//! ```

mod affine;
mod pools;
mod precision;
mod products;
mod requantize;
mod widening;

use std::collections::HashMap;

use tunesmith_ir::{DType, Expr, Stage, Target, TensorId};

pub use self::requantize::fold_requantization;
pub use self::widening::is_large_and_narrow;
use crate::expr::is_pointwise;
use crate::stage_graph::{Group, StageGraph};

/// The pointwise stages so far, by the tensors that they define.
type Definitions = HashMap<TensorId, Stage>;

pub fn keep_narrow(graph: &mut StageGraph, target: &Target, to_bf16: bool) {
    let stages = || graph.groups.iter().flat_map(|group| &group.stages);
    let narrows = |node: &Expr| matches!(node, Expr::Cast(dtype, _) if dtype.is_narrow());
    if !to_bf16
        && !graph.tensors.iter().any(|tensor| tensor.dtype.is_narrow())
        && !stages().any(|stage| stage.body.any(&narrows))
    {
        return;
    }
    let (mut definitions, mut copies) = (Definitions::new(), products::Copies::new());
    let mut widenings = widening::Widenings::default();
    for Group { name, operator, stages } in std::mem::take(&mut graph.groups) {
        let mut kept = Group { name, operator, stages: Vec::new() };
        for mut stage in stages {
            let before = graph.groups.len();
            drop_needless_casts(graph, &mut stage.body);
            if !graph.is_constant(stage.output) {
                products::make_integer(graph, &mut stage, &definitions, &mut copies, target);
                pools::make_integer(graph, &mut stage, &definitions);
                widenings.inline_into(graph, &mut stage, &definitions);
                if to_bf16 {
                    precision::round_operands(graph, &mut stage, &mut copies, target);
                }
            }
            store_narrow(graph, &stage);
            if is_pointwise(&stage.body) {
                definitions.insert(stage.output, stage.clone());
                widenings.note(graph, &stage);
            }
            // The stages that were just added may read this group's earlier ones.
            if graph.groups.len() > before && !kept.stages.is_empty() {
                let (name, operator) = (format!("{}.operands", kept.name), kept.operator.clone());
                let stages = std::mem::take(&mut kept.stages);
                graph.groups.insert(before, Group { name, operator, stages });
            }
            kept.stages.push(stage);
        }
        graph.groups.push(kept);
    }
}

fn drop_needless_casts(graph: &StageGraph, body: &mut Expr) {
    body.rewrite(&mut |node| {
        if let Expr::Cast(dtype, operand) = node
            && dtype.is_narrow()
            && operand.storage(&graph.tensors) == *dtype
        {
            *node = Expr::clone(operand);
        }
    });
}

/// Gives a stage the narrow type that its values have. Activations need whole bytes, and those of
/// floats stay wide, since their readers would only widen them again.
fn store_narrow(graph: &mut StageGraph, stage: &Stage) {
    let storage = stage.body.storage(&graph.tensors);
    if graph.outputs.contains(&stage.output) || !storage.is_narrow() {
        return;
    }
    if graph.is_constant(stage.output) {
        graph.tensors[stage.output.0].dtype = storage;
    } else if storage.wide() == DType::I32 {
        graph.tensors[stage.output.0].dtype = storage.in_bytes();
    }
}
