//! When tuning must stop: at the end of its budget, on request, or on an error.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tunesmith_compile::Error;

/// When work must end.
#[derive(Clone, Copy)]
pub struct Deadline<'a> {
    pub deadline: Option<Instant>,
    pub stop: &'a AtomicBool,
}

impl Deadline<'_> {
    /// Zero once the stop flag is set.
    pub fn time_left(&self) -> Duration {
        match self.deadline {
            _ if self.stop.load(Ordering::Relaxed) => Duration::ZERO,
            Some(deadline) => deadline.saturating_duration_since(Instant::now()),
            None => Duration::MAX,
        }
    }

    pub fn check(&self) -> Result<(), Halt> {
        if self.time_left().is_zero() { Err(Halt::Limit) } else { Ok(()) }
    }
}

/// Why tuning cannot go on.
pub enum Halt {
    /// The time is up, or the stop flag is set.
    Limit,
    Error(Error),
}

impl<E: Into<Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}
