//! The tuning database: every trial and every checked winner, in one SQLite file.
//! `docs/database.md` gives the format.
//!
//! Internal to Tunesmith: only the `tunesmith` crate's API is stable.

mod database;
mod error;
mod format;
mod open;
mod records;

pub use database::Database;
pub use error::{Cause, Error};
pub use records::{Configuration, Key, TaskText, Trial, Winner};
