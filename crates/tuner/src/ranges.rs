//! Spreads one budget over ranges of sizes. A few sizes are tuned, and the rest borrow their
//! winners.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use tunesmith_compile::{Error, Model, NEARBY_FACTOR, Options, Result};

use crate::rounds::tune_one_size;
use crate::{Event, Progress, TuneOptions, TuneReport};

const MAX_POINTS: usize = 64;

/// A size for each named dimension.
type DimSizes = BTreeMap<String, i64>;

/// Every combination of the ranges' tuned sizes, smallest first.
pub fn points(ranges: &BTreeMap<String, RangeInclusive<i64>>) -> Result<Vec<DimSizes>> {
    let mut points = vec![DimSizes::new()];
    for (name, range) in ranges {
        if range.is_empty() || *range.start() < 0 {
            return Err(Error::refused(format!(
                "the range of `{name}` must go upward from 0 or more"
            )));
        }
        let with = |point: &DimSizes, size| {
            point.clone().into_iter().chain([(name.clone(), size)]).collect()
        };
        points = points
            .iter()
            .flat_map(|point| sizes(range).into_iter().map(move |size| with(point, size)))
            .collect();
        if points.len() > MAX_POINTS {
            return Err(Error::refused(format!(
                "the ranges need over {MAX_POINTS} sizes tuned; narrow them"
            )));
        }
    }
    Ok(points)
}

/// Both ends of the range, and enough sizes between them that every size is near a tuned one.
fn sizes(range: &RangeInclusive<i64>) -> Vec<i64> {
    let next = |&size: &i64| {
        (size < *range.end()).then(|| size.saturating_mul(NEARBY_FACTOR).clamp(1, *range.end()))
    };
    std::iter::successors(Some(*range.start()), next).collect()
}

/// Tunes each combination of sizes in turn, with an equal share of the budget that is left. The
/// report's times are sums over all of them.
pub fn tune_ranges(
    model: &Model,
    options: &Options,
    tuning: &TuneOptions,
    stop: &AtomicBool,
    observe: &mut dyn FnMut(Event),
) -> Result<TuneReport> {
    let (start, points, mut total) = (Instant::now(), points(&tuning.ranges)?, None::<TuneReport>);
    for (point, left) in points.iter().zip((1..=points.len()).rev()) {
        let (mut options, mut share) = (options.clone(), tuning.clone());
        let done = total.as_ref().map_or(0, |total| total.trials);
        options.dims.extend(point.clone());
        share.budget = tuning.budget.map(|all| all.saturating_sub(start.elapsed()) / left as u32);
        share.trials = tuning.trials.map(|all| all.saturating_sub(done) / left);
        let label: String = point.iter().map(|(name, size)| format!(" {name}={size}")).collect();
        let mut relay = |event| {
            observe(match event {
                Event::Progress(progress) => Event::Progress(Progress {
                    trials: done + progress.trials,
                    layer: progress.layer + &label,
                    ..progress
                }),
                other => other,
            })
        };
        let mut report = tune_one_size(model.clone(), &options, &share, stop, &mut relay)?;
        report.layers.iter_mut().for_each(|layer| layer.name += &label);
        total = Some(match total {
            Some(total) => add(total, report),
            None => report,
        });
        if stop.load(Ordering::Relaxed) {
            break;
        }
    }
    Ok(total.expect("a range has a size"))
}

fn add(mut total: TuneReport, part: TuneReport) -> TuneReport {
    total.trials += part.trials;
    part.failures
        .iter()
        .for_each(|(&cause, count)| *total.failures.entry(cause).or_default() += count);
    total.before = total.before.zip(part.before).map(|(a, b)| a + b);
    total.after = total.after.zip(part.after).map(|(a, b)| a + b);
    total.whole_model &= part.whole_model;
    total.median_compile = part.median_compile.or(total.median_compile);
    total.layers.extend(part.layers);
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_double_from_one_end_to_the_other() {
        assert_eq!(sizes(&(16..=200)), [16, 32, 64, 128, 200]);
        assert_eq!((sizes(&(7..=7)), sizes(&(0..=3))), (vec![7], vec![0, 1, 2, 3]));
        let ranges = |end| BTreeMap::from([("a".into(), 1..=end), ("b".into(), 1..=end)]);
        assert_eq!(points(&ranges(4)).unwrap().len(), 9);
        assert!(points(&ranges(i64::MAX)).is_err() && points(&ranges(0)).is_err());
    }
}
