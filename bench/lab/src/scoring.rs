//! How well a ranking orders one task's measured schedules.

use serde::Serialize;

/// Two schedules whose speeds are closer than this may owe their order to noise.
const CLEAR_LEAD: f32 = 1.05;
const FEW: usize = 5;

#[derive(Serialize)]
pub struct Score {
    /// The pairs that it orders rightly and all the pairs. A tie counts as half right.
    pairs: [f32; 2],
    /// The same, for the pairs whose speeds differ clearly.
    clear_pairs: [f32; 2],
    /// The best speed among its first choice, and among its first five, over the best of all.
    top: [f32; 2],
}

impl Score {
    /// Each schedule has a predicted score, higher for faster, and its measured speed. Schedules with
    /// equal scores are taken in every order, so a constant ranking scores what chance does.
    pub fn of(mut schedules: Vec<(f64, f32)>) -> Self {
        let (mut pairs, mut clear_pairs) = ([0.0; 2], [0.0; 2]);
        for (&(a, faster), &(b, slower)) in
            schedules.iter().flat_map(|a| schedules.iter().map(move |b| (a, b)))
        {
            let right = if a == b { 0.5 } else { f32::from(a > b) };
            for (tally, lead) in [(&mut pairs, 1.0), (&mut clear_pairs, CLEAR_LEAD)] {
                if faster > lead * slower {
                    *tally = [tally[0] + right, tally[1] + 1.0];
                }
            }
        }
        const ORDERS: usize = 200;
        let best_of = |some: &[(f64, f32)]| some.iter().map(|it| it.1).fold(0.0, f32::max);
        let (best, mut top, mut rng) = (best_of(&schedules), [0.0; 2], fastrand::Rng::with_seed(0));
        for _ in 0..ORDERS {
            rng.shuffle(&mut schedules);
            schedules.sort_by(|(a, _), (b, _)| b.total_cmp(a));
            for (mean, count) in top.iter_mut().zip([1, FEW]) {
                *mean += best_of(&schedules[..count.min(schedules.len())]) / best / ORDERS as f32;
            }
        }
        Self { pairs, clear_pairs, top }
    }
}
