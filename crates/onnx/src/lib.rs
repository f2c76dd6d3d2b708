//! ONNX import and the model zoo.
//!
//! A [`Model`] is a decoded file, whose graph and subgraphs are its [`Bodies`]. A [`Request`]
//! imports one [`Segment`] of a body for given shapes: each operator becomes index expressions,
//! after which nothing knows the operator's name. The dimensions that a tensor's [`Openness`]
//! labels stay symbols, so the segment serves a whole [`Domain`] of requests.
//!
//! This crate runs no model. A segment's [`Obstacle`] describes the node that ends it, such as a
//! host routine or a loop whose shapes change, and the engine runs that node.
//!
//! Internal to Tunesmith: only the `tunesmith` crate's API is stable.

mod attributes;
mod axes;
mod bodies;
mod builder;
mod control;
mod domain;
mod draft;
mod element;
mod error;
mod expand;
mod file;
mod foreign_formats;
mod import;
mod inputs;
mod lists;
mod literals;
mod log_softmax;
mod metadata;
mod model;
mod op_call;
mod openness;
mod ops;
mod order;
pub mod proto;
mod request;
mod resolve;
mod sample_shapes;
mod segment;
mod settle;
mod stft_phase;
mod strings;
mod tensors;
#[cfg(test)]
mod tests;
mod unsupported;
mod upgrade;
mod values;
mod witness;
pub mod zoo;

pub use axes::{axis_position, concat_shape};
pub use bodies::{Bodies, Body, BodyNode, Symbol};
pub use control::{Control, Loop, Scan, ScanAxis, condition_value};
pub use domain::{Domain, Guard, Relation, SymbolPlace, SymbolSource};
pub use element::Element;
pub use error::{Error, Result};
pub use file::BLOCK_BYTES;
pub use inputs::{Dim, Keys, Shapes, Signature};
pub use lists::{ListOperation, check_member_type, concat_axis};
pub use metadata::Metadata;
pub use model::Model;
pub use op_call::HostRoutine;
pub use openness::{Openness, TYPICAL_LENGTH};
pub use request::{NonTensor, Request};
pub use segment::{
    Imported, LiveOut, Obstacle, ResultSource, ResultTensor, RoutineCall, Segment, SymbolValue,
};
pub use strings::Strings;
pub use tensors::check_shape;
pub use values::{Array, LiveTensor, Value};
