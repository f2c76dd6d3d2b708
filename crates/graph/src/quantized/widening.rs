//! Widens narrow values in the stages that read them, so that their wide form is never stored.
//!
//! ```text
//! before   load:  V[k, j] = f32(W[k, j] - 8) * S[k / 32, j]
//!          run:   Y[i, j] = sum[k](X[i, k] * V[k, j])
//!
//! after    run:   Y[i, j] = sum[k](X[i, k] * (f32(W[k, j] - 8) * S[k / 32, j]))
//! ```

use std::collections::HashSet;

use tunesmith_ir::{Axis, Expr, Index, Read, Stage, TensorId, Var};

use super::Definitions;
use super::affine::Affine;
use crate::expr::is_pointwise;
use crate::stage_graph::StageGraph;

/// A smaller constant may as well be widened once, at load.
pub const LARGE_ELEMENTS: i64 = 1 << 14;

/// Whether a tensor is one whose widening must not be hoisted.
pub fn is_large_and_narrow(graph: &StageGraph, tensor: TensorId) -> bool {
    let declared = graph.tensor(tensor);
    declared.dtype.is_narrow() && declared.elements().typical() >= LARGE_ELEMENTS
}

/// The wide tensors that only dequantize a narrow one, or that rearrange such a constant.
#[derive(Default)]
pub struct Widenings(HashSet<TensorId>);

impl Widenings {
    pub fn note(&mut self, graph: &StageGraph, stage: &Stage) {
        let is_constant = graph.is_constant(stage.output);
        let widens = match (&stage.body, Affine::of(graph, &stage.body)) {
            (_, Some(found)) => !is_constant || is_large_and_narrow(graph, found.read.tensor),
            (Expr::Read(read), None) => is_constant && self.0.contains(&read.tensor),
            _ => false,
        };
        if widens && !graph.tensor(stage.output).dtype.is_narrow() {
            self.0.insert(stage.output);
        }
    }

    /// Inlines weights into any stage, and activations into one that reads each element once.
    pub fn inline_into(
        &self,
        graph: &mut StageGraph,
        stage: &mut Stage,
        definitions: &Definitions,
    ) {
        let mut tried = HashSet::new();
        loop {
            let is_wanted = |id: &TensorId| {
                self.0.contains(id) && (graph.is_constant(*id) || is_pointwise(&stage.body))
            };
            let mut read = stage.body.reads().into_iter().map(|read| read.tensor);
            let Some(tensor) = read.find(|id| is_wanted(id) && tried.insert(*id)) else { break };
            if let Some(inlined) = graph.inline(&definitions[&tensor], stage) {
                *stage = inlined;
            }
        }
        arrange_nibbles(graph, stage);
    }
}

/// A sum takes 4-bit weights a word at a time, so their last axis must be the one that it runs
/// along. Other 4-bit constants, such as zero points, get a byte for each element.
fn arrange_nibbles(graph: &mut StageGraph, stage: &mut Stage) {
    let Some((op, vars, term)) = stage.body.reduction() else { return };
    let (vars, mut term) = (vars.to_vec(), term.clone());
    term.rewrite(&mut |node| {
        let Expr::Read(Read { tensor, subscripts, .. }) = node else { return };
        let declared = graph.tensor(*tensor).clone();
        if declared.dtype.bits() != 4 || !graph.is_constant(*tensor) {
            return;
        }
        let is_along = |at: &Index| at.as_var().is_some_and(|var| vars.contains(&var));
        let longest = (0..subscripts.len()).filter(|&axis| is_along(&subscripts[axis]));
        match longest.max_by_key(|&axis| declared.shape[axis].typical()) {
            Some(axis) if declared.shape[axis].div_exact(8).is_some() => {
                if axis + 1 == subscripts.len() {
                    return;
                }
                let mut axes = Axis::of_shape(&declared.shape);
                let mut source = Vec::from_iter((0..axes.len()).map(|at| Index::from(Var(at))));
                axes[axis..].rotate_left(1);
                subscripts[axis..].rotate_left(1);
                source[axis..].rotate_right(1);
                let (name, body) =
                    (format!("{}.transposed", declared.name), Expr::read(*tensor, source));
                *tensor = graph.define_as(name, axes.len(), axes, body, declared.dtype);
            }
            _ => {
                let dtype = declared.dtype.in_bytes();
                *tensor =
                    graph.define_like(*tensor, dtype.name(), graph.whole_read(*tensor), dtype);
            }
        }
    });
    if stage.body.reduction().is_some_and(|(.., old)| *old != term) {
        stage.body.replace_reduction(Expr::Reduce(op, vars, term.into()));
    }
}
