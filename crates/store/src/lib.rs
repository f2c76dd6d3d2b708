//! The tuning database: every trial and every checked winner, in one SQLite file.
//! `docs/database.md` gives the format.
//!
//! Internal to Tunesmith: only the `tunesmith` crate's API is stable.

mod database;
mod error;
mod exchange;
mod format;
mod json_lines;
mod maintenance;
mod open;
mod records;
mod schema;

pub use database::Database;
pub use error::{Cause, Error};
pub use exchange::{Record, RecordBody, Tally};
pub use maintenance::{Counts, KeySummary};
pub use records::{Configuration, Key, TaskText, Trial, Winner};
