//! What `bench/lab` and `fuzz` need from inside. None of it is stable.

use tunesmith_ir::{Target, Task};
use tunesmith_runtime::Host;

use crate::pipeline::{self, Purpose, Source};
use crate::program::Program;
use crate::search::Space;
pub use crate::tune::explorer::{Candidate, Explorer};
pub use crate::tune::method::STARTING_POINTS;
use crate::worker::protocol::{Greeting, Reply, Request, Subject, parse_request};
use crate::worker::{Worker, verify};
use crate::{Error, Model, Options, Result};

/// The target, and the name and task of each layer that runs on every call.
pub fn layers(model: Model, options: &Options) -> Result<(Target, Vec<(String, Task)>)> {
    let compiled = pipeline::compile(model, options, Purpose::Run)?;
    let layers = compiled.layers.into_iter().filter(|layer| layer.count > 0);
    Ok((compiled.target, layers.map(|layer| (layer.name, layer.task)).collect()))
}

pub fn space(schedules: tunesmith_schedule::Space, target: Target) -> Space {
    Space::new(schedules, target)
}

/// Takes a model as far as its fused graph.
pub fn import(model: Model, options: &Options) -> Result<()> {
    Source::new(model, options, &Host::detect(), Purpose::Read).map(drop)
}

/// Reads a line as either end of a worker's pipe would, and compiles what it selects.
pub fn read_message(line: &str) {
    _ = (serde_json::from_str::<Reply>(line), serde_json::from_str::<Greeting>(line));
    if let Ok(Request::Select { subject, reference }) = parse_request(line)
        && verify(&subject).is_ok()
    {
        _ = Program::from_text(&subject.task, &reference, &subject.target);
    }
}

/// A worker within this process.
pub struct Meter(Worker);

impl Default for Meter {
    fn default() -> Self {
        Self(Worker::new())
    }
}

impl Meter {
    /// Gives the reference's seconds.
    pub fn select(&mut self, task: &Task, target: Target, reference: &str) -> Result<f64> {
        let subject = Subject { task: task.clone(), target }.into();
        match self.0.answer(Request::Select { subject, reference: reference.into() }) {
            Ok(Reply::Selected { seconds }) => Ok(seconds),
            other => Err(Error::failed(other.map_or_else(|own| own, Reply::into_failure).message)),
        }
    }

    /// A schedule's time over the reference's, as in a trial.
    pub fn time(&mut self, schedule: &str) -> Option<f64> {
        match self.0.answer(Request::Time(schedule.into())) {
            Ok(Reply::Timed { ratio, .. }) => Some(ratio),
            _ => None,
        }
    }

    /// The seconds of the schedules at these positions, unless one of them fails.
    pub fn series(&mut self, schedules: &[&str], order: &[usize]) -> Option<Vec<f64>> {
        self.0.series(schedules, order)
    }

    /// A schedule's time over the reference's in each of some pairs of runs.
    pub fn race(&mut self, schedule: &str) -> Vec<f64> {
        match self.0.answer(Request::Race(schedule.into())) {
            Ok(Reply::Raced { ratios }) => ratios,
            _ => Vec::new(),
        }
    }
}
