//! The unit that is scheduled, tuned and stored.

use serde::{Deserialize, Serialize};

use crate::{Func, Layout, Size, TensorId};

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
    /// The arguments and outputs that lie inside larger arrays. They are no part of the key, since
    /// they change only strides, and a schedule is chosen without them.
    pub embeddings: Vec<Embedding>,
}

/// Says that a row-major tensor is a range of a larger row-major array, which is longer on one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Embedding {
    /// The tensor's position among the arguments and then the outputs. Unlike a [`TensorId`], it
    /// survives the rewrites of a schedule.
    pub port: usize,
    pub axis: usize,
    /// How many positions the array has on that axis before the tensor's, and after them.
    pub before: Size,
    pub after: Size,
}

impl Embedding {
    pub fn tensor(&self, func: &Func) -> TensorId {
        let mut ports = func.arguments().chain(func.outputs.iter().copied());
        ports.nth(self.port).expect("an embedding is of an argument or an output")
    }

    /// The shape of the larger array.
    pub fn outer_shape(&self, func: &Func) -> Vec<Size> {
        let mut shape = func.tensor(self.tensor(func)).shape.clone();
        shape[self.axis] += self.before + self.after;
        shape
    }
}

impl Task {
    pub fn row_major(func: Func) -> Self {
        let layouts = func.tensors.iter().map(|t| Layout::row_major(t.shape.len())).collect();
        Self { func, layouts, candidates: Vec::new(), embeddings: Vec::new() }
    }

    /// Whether its kernels need any size from the call.
    pub fn is_open(&self) -> bool {
        self.func.is_open() || !self.embeddings.is_empty()
    }
}
