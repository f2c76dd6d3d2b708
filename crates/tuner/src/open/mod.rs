//! Tunes a model whose dimensions stay open, for ranges, lists or sample inputs.
//!
//! | step | gives | where |
//! | --- | --- | --- |
//! | compile the open model without records | its tasks and their untuned programs | `form.rs` |
//! | search at a few sizes | winners, stored as those of fixed tasks | `search.rs` |
//! | time the winners' open programs on a grid | each task's thresholds | `contest.rs` |
//! | compare whole calls at each size | the report, and sizes to leave untuned | `sessions.rs` |

mod contest;
mod form;
mod grid;
mod report;
mod search;
mod sessions;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tunesmith_compile::samples::Thresholds;
use tunesmith_compile::{
    CompileContext, Compiled, Dimensions, FusedModel, GpuRequest, ImportedModel, Model, Options,
    Purpose, Records, Result, targets,
};
use tunesmith_ir::Graph;

use self::contest::Contest;
use self::form::ModelTask;
use self::grid::{Grid, Point};
use self::search::Found;
use self::sessions::Sessions;
use crate::compare::{LONGEST_CALL, Regression};
use crate::context::Context;
use crate::deadline::{Deadline, Halt, until_deadline};
use crate::method::Method;
use crate::sizes::{DimSizes, label, points};
use crate::{Event, SizeReport, TuneOptions, TuneReport, rounds, shortfall};

/// The share of the time left that each step may take: the search, the timing of open programs, and
/// their checks. Whole calls get the rest.
const SEARCH_SHARE: f64 = 0.64;
const TIMING_SHARE: f64 = 0.6;
const CHECKING_SHARE: f64 = 0.5;

/// A range is searched at this many sizes, or at more if each then has this long.
const SEARCHED_SIZES: usize = 3;
const TIME_PER_SIZE: Duration = Duration::from_secs(20);

/// The hashes that tuning at these sizes files an open model's thresholds and winners under. There
/// are none if the model is tuned with fixed shapes.
pub fn record_keys(model: &Model, options: &Options, asked: Vec<DimSizes>) -> Result<Vec<String>> {
    let host = targets::host(options, Purpose::Read)?;
    let method = Method { options, tuning: &TuneOptions::default() };
    let Some((graph, sizes)) = open_form(model, asked, method)? else { return Ok(Vec::new()) };
    let context = CompileContext::new(model, options, &host, Purpose::Read)?;
    let untuned = FusedModel::new(graph, &context, options)?.compile(&options.without_records())?;
    let mut keys = Vec::new();
    for task in ModelTask::all(&untuned) {
        let at = |point| task.at(&sizes.symbols(point)).at_typical_sizes().key();
        keys.extend((0..sizes.asked.len()).map(at));
        keys.extend(task.thresholds.map(|key| key.task));
    }
    Ok(keys)
}

/// The open graph that serves the sizes, if they come from ranges, lists or sample inputs.
fn open_form(
    model: &Model,
    asked: Vec<DimSizes>,
    method: Method,
) -> Result<Option<(Graph, Sizes)>> {
    let (options, varying) = (method.options, Vec::from_iter(asked[0].keys()));
    if (varying.is_empty() && options.inputs.is_empty()) || GpuRequest::of(options)?.is_some() {
        return Ok(None);
    }
    Ok(form::import(model, options, &varying).and_then(
        |ImportedModel { graph, dimensions, .. }| {
            Some((graph, Sizes::new(model, asked, dimensions, method)?))
        },
    ))
}

/// The sizes that the user asked for, as points of a grid over the model's open dimensions.
struct Sizes {
    asked: Vec<DimSizes>,
    dimensions: Dimensions,
    grid: Grid,
}

impl Sizes {
    /// Returns `None` unless the open graph serves all that are asked for.
    fn new(
        model: &Model,
        asked: Vec<DimSizes>,
        dimensions: Dimensions,
        Method { options, tuning }: Method,
    ) -> Option<Self> {
        let point = |dims: &DimSizes| {
            let mut options = options.clone();
            options.dims.extend(dims.clone());
            form::sizes(model, &dimensions, &options).filter(|it| form::admits(&dimensions, it))
        };
        let points: Vec<Point> = asked.iter().map(point).collect::<Option<_>>()?;
        let names = dimensions.list.iter().map(|dimension| dimension.name.as_ref());
        let is_range = names.map(|name| name.is_some_and(|name| tuning.ranges.contains_key(name)));
        let admits = |point: &[i64]| form::admits(&dimensions, point);
        let seen = tuning.other_shapes.iter().filter_map(|shapes| {
            let sizes =
                dimensions.list.iter().map(|it| shapes.get(&it.input)?.get(it.axis).copied());
            sizes.collect::<Option<Point>>().filter(|point| admits(point))
        });
        let grid = match &Vec::from_iter(seen)[..] {
            [] => Grid::new(&points, &Vec::from_iter(is_range), admits),
            seen => Grid::through(&points, seen, admits),
        };
        Some(Self { asked, dimensions, grid })
    }

    fn symbols(&self, point: usize) -> Vec<i64> {
        form::symbols(&self.dimensions, &self.grid.points[point])
    }

    /// Whether a cell is nearer to this one of the sizes that were asked for than to any other.
    fn is_nearest(&self, point: usize, cell: usize) -> bool {
        let distance = |point: usize| {
            let pairs = self.grid.points[point].iter().zip(&self.grid.cells[cell].least);
            pairs.map(|(&a, &b)| a.max(b) as f64 / a.min(b).max(1) as f64).product::<f64>()
        };
        (0..self.asked.len()).all(|other| distance(point) <= distance(other))
    }
}

/// Returns `None` if the model must be tuned with fixed shapes instead.
pub(crate) fn tune(
    model: &Model,
    options: &Options,
    tuning: &TuneOptions,
    stop: &AtomicBool,
    observe: &mut dyn FnMut(Event),
) -> Result<Option<TuneReport>> {
    let deadline = rounds::deadline_after(Instant::now(), tuning.budget, stop);
    let (method, asked) = (Method { options, tuning }, points(&tuning.ranges, &tuning.lists)?);
    // Thresholds compare all of a task's winners, and reach a session only through the database.
    if tuning.shard.is_some() || options.database.is_none() {
        return Ok(None);
    }
    let Some((graph, sizes)) = open_form(model, asked, method)? else { return Ok(None) };
    let (workers, host, true) = rounds::start_workers(options, tuning, deadline)? else {
        return Ok(None);
    };

    let model = CompileContext::new(model, options, &host, Purpose::Run)?;
    let mut context = Context::new(workers, options, tuning, deadline, observe)?;
    method.validate(&model.target)?.into_iter().for_each(|notice| context.notice(notice));
    let fused = FusedModel::new(graph, &model, options)?;
    let mut untuned = fused.clone().compile(&options.without_records())?;
    untuned.fit_to_device()?;
    let tasks = ModelTask::all(&untuned);

    let found = search_sizes(&sizes, &tasks, &model, method, &mut context)?;
    let mut contests = contests(&sizes, &tasks, &found, &untuned);
    context.deadline = part_of(deadline, TIMING_SHARE);
    until_deadline(measure(&mut contests, &sizes, &mut context))?;
    context.deadline = part_of(deadline, CHECKING_SHARE);
    until_deadline(store_thresholds(&mut contests, options, &mut context))?;
    context.deadline = deadline;

    let mut report = rounds::report_from_kernels(&[], false, &context);
    for (point, dims) in sizes.asked.iter().enumerate() {
        let layers =
            report::layers((point, dims, &sizes.symbols(point)), &tasks, &contests, &found);
        report.sizes.push(report::size(dims, &layers, tasks.len()));
        report.layers.extend(layers);
    }
    // The workers' threads must not compete with whole calls.
    context.workers.shut_down();
    let plans = (untuned, fused);
    until_deadline(compare_sessions(plans, &sizes, &contests, options, &mut report, &mut context))?;

    report.before = report.sizes.iter().map(|size| size.before).sum();
    report.after = report.sizes.iter().map(|size| size.after).sum();
    report.whole_model = report.sizes.iter().all(|size| size.whole_model);
    report.sizes.retain(|size| !size.dims.is_empty());
    if !report.whole_model && !options.inputs.is_empty() && report.trials > 0 {
        context.notice("there was no time to check the whole model on the given inputs".into());
    }
    let searched = sizes.asked.iter().zip(found).filter(|(_, found)| !found.winners.is_empty());
    let shortfalls = Vec::from_iter(searched.map(|(dims, found)| (label(dims), found.shortfall)));
    let notice = shortfall::notice(&shortfalls, tuning.budget);
    notice.filter(|_| !stop.load(Ordering::Relaxed)).into_iter().for_each(|it| context.notice(it));
    Ok(Some(report))
}

/// The deadline that leaves a step this share of the time that is left.
fn part_of(deadline: Deadline, share: f64) -> Deadline {
    let at = deadline.at.map(|_| Instant::now() + deadline.time_left().mul_f64(share));
    Deadline { at, ..deadline }
}

/// Searches at a few of the sizes, with equal shares of the time and the trials. Each starts from
/// the winners of the one before. Returns an entry for every size.
fn search_sizes(
    sizes: &Sizes,
    tasks: &[ModelTask],
    model: &CompileContext,
    Method { options, tuning }: Method,
    context: &mut Context,
) -> Result<Vec<Found>> {
    let affordable = tuning.budget.map_or(0, |all| all.div_duration_f64(TIME_PER_SIZE) as usize);
    let most = if tuning.ranges.is_empty() { usize::MAX } else { affordable.max(SEARCHED_SIZES) };
    let (count, most) = (sizes.asked.len(), most.min(sizes.asked.len()));
    let searched = Vec::from_iter((0..most).map(|at| count - 1 - at * count / most));
    let deadline = part_of(context.deadline, SEARCH_SHARE);
    let mut found = Vec::from_iter(sizes.asked.iter().map(|_| Found::default()));
    for (later, &point) in searched.iter().enumerate().rev() {
        let done = context.progress.trials;
        let trials = tuning.trials.map(|all| done + all.saturating_sub(done) / (later + 1));
        let method = Method { options, tuning: &TuneOptions { trials, ..tuning.clone() } };
        context.deadline = part_of(deadline, 1.0 / (later + 1) as f64);
        let (symbols, label) = (sizes.symbols(point), label(&sizes.asked[point]));
        found[point] = search::at(&symbols, &label, tasks, model, method, context)?;
    }
    Ok(found)
}

/// A contest for each open task that was timed, the heaviest first.
fn contests<'a>(
    Sizes { grid, dimensions, .. }: &'a Sizes,
    tasks: &'a [ModelTask],
    found: &[Found],
    untuned: &Compiled,
) -> Vec<Contest<'a>> {
    let open = tasks.iter().enumerate().filter(|(_, task)| task.thresholds.is_some());
    let mut contests = Vec::from_iter(open.filter_map(|(at, task)| {
        let (winners, layers): (Vec<_>, Vec<_>) =
            found.iter().filter_map(|found| found.winners.get(at)?.clone()).unzip();
        let weight = layers.last()?.before * task.count as u32;
        Some((weight, Contest::new(task, winners, grid, dimensions, untuned.target)))
    }));
    contests.sort_by_key(|&(weight, _)| std::cmp::Reverse(weight));
    contests.into_iter().map(|(_, contest)| contest).collect()
}

/// Times every task at the sizes that were asked for, and then at the other points of the grid.
fn measure(contests: &mut [Contest], sizes: &Sizes, context: &mut Context) -> Result<(), Halt> {
    for points in [0..sizes.asked.len(), sizes.asked.len()..sizes.grid.points.len()] {
        for contest in contests.iter_mut() {
            context.progress.layer = format!("the thresholds of {}", contest.task.name);
            context.report_progress();
            points.clone().try_for_each(|point| contest.measure(point, context))?;
        }
    }
    Ok(())
}

fn store_thresholds(
    contests: &mut [Contest],
    options: &Options,
    context: &mut Context,
) -> Result<(), Halt> {
    for contest in contests {
        let Some(thresholds) = contest.decide(context)? else { continue };
        store(contest.task, thresholds, options, context)?;
    }
    Ok(())
}

/// Stores a task's thresholds, with what earlier ones say about other sizes.
fn store(
    task: &ModelTask,
    mut thresholds: Thresholds,
    options: &Options,
    context: &Context,
) -> Result<()> {
    if let (Some(key), Some(database)) = (&task.thresholds, &context.writer.database) {
        if let Some(earlier) = Thresholds::stored(&Records::open(options)?, key)? {
            thresholds.keep_rest_of(&task.task, earlier);
        }
        database.add_layouts(key, &thresholds.to_text())?;
    }
    Ok(())
}

/// Replaces each size's times by those of whole calls. Around a size at which tuning has made the
/// model slower or changed its outputs, the thresholds go back to the untuned programs.
fn compare_sessions(
    (untuned, fused): (Compiled, FusedModel),
    sizes: &Sizes,
    contests: &[Contest],
    options: &Options,
    report: &mut TuneReport,
    context: &mut Context,
) -> Result<(), Halt> {
    let (deadline, threads) = (context.deadline, untuned.target.threads);
    deadline.check()?;
    let sessions = Sessions::load([untuned, fused.compile(options)?], deadline)?;
    for (point, size) in report.sizes.iter_mut().enumerate() {
        if size.before.is_none_or(|latency| latency > LONGEST_CALL) {
            continue;
        }
        let left = sizes.asked.len() - point;
        let (times, regression) =
            sessions.compare(&sizes.symbols(point), left, options, deadline)?;
        if let Some([before, after]) = times {
            (size.before, size.after, size.whole_model) = (Some(before), Some(after), true);
        }
        let Some(why) = regression else { continue };
        for contest in contests {
            let measured = contest.bounds(|cell| sizes.is_nearest(point, cell));
            let untuned = Thresholds { threads, measured, programs: Vec::new() };
            store(contest.task, untuned, options, context)?;
        }
        size.after = size.before;
        let layers = report.layers.iter_mut().filter(|layer| layer.dims == size.dims);
        layers.for_each(|layer| layer.after = layer.before);
        context.notice(not_kept(size, &why));
    }
    Ok(())
}

fn not_kept(size: &SizeReport, why: &Regression) -> String {
    match label(&size.dims).as_str() {
        "" => format!("the tuned schedules are not kept: {why}"),
        label => format!("the tuned schedules are not kept near {label}: {why}"),
    }
}
