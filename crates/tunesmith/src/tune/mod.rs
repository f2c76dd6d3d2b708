//! Tuning: one budget, shared among a model's tasks in rounds.

mod api;
mod compare;
mod contest;
pub(crate) mod explorer;
mod lab;
mod layouts;
pub(crate) mod method;
pub(crate) mod ranges;
mod shard;
mod shortfall;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tunesmith_ir::Target;
use tunesmith_search::{Budget, Workload};
use tunesmith_store::Database;

pub use self::api::{
    CostModel, Event, FailureCause, LayerReport, Progress, Search, TuneOptions, TuneReport,
};
use self::compare::Objection;
use self::contest::Contest;
use self::lab::{Journal, Lab, Limit};
use self::method::Method;
use self::shard::Shard;
use crate::executable::median;
use crate::loop_limit::LoopLimit;
use crate::pipeline::{Compiled, Purpose, Source};
use crate::records::Records;
use crate::targets::{self, Wanted};
use crate::weights::Sharing;
use crate::worker::fleet::{Fleet, Halt};
use crate::worker::protocol::Subject;
use crate::{Model, Options, Origin, Result, stack};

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

/// Searches for faster schedules for a model's layers, and stores each winner in the
/// [database](Options::database) as soon as it has been checked. It resumes from what is there.
///
/// `observe` hears of progress. Setting `stop` ends it promptly, with a report of what was found.
pub fn tune(
    model: Model,
    options: &Options,
    tuning: &TuneOptions,
    stop: &AtomicBool,
    mut observe: impl FnMut(Event),
) -> Result<TuneReport> {
    let options = &Options { require_database: true, ..options.clone() };
    stack::deep(|| match tuning.ranges.is_empty() {
        true => tune_one_size(model, options, tuning, stop, &mut observe),
        false => ranges::spread(&model, options, tuning, stop, &mut observe),
    })
}

fn tune_one_size(
    model: Model,
    options: &Options,
    tuning: &TuneOptions,
    stop: &AtomicBool,
    observe: &mut dyn FnMut(Event),
) -> Result<TuneReport> {
    let start = Instant::now();
    let working = tuning.budget.map(|budget| budget - WINDING_UP.min(budget / 4));
    let end = Limit { deadline: working.and_then(|time| start.checked_add(time)), stop };
    let mut fleet = Fleet::new(&tuning.workers, Wanted::of(options)?);
    // The GPU may be only on the workers' machines.
    let here = targets::host(options, Purpose::Run);
    let started = until_limit(fleet.start(&mut |_| end.check()));
    let (host, here) = match (started, fleet.host.clone(), here) {
        (_, None, Err(error)) | (Err(error), ..) => return Err(error),
        (_, Some(host), here) => (host, here.ok()),
        (_, None, Ok(here)) => (fleet.host.insert(here.clone()).clone(), Some(here)),
    };
    let tracing = LoopLimit::for_tuning(end.time_left() / TRACING_SHARE, stop);
    let mut source = Source::within(tracing, model, options, &host, Purpose::Run)?;
    let notice = Method { options, tuning }.vet(&source.setting.target)?;
    notice.into_iter().for_each(|notice| observe(Event::Notice(notice)));
    // Whole calls run in this process, so they can judge only for a device like this one.
    let has_whole_calls =
        here.is_some_and(|here| here.device_id() == host.device_id()) && tuning.shard.is_none();
    let database = options.database.as_deref().map(Database::open_for_writing).transpose()?;
    let mut lab = Lab {
        fleet,
        transfer: tuning.transfer.then(|| Records::open(options)).transpose()?,
        hierarchy: None,
        journal: Journal::new(database),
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
    if has_whole_calls && !source.setting.target.isa.is_source() {
        until_limit(layouts::choose(&mut source, options, &mut lab))?;
    }
    let compiled = source.compile(options)?;
    if has_whole_calls {
        // On all cores, and the worker then finds them in the cache.
        compiled.build()?;
    }
    compiled.skipped.iter().for_each(|notice| lab.notice(notice.clone()));

    let work = compiled
        .layers
        .iter()
        .map(|own| (own.count > 0).then(|| own.task.func.flops() * own.count as f64));
    let shard = Shard::new(tuning.shard.unwrap_or((0, 1)), &Vec::from_iter(work))?;
    let options = &Options { seed: options.seed.wrapping_add(shard.seed), ..options.clone() };
    let mut contests = Vec::new();
    let surveyed = until_limit(survey(
        &compiled,
        &shard,
        Method { options, tuning },
        &mut contests,
        &mut lab,
    ))?;
    let preparing = start.elapsed();
    let all_timed =
        contests.len() == compiled.layers.iter().filter(|layer| layer.count > 0).count();
    let measuring =
        (tuning.budget.unwrap_or_default() / MEASURING_SHARE).clamp(MEASURING.0, MEASURING.1);
    let comparing = compare::time_needed(&compiled, lab.progress.before, measuring)
        .filter(|&needed| has_whole_calls && all_timed && needed < end.time_left() / 4);
    lab.limit.deadline = end.deadline.map(|deadline| deadline - comparing.unwrap_or_default());
    let searched = until_limit(search(&mut contests, tuning, &mut lab));
    lab.journal.write().and(searched)?;
    if !stop.load(Ordering::Relaxed) && tuning.trials.is_none_or(|most| lab.progress.trials < most)
    {
        let contests = surveyed.map(|()| contests.iter().map(|(_, contest)| contest).collect());
        shortfall::explain(contests, preparing).into_iter().for_each(|notice| lab.notice(notice));
    }

    let layers: Vec<_> = contests.iter().map(|(_, contest)| layer_report(contest)).collect();
    let total = |time: fn(&LayerReport) -> Duration| {
        all_timed.then(|| layers.iter().map(|layer| time(layer) * layer.count as u32).sum())
    };
    let mut report = TuneReport {
        trials: lab.progress.trials,
        before: total(|layer| layer.before),
        after: total(|layer| layer.after),
        whole_model: false,
        median_compile: median(lab.compile_seconds).map(Duration::from_secs_f64),
        failures: lab.failures,
        layers,
    };
    // The workers' threads must not compete with the comparison's.
    drop(lab.fleet);
    let retractions: Vec<_> = contests.iter().filter_map(|(_, c)| c.retraction()).collect();
    let positions: Vec<_> = contests.iter().map(|(at, c)| (*at, is_unchanged(c))).collect();
    let choices = contests.into_iter().map(|(at, c)| ((at, c.default), (at, c.incumbent)));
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
        (lab.observe)(Event::Notice(notice.into()));
    }
    if let Some(([before, mut after], objection)) = compared {
        // Hand-written schedules may be slow if their author wants them so.
        let counts =
            |why: &Objection| options.schedules.is_none() || !matches!(why, Objection::Slower(_));
        if let Some(objection) = objection.filter(counts) {
            if let Some(database) = &lab.journal.database {
                for (key, text, winner, exact_only) in &retractions {
                    database.add_winner(key, text, winner, *exact_only)?;
                }
            }
            (lab.observe)(Event::Notice(format!("the tuned schedules are not kept: {objection}")));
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

/// Times each of the shard's layers, and opens its contest beside its position.
fn survey<'a>(
    compiled: &'a Compiled,
    shard: &Shard,
    method: Method<'a>,
    contests: &mut Vec<(usize, Contest<'a>)>,
    lab: &mut Lab,
) -> Result<(), Halt> {
    let target = compiled.target;
    let between_uses = Sharing::new(&compiled.graph, compiled).between_uses;
    for (position, layer) in compiled.layers.iter().enumerate().filter(|own| shard.owns[own.0]) {
        let default = match layer.origin {
            Origin::Default if method.tuning.transfer => layer.program.schedule.clone(),
            _ => method.space(&layer.task, &target).default_schedule(),
        };
        let cold = !target.caches.keep_weights(between_uses[position]);
        let subject = Subject { task: layer.task.clone(), target: Target { cold, ..target } };
        if let Some(contest) = Contest::open(layer, subject, default, method, lab)? {
            let LayerReport { before, after, count, .. } = layer_report(&contest);
            lab.progress.before += before * count as u32;
            lab.progress.best += after * count as u32;
            contests.push((position, contest));
        }
    }
    Ok(())
}

/// Gives each round to the task that promises most, until a limit is reached or none is left.
fn search(
    contests: &mut [(usize, Contest)],
    tuning: &TuneOptions,
    lab: &mut Lab,
) -> Result<(), Halt> {
    let mut budget = Budget::new(contests.iter().map(|(_, contest)| Workload {
        count: contest.layer.count,
        flops: contest.layer.task.func.flops(),
        seconds: contest.seconds,
    }));
    let rounds = ROUNDS_PER_TASK * contests.len().max(1) as u32;
    let round_time = ROUND_TIME.min(lab.limit.time_left() / rounds).as_secs_f64();
    let trials = tuning.trials.unwrap_or(usize::MAX);
    while let Some(task) = budget.next().filter(|_| lab.progress.trials < trials) {
        lab.limit.check()?;
        let (contest, start) = (&mut contests[task].1, Instant::now());
        let count = ((round_time / contest.trial_cost) as usize).min(trials / rounds as usize);
        let count = count
            .clamp(ROUND_TRIALS.0, ROUND_TRIALS.1)
            .max(lab.fleet.width())
            .max(contest.compiled_at_once(lab))
            .min(trials - lab.progress.trials);
        if !contest.round(count, lab)? {
            budget.retire(task);
        }
        budget.report(task, contest.seconds, start.elapsed().as_secs_f64());
    }
    Ok(())
}

/// Such a layer gets one time for before and after: any difference would be noise.
fn is_unchanged(contest: &Contest) -> bool {
    contest.incumbent == contest.default
}

fn layer_report(contest: &Contest) -> LayerReport {
    let before = if is_unchanged(contest) { contest.seconds } else { contest.default_seconds };
    let func = &contest.layer.task.func;
    LayerReport {
        name: contest.layer.name.clone(),
        shape: func.tensor(func.outputs[0]).shape.clone(),
        count: contest.layer.count,
        flops: func.flops(),
        before: Duration::from_secs_f64(before),
        after: Duration::from_secs_f64(contest.seconds),
        trials: contest.trials,
    }
}
