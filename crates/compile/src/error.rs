//! The error type of the public API.

use std::fmt::Display;

use tunesmith_runtime::gpu::BuildError;

/// A result whose error is, by default, [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something could not be done. The message names the file, the place and the cause.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    refused: bool,
    message: String,
    /// The threads that a GPU's driver allows in a block, if a kernel has more.
    pub(crate) allowed_threads: Option<u32>,
}

impl Error {
    /// Creates an error that blames the caller's input: a model, an array or an option.
    pub fn refused(message: impl Display) -> Self {
        Self { refused: true, message: message.to_string(), allowed_threads: None }
    }

    /// Creates an error that is not the fault of the caller's input.
    pub fn failed(message: impl Display) -> Self {
        Self { refused: false, message: message.to_string(), allowed_threads: None }
    }

    /// Whether the input was at fault. The command line exits with 2 if so, and with 1 if not.
    pub fn is_refusal(&self) -> bool {
        self.refused
    }

    /// Puts `place`, such as a file or a node, before the message, unless it is there already.
    #[must_use]
    pub fn within(self, place: impl Display) -> Self {
        let place = format!("{place}:");
        // A message about a formula begins with its file already.
        if self.message.starts_with(&place) {
            return self;
        }
        Self { message: format!("{place} {}", self.message), ..self }
    }
}

impl From<tunesmith_store::Error> for Error {
    fn from(error: tunesmith_store::Error) -> Self {
        Self { refused: error.is_refusal(), ..Self::failed(error) }
    }
}

impl From<BuildError> for Error {
    fn from(error: BuildError) -> Self {
        match error {
            BuildError::TooManyThreads(most) => {
                Self { allowed_threads: Some(most), ..Self::failed(error) }
            }
            BuildError::Other(message) => Self::failed(message),
        }
    }
}

impl From<tunesmith_onnx::Error> for Error {
    fn from(error: tunesmith_onnx::Error) -> Self {
        Self::refused(error)
    }
}
