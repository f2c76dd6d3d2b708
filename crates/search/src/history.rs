//! The trials of one search, in order of speed.

use fastrand::Rng;

use crate::Config;
use crate::point::Point;

/// The number of trials kept, which bounds a search's memory and the time of a refit. The database
/// still has every trial.
const MAX_TRIALS: usize = 1024;
/// This many of the fastest trials are never evicted.
const FASTEST_KEPT: usize = MAX_TRIALS / 2;

/// A configuration and its measured time.
pub struct Observation {
    pub config: Config,
    pub point: Point,
    /// The measured time, which is infinite if the trial failed.
    pub seconds: f64,
}

/// Keeps the fastest trials and a uniform sample of the rest, with at most one for each schedule.
#[derive(Default)]
pub struct History {
    ranked: Vec<Observation>,
    evicted: usize,
}

impl History {
    /// Adds a trial, or replaces the one of the same schedule.
    pub fn record(&mut self, trial: Observation, rng: &mut Rng) {
        self.ranked.retain(|old| old.point.schedule != trial.point.schedule);
        let rank = self.ranked.partition_point(|old| old.seconds <= trial.seconds);
        self.ranked.insert(rank, trial);
        if self.ranked.len() > MAX_TRIALS {
            // Reservoir sampling over the slower trials. The newcomer among them is this trial, or
            // the one that it pushed out of the fastest.
            self.evicted += 1;
            let drawn = rng.usize(FASTEST_KEPT..MAX_TRIALS + self.evicted);
            self.ranked.remove(if drawn <= MAX_TRIALS { drawn } else { rank.max(FASTEST_KEPT) });
        }
    }

    /// The trials from fastest to slowest, with failures last.
    pub fn ranked(&self) -> &[Observation] {
        &self.ranked
    }
}

/// The `count` fastest trials, leaving out failures.
pub fn fastest_trials(ranked: &[Observation], count: usize) -> &[Observation] {
    &ranked[..ranked.partition_point(|trial| trial.seconds.is_finite()).min(count)]
}

/// The fastest trial of each variant (each value of the first knob), for the variants that are not
/// far behind the best.
pub fn variant_leaders(ranked: &[Observation]) -> Vec<&Observation> {
    const MAX_SLOWDOWN: f64 = 1.2;
    let mut leaders: Vec<&Observation> = Vec::new();
    let all = fastest_trials(ranked, ranked.len());
    for trial in all.iter().take_while(|trial| trial.seconds <= MAX_SLOWDOWN * all[0].seconds) {
        if leaders.iter().all(|leader| leader.config.first() != trial.config.first()) {
            leaders.push(trial);
        }
    }
    leaders
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(history: &mut History, schedule: u64, seconds: f64, rng: &mut Rng) {
        let point = Point { schedule, features: [].into(), cycles: 1.0, margin: 0.0 };
        history.record(Observation { config: Vec::new(), point, seconds }, rng);
    }

    #[test]
    fn a_long_history_keeps_the_fastest_and_an_even_sample_in_whatever_order_they_came() {
        const TRIALS: u64 = 8000;
        let mut rng = Rng::with_seed(0);
        let mut shuffled = Vec::from_iter(0..TRIALS);
        rng.shuffle(&mut shuffled);
        for order in [Vec::from_iter(0..TRIALS), Vec::from_iter((0..TRIALS).rev()), shuffled] {
            let mut history = History::default();
            order.into_iter().for_each(|id| record(&mut history, id, id as f64, &mut rng));
            let kept = Vec::from_iter(history.ranked().iter().map(|trial| trial.point.schedule));
            assert_eq!(kept.len(), MAX_TRIALS);
            assert_eq!(kept[..FASTEST_KEPT], Vec::from_iter(0..FASTEST_KEPT as u64));
            let middle =
                kept[(FASTEST_KEPT + MAX_TRIALS) / 2].abs_diff((FASTEST_KEPT as u64 + TRIALS) / 2);
            assert!(kept.is_sorted() && middle < TRIALS / 16, "{middle}");
        }
    }

    #[test]
    fn a_second_measurement_takes_the_place_of_the_first() {
        let (mut history, mut rng) = (History::default(), Rng::with_seed(0));
        for (schedule, seconds) in [(1, 1.0), (2, 2.0), (1, f64::INFINITY)] {
            record(&mut history, schedule, seconds, &mut rng);
        }
        let ranked = history.ranked().iter().map(|trial| (trial.point.schedule, trial.seconds));
        assert_eq!(Vec::from_iter(ranked), [(2, 2.0), (1, f64::INFINITY)]);
    }
}
