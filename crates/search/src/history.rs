//! What has been proposed and measured.

use rustc_hash::FxHashMap;

use crate::Config;
use crate::model::Point;

pub struct Trial {
    pub config: Config,
    pub point: Point,
    /// Infinite for a failure.
    pub seconds: f64,
}

#[derive(Default)]
pub struct History {
    /// One for each schedule.
    trials: Vec<Trial>,
    positions: FxHashMap<u64, usize>,
}

impl History {
    /// Adds a trial, or replaces the one of the same schedule.
    pub fn record(&mut self, trial: Trial) {
        let position = *self.positions.entry(trial.point.schedule).or_insert(self.trials.len());
        match self.trials.get_mut(position) {
            Some(old) => *old = trial,
            None => self.trials.push(trial),
        }
    }

    /// Fastest first, failures last.
    pub fn ranked(&self) -> Vec<&Trial> {
        let mut ranked: Vec<_> = self.trials.iter().collect();
        ranked.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        ranked
    }
}

/// The first `count` of the ranked trials, less any failures.
pub fn elite<'a>(ranked: &'a [&'a Trial], count: usize) -> &'a [&'a Trial] {
    &ranked[..ranked.partition_point(|trial| trial.seconds.is_finite()).min(count)]
}

/// The fastest trial, and the fastest of each other variant that is not far behind it.
pub fn leaders<'a>(ranked: &'a [&'a Trial]) -> Vec<&'a Trial> {
    const WITHIN_REACH: f64 = 1.2;
    let mut leaders: Vec<&Trial> = Vec::new();
    let all = elite(ranked, ranked.len());
    for &trial in all.iter().take_while(|trial| trial.seconds <= WITHIN_REACH * all[0].seconds) {
        if leaders.iter().all(|leader| leader.config.first() != trial.config.first()) {
            leaders.push(trial);
        }
    }
    leaders
}
