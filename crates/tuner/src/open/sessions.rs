//! Compares whole calls of an open model's untuned and tuned plans, at one size after another.

use std::time::Duration;

use tunesmith_compile::{Compiled, Options};
use tunesmith_engine::{Detail, OpenExecutable, Runner, WeightCache};
use tunesmith_ir::region::Region;

use crate::compare::{self, Regression};
use crate::deadline::{Deadline, Halt};

/// A size is measured for at most this long, and for this long if there is no deadline.
const MAX_MEASURING: Duration = Duration::from_secs(1);
const UNHURRIED_MEASURING: Duration = Duration::from_millis(100);

pub struct Sessions {
    runner: Runner,
    plans: [OpenExecutable; 2],
}

impl Sessions {
    /// Loads the untuned plan and the tuned one.
    pub fn load(plans: [Compiled; 2], deadline: Deadline) -> Result<Self, Halt> {
        let runner = Runner::new(plans[0].target.threads, false)?;
        let weight_cache = WeightCache::default();
        let [untuned, tuned] = plans.map(|mut compiled| -> Result<_, Halt> {
            deadline.check()?;
            // A loop on random inputs might not end.
            compiled.graph.regions.iter_mut().for_each(Region::bound_loops);
            Ok(OpenExecutable::load(compiled, &runner, &weight_cache)?)
        });
        Ok(Self { plans: [untuned?, tuned?], runner })
    }

    /// The times before and after, if there is time to take them. `sizes_left` share the deadline.
    pub fn compare(
        &self,
        symbols: &[i64],
        sizes_left: usize,
        options: &Options,
        deadline: Deadline,
    ) -> Result<(Option<[Duration; 2]>, Option<Regression>), Halt> {
        deadline.check()?;
        // Larger sizes come later, and their fewest turns take longer.
        let share = deadline.time_left() / (2 * sizes_left as u32);
        let measuring = deadline.at.map_or(UNHURRIED_MEASURING, |_| share.min(MAX_MEASURING));
        let [untuned, tuned] =
            self.plans.each_ref().map(|plan| plan.at(symbols, Detail::Described));
        let Some((untuned, tuned)) = untuned?.zip(tuned?) else { return Ok((None, None)) };
        compare::whole_calls([&untuned, &tuned], &self.runner, options, measuring, deadline)
    }
}
