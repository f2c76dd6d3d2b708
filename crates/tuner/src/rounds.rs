//! Tuning: one budget, shared among a model's tasks in rounds.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tunesmith_compile::{
    Compiled, GpuRequest, Model, Options, Origin, Purpose, Records, Result, WeightTraffic, targets,
};
use tunesmith_engine::{LoopLimit, median, whole_model};
use tunesmith_ir::Target;
use tunesmith_search::{Budget, Workload};
use tunesmith_store::Database;

use crate::compare::{self, Objection};
use crate::context::{Context, TrialWriter};
use crate::deadline::{Deadline, Halt};
use crate::method::Method;
use crate::protocol::Subject;
use crate::shard::Shard;
use crate::task_tuner::TaskTuner;
use crate::worker_pool::WorkerPool;
use crate::{
    Event, FailureCause, LayerReport, Progress, TuneOptions, TuneReport, layouts, shortfall,
};

/// What is kept back from the budget for the last records, for ending the worker and for freeing.
const WINDING_UP: Duration = Duration::from_millis(100);

/// A round has at least and at most this many trials, and lasts about this long. It is shorter
/// when each task would otherwise get fewer rounds than `ROUNDS_PER_TASK`.
const ROUND_TRIALS: (usize, usize) = (4, 64);
const ROUND_TIME: Duration = Duration::from_millis(600);
const ROUNDS_PER_TASK: u32 = 5;

/// A model of several plans is run once to find them. Its loops get this share of the budget.
const TRACING_SHARE: u32 = 4;

/// The final comparison measures for this share of the budget, within these bounds.
const MEASURING_SHARE: u32 = 30;
const MEASURING: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(1));

pub fn tune_one_size(
    model: Model,
    options: &Options,
    tuning: &TuneOptions,
    stop: &AtomicBool,
    observe: &mut dyn FnMut(Event),
) -> Result<TuneReport> {
    let start = Instant::now();
    let working = tuning.budget.map(|budget| budget - WINDING_UP.min(budget / 4));
    let end = Deadline { deadline: working.and_then(|time| start.checked_add(time)), stop };
    let mut workers = WorkerPool::new(&tuning.workers, GpuRequest::of(options)?);
    // The GPU may be only on the workers' machines.
    let here = targets::host(options, Purpose::Run);
    let started = until_limit(workers.start(&mut |_| end.check()));
    let (host, here) = match (started, workers.host.clone(), here) {
        (_, None, Err(error)) | (Err(error), ..) => return Err(error),
        (_, Some(host), here) => (host, here.ok()),
        (_, None, Ok(here)) => (workers.host.insert(here.clone()).clone(), Some(here)),
    };
    let tracing = LoopLimit::for_tuning(end.time_left() / TRACING_SHARE, stop);
    let mut fused = whole_model::fuse(model, options, &host, Purpose::Run, tracing)?;
    let notice = Method { options, tuning }.vet(&fused.context.target)?;
    notice.into_iter().for_each(|notice| observe(Event::Notice(notice)));
    // Whole calls run in this process, so they can judge only for a device like this one.
    let has_whole_calls =
        here.is_some_and(|here| here.device_id() == host.device_id()) && tuning.shard.is_none();
    let database = options.database.as_deref().map(Database::open_for_writing).transpose()?;
    let mut context = Context {
        workers,
        transfer: tuning.transfer.then(|| Records::open(options)).transpose()?,
        hierarchy: None,
        writer: TrialWriter::new(database),
        limit: end,
        progress: Progress {
            trials: 0,
            layer: String::new(),
            before: Duration::ZERO,
            best: Duration::ZERO,
        },
        failures: FailureCause::ALL.map(|cause| (cause, 0)).into(),
        compile_seconds: Vec::new(),
        observe,
    };
    if has_whole_calls && !fused.context.target.isa.is_source() {
        until_limit(layouts::choose(&mut fused, options, &mut context))?;
    }
    let compiled = fused.compile(options)?;
    if has_whole_calls {
        // On all cores, and the worker then finds them in the cache.
        compiled.build()?;
    }
    compiled.skipped.iter().for_each(|notice| context.notice(notice.clone()));

    let work = compiled
        .layers
        .iter()
        .map(|own| (own.count > 0).then(|| own.task.func.flops() * own.count as f64));
    let shard = Shard::new(tuning.shard.unwrap_or((0, 1)), &Vec::from_iter(work))?;
    let options = &mut options.clone();
    options.seed = options.seed.wrapping_add(shard.seed);
    let mut tuners = Vec::new();
    let surveyed = until_limit(survey(
        &compiled,
        &shard,
        Method { options, tuning },
        &mut tuners,
        &mut context,
    ))?;
    let preparing = start.elapsed();
    let all_timed = tuners.len() == compiled.layers.iter().filter(|layer| layer.count > 0).count();
    let measuring =
        (tuning.budget.unwrap_or_default() / MEASURING_SHARE).clamp(MEASURING.0, MEASURING.1);
    let comparing = compare::time_needed(&compiled, context.progress.before, measuring)
        .filter(|&needed| has_whole_calls && all_timed && needed < end.time_left() / 4);
    context.limit.deadline = end.deadline.map(|deadline| deadline - comparing.unwrap_or_default());
    let searched = until_limit(search(&mut tuners, tuning, &mut context));
    context.writer.write().and(searched)?;
    if !stop.load(Ordering::Relaxed)
        && tuning.trials.is_none_or(|most| context.progress.trials < most)
    {
        let tuners = surveyed.map(|()| tuners.iter().map(|(_, tuner)| tuner).collect());
        shortfall::explain(tuners, preparing).into_iter().for_each(|notice| context.notice(notice));
    }

    let layers: Vec<_> = tuners.iter().map(|(_, tuner)| layer_report(tuner)).collect();
    let total = |time: fn(&LayerReport) -> Duration| {
        all_timed.then(|| layers.iter().map(|layer| time(layer) * layer.count as u32).sum())
    };
    let mut report = TuneReport {
        trials: context.progress.trials,
        before: total(|layer| layer.before),
        after: total(|layer| layer.after),
        whole_model: false,
        median_compile: median(context.compile_seconds).map(Duration::from_secs_f64),
        failures: context.failures,
        layers,
    };
    // The workers' threads must not compete with the comparison's.
    drop(context.workers);
    let retractions: Vec<_> = tuners.iter().filter_map(|(_, c)| c.retraction()).collect();
    let positions: Vec<_> = tuners.iter().map(|(at, c)| (*at, is_unchanged(c))).collect();
    let choices = tuners.into_iter().map(|(at, c)| ((at, c.default), (at, c.incumbent)));
    let choices: (Vec<_>, Vec<_>) = choices.unzip();
    let compared = match comparing {
        Some(_) => {
            until_limit(compare::compare(compiled, choices.into(), options, measuring, end))?
        }
        None => None,
    };
    if has_whole_calls
        && compared.is_none()
        && !options.inputs.is_empty()
        && !retractions.is_empty()
    {
        let notice = "there was no time to check the whole model on the given inputs";
        (context.observe)(Event::Notice(notice.into()));
    }
    if let Some(([before, mut after], objection)) = compared {
        // Hand-written schedules may be slow if their author wants them so.
        let counts =
            |why: &Objection| options.schedules.is_none() || !matches!(why, Objection::Slower(_));
        if let Some(objection) = objection.filter(counts) {
            if let Some(database) = &context.writer.database {
                for (key, text, winner, exact_only) in &retractions {
                    database.add_winner(key, text, winner, *exact_only)?;
                }
            }
            (context.observe)(Event::Notice(format!(
                "the tuned schedules are not kept: {objection}"
            )));
            after = before.clone();
        }
        (report.before, report.after, report.whole_model) =
            (Some(before.whole), Some(after.whole), true);
        for (layer, (position, unchanged)) in report.layers.iter_mut().zip(positions) {
            layer.after = after.layers[position];
            layer.before = if unchanged { layer.after } else { before.layers[position] };
        }
    }
    Ok(report)
}

/// Reaching a limit is no error.
fn until_limit<T>(result: Result<T, Halt>) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(Halt::Limit) => Ok(None),
        Err(Halt::Error(error)) => Err(error),
    }
}

/// Times each of the shard's layers, and opens its tuner beside its position.
fn survey<'a>(
    compiled: &'a Compiled,
    shard: &Shard,
    method: Method<'a>,
    tuners: &mut Vec<(usize, TaskTuner<'a>)>,
    context: &mut Context,
) -> Result<(), Halt> {
    let target = compiled.target;
    let between_uses = WeightTraffic::new(&compiled.graph, compiled).between_uses;
    for (position, layer) in compiled.layers.iter().enumerate().filter(|own| shard.owns[own.0]) {
        let default = match layer.origin {
            Origin::Default if method.tuning.transfer => layer.program.schedule.clone(),
            _ => method.space(&layer.task, &target).default_schedule(),
        };
        let cold = !target.caches.keep_weights(between_uses[position]);
        let subject = Subject { task: layer.task.clone(), target: Target { cold, ..target } };
        if let Some(tuner) = TaskTuner::open(layer, subject, default, method, context)? {
            let LayerReport { before, after, count, .. } = layer_report(&tuner);
            context.progress.before += before * count as u32;
            context.progress.best += after * count as u32;
            tuners.push((position, tuner));
        }
    }
    Ok(())
}

/// Gives each round to the task that promises most, until a limit is reached or none is left.
fn search(
    tuners: &mut [(usize, TaskTuner)],
    tuning: &TuneOptions,
    context: &mut Context,
) -> Result<(), Halt> {
    let mut budget = Budget::new(tuners.iter().map(|(_, tuner)| Workload {
        count: tuner.layer.count,
        flops: tuner.layer.task.func.flops(),
        seconds: tuner.seconds,
    }));
    let rounds = ROUNDS_PER_TASK * tuners.len().max(1) as u32;
    let round_time = ROUND_TIME.min(context.limit.time_left() / rounds).as_secs_f64();
    let trials = tuning.trials.unwrap_or(usize::MAX);
    while let Some(task) = budget.next().filter(|_| context.progress.trials < trials) {
        context.limit.check()?;
        let (tuner, start) = (&mut tuners[task].1, Instant::now());
        let count = ((round_time / tuner.trial_cost) as usize).min(trials / rounds as usize);
        let count = count
            .clamp(ROUND_TRIALS.0, ROUND_TRIALS.1)
            .max(context.workers.width())
            .max(tuner.compiled_at_once(context))
            .min(trials - context.progress.trials);
        if !tuner.round(count, context)? {
            budget.retire(task);
        }
        budget.report(task, tuner.seconds, start.elapsed().as_secs_f64());
    }
    Ok(())
}

/// Such a layer gets one time for before and after: any difference would be noise.
fn is_unchanged(tuner: &TaskTuner) -> bool {
    tuner.incumbent == tuner.default
}

fn layer_report(tuner: &TaskTuner) -> LayerReport {
    let before = if is_unchanged(tuner) { tuner.seconds } else { tuner.default_seconds };
    let func = &tuner.layer.task.func;
    LayerReport {
        name: tuner.layer.name.clone(),
        shape: func.tensor(func.outputs[0]).shape.clone(),
        count: tuner.layer.count,
        flops: func.flops(),
        before: Duration::from_secs_f64(before),
        after: Duration::from_secs_f64(tuner.seconds),
        trials: tuner.trials,
    }
}
