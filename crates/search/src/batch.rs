//! Collects one round's proposals, rejecting schedules that have been seen before.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use rustc_hash::FxHashSet;

use crate::{Config, Problem};

/// When to stop looking for proposals.
#[derive(Clone, Copy)]
pub struct StopCondition<'a> {
    pub deadline: Instant,
    pub stop: &'a AtomicBool,
}

impl StopCondition<'_> {
    pub fn is_stopped(self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    pub fn is_reached(self) -> bool {
        self.is_stopped() || Instant::now() >= self.deadline
    }
}

pub struct Batch<'a, P> {
    pub problem: &'a P,
    pub stop_condition: StopCondition<'a>,
    pub configs: Vec<Config>,
    /// The ids of all schedules that were proposed or measured, including those in this batch.
    pub seen_schedules: &'a mut FxHashSet<u64>,
}

impl<P: Problem> Batch<'_, P> {
    /// Adds a configuration if it is valid and its schedule is new, and says whether it did.
    pub fn offer(&mut self, config: Config) -> bool {
        self.problem.outline(&config).is_some_and(|(schedule, _)| self.add(config, schedule))
    }

    /// Like [`Batch::offer`], for a valid configuration whose schedule id is already known.
    pub fn add(&mut self, config: Config, schedule: u64) -> bool {
        let is_new = self.seen_schedules.insert(schedule);
        if is_new {
            self.configs.push(config);
        }
        is_new
    }
}
