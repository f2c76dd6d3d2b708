//! Tunesmith's intermediate representations, their text forms and verifiers, and the interpreter
//! that defines what an expression means.
//!
//! Internal to Tunesmith: only the `tunesmith` crate's API is stable.

mod declaration;
mod dot;
mod dtype;
pub mod einsum;
mod expr;
mod floats;
mod flops;
mod func;
mod gradient;
mod graph;
mod index;
pub mod interpret;
mod key;
pub mod language;
mod layout;
pub mod loops;
mod narrow_data;
mod number;
mod numerics;
mod operators;
pub mod outline;
mod print;
mod recurrence;
mod scalar;
mod scatter;
mod size;
mod storage;
mod target;
mod task;
mod tensor;
mod transform;
mod verify;

pub use declaration::{Role, TensorDecl, TensorId};
pub use dot::{Dot, Product, WarpDot};
pub use dtype::{DType, HalfFloat};
pub use expr::{Expr, Read};
pub use floats::{FloatSource, Floats};
pub use func::{Axis, Func, Stage};
pub use graph::{Blocks, Graph, Node, Value, ValueId, region};
pub use index::{Atom, Index, Interval, Var};
pub use layout::{Layout, Piece};
pub use narrow_data::NarrowData;
pub use number::Number;
pub use numerics::{MAX_CHAIN, Numerics};
pub use operators::{BinaryOp, ReduceOp, UnaryOp};
pub use recurrence::{CarriedAxis, Recurrence};
pub use scalar::Scalar;
pub use scatter::Scatter;
pub use size::{Factor, OpenSize, Shape, Size, SizeSymbol, sizes};
pub use target::{Api, Caches, Extensions, Gpu, Isa, Target};
pub use task::{Embedding, Task};
pub use tensor::{Data, Tensor};
pub use transform::InlineError;
pub use verify::VerifyError;
