//! ONNX import and the model zoo.
//!
//! A [`Model`] is a decoded file. It is imported a [`Segment`] at a time, for the shapes at hand: each
//! operator becomes index expressions, after which nothing knows the operator's name.
//!
//! Internal to Tunesmith: only the `tunesmith` crate's API is stable.

mod axes;
mod bodies;
mod builder;
mod chunking;
mod control;
mod draft;
mod element;
mod error;
mod flow;
mod growth;
mod import;
mod impostors;
mod inputs;
mod lists;
mod literals;
mod log_softmax;
mod model;
mod op_call;
mod ops;
mod order;
mod proto;
mod resolve;
mod scan;
mod segment;
mod stacking;
mod tensors;
#[cfg(test)]
mod tests;
mod upgrade;
mod values;
pub mod zoo;

pub use element::Element;
pub use error::Error;
pub use flow::Engine;
pub use growth::holds_between;
pub use inputs::{Dim, Shapes, Signature};
pub use model::Model;
pub use segment::{Imported, Request, Segment};
pub use values::{Array, Item, Value};
