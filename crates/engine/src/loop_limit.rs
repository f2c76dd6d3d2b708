//! Aborts a call whose loops go on too long. A `Loop` may never end, above all on random inputs.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tunesmith_compile::{Error, Options, Result, memory_limit};

/// The limits for a call that only has to show which plans it runs. The first steps show most of
/// them.
const TRACING_TIME: Duration = Duration::from_secs(5);
const TRACING_STEPS: u64 = 100_000;
/// A loop may keep every step's outputs, so together they must fit in the memory limit divided by
/// this.
const TRACING_MEMORY_SHARE: u64 = 4;

/// The limit for a call on random inputs whose results are needed.
const FINISHING_TIME: Duration = Duration::from_secs(20);

/// A budget for the loops of one call. Only *steps* count against it: runs of a segment that has
/// run before in the same call, and trips of a loop within a plan. So a model without loops is never cut short.
pub struct LoopLimit<'a> {
    budget: Usage,
    stop: Option<&'a AtomicBool>,
    spent: Usage,
    /// The keys of the segments that have run.
    visited: HashSet<Vec<i64>>,
    /// When the current step began.
    step_start: Option<Instant>,
    /// The trips within plans. They keep nothing, so only their time is limited.
    trips: u64,
    is_reached: bool,
}

#[derive(Default)]
struct Usage {
    time: Duration,
    steps: u64,
    bytes: u64,
}

impl<'a> LoopLimit<'a> {
    fn new(budget: Usage) -> Self {
        let (stop, spent, visited, step_start, trips, is_reached) = Default::default();
        Self { budget, stop, spent, visited, step_start, trips, is_reached }
    }

    /// The limit for a call that only has to show which plans it runs.
    pub fn for_tracing() -> Self {
        let bytes = memory_limit::limit().map_or(u64::MAX, |limit| limit / TRACING_MEMORY_SHARE);
        Self::new(Usage { time: TRACING_TIME, steps: TRACING_STEPS, bytes })
    }

    /// Like [`Self::for_tracing`], but for at most `time`, and only until `stop` is set.
    pub fn for_tuning(time: Duration, stop: &'a AtomicBool) -> Self {
        let budget = Usage { time: time.min(TRACING_TIME), ..Self::for_tracing().budget };
        Self { stop: Some(stop), ..Self::new(budget) }
    }

    /// The limit for a call whose results are needed.
    pub fn for_finishing() -> Self {
        Self::new(Usage { time: FINISHING_TIME, steps: u64::MAX, bytes: u64::MAX })
    }

    /// Records that the segment with this key is about to run. Fails if that is a step and the
    /// budget is spent.
    pub(crate) fn admit(&mut self, key: Vec<i64>) -> Result<()> {
        let now = self.end_step();
        if !self.visited.insert(key) {
            self.begin_step(now)?;
            self.spent.steps += 1;
        }
        Ok(())
    }

    /// Records that a loop within a plan has made a trip. Fails if the budget is spent.
    pub(crate) fn admit_trip(&mut self) -> Result<()> {
        self.trips += 1;
        let now = self.end_step();
        self.begin_step(now)
    }

    fn end_step(&mut self) -> Instant {
        let now = Instant::now();
        self.spent.time += self.step_start.take().map_or(Duration::ZERO, |start| now - start);
        now
    }

    fn begin_step(&mut self, now: Instant) -> Result<()> {
        let Self { budget, spent, stop, .. } = &*self;
        self.is_reached = spent.time >= budget.time
            || spent.steps >= budget.steps
            || spent.bytes >= budget.bytes
            || stop.is_some_and(|stop| stop.load(Ordering::Relaxed));
        if self.is_reached {
            return Err(Error::refused(self.message()));
        }
        self.step_start = Some(now);
        Ok(())
    }

    /// Records the size of a segment's outputs, if its run was a step.
    pub(crate) fn count_output(&mut self, bytes: usize) {
        if self.step_start.is_some() {
            self.spent.bytes = self.spent.bytes.saturating_add(bytes as u64);
        }
    }

    pub fn is_reached(&self) -> bool {
        self.is_reached
    }

    fn message(&self) -> String {
        let (time, steps) = (self.spent.time, self.spent.steps + self.trips);
        format!("a Loop or Scan had not ended after {steps} steps and {:.1} s", time.as_secs_f64())
    }

    /// What to tell the user, if a trace was cut short.
    pub fn notice(&self, options: &Options) -> Option<String> {
        let inputs = if options.inputs.is_empty() { "random inputs" } else { "the given inputs" };
        self.is_reached.then(|| {
            format!(
                "on {inputs}, {}; what comes after it is left out, unless `--inputs` gives arrays \
                 on which it ends sooner",
                self.message()
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_segments_that_run_again_count() {
        let stop = AtomicBool::new(false);
        let mut limit = LoopLimit::for_tuning(Duration::ZERO, &stop);
        assert!((0..10).all(|key| limit.admit(vec![key]).is_ok()));
        assert!(limit.admit(vec![3]).unwrap_err().is_refusal() && limit.is_reached());
    }

    #[test]
    fn what_the_steps_give_must_fit_and_a_stop_ends_the_call() {
        let mut limit = LoopLimit::new(Usage { bytes: 250, ..LoopLimit::for_finishing().budget });
        let mut step = || limit.admit(vec![0]).map(|()| limit.count_output(100)).is_ok();
        assert_eq!([(); 5].map(|()| step()), [true, true, true, true, false]);

        let stop = AtomicBool::new(true);
        let mut limit = LoopLimit::for_tuning(Duration::MAX, &stop);
        assert_eq!([(); 2].map(|()| limit.admit(vec![0]).is_ok()), [true, false]);
    }
}
