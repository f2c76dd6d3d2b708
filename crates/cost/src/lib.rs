//! Predicts which of two schedules is the faster: [`Features`] of their loop nests, and a
//! [`Ranker`] that learns from measurements.
//!
//! Internal to Tunesmith: only the `tunesmith` crate's API is stable.

mod bins;
mod features;
mod footprint;
pub mod gpu;
mod summary;
mod trees;

pub use features::Features;
pub use gpu::access_width;
pub use summary::usual_stride;
pub use trees::{Example, Ranker};
