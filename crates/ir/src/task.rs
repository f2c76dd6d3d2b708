//! The unit that is scheduled, tuned and stored.

use serde::{Deserialize, Serialize};

use crate::{Func, Layout, TensorId};

/// An operator, together with the memory layouts of its tensors.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Task {
    /// The operator, normalized so that no stage has more than one reduction.
    pub func: Func,
    /// The layout of each tensor. Those of arguments and outputs are fixed, and a schedule may
    /// change the rest.
    pub layouts: Vec<Layout>,
    /// For some tensors, the layouts that the user lets the tuner choose from. An argument or
    /// output is converted if the chosen layout differs from its entry in `layouts`.
    pub candidates: Vec<(TensorId, Vec<Layout>)>,
}

impl Task {
    pub fn row_major(func: Func) -> Self {
        let layouts = func.tensors.iter().map(|t| Layout::row_major(t.shape.len())).collect();
        Self { func, layouts, candidates: Vec::new() }
    }
}
