//! Why a database cannot be used.

use std::io;
use std::path::PathBuf;

use rusqlite::ErrorCode;

use crate::schema;

/// A failure, with the path of the database or imported file that it concerns.
#[derive(Debug, thiserror::Error)]
#[error("tuning database {}: {cause}", path.display())]
pub struct Error {
    pub path: PathBuf,
    pub cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("the file is not a Tunesmith database; choose another path")]
    Foreign,
    #[error(
        "the file has format {0} and this release knows formats up to {known}; \
         upgrade Tunesmith or choose another path",
        known = schema::VERSION
    )]
    Newer(i64),
    #[error("the file is damaged ({0}); restore it from a copy, or move it away and tune again")]
    Damaged(String),
    #[error("none of its lines is a record, as `tunesmith db export` writes them (line {0}: {1})")]
    NoRecords(usize, String),
    #[error("the file holds no record")]
    Empty,
    #[error("the disk is full or has failed ({0}); what was saved before is intact")]
    Disk(String),
    #[error("the file or its folder cannot be written to")]
    ReadOnly,
    #[error("another process has kept the file locked for too long")]
    Locked,
    #[error("{0}")]
    Io(io::Error),
    #[error("{0}")]
    Sqlite(String),
}

impl Error {
    /// Whether the file's contents were refused, as opposed to the system failing to reach them.
    pub fn is_refusal(&self) -> bool {
        matches!(
            self.cause,
            Cause::Foreign
                | Cause::Newer(_)
                | Cause::Damaged(_)
                | Cause::NoRecords(..)
                | Cause::Empty
        )
    }
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<rusqlite::Error> for Cause {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::NotADatabase) => Self::Foreign,
            Some(ErrorCode::DatabaseCorrupt) => Self::Damaged(error.to_string()),
            Some(ErrorCode::ReadOnly) => Self::ReadOnly,
            Some(ErrorCode::DatabaseBusy) => Self::Locked,
            Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => Self::Disk(error.to_string()),
            _ => Self::Sqlite(error.to_string()),
        }
    }
}
