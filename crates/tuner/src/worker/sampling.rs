//! Which tasks are timed on a sample of their blocks, and on how much of them.

use crate::protocol::Subject;

/// A sample is meant to take this long, in seconds. A shorter one would be too noisy.
const SAMPLE_SECONDS: f64 = 20e-3;
/// A task is sampled only if that saves more than this factor.
const MIN_SAVING: f64 = 2.5;

/// The share of its work that a task's trials run, if one whole run takes `seconds`. `None` means
/// all of it. A part of a task with lookups would leave indices unwritten.
pub fn sampled_share(Subject { task, target }: &Subject, seconds: f64) -> Option<f64> {
    let can_sample = target.isa.gpu().is_none() && !task.func.has_lookup() && !task.is_open();
    (can_sample && seconds > MIN_SAVING * SAMPLE_SECONDS).then_some(SAMPLE_SECONDS / seconds)
}

/// About how long the runs of one trial take.
pub fn trial_seconds(subject: &Subject, seconds: f64) -> f64 {
    3.0 * seconds * sampled_share(subject, seconds).unwrap_or(1.0)
}
