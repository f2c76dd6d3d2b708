//! When tuning must stop: at the end of its budget, on request, or on an error.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tunesmith_compile::Error;

/// When work must end: at a given time, if any, or as soon as `stop` is set.
#[derive(Clone, Copy)]
pub struct Deadline<'a> {
    pub at: Option<Instant>,
    pub stop: &'a AtomicBool,
}

impl Deadline<'_> {
    /// Zero once the stop flag is set.
    pub fn time_left(&self) -> Duration {
        match self.at {
            _ if self.stop.load(Ordering::Relaxed) => Duration::ZERO,
            Some(at) => at.saturating_duration_since(Instant::now()),
            None => Duration::MAX,
        }
    }

    pub fn check(&self) -> Result<(), Halt> {
        if self.time_left().is_zero() { Err(Halt::Deadline) } else { Ok(()) }
    }
}

/// Why tuning cannot go on.
pub enum Halt {
    /// The time is up, or the stop flag is set.
    Deadline,
    Error(Error),
}

impl<E: Into<Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

/// Turns a halt at the deadline into `None`, since running out of time is not an error.
pub fn until_deadline<T>(result: Result<T, Halt>) -> Result<Option<T>, Error> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(Halt::Deadline) => Ok(None),
        Err(Halt::Error(error)) => Err(error),
    }
}
