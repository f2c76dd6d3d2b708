//! Chooses the sizes that an open task gets schedules for.
//!
//! No one schedule suits one row and a thousand, so a task is compiled for a few *samples* of its
//! sizes. Each of those programs is right for all sizes, and a call runs the one whose sample is
//! nearest. The samples are the sizes that have been tuned, and a short ladder of others. They do
//! not depend on any call, so neither does a result.

mod fit;
mod ladder;

use std::collections::BTreeMap;

use tunesmith_ir::{Role, Size, SizeSymbol, Task};

use crate::Result;
use crate::context::CompileContext;
use crate::records::Records;

/// Each sample may pack its own copy of weights that the graph has not packed. A task with more
/// bytes of those than this gets no ladder, and few tuned samples.
const MAX_REPACKED_BYTES: i64 = 1 << 19;
const MAX_TUNED: usize = 12;
const MAX_TUNED_IF_REPACKED: usize = 3;
/// An untuned sample counts as this many times further away than it is.
const UNTUNED_HANDICAP: i64 = 2;
/// The ratio to an extent that is 1 in a sample counts this many times.
const ONE_ROW_POWER: usize = 4;

/// The values of some symbols, by their numbers.
type Values = BTreeMap<usize, i64>;

/// The sizes that one of a task's programs was scheduled for.
#[derive(Clone, Debug)]
pub struct Sample<S = Size> {
    /// The open extents that tell the task's samples apart, each with its value in this one.
    pub extents: Vec<(S, i64)>,
    /// A factor on the distance to this sample.
    pub handicap: i64,
}

impl<S: Copy> Sample<S> {
    /// The product of the ratios between a call's extents and the sample's, times the handicap.
    pub fn distance(&self, value: impl Fn(S) -> i64) -> f64 {
        let ratios = self.extents.iter().map(|&(extent, sampled)| {
            let actual = value(extent);
            actual.max(sampled) as f64 / actual.min(sampled).max(1) as f64
        });
        ratios.product::<f64>() * self.handicap as f64
    }
}

/// The task at each of its samples, whose values have become its symbols' typical ones.
pub fn of(task: &Task, records: &Records, context: &CompileContext) -> Result<Vec<(Task, Sample)>> {
    let mut merged = task.clone();
    tunesmith_graph::merge_open_axes(&mut merged);
    let is_repacked = repacked_bytes(task) > MAX_REPACKED_BYTES;

    let typical = task.at_typical_sizes();
    let shapes = records.tuned_shapes(&context.key(typical.key()), &typical, context.target.isa)?;
    // A record for a batch has a loop over it, which merging would remove.
    let fitting = |shapes| [&merged, task].into_iter().find_map(|form| fit::to(form, shapes));
    let mut tuned = Vec::from_iter(shapes.iter().filter_map(fitting));
    tuned.sort_by(|a, b| a.func.work().total_cmp(&b.func.work()));
    let most = if is_repacked { MAX_TUNED_IF_REPACKED } else { MAX_TUNED };
    let stride = tuned.len().div_ceil(most).max(1);
    let kept = tuned.into_iter().rev().step_by(stride);
    let mut samples = Vec::from_iter(kept.map(|task| sampled(task, 1)));

    for task in if is_repacked { vec![merged] } else { ladder::rungs(merged) } {
        let symbols = task.func.symbols().into_iter();
        let values = Values::from_iter(symbols.map(|symbol| (symbol.number, symbol.typical)));
        let value = |size: Size| size.substitute(&|symbol| values[&symbol.number].into()).typical();
        if samples.iter().all(|(_, other)| other.distance(value) > UNTUNED_HANDICAP as f64) {
            samples.push(sampled(task, UNTUNED_HANDICAP));
        }
    }
    Ok(samples)
}

fn sampled(task: Task, handicap: i64) -> (Task, Sample) {
    let mut extents = Vec::new();
    for axis in task.func.stages.last().iter().flat_map(|stage| &stage.axes) {
        let extent = (axis.extent, axis.extent.typical());
        extents.extend((axis.extent.is_open() && !extents.contains(&extent)).then_some(extent));
    }
    // A schedule for one row shares no operand between rows, so it is far from even two.
    let ones = Vec::from_iter(extents.iter().copied().filter(|&(_, sampled)| sampled == 1));
    extents.extend(ones.repeat(ONE_ROW_POWER - 1));
    (task, Sample { extents, handicap })
}

/// The bytes of the weights that a schedule may pack.
fn repacked_bytes(Task { func, layouts, .. }: &Task) -> i64 {
    let weights = func.tensors.iter().zip(layouts);
    let weights = weights.filter(|(tensor, at)| tensor.role == Role::Constant && at.is_row_major());
    weights.map(|(tensor, _)| tensor.elements().typical() * tensor.dtype.bytes() as i64).sum()
}

/// The task with other typical values for the symbols that are listed.
fn with_typical(task: &Task, values: &Values) -> Task {
    let mut task = task.clone();
    task.func.map_sizes(&|symbol| {
        let typical = values.get(&symbol.number).copied().unwrap_or(symbol.typical);
        SizeSymbol { typical, ..symbol }.into()
    });
    task
}

/// The symbols of a size, each once.
fn symbols_of(size: Size) -> Vec<SizeSymbol> {
    let mut symbols = Vec::new();
    size.for_each_symbol(&mut |symbol| {
        symbols.extend((!symbols.contains(&symbol)).then_some(symbol))
    });
    symbols
}
