//! The names that the user knows tensors and nodes by.
//!
//! Tasks have canonical names, so that like nodes share code and records. Schedules and layouts
//! that users write, and all that is shown to them, use the model's names instead.

mod model;
mod task;

pub use self::model::{ModelNames, labels};
pub use self::task::TaskNames;
