//! Runs generated code: executable memory, buffers, the thread pool, GPU drivers, and the plan that
//! ties them together. It knows nothing of how the code was made or chosen.
//!
//! Internal to Tunesmith: only the `tunesmith` crate's API is stable.

#![allow(unsafe_code, reason = "this crate is its home")]

pub mod cc;
mod code;
mod device;
mod host;
mod memory;
pub mod os;
mod plan;
mod pool;

pub use code::Code;
pub use host::Host;
pub use memory::{Guard, Memory};
pub use plan::{Call, Place, Plan, Port, Progress, RunError, Workspace, step};
pub use pool::{MAX_THREADS, Pool, StealCounts};

/// Lists and opens GPUs, compiles for them, and times plans on them.
pub mod gpu {
    pub use crate::device::{Allocation, BuildError, Device, Module, Result, TAKEN};
    pub use crate::device::{hold_if_exclusive, list, nvrtc};
    pub use crate::plan::{Buffer, Stopwatch};
}
