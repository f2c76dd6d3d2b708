//! Runs a model: a [`Session`] keeps its plans and packed weights, and binds them to each call's
//! shapes. [`export`] writes a plan as a library instead.
//!
//! Internal to Tunesmith: only what the `tunesmith` crate exports is stable.

mod arguments;
mod constants;
mod control;
mod executable;
mod export;
mod loop_limit;
mod open_executable;
mod output_buffer;
mod overrides;
mod plans;
mod roofline;
mod runner;
mod session;
mod state;
mod timing;
mod weight_cache;
pub mod whole_model;

pub use executable::{Executable, NodeProfile};
pub use export::{ExportOptions, ExportReport, export};
pub use loop_limit::LoopLimit;
pub use open_executable::{Detail, OpenExecutable};
pub use roofline::{Demand, Roofline};
pub use runner::Runner;
pub use session::Session;
pub use state::ExposedState;
pub use timing::{CallTimer, Timeline, median};
pub use weight_cache::WeightCache;
