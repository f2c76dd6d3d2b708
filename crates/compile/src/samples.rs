//! Chooses the sizes that an open task gets schedules for.
//!
//! No one schedule suits one row and a thousand, so a task is compiled for a few *samples* of its
//! sizes. Each of those programs is right for all sizes, and a call runs the one whose sample is
//! nearest. The samples are the sizes that have been tuned, and a short ladder of others. They do
//! not depend on any call, so neither does a result.

use std::collections::BTreeMap;

use tunesmith_ir::{Func, Role, Shape, Size, SizeSymbol, Task};

use crate::Result;
use crate::context::CompileContext;
use crate::records::Records;

/// The numbers of rows that a product gets default schedules for: one, a few, and many.
const LADDER: [i64; 3] = [1, 16, 128];
/// A product whose weights serve this many rows gains little from a schedule for more.
const ENOUGH_ROWS: f64 = 48.0;
/// A task with this many operations has a schedule that suits any larger size.
const ENOUGH_WORK: f64 = 65536.0;
/// Each sample may pack its own copy of weights that the graph has not packed. A task with more
/// bytes of those than this gets no ladder, and few tuned samples.
const MAX_REPACKED_BYTES: i64 = 1 << 19;
const MAX_TUNED: usize = 12;
const MAX_TUNED_IF_REPACKED: usize = 3;
/// An untuned sample counts as this many times further away than it is.
const UNTUNED_HANDICAP: i64 = 2;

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

    let (typical, mut samples) = (task.at_typical_sizes(), Vec::new());
    for shapes in records.tuned_shapes(&context.key(typical.key()), &typical, context.target.isa)? {
        // A record for a batch has a loop over it, which merging would remove.
        let fitting = [&merged, task].into_iter().find_map(|form| fit(form, &shapes));
        samples.extend(fitting.map(|task| sampled(task, 1)));
    }
    samples.sort_by(|(a, _), (b, _)| a.func.work().total_cmp(&b.func.work()));
    let (count, most) =
        (samples.len(), if is_repacked { MAX_TUNED_IF_REPACKED } else { MAX_TUNED });
    let mut positions = 0..;
    samples.retain(|_| {
        positions
            .next()
            .is_some_and(|at| (at * most).div_ceil(count) != ((at + 1) * most).div_ceil(count))
    });

    for (task, sample) in
        ladder(merged, is_repacked).into_iter().map(|task| sampled(task, UNTUNED_HANDICAP))
    {
        let values: BTreeMap<_, _> =
            task.func.symbols().iter().map(|symbol| (symbol.number, symbol.typical)).collect();
        let value = |size: Size| size.substitute(&|symbol| values[&symbol.number].into()).typical();
        if samples.iter().all(|(_, other)| other.distance(value) > UNTUNED_HANDICAP as f64) {
            samples.push((task, sample));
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
    (task, Sample { extents, handicap })
}

/// The bytes of the weights that a schedule may pack.
fn repacked_bytes(Task { func, layouts, .. }: &Task) -> i64 {
    let weights = func.tensors.iter().zip(layouts);
    let weights = weights.filter(|(tensor, at)| tensor.role == Role::Constant && at.is_row_major());
    weights.map(|(tensor, _)| tensor.elements().typical() * tensor.dtype.bytes() as i64).sum()
}

/// The task at its typical sizes and, if it has one open number of rows, at the other
/// rungs of the ladder that are worth a schedule.
fn ladder(task: Task, is_repacked: bool) -> Vec<Task> {
    let Some(rows) = row_symbol(&task.func).filter(|_| !is_repacked) else { return vec![task] };
    let mut rungs = Vec::from_iter(LADDER.into_iter().filter(|_| is_product(&task.func)));
    // Rows that are each too small for vectors or threads must be scheduled together.
    let many = rows.typical * (ENOUGH_WORK / task.func.work()) as i64;
    rungs.extend((many > 2 * rungs.last().unwrap_or(&LADDER[1])).then_some(many));
    let mut tasks = vec![task.clone()];
    for rung in rungs.into_iter().filter(|rung| (rows.least..=rows.most).contains(rung)) {
        let is_enough = |Task { func, .. }: &Task| {
            rows_per_weight(func) >= ENOUGH_ROWS && 8.0 * func.work() >= ENOUGH_WORK
        };
        if rung < rows.typical || !tasks.iter().any(is_enough) {
            let rung = with_typical(&task, &BTreeMap::from([(rows.number, rung)]));
            tasks.extend(rung.func.verify().is_ok().then_some(rung));
        }
    }
    tasks
}

fn is_product(func: &Func) -> bool {
    let mut terms = func.stages.iter().filter_map(|stage| stage.body.reduction());
    terms.any(|(.., term)| term.reads().windows(2).any(|pair| pair[0] != pair[1]))
}

/// The symbol that the number of the output's rows follows, or else the number of its terms. An
/// image has several such symbols, and so has none.
fn row_symbol(func: &Func) -> Option<SizeSymbol> {
    let last = func.stages.last()?;
    let mut open = func.tensor(last.output).shape.clone();
    if !open.is_open() {
        open = last.axes.iter().map(|axis| axis.extent).collect();
    }
    open.retain(|extent| extent.is_open());
    open.dedup();
    let rows = match Vec::from_iter(open.iter().filter(|extent| extent.typical() > 1))[..] {
        [] => open.first()?,
        [only] => only,
        _ => return None,
    };
    let mut symbols = Vec::new();
    rows.for_each_symbol(&mut |symbol| symbols.push(symbol));
    symbols.into_iter().max_by_key(|symbol| symbol.typical)
}

/// How many multiply-adds there are for each weight; infinite without weights.
fn rows_per_weight(func: &Func) -> f64 {
    let weights = func.tensors.iter().filter(|tensor| tensor.role == Role::Constant);
    func.flops() / 2.0 / weights.map(|tensor| tensor.elements().typical() as f64).sum::<f64>()
}

/// The task with other typical values for the symbols whose numbers are listed.
fn with_typical(task: &Task, values: &BTreeMap<usize, i64>) -> Task {
    let mut task = task.clone();
    task.func.map_sizes(&|symbol| {
        let typical = values.get(&symbol.number).copied().unwrap_or(symbol.typical);
        SizeSymbol { typical, ..symbol }.into()
    });
    task
}

/// The task with typical values at which its tensors have these shapes, if any are found.
fn fit(task: &Task, shapes: &BTreeMap<String, Vec<i64>>) -> Option<Task> {
    let mut equations = Vec::new();
    for tensor in &task.func.tensors {
        let shape = shapes.get(&tensor.name).filter(|shape| shape.len() == tensor.shape.len())?;
        equations.extend(tensor.shape.iter().copied().zip(shape.iter().copied()));
    }
    let mut values = BTreeMap::new();
    let at = |size: Size, values: &BTreeMap<usize, i64>| {
        size.substitute(&|symbol| values.get(&symbol.number).map_or(symbol.least, |&n| n).into())
    };
    loop {
        let unknown = |size: Size| {
            let mut symbols = Vec::new();
            size.for_each_symbol(&mut |symbol| symbols.push(symbol));
            symbols.retain(|symbol| !values.contains_key(&symbol.number));
            symbols.dedup();
            symbols
        };
        // The largest extent of a symbol has lost the least to rounding.
        let open = equations.iter().filter(|(size, _)| !unknown(*size).is_empty());
        let Some(&(size, wanted)) = open.min_by_key(|(size, n)| (unknown(*size).len(), -n)) else {
            break;
        };
        let symbol = unknown(size).into_iter().max_by_key(|symbol| symbol.typical)?;
        let (mut low, mut high) = (symbol.least, symbol.most);
        while low < high {
            let middle = low + (high - low) / 2;
            values.insert(symbol.number, middle);
            (low, high) = if at(size, &values).typical() < wanted {
                (middle + 1, high)
            } else {
                (low, middle)
            };
        }
        values.extend(unknown_others(size, symbol, &values));
        values.insert(symbol.number, low);
    }
    let fits = equations.iter().all(|&(size, wanted)| at(size, &values) == wanted);
    fits.then(|| with_typical(task, &values))
}

/// The other symbols of a size that have no value yet, each at its least.
fn unknown_others(
    size: Size,
    solved: SizeSymbol,
    values: &BTreeMap<usize, i64>,
) -> Vec<(usize, i64)> {
    let mut others = Vec::new();
    size.for_each_symbol(&mut |symbol| {
        let is_unknown = symbol != solved && !values.contains_key(&symbol.number);
        others.extend(is_unknown.then_some((symbol.number, symbol.least)));
    });
    others
}
