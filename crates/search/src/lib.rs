//! Decides what to measure: a [`Searcher`] proposes one task's schedules, and a [`Budget`] shares
//! the time among tasks. The caller does the measuring and tells them the results.
//!
//! Internal to Tunesmith: only the `tunesmith` crate's API is stable.

mod anneal;
mod batch;
mod budget;
mod diversity;
mod genetic;
mod history;
mod learners;
mod model;
mod moves;
mod point;
mod problem;
mod sampler;
mod score_cache;
mod searcher;
mod variants;

pub use budget::{Budget, Workload};
pub use history::Observation;
pub use learners::{Acquisition, Learner, Trees};
pub use model::LearnedModel;
pub use point::Point;
pub use problem::{Config, Problem};
pub use searcher::{Searcher, Strategy};
pub use variants::{VariantRanker, variants_around};
