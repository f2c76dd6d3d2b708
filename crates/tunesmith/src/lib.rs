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

pub mod formula;

pub use tunesmith_cli::{Stage, show};
pub use tunesmith_compile::{
    DType, Dim, Element, Error, Keys, Model, Options, Origin, Precision, Result, Schedules, Target,
    Tensor, TensorInfo, TensorView, Tensors, Value, zoo,
};
pub use tunesmith_engine::{ExportOptions, ExportReport, NodeProfile, Session, export};
pub use tunesmith_tuner::{
    CostModel, Event, FailureCause, LayerReport, Progress, Search, SizeReport, TuneOptions,
    TuneReport, search, serve, tune,
};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct RustPage;
