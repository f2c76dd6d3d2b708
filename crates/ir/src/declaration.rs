//! The declaration of a tensor in a [`Func`](crate::Func), and the id that refers to it.

use serde::{Deserialize, Serialize};

use crate::{DType, Shape, Size};

/// A position in [`Func::tensors`](crate::Func::tensors).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TensorId(pub usize);

/// Where a tensor's elements come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Role {
    /// An argument that may differ on every call.
    Input,
    /// An argument known at load, which may be repacked then.
    Constant,
    /// Defined by a stage.
    Computed,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TensorDecl {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<Size>,
    pub role: Role,
}

impl TensorDecl {
    pub fn elements(&self) -> Size {
        self.shape.elements()
    }
}
