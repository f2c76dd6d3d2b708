//! The unit that is scheduled, tuned and stored.

use serde::{Deserialize, Serialize};

use crate::{Func, Layout, TensorId};

/// An operator together with the layouts in which it meets its neighbours.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Task {
    /// Normalized: no stage has more than one reduction.
    pub func: Func,
    /// One for each tensor. Those of arguments and outputs are fixed; a schedule may change the rest.
    pub layouts: Vec<Layout>,
    /// The layouts that the user allows some tensors while the operator works on them. An argument
    /// or an output is converted if the chosen one is not its own.
    pub candidates: Vec<(TensorId, Vec<Layout>)>,
}

impl Task {
    pub fn row_major(func: Func) -> Self {
        let layouts = func.tensors.iter().map(|t| Layout::row_major(t.shape.len())).collect();
        Self { func, layouts, candidates: Vec::new() }
    }
}
