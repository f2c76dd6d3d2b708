//! The errors of reading and importing a model, and the macros that return them.

use std::fmt::Display;
use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The model, or a shape given for it, is malformed or unsupported. The text names the place
    /// and the cause; the caller adds the model's name.
    #[error("{0}")]
    Refused(String),
    #[error("cannot read {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    /// A node needs elements that are not known yet, which ends a segment.
    #[error("a shape depends on data")]
    Undecided,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// Puts the part of the model in which a refusal arose in front of its message.
    pub(crate) fn within(self, place: impl Display) -> Self {
        match self {
            Self::Refused(cause) => Self::Refused(format!("{place}: {cause}")),
            other => other,
        }
    }
}

/// Returns [`Error::Refused`] from the calling function, with a formatted message.
#[macro_export]
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::Error::Refused(format!($($message)*)))
    };
}

/// Refuses unless the condition holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            $crate::refuse!($($message)*);
        }
    };
}

pub(crate) use {refuse, require};
