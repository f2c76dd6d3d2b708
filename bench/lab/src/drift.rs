//! Times many schedules, and corrects for drift in the machine's speed.

use fastrand::Rng;

use crate::measurer::Measurer;

/// The machine's speed at a sample is estimated from this many samples on each side of it.
const WINDOW: usize = 5;

/// Each schedule's seconds. All are timed in several shuffled passes. Each sample is then divided
/// by how much slower than usual the samples around it were.
pub fn times(
    schedules: &[&str],
    passes: usize,
    measurer: &mut Measurer,
    rng: &mut Rng,
) -> Option<Vec<f64>> {
    let mut order: Vec<_> = (0..passes).flat_map(|_| 0..schedules.len()).collect();
    order.chunks_mut(schedules.len()).for_each(|pass| rng.shuffle(pass));
    let samples = measurer.series(schedules, &order)?;
    let medians = |slowness: &[f64]| {
        let mut by_schedule = vec![Vec::new(); schedules.len()];
        (0..order.len()).for_each(|at| by_schedule[order[at]].push(samples[at] / slowness[at]));
        Vec::from_iter(by_schedule.into_iter().map(median))
    };
    let mut times = medians(&vec![1.0; order.len()]);
    for _ in 0..2 {
        let slowness = |at: usize| {
            let around = at.saturating_sub(WINDOW)..order.len().min(at + WINDOW + 1);
            median(around.map(|other| samples[other] / times[order[other]]).collect())
        };
        times = medians(&Vec::from_iter((0..order.len()).map(slowness)));
    }
    Some(times)
}

/// Infinite if there are no values.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::INFINITY)
}
