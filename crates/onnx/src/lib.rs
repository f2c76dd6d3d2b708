//! ONNX import and the model zoo.
//!
//! A [`Model`] is a decoded file. Importing it for given input [`Shapes`] turns each operator into
//! index expressions, after which nothing knows the operator's name.
//!
//! Internal to Tunesmith: only the `tunesmith` crate's API is stable.

mod axes;
mod builder;
mod call;
mod error;
mod import;
mod inputs;
mod model;
mod ops;
mod order;
mod proto;
mod tensors;
#[cfg(test)]
mod tests;
pub mod zoo;

pub use error::Error;
pub use inputs::{Dim, Input, Shapes};
pub use model::Model;
