//! Predicts which of two schedules is the faster: [`Features`] of their loop nests, a [`Prior`]
//! that needs no measurement, and models that learn from measurements.
//!
//! Internal to Tunesmith: only the `tunesmith` crate's API is stable.

mod analysis;
mod bins;
mod correction;
mod features;
mod footprint;
mod gpu;
mod gru;
mod handover;
mod hierarchy;
mod layers;
mod loss;
mod nest_features;
mod prior;
mod probe;
mod relation;
pub mod reuse;
mod stride;
mod summary;
mod tournament;
mod trees;

pub use correction::{Correction, Scope, Timed};
pub use features::{Features, Representation, cycles};
pub use gpu::access_width;
pub use gru::TreeGru;
pub use hierarchy::Hierarchy;
pub use loss::{Example, Loss};
pub use nest_features::NestFeatures;
pub use prior::Prior;
pub use stride::usual_stride;
pub use summary::{SHORT_STRIDE, least_cycles, tile_cycles};
pub use tournament::Tournament;
pub use trees::{BoostingParams, Ranker};
