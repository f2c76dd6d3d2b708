//! Chooses the sizes that an open task gets schedules for.
//!
//! No one schedule suits one row and a thousand, so a task is compiled for a few *samples* of its
//! sizes. Each of those programs is right for all sizes, and a call runs the one whose sample is
//! nearest. Every task has a short ladder of untuned samples. A tuned sample is the nearest within
//! its bounds and never outside them, so tuning changes nothing for other sizes. The samples do not
//! depend on any call, so neither does a result.

mod bounds;
mod fit;
mod ladder;
mod thresholds;
mod winners;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use tunesmith_ir::{Isa, Role, Size, SizeSymbol, Task};
use tunesmith_schedule::Schedule;
use tunesmith_store::Key;

pub use self::bounds::Bounds;
pub use self::thresholds::{Thresholds, TunedProgram};
use crate::context::CompileContext;
use crate::records::Records;
use crate::{Origin, Result};

/// Each sample may pack its own copy of weights that the graph has not packed. A task with more
/// bytes of those than this gets no ladder, and few tuned samples.
const MAX_REPACKED_BYTES: i64 = 1 << 19;
const MAX_TUNED: usize = 12;
const MAX_TUNED_IF_REPACKED: usize = 2;
/// An untuned sample counts as this many times further away than it is, so a tuned one wins a tie.
const UNTUNED_HANDICAP: i64 = 2;
/// The ratio to an extent that is 1 in a sample counts this many times.
const ONE_ROW_POWER: usize = 4;

/// The values of some symbols, by their numbers.
pub type Values = BTreeMap<usize, i64>;

/// The sizes that one of a task's programs was scheduled for.
#[derive(Clone, Debug, PartialEq)]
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

/// A task, and how it gets its schedule. Nodes with equal variants share a program.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct TaskVariant {
    pub task: Task,
    pub source: VariantSource,
    /// The key of the task's [`Thresholds`], if its sizes are open.
    pub thresholds: Option<Key>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum VariantSource {
    /// The best of the records, or else the default.
    Records,
    /// The schedule that it would have with no records.
    Untuned,
    /// Like `Untuned`, for a task in which tuning has left it the sizes where nothing beat it.
    Confirmed,
    /// This schedule, which is unchecked text.
    Stored(String, Origin),
}

impl TaskVariant {
    pub fn fixed(task: Task) -> Self {
        Self { task, source: VariantSource::Records, thresholds: None }
    }
}

/// The most tuned programs that an open task may have, given the memory that each takes.
pub fn max_tuned(task: &Task) -> usize {
    if repacked_bytes(task) > MAX_REPACKED_BYTES { MAX_TUNED_IF_REPACKED } else { MAX_TUNED }
}

/// Each of a model's tasks at each of its samples, whose values have become its symbols' typical ones.
pub(crate) fn of_all<'a>(
    tasks: &'a [Task],
    records: &Records,
    context: &CompileContext,
) -> Result<HashMap<&'a Task, Vec<(TaskVariant, Sample)>>> {
    let (mut all, mut open, mut seen) = (HashMap::new(), Vec::new(), HashSet::new());
    for task in tasks {
        if !seen.insert(task) {
            continue;
        }
        if task.func.is_open() {
            let key = context.key(task.at_typical_sizes().key());
            open.push((task, Thresholds::stored(records, &key)?, key));
        } else {
            let always = Sample { extents: Vec::new(), handicap: 1 };
            all.insert(task, vec![(TaskVariant::fixed(task.clone()), always)]);
        }
    }
    // Layers that differ only in their resolution would otherwise each take all the others' winners.
    let known = open.iter().filter_map(|(_, thresholds, _)| thresholds.as_ref());
    let measured = Vec::from_iter(known.flat_map(|known| &known.measured));
    for (task, thresholds, key) in &open {
        all.insert(task, of(task, (key, thresholds.as_ref()), &measured, records, context)?);
    }
    Ok(all)
}

/// `covered` has the sizes at which the model's tasks were measured.
fn of(
    task: &Task,
    (key, thresholds): (&Key, Option<&Thresholds>),
    covered: &[&Bounds],
    records: &Records,
    context: &CompileContext,
) -> Result<Vec<(TaskVariant, Sample)>> {
    let (mut merged, most) = (task.clone(), max_tuned(task));
    tunesmith_graph::merge_open_axes(&mut merged);
    let measured = thresholds.iter().flat_map(|known| &known.programs).filter_map(|program| {
        let (task, text) = (program.instance_of(&merged)?, &program.schedule);
        let is_barred = text.parse().is_ok_and(|schedule: Schedule| {
            !schedule.is_allowed(&task.at_typical_sizes(), context.target.isa)
        });
        let sample = bounds::sample_within(&merged, &program.runs).filter(|_| !is_barred)?;
        Some((task, VariantSource::Stored(text.clone(), Origin::Tuned), sample))
    });
    let mut samples = Vec::from_iter(measured.take(most));
    if let room @ 1.. = most - samples.len() {
        samples.extend(winners::of([&merged, task], covered, room, records, context)?);
    }
    let source =
        if thresholds.is_some() { VariantSource::Confirmed } else { VariantSource::Untuned };
    let untuned = untuned(merged, context.target.isa);
    samples.extend(untuned.into_iter().map(|(task, sample)| (task, source.clone(), sample)));
    let variant = |task, source| TaskVariant { task, source, thresholds: Some(key.clone()) };
    Ok(samples.into_iter().map(|(task, source, sample)| (variant(task, source), sample)).collect())
}

fn untuned(merged: Task, isa: Isa) -> Vec<(Task, Sample)> {
    let merged = ladder::with_enough_steps(merged);
    let is_repacked = repacked_bytes(&merged) > MAX_REPACKED_BYTES;
    let mut samples = Vec::<(Task, Sample)>::new();
    for task in if is_repacked { vec![merged] } else { ladder::rungs(merged, isa) } {
        let symbols = task.func.symbols().into_iter();
        let values = Values::from_iter(symbols.map(|symbol| (symbol.number, symbol.typical)));
        let value = |size: Size| size.substitute(&|symbol| values[&symbol.number].into()).typical();
        if samples.iter().all(|(_, other)| other.distance(value) > UNTUNED_HANDICAP as f64) {
            samples.push(sampled(task));
        }
    }
    samples
}

fn sampled(task: Task) -> (Task, Sample) {
    let mut extents = Vec::new();
    for axis in task.func.stages.last().iter().flat_map(|stage| &stage.axes) {
        let extent = (axis.extent, axis.extent.typical());
        extents.extend((axis.extent.is_open() && !extents.contains(&extent)).then_some(extent));
    }
    // A schedule for one row shares no operand between rows, so it is far from even two.
    let ones = Vec::from_iter(extents.iter().copied().filter(|&(_, sampled)| sampled == 1));
    extents.extend(ones.repeat(ONE_ROW_POWER - 1));
    (task, Sample { extents, handicap: UNTUNED_HANDICAP })
}

/// The bytes of the weights that a schedule may pack, which are those in the terms of reductions.
fn repacked_bytes(Task { func, layouts, .. }: &Task) -> i64 {
    let terms = func.stages.iter().filter_map(|stage| stage.body.reduction());
    let read = BTreeSet::from_iter(terms.flat_map(|(.., term)| term.reads()).map(|it| it.tensor.0));
    let weights = read.into_iter().map(|id| (&func.tensors[id], &layouts[id]));
    let weights = weights.filter(|(tensor, at)| tensor.role == Role::Constant && at.is_row_major());
    weights.map(|(tensor, _)| tensor.dtype.bytes_for(tensor.elements()).typical()).sum()
}

/// The task with other typical values for the symbols that are listed.
pub fn with_typical(task: &Task, values: &Values) -> Task {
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
