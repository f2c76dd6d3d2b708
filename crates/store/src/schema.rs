//! The migrations that define the database's tables, and the format number that they lead to.

/// Migration `n` turns format `n` into format `n + 1`; an empty file has format 0. Never change a
/// migration that has been released: add another.
pub const MIGRATIONS: &[&str] = &[include_str!("migrations/1.sql")];

/// The format that this release writes.
pub const VERSION: i64 = MIGRATIONS.len() as i64;
