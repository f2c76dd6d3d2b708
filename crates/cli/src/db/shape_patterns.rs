//! Decides whether a stored task may be one of a model's, at any size.
//!
//! A task's text changes with the size in more than its numbers: an axis of extent 1 loses its
//! index, and large tensors are fused differently. So only the shapes of tensors are compared.
//!
//! ```text
//! a tensor at 1x16x384 and at 4x128x384    =>    ?x?x384
//! ```

use std::collections::{HashMap, HashSet};

use tunesmith_graph::Optimized;
use tunesmith_ir::{Func, Role, Shape, Size, language};

/// The extent of each axis, or `None` if it changes with the model's sizes.
type Pattern = Vec<Option<i64>>;

/// The shapes that a model's tensors can have.
pub struct ShapePatterns {
    /// Those of the tensors that are known at load.
    weights: HashSet<Pattern>,
    /// Those of the tensors that a call passes or computes.
    others: HashSet<Pattern>,
}

impl ShapePatterns {
    /// Compares the tensors of one model's graphs at several sizes, name by name.
    pub fn new(graphs: Vec<Optimized>) -> Self {
        let mut by_tensor = HashMap::new();
        for Optimized { graph, names } in &graphs {
            let nodes = graph.nodes.iter().zip(names);
            for (tensor, name) in
                nodes.flat_map(|(node, names)| node.func.tensors.iter().zip(names))
            {
                let pattern: &mut Pattern = by_tensor
                    .entry((name, tensor.shape.len(), tensor.role == Role::Constant))
                    .or_insert_with(|| tensor.shape.typical().into_iter().map(Some).collect());
                for (known, size) in pattern.iter_mut().zip(tensor.shape.typical()) {
                    known.take_if(|known| *known != size);
                }
            }
        }
        let of_kind = |wanted: bool| {
            let tensors = by_tensor.iter().filter(|((.., is_weight), _)| *is_weight == wanted);
            tensors.map(|(_, pattern)| pattern.clone()).collect()
        };
        Self { weights: of_kind(true), others: of_kind(false) }
    }

    /// False only if the task with this expression is plainly another model's.
    pub fn may_have(&self, expression: &str) -> bool {
        let Ok(func) = language::parse(expression) else { return true };
        match largest_reduced_weight(&func) {
            Some(shape) => fits(&self.weights, shape),
            // Another fusion may show tensors that no guess had, so one known tensor is enough.
            None => func
                .tensors
                .iter()
                .any(|tensor| tensor.role != Role::Constant && fits(&self.others, &tensor.shape)),
        }
    }
}

/// The shape of the largest weight that a reduction reads. Weights outside reductions do not count,
/// since a winner also serves tasks with another epilogue.
fn largest_reduced_weight(func: &Func) -> Option<&[Size]> {
    let reductions = func.stages.iter().filter_map(|stage| stage.body.reduction());
    let read = reductions.flat_map(|(.., term)| term.reads()).map(|read| func.tensor(read.tensor));
    let weights = read.filter(|tensor| tensor.role == Role::Constant && tensor.elements() != 1);
    Some(&weights.max_by_key(|tensor| tensor.elements().typical())?.shape)
}

fn fits(patterns: &HashSet<Pattern>, shape: &[Size]) -> bool {
    patterns.iter().any(|pattern| {
        pattern.len() == shape.len()
            && pattern
                .iter()
                .zip(shape)
                .all(|(known, &size)| known.is_none_or(|known| size == known))
    })
}
