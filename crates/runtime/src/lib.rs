//! Runs generated code: executable memory, buffers, the thread pool, GPU drivers, and the plan that
//! ties them together. It knows nothing of how the code was made or chosen.
//!
//! Internal to Tunesmith: only the `tunesmith` crate's API is stable.

#![allow(unsafe_code, reason = "this crate is its home")]

pub mod cc;
mod code;
pub mod gpu;
mod host;
mod memory;
pub mod os;
mod plan;
mod pool;
mod workspace;

pub use code::Code;
pub use host::Host;
pub use memory::{Guard, Memory};
pub use plan::{Call, Place, Plan, Port, RunError};
pub use pool::{Attendance, MOST_THREADS, Pool};
pub use workspace::Workspace;
