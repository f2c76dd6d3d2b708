//! `tune`: progress on standard error, then the table.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Map, Value, json};
use tunesmith_compile::{Error, Model, Options, Result};
use tunesmith_tuner::sizes::label;
use tunesmith_tuner::{Event, LayerReport, Progress, SizeReport, TuneOptions, TuneReport};

use crate::args::{SharedArgs, TuneArgs, no_database};
use crate::output::{format_ms, format_shape, gflops, milliseconds, print, print_stderr, table};
use crate::recorded;

/// The time between lines of progress, where there is no terminal for a bar.
const LINE_PERIOD: Duration = Duration::from_secs(5);

/// The number of steps in the progress bar.
const STEPS: u64 = 1000;

static STOP: AtomicBool = AtomicBool::new(false);

pub fn tune(
    args: &TuneArgs,
    shared: &SharedArgs,
    self_command: &[OsString],
    start: Instant,
) -> Result<()> {
    // A second Ctrl-C does not wait, and exits as if there were no handler.
    let interrupt = || {
        if STOP.swap(true, Ordering::Relaxed) {
            std::process::exit(130);
        }
    };
    ctrlc::set_handler(interrupt).map_err(Error::failed)?;
    let mut tuning = TuneOptions::default();
    let budget = args.budget.or(tuning.budget.filter(|_| args.trials.is_none()));
    (tuning.budget, tuning.trials) = (budget, args.trials);
    (tuning.transfer, tuning.shard) = (!args.no_transfer, args.shard);
    (tuning.ranges, tuning.lists) = (shared.ranges(), shared.lists());
    tuning.workers = if args.worker.is_empty() {
        vec![default_worker(self_command)?]
    } else {
        args.worker.clone()
    };
    (tuning.search, tuning.cost_model) = (args.search.clone(), args.cost_model.clone());
    let Some(source) = &args.source else { return tune_recorded(&tuning, shared, start) };

    let (model, options) = source.open(shared)?;
    options.database.as_ref().ok_or_else(no_database)?;
    let report = search(model, &options, tuning, start)?;
    let seconds = start.elapsed().as_secs_f64();
    if shared.json { print(to_json(&report, seconds)) } else { print(to_text(&report, seconds)) }
}

/// Tunes one model, with a display of its progress. The budget began at `start`.
fn search(
    model: Model,
    options: &Options,
    mut tuning: TuneOptions,
    start: Instant,
) -> Result<TuneReport> {
    let mut display = ProgressDisplay::new(start, tuning.budget, tuning.trials);
    tuning.budget = tuning.budget.map(|budget| budget.saturating_sub(start.elapsed()));
    let report = tunesmith_tuner::tune(model, options, &tuning, &STOP, |event| display.show(event));
    display.bar.finish_and_clear();
    if report.is_ok() && STOP.load(Ordering::Relaxed) {
        print_stderr("note: interrupted; what was found is in the database");
    }
    report
}

/// Shares the budget and the trials among the recorded jobs, by the time that each took.
fn tune_recorded(tuning: &TuneOptions, shared: &SharedArgs, start: Instant) -> Result<()> {
    let (jobs, mut trials) = (recorded::jobs(&shared.options())?, 0);
    let (mut rows, mut entries) = (Vec::new(), Vec::new());
    for (at, job) in jobs.iter().enumerate().take_while(|_| !STOP.load(Ordering::Relaxed)) {
        let share = job.seconds / jobs[at..].iter().map(|job| job.seconds).sum::<f64>();
        let (mut part, begun) = (tuning.clone(), Instant::now());
        part.budget = tuning.budget.map(|all| all.saturating_sub(start.elapsed()).mul_f64(share));
        part.other_shapes.clone_from(&job.others);
        part.trials = tuning.trials.map(|all| (all.saturating_sub(trials) as f64 * share) as usize);
        let tuned = job
            .open(&shared.options())
            .and_then(|(model, options)| search(model, &options, part, begun));
        let report = match tuned {
            Ok(report) => report,
            // One model that cannot run on random inputs should not keep the others untuned.
            Err(error) if error.is_refusal() && (at + 1 < jobs.len() || !rows.is_empty()) => {
                print_stderr(format_args!("note: a recorded model is skipped: {error}"));
                continue;
            }
            Err(error) => return Err(error),
        };
        trials += report.trials;
        let mut entry = to_json(&report, begun.elapsed().as_secs_f64());
        (entry["model"], entry["shapes"]) = (json!(job.model.to_string_lossy()), json!(job.shapes));
        entries.push(entry);
        let name = job.model.file_name().unwrap_or_default().display().to_string();
        let shape = job.shapes.values().max_by_key(|shape| shape.len());
        let shape = shape.map_or(String::new(), |shape| format_shape(shape));
        let (times, flops) = (report.before.zip(report.after), total_flops(&report.layers));
        let [before, after, speedup, rate, trials] = figures(times, flops, report.trials);
        rows.push([name, shape, before, after, speedup, rate, trials]);
    }
    let seconds = start.elapsed().as_secs_f64();
    if shared.json {
        return print(json!({ "trials": trials, "seconds": seconds, "models": entries }));
    }
    let header = ["model", "input", "before ms", "after ms", "speedup", "GFLOP/s", "trials"];
    print(format!("{}\n\n{trials} trials in {seconds:.1} s", table(header, 2, rows)))
}

/// The command that starts this program as a worker.
pub fn default_worker(self_command: &[OsString]) -> Result<Vec<OsString>> {
    let mut words = self_command.to_vec();
    if words.is_empty() {
        let file = std::env::current_exe()
            .map_err(|e| Error::failed(format!("cannot find this program's file: {e}")))?;
        words.push(file.into());
    }
    words.push("worker".into());
    Ok(words)
}

struct ProgressDisplay {
    bar: ProgressBar,
    start: Instant,
    budget: Option<Duration>,
    trials: Option<usize>,
    next_line: Duration,
}

impl ProgressDisplay {
    fn new(start: Instant, budget: Option<Duration>, trials: Option<usize>) -> Self {
        let bar = if io::stderr().is_terminal() {
            ProgressBar::new(STEPS)
        } else {
            ProgressBar::hidden()
        };
        let style = ProgressStyle::with_template("{spinner} [{bar:20}] {wide_msg}");
        bar.set_style(style.expect("the template is valid").progress_chars("=> "));
        bar.set_message("compiling and timing each layer");
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(250));
        }
        Self { bar, start, budget, trials, next_line: Duration::ZERO }
    }

    fn show(&mut self, event: Event) {
        match event {
            Event::Progress(progress) => self.advance(&progress),
            Event::Notice(notice) => {
                self.bar.suspend(|| print_stderr(format_args!("note: {notice}")))
            }
            _ => {}
        }
    }

    fn advance(&mut self, Progress { trials, layer, before, best, .. }: &Progress) {
        let elapsed = self.start.elapsed();
        let of_time = self.budget.map_or(0.0, |budget| elapsed.div_duration_f64(budget));
        let done =
            self.trials.map_or(of_time, |wanted| of_time.max(*trials as f64 / wanted as f64));
        let left = (elapsed.as_secs_f64() * (1.0 / done - 1.0)).max(0.0);
        let (before, best) = (format_ms(*before), format_ms(*best));
        let status =
            format!("{left:.0} s left, best {best} ms from {before}, trial {trials}: {layer}");
        if !self.bar.is_hidden() {
            self.bar.set_position((done * STEPS as f64) as u64);
            self.bar.set_message(status);
        } else if elapsed >= self.next_line {
            print_stderr(status);
            self.next_line = elapsed + LINE_PERIOD;
        }
    }
}

fn to_json(report: &TuneReport, seconds: f64) -> Value {
    let failures = report.failures.iter().map(|(cause, count)| (cause.to_string(), json!(count)));
    let layers = report.layers.iter().map(|layer| {
        json!({
            "name": layer.name,
            "dims": layer.dims,
            "shape": layer.shape,
            "count": layer.count,
            "trials": layer.trials,
            "before_ms": milliseconds(layer.before),
            "after_ms": milliseconds(layer.after),
            "gflops": gflops(layer.flops, layer.after),
        })
    });
    let sizes = report.sizes.iter().map(|size| {
        json!({
            "dims": size.dims,
            "trials": size.trials,
            "before_ms": size.before.map(milliseconds),
            "after_ms": size.after.map(milliseconds),
            "whole_model": size.whole_model,
        })
    });
    json!({
        "trials": report.trials,
        "seconds": seconds,
        "before_ms": report.before.map(milliseconds),
        "after_ms": report.after.map(milliseconds),
        "whole_model": report.whole_model,
        "median_compile_ms": report.median_compile.map(milliseconds),
        "failures": failures.collect::<Map<_, _>>(),
        "interrupted": STOP.load(Ordering::Relaxed),
        "layers": layers.collect::<Value>(),
        "sizes": sizes.collect::<Value>(),
    })
}

fn to_text(report: &TuneReport, seconds: f64) -> String {
    let mut text = if report.sizes.is_empty() { layer_table(report) } else { size_table(report) };
    text += &format!("{} trials in {seconds:.1} s", report.trials);
    if let Some(compile) = report.median_compile {
        text += &format!("; the median one compiled in {} ms", format_ms(compile));
    }
    let failures = report.failures.iter().filter(|(_, count)| **count > 0);
    let failures: Vec<_> = failures.map(|(cause, count)| format!("{count} {cause}")).collect();
    text += &format!(
        "; failures: {}",
        if failures.is_empty() { "none".to_owned() } else { failures.join(", ") }
    );
    match (report.before, &report.sizes[..]) {
        (None, []) => text + "\nNot every layer was timed, so the model's latency is unknown.",
        _ => text,
    }
}

/// A row for each layer, and one for the model if its latency is known.
fn layer_table(report: &TuneReport) -> String {
    let row = |[name, shape, count]: [String; 3], times, flops, trials| {
        let [before, after, speedup, rate, trials] = figures(Some(times), flops, trials);
        [name, shape, count, before, after, speedup, rate, trials]
    };
    let layers = report.layers.iter().map(|layer| {
        let names = [layer.name.clone(), format_shape(&layer.shape), layer.count.to_string()];
        row(names, (layer.before, layer.after), layer.flops, layer.trials)
    });
    let total = report.before.zip(report.after).map(|times| {
        let names = [what_was_timed(report.whole_model), "", ""].map(str::to_owned);
        row(names, times, total_flops(&report.layers), report.trials)
    });
    let rows: Vec<_> = layers.chain(total).collect();
    let header =
        ["layer", "output", "count", "before ms", "after ms", "speedup", "GFLOP/s", "trials"];
    if rows.is_empty() { String::new() } else { table(header, 2, rows) + "\n\n" }
}

/// A row for each size, and one for their sum.
fn size_table(report: &TuneReport) -> String {
    let row = |name: String, timed: &str, times, flops, trials| {
        let [before, after, speedup, rate, trials] = figures(times, flops, trials);
        [name, timed.to_owned(), before, after, speedup, rate, trials]
    };
    let sizes = report.sizes.iter().map(|size: &SizeReport| {
        let times = size.before.zip(size.after);
        let timed = times.map_or("not every layer", |_| what_was_timed(size.whole_model));
        let flops = total_flops(report.layers.iter().filter(|layer| layer.dims == size.dims));
        row(label(&size.dims), timed, times, flops, size.trials)
    });
    let times = report.before.zip(report.after);
    let total = row("total".into(), "", times, total_flops(&report.layers), report.trials);
    let header = ["size", "timed", "before ms", "after ms", "speedup", "GFLOP/s", "trials"];
    table(header, 2, sizes.chain([total]).collect()) + "\n\n"
}

/// The cells that end every row: the times before and after, the speedup, the rate and the trials.
fn figures(times: Option<(Duration, Duration)>, flops: f64, trials: usize) -> [String; 5] {
    let Some((before, after)) = times else {
        return ["-", "-", "-", "-", &trials.to_string()].map(str::to_owned);
    };
    let speedup = if before == after { 1.0 } else { before.div_duration_f64(after) };
    [
        format_ms(before),
        format_ms(after),
        format!("{speedup:.2}x"),
        format!("{:.1}", gflops(flops, after)),
        trials.to_string(),
    ]
}

fn what_was_timed(whole_model: bool) -> &'static str {
    if whole_model { "whole model" } else { "sum of kernels" }
}

fn total_flops<'a>(layers: impl IntoIterator<Item = &'a LayerReport>) -> f64 {
    layers.into_iter().map(|layer| layer.flops * layer.count as f64).sum()
}
