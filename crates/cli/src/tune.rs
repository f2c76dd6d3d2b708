//! `tune`: progress on standard error, then the table.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Map, Value, json};
use tunesmith_compile::{Error, Result};
use tunesmith_tuner::{Event, LayerReport, Progress, TuneOptions, TuneReport};

use crate::args::{SharedArgs, TuneArgs, no_database};
use crate::output::{format_ms, format_shape, gflops, milliseconds, print, print_stderr, table};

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
    let (model, options) = args.source.open(shared)?;
    options.database.as_ref().ok_or_else(no_database)?;

    let mut tuning = TuneOptions::default();
    let budget = args.budget.or(tuning.budget.filter(|_| args.trials.is_none()));
    tuning.budget = budget.map(|budget| budget.saturating_sub(start.elapsed()));
    tuning.trials = args.trials;
    (tuning.transfer, tuning.ranges, tuning.shard) =
        (!args.no_transfer, shared.ranges(), args.shard);
    tuning.workers = if args.worker.is_empty() {
        vec![default_worker(self_command)?]
    } else {
        args.worker.clone()
    };
    (tuning.search, tuning.cost_model) = (args.search.clone(), args.cost_model.clone());
    let mut display = ProgressDisplay::new(start, budget, args.trials);
    let report =
        tunesmith_tuner::tune(model, &options, &tuning, &STOP, |event| display.show(event));
    display.bar.finish_and_clear();
    let (report, seconds) = (report?, start.elapsed().as_secs_f64());

    let interrupted = STOP.load(Ordering::Relaxed);
    if interrupted {
        print_stderr("note: interrupted; what was found is in the database");
    }
    if shared.json {
        print(to_json(&report, seconds, interrupted))
    } else {
        print(to_text(&report, seconds))
    }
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

fn to_json(report: &TuneReport, seconds: f64, interrupted: bool) -> Value {
    let failures = report.failures.iter().map(|(cause, count)| (cause.to_string(), json!(count)));
    let layers = report.layers.iter().map(|layer| {
        json!({
            "name": layer.name,
            "shape": layer.shape,
            "count": layer.count,
            "trials": layer.trials,
            "before_ms": milliseconds(layer.before),
            "after_ms": milliseconds(layer.after),
            "gflops": gflops(layer.flops, layer.after),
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
        "interrupted": interrupted,
        "layers": layers.collect::<Value>(),
    })
}

fn to_text(report: &TuneReport, seconds: f64) -> String {
    let times = |before: Duration, after: Duration, flops: f64, trials: usize| {
        let (speedup, rate) = (before.div_duration_f64(after), gflops(flops, after));
        [
            format_ms(before),
            format_ms(after),
            format!("{speedup:.2}x"),
            format!("{rate:.1}"),
            trials.to_string(),
        ]
    };
    let row = |[name, shape, count]: [String; 3],
               [before, after, speedup, rate, trials]: [String; 5]| {
        [name, shape, count, before, after, speedup, rate, trials]
    };
    let layers = report.layers.iter().map(
        |LayerReport { name, shape, count, flops, before, after, trials, .. }| {
            row(
                [name.clone(), format_shape(shape), count.to_string()],
                times(*before, *after, *flops, *trials),
            )
        },
    );
    let mut text = String::new();
    if let Some((before, after)) = report.before.zip(report.after) {
        let name = if report.whole_model { "whole model" } else { "sum of kernels" };
        let flops = report.layers.iter().map(|layer| layer.flops * layer.count as f64).sum();
        let total = row(
            [name.to_owned(), String::new(), String::new()],
            times(before, after, flops, report.trials),
        );
        text = layer_table(layers.chain([total]).collect());
    } else if !report.layers.is_empty() {
        text = layer_table(layers.collect());
    }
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
    if report.before.is_none() {
        text += "\nNot every layer was timed, so the model's latency is unknown.";
    }
    text
}

fn layer_table(rows: Vec<[String; 8]>) -> String {
    let header =
        ["layer", "output", "count", "before ms", "after ms", "speedup", "GFLOP/s", "trials"];
    table(header, 2, rows) + "\n\n"
}
