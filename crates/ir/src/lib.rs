//! Tunesmith's intermediate representations, their text forms and verifiers, and the interpreter
//! that defines what an expression means.
//!
//! Internal to Tunesmith: only the `tunesmith` crate's API is stable.

pub mod einsum;
mod expr;
mod flops;
mod func;
mod graph;
mod index;
pub mod interpret;
pub mod language;
mod layout;
pub mod loops;
mod numerics;
pub mod outline;
mod print;
mod target;
mod task;
mod tensor;
mod transform;
mod verify;

pub use expr::{BinaryOp, Expr, HalfFloat, Read, ReduceOp, UnaryOp};
pub use func::{Axis, Func, Role, Stage, TensorDecl, TensorId};
pub use graph::{Graph, Node, Value, ValueId};
pub use index::{Atom, Index, Interval, Var};
pub use interpret::Number;
pub use layout::{Layout, Piece};
pub use numerics::Numerics;
pub use target::{Api, Caches, Gpu, Isa, Target};
pub use task::Task;
pub use tensor::{DType, Data, Scalar, Tensor};
pub use transform::InlineError;
pub use verify::VerifyError;
