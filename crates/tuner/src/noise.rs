//! Tells a difference in speed from noise. Every gain that is reported and did not come from a race
//! has passed this test.

use tunesmith_engine::median;

/// Fewer pairs of timings than this can never show a difference.
pub const MIN_PAIRS: usize = 3;

/// How many standard deviations a side's lead in pairs must be from what coin tosses would give.
/// Noise alone favours a given side that much about once in twenty times.
const SIGNIFICANCE: f64 = 1.7;

/// Given one side's time over the other's for each pair of alternating timings, returns the median
/// ratio if one side is steadily the faster, and otherwise 1.
///
/// This is a sign test, so a disturbed timing counts as one vote, however long it was.
pub fn steady_ratio(ratios: &[f64]) -> f64 {
    let lead: f64 =
        ratios.iter().map(|&ratio| f64::from(ratio > 1.0) - f64::from(ratio < 1.0)).sum();
    let is_steady = lead.abs() >= SIGNIFICANCE * (ratios.len() as f64).sqrt();
    // A clock too coarse for a kernel gives ratios of zero or infinity.
    let is_sane = |ratio: &f64| (1e-9..1e9).contains(ratio);
    median(ratios.iter().copied()).filter(|ratio| is_steady && is_sane(ratio)).unwrap_or(1.0)
}

/// Given each side's seconds in each of several turns, returns a time before and a time after. They
/// are equal unless one side is steadily the faster.
pub fn before_and_after([before, after]: [&[f64]; 2]) -> [f64; 2] {
    let ratios: Vec<_> = before.iter().zip(after).map(|(before, after)| before / after).collect();
    let after = median(after.iter().copied()).unwrap_or(0.0);
    [after * steady_ratio(&ratios), after]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn disturbed_timings_are_no_gain() {
        assert_eq!(steady_ratio(&[19.9]), 1.0);
        assert_eq!(steady_ratio(&[4.6; MIN_PAIRS - 1]), 1.0);
        assert_eq!(steady_ratio(&[19.9, 0.98, 4.6, 0.99, 5.0, 1.01, 7.0]), 1.0);
        assert_eq!(before_and_after([&[9.0, 1.0, 9.0, 1.0, 9.0], &[2.0; 5]]), [2.0, 2.0]);
        assert_eq!(before_and_after([&[1.0; 5], &[0.0; 5]]), [0.0, 0.0]);
        assert_eq!(before_and_after([&[], &[]]), [0.0, 0.0]);
    }

    #[test]
    fn a_steady_difference_counts_either_way_and_outlives_a_disturbance() {
        assert_eq!(steady_ratio(&[1.5; MIN_PAIRS]), 1.5);
        assert_eq!(steady_ratio(&[0.5, 0.5, 9.0, 0.5, 0.5, 0.5, 0.5]), 0.5);
        // The machine's speed drifts, but each pair shows the same ratio.
        assert_eq!(before_and_after([&[2.0, 8.0, 4.0], &[1.0, 4.0, 2.0]]), [4.0, 2.0]);
    }
}
