//! Gives up a call whose loops go on too long. A `Loop` may never end, least of all on made-up inputs.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tunesmith_compile::{Error, Options, Result, memory_limit};
use tunesmith_ir::Tensor;
use tunesmith_onnx::{Engine, Request, Segment};

/// What a call gets that only has to show which plans it runs. The first steps show most of them.
const TRACING_TIME: Duration = Duration::from_secs(5);
const TRACING_STEPS: u64 = 100_000;
/// A loop may keep what each step gives, so all that must fit in this share of the memory.
const TRACING_MEMORY_SHARE: u64 = 4;

/// What a call on random inputs gets if it has to finish.
const FINISHING_TIME: Duration = Duration::from_secs(20);

/// Only *steps* count: runs of a part of the model that has run before in the same call. So reading,
/// compiling and a model without loops are never cut short.
pub struct LoopLimit<'a> {
    most: Spent,
    stop: Option<&'a AtomicBool>,
    spent: Spent,
    visited: HashSet<Vec<i64>>,
    /// When the step under way began.
    step_start: Option<Instant>,
    is_reached: bool,
}

#[derive(Default)]
struct Spent {
    time: Duration,
    steps: u64,
    bytes: u64,
}

impl<'a> LoopLimit<'a> {
    fn new(most: Spent) -> Self {
        let (stop, spent, visited, step_start, is_reached) = Default::default();
        Self { most, stop, spent, visited, step_start, is_reached }
    }

    pub fn for_tracing() -> Self {
        let bytes = memory_limit::limit().map_or(u64::MAX, |all| all / TRACING_MEMORY_SHARE);
        Self::new(Spent { time: TRACING_TIME, steps: TRACING_STEPS, bytes })
    }

    /// For tracing in at most this time, and only until `stop` is set.
    pub fn for_tuning(time: Duration, stop: &'a AtomicBool) -> Self {
        let most = Spent { time: time.min(TRACING_TIME), ..Self::for_tracing().most };
        Self { stop: Some(stop), ..Self::new(most) }
    }

    pub fn for_finishing() -> Self {
        Self::new(Spent { time: FINISHING_TIME, steps: u64::MAX, bytes: u64::MAX })
    }

    /// Hears that the part of the model at `place` is about to run, and fails if it must not.
    fn admit(&mut self, place: Vec<i64>) -> Result<()> {
        let now = Instant::now();
        self.spent.time += self.step_start.take().map_or(Duration::ZERO, |start| now - start);
        if self.visited.insert(place) {
            return Ok(());
        }
        let Self { most, spent, stop, .. } = &*self;
        self.is_reached = spent.time >= most.time
            || spent.steps >= most.steps
            || spent.bytes >= most.bytes
            || stop.is_some_and(|stop| stop.load(Ordering::Relaxed));
        if self.is_reached {
            return Err(Error::refused(self.finding()));
        }
        (self.step_start, self.spent.steps) = (Some(now), self.spent.steps + 1);
        Ok(())
    }

    /// Hears of the size of what that part gave.
    fn count_output(&mut self, bytes: usize) {
        if self.step_start.is_some() {
            self.spent.bytes = self.spent.bytes.saturating_add(bytes as u64);
        }
    }

    pub fn is_reached(&self) -> bool {
        self.is_reached
    }

    fn finding(&self) -> String {
        let Spent { time, steps, .. } = self.spent;
        format!("a Loop or Scan had not ended after {steps} steps and {:.1} s", time.as_secs_f64())
    }

    /// What to tell the user about a trace that was given up.
    pub fn notice(&self, options: &Options) -> Option<String> {
        let inputs = if options.inputs.is_empty() { "random inputs" } else { "the given inputs" };
        self.is_reached.then(|| {
            format!(
                "on {inputs}, {}; what comes after it is left out, unless `--inputs` gives arrays \
                 on which it ends sooner",
                self.finding()
            )
        })
    }
}

/// An engine under a limit.
pub struct Limited<'a, 'b, E>(pub E, pub &'a mut LoopLimit<'b>);

impl<E: Engine<Error = Error>> Engine for Limited<'_, '_, E> {
    type Error = Error;

    fn run(&mut self, request: &Request) -> Result<(Arc<Segment>, Vec<Tensor>)> {
        let Self(engine, limit) = self;
        limit.admit(request.place())?;
        let (segment, outputs) = engine.run(request)?;
        limit.count_output(outputs.iter().map(|output| output.bytes().len()).sum());
        Ok((segment, outputs))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_parts_that_run_again_count() {
        let stop = AtomicBool::new(false);
        let mut limit = LoopLimit::for_tuning(Duration::ZERO, &stop);
        assert!((0..10).all(|place| limit.admit(vec![place]).is_ok()));
        assert!(limit.admit(vec![3]).unwrap_err().is_refusal() && limit.is_reached());
    }

    #[test]
    fn what_the_steps_give_must_fit_and_a_stop_is_heard() {
        let mut limit = LoopLimit::new(Spent { bytes: 250, ..LoopLimit::for_finishing().most });
        let mut step = || limit.admit(vec![0]).map(|()| limit.count_output(100)).is_ok();
        assert_eq!([(); 5].map(|()| step()), [true, true, true, true, false]);

        let stop = AtomicBool::new(true);
        let mut limit = LoopLimit::for_tuning(Duration::MAX, &stop);
        assert_eq!([(); 2].map(|()| limit.admit(vec![0]).is_ok()), [true, false]);
    }
}
