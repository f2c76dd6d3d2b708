//! Feeds libFuzzer's inputs to the parser that `FUZZ_PARSER` names. Any input may be refused, but
//! none may panic, overflow, hang or change a result. `fuzz/run` drives this.

#![no_main]

use std::sync::LazyLock;

use tunesmith::{Model, Options, Session, Stage, show};
use tunesmith_compile::{Program, Purpose, targets};
use tunesmith_engine::{LoopLimit, whole_model};
use tunesmith_tuner::protocol::{Greeting, Reply, WorkerRequest, parse_request};

/// Fuzzed schedules are applied to `WINDOW`, and fuzzed records to `PRODUCT`. Records may not match
/// it, and it then gets its default schedule.
static WINDOW: LazyLock<Fixture> = LazyLock::new(|| Fixture::new(include_str!("../window.te")));
static PRODUCT: LazyLock<Fixture> = LazyLock::new(|| Fixture::new(include_str!("../product.te")));

static PARSER: LazyLock<fn(&[u8])> =
    LazyLock::new(|| match std::env::var("FUZZ_PARSER").as_deref() {
        Ok("formula") => formula,
        Ok("schedule") => schedule,
        Ok("onnx") => onnx,
        Ok("records") => records,
        Ok("worker") => worker,
        _ => panic!("FUZZ_PARSER must be formula, schedule, onnx, records or worker"),
    });

libfuzzer_sys::fuzz_target!(|data: &[u8]| PARSER(data));

fn options() -> Options {
    let mut options = Options::default();
    (options.database, options.threads) = (None, Some(2));
    options
}

fn formula(data: &[u8]) {
    if let Ok(model) = Model::from_formula(&String::from_utf8_lossy(data)) {
        _ = show(model, &options(), Stage::Graph, None);
    }
}

fn onnx(data: &[u8]) {
    let Ok(model) = Model::from_onnx(data) else { return };
    // Importing a loop runs it, and it may rightly be endless.
    let has_loop = data.windows(4).any(|word| word == b"Loop");
    _ = if has_loop { run_briefly(model) } else { fuse(model) };
}

fn fuse(model: Model) -> tunesmith::Result<()> {
    let host = targets::host(&options(), Purpose::Read)?;
    whole_model::fuse(model, &options(), &host, Purpose::Read, LoopLimit::for_tracing()).map(drop)
}

fn run_briefly(model: Model) -> tunesmith::Result<()> {
    let session = Session::new(model, &options())?;
    let inputs = session.random_inputs(0)?;
    let views = Vec::from_iter(session.inputs().iter().map(|input| inputs[&input.name].view()));
    let mut steps = 0..100;
    session.call(&views, &mut || steps.next().is_none()).map(drop)
}

fn schedule(data: &[u8]) {
    if let Ok(schedules) = String::from_utf8_lossy(data).parse() {
        let mut options = options();
        options.schedules = Some(schedules);
        WINDOW.assert_right(&options);
    }
}

fn records(data: &[u8]) {
    let (file, mut options) = (tempfile::NamedTempFile::new().unwrap(), options());
    std::fs::write(&file, data).unwrap();
    options.records.push(file.path().into());
    PRODUCT.assert_right(&options);
}

/// Reads a line as either end of a worker's pipe would, and compiles what it selects.
fn worker(data: &[u8]) {
    let line = String::from_utf8_lossy(data);
    _ = (serde_json::from_str::<Reply>(&line), serde_json::from_str::<Greeting>(&line));
    if let Ok(WorkerRequest::Select { subject, reference }) = parse_request(&line)
        && subject.verify().is_ok()
    {
        _ = Program::from_text(&subject.task, &reference, &subject.target);
    }
}

/// A formula, and the output that it must give under any schedule.
struct Fixture {
    text: &'static str,
    expected: Vec<f32>,
}

impl Fixture {
    fn new(text: &'static str) -> Self {
        Self { text, expected: output(text, &options()).unwrap() }
    }

    fn assert_right(&self, options: &Options) {
        let actual = output(self.text, options).unwrap_or_default();
        let is_right = actual.iter().zip(&self.expected).all(|(a, b)| (a - b).abs() < 1e-2);
        assert!(is_right, "the result is wrong");
    }
}

/// `None` if the options are refused.
fn output(text: &str, options: &Options) -> Option<Vec<f32>> {
    let session = Session::new(Model::from_formula(text).unwrap(), options).ok()?;
    let outputs = session.run(&session.random_inputs(0).unwrap()).unwrap();
    Some(outputs["Y"].elements().unwrap().to_vec())
}
