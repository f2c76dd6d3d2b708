//! The sizes that ranges and lists stand for, and how a model that needs fixed shapes is tuned at
//! each of them. `open/` tunes the other models.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use tunesmith_compile::{Decoder, Error, Model, NEARBY_FACTOR, Options, Result};

use crate::rounds::tune_one_size;
use crate::{Event, Progress, SizeReport, TuneOptions, TuneReport, shortfall};

const MAX_POINTS: usize = 64;

/// A size for each named dimension.
pub type DimSizes = BTreeMap<String, i64>;

/// Every combination of the sizes in the lists and the tuned sizes of the ranges, smallest first.
pub fn points(
    ranges: &BTreeMap<String, RangeInclusive<i64>>,
    lists: &BTreeMap<String, Vec<i64>>,
) -> Result<Vec<DimSizes>> {
    let mut dims = BTreeMap::<&String, BTreeSet<i64>>::new();
    for (name, range) in ranges {
        if range.is_empty() || *range.start() < 0 {
            return Err(Error::refused(format!(
                "the range of `{name}` must go upward from 0 or more"
            )));
        }
        dims.entry(name).or_default().extend(tuned_sizes(range));
    }
    for (name, list) in lists {
        if list.iter().min().is_none_or(|&least| least < 0) {
            return Err(Error::refused(format!("the list of `{name}` needs sizes of 0 or more")));
        }
        dims.entry(name).or_default().extend(list);
    }
    let mut points = vec![DimSizes::new()];
    for (name, sizes) in dims {
        if points.len() * sizes.len() > MAX_POINTS {
            return Err(Error::refused(format!(
                "the ranges and lists give over {MAX_POINTS} sizes; narrow them"
            )));
        }
        let with = |point: &DimSizes, size| {
            point.clone().into_iter().chain([(name.clone(), size)]).collect()
        };
        points = points
            .iter()
            .flat_map(|point| sizes.iter().map(move |&size| with(point, size)))
            .collect();
    }
    Ok(points)
}

/// Names a combination of sizes, like `batch=1 seq=16`.
pub fn label(point: &DimSizes) -> String {
    Vec::from_iter(point.iter().map(|(name, size)| format!("{name}={size}"))).join(" ")
}

/// Both ends of the range, and enough sizes between them that every size is near a tuned one.
fn tuned_sizes(range: &RangeInclusive<i64>) -> Vec<i64> {
    let next = |&size: &i64| {
        (size < *range.end()).then(|| size.saturating_mul(NEARBY_FACTOR).clamp(1, *range.end()))
    };
    std::iter::successors(Some(*range.start()), next).collect()
}

/// Each combination of the ranges' and the lists' sizes, with the options that fix it.
pub(crate) fn with_options(
    options: &Options,
    tuning: &TuneOptions,
) -> Result<Vec<(DimSizes, Options)>> {
    let fixing = |point: DimSizes| {
        let mut options = options.clone();
        options.dims.extend(point.clone());
        (point, options)
    };
    Ok(points(&tuning.ranges, &tuning.lists)?.into_iter().map(fixing).collect())
}

/// The two kinds of call that generate text: a step from the middle of an answer, and a prompt.
pub(crate) fn prompt_and_step(decoder: &Decoder) -> Result<Vec<(DimSizes, Options)>> {
    let call = |(new, past)| {
        let mut options = decoder.options.clone();
        options.inputs = decoder.inputs(new, past, None)?;
        Ok(([("new".into(), new), ("past".into(), past)].into(), options))
    };
    [(1, decoder.middle_past()), (decoder.prompt, 0)].into_iter().map(call).collect()
}

/// Tunes each combination of sizes in turn, with an equal share of the budget that is left. The
/// report's times are sums over all of them.
pub(crate) fn tune_each_size(
    model: &Model,
    points: Vec<(DimSizes, Options)>,
    tuning: &TuneOptions,
    stop: &AtomicBool,
    observe: &mut dyn FnMut(Event),
) -> Result<TuneReport> {
    let start = Instant::now();
    let (mut total, mut shortfalls, mut said) = (None::<TuneReport>, Vec::new(), HashSet::new());
    for ((point, options), left) in points.iter().zip((1..=points.len()).rev()) {
        let mut share = tuning.clone();
        let done = total.as_ref().map_or(0, |total| total.trials);
        share.budget = tuning.budget.map(|all| all.saturating_sub(start.elapsed()) / left as u32);
        share.trials = tuning.trials.map(|all| all.saturating_sub(done) / left);
        let label = label(point);
        let mut relay = |event| match event {
            Event::Progress(progress) => observe(Event::Progress(Progress {
                trials: done + progress.trials,
                layer: format!("{} {label}", progress.layer),
                ..progress
            })),
            Event::Notice(notice) if !said.insert(notice.clone()) => {}
            other => observe(other),
        };
        let (mut report, shortfall) =
            tune_one_size(model.clone(), options, &share, stop, &mut relay)?;
        for layer in &mut report.layers {
            (layer.name, layer.dims) = (format!("{} {label}", layer.name), point.clone());
        }
        let TuneReport { trials, before, after, whole_model, .. } = report;
        report.sizes.push(SizeReport { dims: point.clone(), trials, before, after, whole_model });
        shortfalls.push((label, shortfall));
        total = Some(match total {
            Some(total) => add(total, report),
            None => report,
        });
        if stop.load(Ordering::Relaxed) {
            break;
        }
    }
    if !stop.load(Ordering::Relaxed)
        && let Some(notice) = shortfall::notice(&shortfalls, tuning.budget)
    {
        observe(Event::Notice(notice));
    }
    Ok(total.expect("every range and list has a size"))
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
    total.sizes.extend(part.sizes);
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_double_from_one_end_to_the_other() {
        assert_eq!(tuned_sizes(&(16..=200)), [16, 32, 64, 128, 200]);
        assert_eq!((tuned_sizes(&(7..=7)), tuned_sizes(&(0..=3))), (vec![7], vec![0, 1, 2, 3]));
        let up_to =
            |end| points(&[("a".into(), 1..=end), ("b".into(), 1..=end)].into(), &BTreeMap::new());
        assert_eq!(up_to(4).unwrap().len(), 9);
        assert!(up_to(i64::MAX).is_err() && up_to(0).is_err());
    }

    #[test]
    fn a_list_is_sorted_and_joins_a_range_of_the_same_name() {
        let labels = |name: &str, list: &[i64]| {
            let points =
                points(&[("a".into(), 2..=4)].into(), &[(name.into(), list.into())].into());
            points.ok().map(|points| Vec::from_iter(points.iter().map(label)).join(", "))
        };
        assert_eq!(labels("a", &[9, 1, 4, 9]).unwrap(), "a=1, a=2, a=4, a=9");
        assert_eq!(labels("b", &[3, 0]).unwrap(), "a=2 b=0, a=2 b=3, a=4 b=0, a=4 b=3");
        assert_eq!((labels("b", &[]), labels("b", &[1, -1])), (None, None));
    }
}
