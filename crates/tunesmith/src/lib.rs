//! A self-tuning tensor compiler. It takes an ONNX model or an operator written as an index
//! expression, searches for the fastest code for this machine, and runs it.
//!
//! ```
//! use tunesmith::{Model, Options, Session, Tensor, Tensors};
//!
//! let model = Model::from_formula("def f(A: f32[N, 3]) -> Y { Y[i] = sum[k](A[i, k] * A[i, k]) }")?;
//! let mut options = Options::default();
//! options.dims.insert("N".into(), 2);
//! # options.database = None;
//! let session = Session::new(model, &options)?;
//!
//! let a = Tensor::new(&[2, 3], vec![1.0f32, 2.0, 2.0, 0.0, 3.0, 4.0])?;
//! let outputs = session.run(&Tensors::from([("A".into(), a)]))?;
//! assert_eq!(outputs["Y"].elements(), Some(&[9.0f32, 25.0][..]));
//! # Ok::<(), tunesmith::Error>(())
//! ```
//!
//! [`tune`] stores what it finds in the [database](Options::database), where later sessions find it.
//!
//! A [`Model`] can also come from a [file](Model::open), from an [einsum](Model::from_einsum)
//! equation, or from the [`formula`] builder.

#![warn(missing_docs)]

mod arguments;
mod binaries;
mod choose;
#[doc(hidden)]
pub mod cli;
mod constants;
mod device;
mod einsum;
mod error;
mod executable;
mod export;
pub mod formula;
mod growing;
#[doc(hidden)]
pub mod internals;
mod layouts;
mod load;
mod loop_limit;
mod model;
mod names;
mod nearness;
mod nest;
mod options;
mod origin;
mod overrides;
mod pipeline;
mod plans;
mod program;
mod random;
mod recall;
mod records;
mod rehearse;
mod report;
mod roofline;
mod room;
mod runner;
mod schedules;
pub mod search;
mod session;
mod shelf;
mod shipped;
mod show;
mod sides;
mod spelling;
mod stack;
mod targets;
mod tensor;
mod text;
mod tune;
mod weights;
mod worker;
pub mod zoo;

pub use error::{Error, Result};
pub use executable::NodeProfile;
pub use export::{ExportOptions, ExportReport, export};
pub use model::Model;
pub use options::{Options, Target};
pub use origin::Origin;
pub use schedules::Schedules;
pub use session::Session;
pub use show::{Stage, show};
pub use tensor::{DType, Dim, Element, Tensor, TensorInfo, TensorView, Tensors};
pub use tune::{
    CostModel, Event, FailureCause, LayerReport, Progress, Search, TuneOptions, TuneReport, tune,
};
#[doc(inline)]
pub use tunesmith_onnx::Value;
pub use worker::serve;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct RustPage;
