//! What has been measured.

use fastrand::Rng;

use crate::Config;
use crate::point::Point;

/// Bounds a search's memory and the time of a refit. The database has every trial.
const KEPT: usize = 1024;
const FASTEST: usize = KEPT / 2;

pub struct Observation {
    pub config: Config,
    pub point: Point,
    /// Infinite for a failure.
    pub seconds: f64,
}

/// The fastest trials and an even sample of the rest, one for each schedule.
#[derive(Default)]
pub struct History {
    ranked: Vec<Observation>,
    forgotten: usize,
}

impl History {
    /// Adds a trial, or replaces the one of the same schedule.
    pub fn record(&mut self, trial: Observation, rng: &mut Rng) {
        self.ranked.retain(|own| own.point.schedule != trial.point.schedule);
        let rank = self.ranked.partition_point(|own| own.seconds <= trial.seconds);
        self.ranked.insert(rank, trial);
        if self.ranked.len() > KEPT {
            // Reservoir sampling. New among the rest is this trial, or the one that it pushed out.
            self.forgotten += 1;
            let drawn = rng.usize(FASTEST..KEPT + self.forgotten);
            self.ranked.remove(if drawn <= KEPT { drawn } else { rank.max(FASTEST) });
        }
    }

    /// Fastest first, failures last.
    pub fn ranked(&self) -> &[Observation] {
        &self.ranked
    }
}

/// The first `count` of the ranked trials, less any failures.
pub fn elite(ranked: &[Observation], count: usize) -> &[Observation] {
    &ranked[..ranked.partition_point(|trial| trial.seconds.is_finite()).min(count)]
}

/// The fastest trial, and the fastest of each other variant that is not far behind it.
pub fn leaders(ranked: &[Observation]) -> Vec<&Observation> {
    const WITHIN_REACH: f64 = 1.2;
    let mut leaders: Vec<&Observation> = Vec::new();
    let all = elite(ranked, ranked.len());
    for trial in all.iter().take_while(|trial| trial.seconds <= WITHIN_REACH * all[0].seconds) {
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
            order.into_iter().for_each(|own| record(&mut history, own, own as f64, &mut rng));
            let kept = Vec::from_iter(history.ranked().iter().map(|own| own.point.schedule));
            assert_eq!(kept.len(), KEPT);
            assert_eq!(kept[..FASTEST], Vec::from_iter(0..FASTEST as u64));
            let middle = kept[(FASTEST + KEPT) / 2].abs_diff((FASTEST as u64 + TRIALS) / 2);
            assert!(kept.is_sorted() && middle < TRIALS / 16, "{middle}");
        }
    }

    #[test]
    fn a_second_measurement_takes_the_place_of_the_first() {
        let (mut history, mut rng) = (History::default(), Rng::with_seed(0));
        for (schedule, seconds) in [(1, 1.0), (2, 2.0), (1, f64::INFINITY)] {
            record(&mut history, schedule, seconds, &mut rng);
        }
        let ranked = history.ranked().iter().map(|own| (own.point.schedule, own.seconds));
        assert_eq!(Vec::from_iter(ranked), [(2, 2.0), (1, f64::INFINITY)]);
    }
}
