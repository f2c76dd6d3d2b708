//! Times for many schedules on a machine whose speed jumps about.

use fastrand::Rng;

use crate::meter::Meter;

const PASSES: usize = 5;
/// The samples on each side that tell how fast the machine was.
const WITNESSES: usize = 5;

/// Each schedule's seconds. All are timed in several shuffled passes, and each sample is divided by
/// how slow those around it were for their own schedules.
pub fn times(schedules: &[&str], meter: &mut Meter, rng: &mut Rng) -> Option<Vec<f64>> {
    let mut order: Vec<_> = (0..PASSES).flat_map(|_| 0..schedules.len()).collect();
    order.chunks_mut(schedules.len()).for_each(|pass| rng.shuffle(pass));
    let samples = meter.series(schedules, &order)?;
    let medians = |slowness: &[f64]| {
        let mut own = vec![Vec::new(); schedules.len()];
        (0..order.len()).for_each(|at| own[order[at]].push(samples[at] / slowness[at]));
        Vec::from_iter(own.into_iter().map(median))
    };
    let mut times = medians(&vec![1.0; order.len()]);
    for _ in 0..2 {
        let slowness = |at: usize| {
            let around = at.saturating_sub(WITNESSES)..order.len().min(at + WITNESSES + 1);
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
