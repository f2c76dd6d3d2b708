//! The steps of one tuning run, which shares one budget among a model's tasks in rounds.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tunesmith_compile::{
    Compiled, FusedModel, GpuRequest, Layer, Model, Options, Origin, Purpose, Result,
    WeightTraffic, targets,
};
use tunesmith_engine::{LoopLimit, median, whole_model};
use tunesmith_ir::{Shape, Target};
use tunesmith_runtime::{Host, gpu};
use tunesmith_search::{Budget, Workload};

use crate::context::Context;
use crate::deadline::{Deadline, Halt, until_deadline};
use crate::final_check::FinalCheck;
use crate::method::Method;
use crate::protocol::Subject;
use crate::shard::Shard;
use crate::shortfall::Shortfall;
use crate::task_tuner::TaskTuner;
use crate::worker_pool::WorkerPool;
use crate::{Event, LayerReport, TuneOptions, TuneReport, compare, layouts};

/// Time kept back from the budget to write the last records, end the workers and free memory.
const SHUTDOWN_TIME: Duration = Duration::from_millis(100);

/// The least and the most trials in a round, and about how long it lasts. Rounds are shorter when
/// each task would otherwise get fewer than `ROUNDS_PER_TASK`.
const ROUND_TRIALS: (usize, usize) = (4, 64);
const ROUND_TIME: Duration = Duration::from_millis(600);
const ROUNDS_PER_TASK: u32 = 5;

/// With several workers, a round has this many trials for each, so that selecting its task is
/// repaid. The next round is chosen while this many rounds are still to be timed, since a task's
/// first round waits for a check.
const TRIALS_PER_WORKER: usize = 4;
const ROUNDS_AHEAD: usize = 2;

/// A model of several plans is run once to find them all. Its loops may take 1/4 of the budget.
const TRACING_SHARE: u32 = 4;

/// The final comparison measures for 1/30 of the budget, within these bounds.
const MEASURING_SHARE: u32 = 30;
const MEASURING: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(1));

/// Tunes a model whose dimensions each have one size. Also returns how it fell short, if it did.
pub fn tune_one_size(
    model: Model,
    options: &Options,
    tuning: &TuneOptions,
    stop: &AtomicBool,
    observe: &mut dyn FnMut(Event),
) -> Result<(TuneReport, Option<Shortfall>)> {
    // Start the workers, and compile the model for their device.
    let start = Instant::now();
    let deadline = deadline_after(start, tuning.budget, stop);
    let (workers, host, is_local_device) = start_workers(options, tuning, deadline)?;
    let fused = fuse(model, &host, Method { options, tuning }, deadline, observe)?;
    // Whole calls run in this process, so they can judge only for a device like this one.
    let can_run_model = is_local_device && tuning.shard.is_none();
    let mut context = Context::new(workers, options, tuning, deadline, observe)?;
    let compiled = choose_layouts_and_compile(fused, options, can_run_model, &mut context)?;

    // Time each layer as it stands.
    let shard = shard_of(&compiled, tuning)?;
    let options = &mut options.clone();
    options.seed = options.seed.wrapping_add(shard.seed);
    let (method, mut task_tuners) = (Method { options, tuning }, Vec::new());
    let baselines = time_baselines(&compiled, &shard, method, &mut task_tuners, &mut context);
    let has_baselines = until_deadline(baselines)?.is_some();
    let setup_time = start.elapsed();
    let all_timed =
        task_tuners.len() == compiled.layers.iter().filter(|layer| layer.count > 0).count();

    // Search, but leave time for the final check.
    let measuring = match can_run_model && all_timed {
        true => reserve_final_check(&compiled, tuning, &mut context),
        false => None,
    };
    let searched = until_deadline(search(&mut task_tuners, tuning, &mut context));
    context.writer.write().and(searched)?;
    let shortfall = shortfall(has_baselines.then_some(&task_tuners), setup_time, tuning, &context);
    let mut report = report_from_kernels(&task_tuners, all_timed, &context);

    // Compare whole calls before and after. The workers' threads must not compete with them.
    drop(context.workers);
    if can_run_model {
        let (check, database) =
            (FinalCheck::new(task_tuners, measuring), context.writer.database.as_ref());
        let notice = check.run(compiled, options, deadline, database, &mut report)?;
        notice.into_iter().for_each(|notice| (context.observe)(Event::Notice(notice)));
    }
    Ok((report, shortfall))
}

/// When work must end so that the whole call stays within its budget.
pub fn deadline_after(start: Instant, budget: Option<Duration>, stop: &AtomicBool) -> Deadline<'_> {
    let working = budget.map(|budget| budget - SHUTDOWN_TIME.min(budget / 4));
    Deadline { at: working.and_then(|time| start.checked_add(time)), stop }
}

/// Returns the workers, their device, and whether this machine has a device of the same kind. If
/// the deadline passes before any worker has started, this machine's device stands in.
pub fn start_workers(
    options: &Options,
    tuning: &TuneOptions,
    deadline: Deadline,
) -> Result<(WorkerPool, Host, bool)> {
    let request = GpuRequest::of(options)?;
    // This may fail without harm, since the GPU may be only on the workers' machines.
    let local = || targets::host(options, Purpose::Run);
    // Whole calls run in this process, so it must have the GPU before a worker can take it.
    let holds_gpu = request.is_some()
        && local().ok().and_then(|host| host.gpu()).is_some_and(gpu::hold_if_exclusive);
    let (mut workers, local) = (WorkerPool::new(&tuning.workers, request, holds_gpu)?, local());
    let started = until_deadline(workers.wait_for_one(&mut |_| deadline.check()));
    let (host, local) = match (started, workers.host.clone(), local) {
        (_, None, Err(error)) | (Err(error), ..) => return Err(error),
        (_, Some(host), local) => (host, local.ok()),
        (_, None, Ok(local)) => (workers.host.insert(local.clone()).clone(), Some(local)),
    };
    let is_local_device = local.is_some_and(|local| local.device_id() == host.device_id());
    Ok((workers, host, is_local_device))
}

/// Imports and fuses the model, and checks that the search options suit its target.
fn fuse(
    model: Model,
    host: &Host,
    method: Method,
    deadline: Deadline,
    observe: &mut dyn FnMut(Event),
) -> Result<FusedModel> {
    let tracing = LoopLimit::for_tuning(deadline.time_left() / TRACING_SHARE, deadline.stop);
    let fused = whole_model::fuse(model, method.options, host, Purpose::Run, tracing)?;
    let notice = method.validate(&fused.context.target)?;
    notice.into_iter().for_each(|notice| observe(Event::Notice(notice)));
    Ok(fused)
}

fn choose_layouts_and_compile(
    mut fused: FusedModel,
    options: &Options,
    can_run_model: bool,
    context: &mut Context,
) -> Result<Compiled> {
    if can_run_model && !fused.context.target.isa.is_source() {
        until_deadline(layouts::choose(&mut fused, options, context))?;
    }
    let mut compiled = fused.compile(options)?;
    if can_run_model {
        // This builds the kernels on all cores, and the worker then finds them in the cache.
        compiled.fit_to_device()?;
    }
    compiled.skipped.iter().for_each(|notice| context.notice(notice.clone()));
    Ok(compiled)
}

/// The layers that this run tunes. Those that run only when the model is loaded are left out.
fn shard_of(compiled: &Compiled, tuning: &TuneOptions) -> Result<Shard> {
    let work = compiled
        .layers
        .iter()
        .map(|layer| (layer.count > 0).then(|| layer.task.func.flops() * layer.count as f64));
    Shard::new(tuning.shard.unwrap_or((0, 1)), &Vec::from_iter(work))
}

/// Times each of the shard's layers and adds its [`TaskTuner`] to `task_tuners`, which keeps those
/// that were done if the deadline passes.
fn time_baselines<'a>(
    compiled: &'a Compiled,
    shard: &Shard,
    method: Method<'a>,
    task_tuners: &mut Vec<TaskTuner<'a>>,
    context: &mut Context,
) -> Result<(), Halt> {
    let target = compiled.target;
    let between_uses = WeightTraffic::new(&compiled.graph, compiled).between_uses;
    for (position, layer) in compiled.layers.iter().enumerate().filter(|&(at, _)| shard.owns[at]) {
        let cold = !target.caches.keep_weights(between_uses[position]);
        task_tuners.extend(time_baseline(layer, position, &target, cold, method, context)?);
    }
    Ok(())
}

/// Times one layer as it stands, with weights that are `cold` or not. Returns `None` if it cannot be tuned.
pub fn time_baseline<'a>(
    layer: &'a Layer,
    position: usize,
    target: &Target,
    cold: bool,
    method: Method<'a>,
    context: &mut Context,
) -> Result<Option<TaskTuner<'a>>, Halt> {
    let default = match layer.origin {
        Origin::Default if method.tuning.transfer => layer.program.schedule.clone(),
        _ => method.space(&layer.task, target).default_schedule(),
    };
    let subject = Subject { task: layer.task.clone(), target: Target { cold, ..*target } };
    let task_tuner = TaskTuner::open(layer, position, subject, default, method, context)?;
    if let Some(LayerReport { before, after, count, .. }) = task_tuner.as_ref().map(layer_report) {
        context.progress.before += before * count as u32;
        context.progress.best += after * count as u32;
    }
    Ok(task_tuner)
}

/// Ends the search earlier to leave time for the final check, and returns how long that may
/// measure. Returns `None` if the check would take a quarter of the time left, or more.
fn reserve_final_check(
    compiled: &Compiled,
    tuning: &TuneOptions,
    context: &mut Context,
) -> Option<Duration> {
    let measuring =
        (tuning.budget.unwrap_or_default() / MEASURING_SHARE).clamp(MEASURING.0, MEASURING.1);
    let needed = compare::time_needed(compiled, context.progress.before, measuring)
        .filter(|&needed| needed < context.deadline.time_left() / 4)?;
    context.deadline.at = context.deadline.at.map(|at| at - needed);
    Some(measuring)
}

/// Gives each round to the most promising task, until the time, the trials or the tasks run out.
pub fn search(
    task_tuners: &mut [TaskTuner],
    tuning: &TuneOptions,
    context: &mut Context,
) -> Result<(), Halt> {
    let searched = run_rounds(task_tuners, tuning, context);
    context.workers.cancel();
    searched
}

/// A lone worker may share this machine, so it finishes a round before the next is chosen. Several
/// workers have rounds in flight all the time.
fn run_rounds(
    task_tuners: &mut [TaskTuner],
    tuning: &TuneOptions,
    context: &mut Context,
) -> Result<(), Halt> {
    let mut budget = Budget::new(task_tuners.iter().map(|task_tuner| Workload {
        count: task_tuner.layer.count,
        flops: task_tuner.layer.task.func.flops(),
        seconds: task_tuner.seconds,
    }));
    let rounds = ROUNDS_PER_TASK * task_tuners.len().max(1) as u32;
    let round_time = ROUND_TIME.min(context.deadline.time_left() / rounds).as_secs_f64();
    let trials = tuning.trials.unwrap_or(usize::MAX);
    let mut latest: Option<(usize, Instant)> = None;
    loop {
        let width = context.workers.width();
        let least = if width > 1 { TRIALS_PER_WORKER * width } else { 0 };
        let jobs: usize = task_tuners.iter().map(TaskTuner::jobs).sum();
        if jobs <= ROUNDS_AHEAD * least {
            if let Some((task, start)) = latest.take() {
                budget.report(task, task_tuners[task].seconds, start.elapsed().as_secs_f64());
            }
            let untimed: usize = task_tuners.iter().map(TaskTuner::untimed).sum();
            let left = trials - context.progress.trials - untimed;
            if let Some(task) = budget.next().filter(|_| left > 0) {
                context.deadline.check()?;
                let task_tuner = &mut task_tuners[task];
                let count = task_tuner.trials_in(round_time).min(trials / rounds as usize);
                let count = count
                    .clamp(ROUND_TRIALS.0, ROUND_TRIALS.1)
                    .max(least)
                    .max(task_tuner.compiled_at_once(context))
                    .min(left);
                latest = Some((task, Instant::now()));
                if !task_tuner.begin_round(count, context)? {
                    budget.retire(task);
                }
                continue;
            }
            if jobs == 0 {
                return Ok(());
            }
        }
        let answered = context.next_answer()?;
        if let Some(task_tuner) = task_tuners.iter_mut().find(|it| it.awaits(answered.ticket)) {
            task_tuner.receive(answered, context)?;
        }
    }
}

/// How the run fell short, unless it was stopped or has made all its trials.
pub fn shortfall(
    task_tuners: Option<&[TaskTuner]>,
    setup_time: Duration,
    tuning: &TuneOptions,
    context: &Context,
) -> Option<Shortfall> {
    let wanted_more = !context.deadline.stop.load(Ordering::Relaxed)
        && tuning.trials.is_none_or(|most| context.progress.trials < most);
    Shortfall::of(task_tuners, setup_time).filter(|_| wanted_more)
}

/// A report whose times are those of kernels timed alone.
pub fn report_from_kernels(
    task_tuners: &[TaskTuner],
    all_timed: bool,
    context: &Context,
) -> TuneReport {
    let layers: Vec<_> = task_tuners.iter().map(layer_report).collect();
    let total = |time: fn(&LayerReport) -> Duration| {
        all_timed.then(|| layers.iter().map(|layer| time(layer) * layer.count as u32).sum())
    };
    TuneReport {
        trials: context.progress.trials,
        before: total(|layer| layer.before),
        after: total(|layer| layer.after),
        whole_model: false,
        median_compile: median(context.compile_seconds.iter().copied())
            .map(Duration::from_secs_f64),
        failures: context.failures.clone(),
        layers,
        sizes: Vec::new(),
    }
}

pub fn layer_report(task_tuner: &TaskTuner) -> LayerReport {
    // Two times for one schedule would differ only by noise.
    let before =
        if task_tuner.is_unchanged() { task_tuner.seconds } else { task_tuner.default_seconds };
    let func = &task_tuner.layer.task.func;
    LayerReport {
        name: task_tuner.layer.name.clone(),
        dims: BTreeMap::new(),
        shape: func.tensor(func.outputs[0]).shape.typical(),
        count: task_tuner.layer.count,
        flops: func.flops(),
        before: Duration::from_secs_f64(before),
        after: Duration::from_secs_f64(task_tuner.seconds),
        trials: task_tuner.trials,
    }
}
