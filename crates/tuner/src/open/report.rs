//! The report of tuning an open model.

use std::time::Duration;

use tunesmith_ir::Shape;

use super::contest::Contest;
use super::form::ModelTask;
use super::search::Found;
use crate::sizes::{DimSizes, label};
use crate::{LayerReport, SizeReport};

/// The layers that were timed at a point of the grid. An open task has the times of its open
/// programs, and another those that the search took.
pub fn layers(
    (point, dims, symbols): (usize, &DimSizes, &[i64]),
    tasks: &[ModelTask],
    contests: &[Contest],
    found: &[Found],
) -> Vec<LayerReport> {
    let layers = tasks.iter().enumerate().filter_map(|(at, task)| {
        let searched = |found: &Found| Some(found.winners.get(at)?.as_ref()?.1.clone());
        let contest = contests.iter().find(|contest| std::ptr::eq(contest.task, task));
        let [before, after] = match task.thresholds {
            Some(_) => contest.and_then(|contest| contest.times(point)).or_else(|| {
                // No thresholds say what will run, so no gain is claimed.
                searched(&found[point]).map(|layer| [layer.before; 2])
            })?,
            None => found.iter().rev().find_map(searched).map(|it| [it.before, it.after])?,
        };
        let func = task.at(symbols).func;
        Some(LayerReport {
            name: task.name_at(&label(dims)),
            dims: dims.clone(),
            shape: func.tensor(func.outputs[0]).shape.typical(),
            count: task.count,
            flops: func.flops(),
            before,
            after,
            trials: searched(&found[point]).map_or(0, |layer| layer.trials),
        })
    });
    layers.collect()
}

/// A size's line, with the sums of its kernels' times if all of the model's `tasks` were timed.
pub fn size(dims: &DimSizes, layers: &[LayerReport], tasks: usize) -> SizeReport {
    let total = |time: fn(&LayerReport) -> Duration| {
        let times = layers.iter().map(|layer| time(layer) * layer.count as u32);
        (layers.len() == tasks).then(|| times.sum())
    };
    SizeReport {
        dims: dims.clone(),
        trials: layers.iter().map(|layer| layer.trials).sum(),
        before: total(|layer| layer.before),
        after: total(|layer| layer.after),
        whole_model: false,
    }
}
