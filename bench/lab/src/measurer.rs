//! Finds a model's tasks, and times schedules for them as a worker does, but in this process.

use std::path::Path;

use tunesmith_compile::{Model, Options, Purpose};
use tunesmith_engine::whole_model;
use tunesmith_ir::{Target, Task};
use tunesmith_tuner::Worker;
use tunesmith_tuner::protocol::{Reply, Subject, WorkerRequest};

use crate::Result;

/// The target, and the name and task of each layer that runs on every call.
pub fn layers(model: Model, options: &Options) -> Result<(Target, Vec<(String, Task)>)> {
    let compiled = whole_model::compile(model, options, Purpose::Run)?;
    let layers = compiled.layers.into_iter().filter(|layer| layer.count > 0);
    Ok((compiled.target, layers.map(|layer| (layer.name, layer.task)).collect()))
}

pub fn heaviest_layer(source: &Path, threads: usize) -> Result<(Task, Target)> {
    let mut options = Options::default();
    (options.database, options.threads) = (None, Some(threads));
    let (target, layers) = layers(Model::open(source)?, &options)?;
    let tasks = layers.into_iter().map(|(_, task)| task);
    Ok((tasks.max_by(|a, b| a.func.flops().total_cmp(&b.func.flops())).ok_or("no layer")?, target))
}

#[derive(Default)]
pub struct Measurer(Worker);

impl Measurer {
    /// Names the task to time and the schedule to compare with. Gives that schedule's seconds.
    pub fn select(&mut self, task: &Task, target: Target, reference: &str) -> Result<f64> {
        let subject = Subject { task: task.clone(), target }.into();
        match self.0.answer(WorkerRequest::Select { subject, reference: reference.into() }) {
            Ok(Reply::Selected { seconds }) => Ok(seconds),
            Ok(other) => Err(other.into_failure().message.into()),
            Err(failure) => Err(failure.message.into()),
        }
    }

    /// A schedule's time over the reference's, as in a trial.
    pub fn time(&mut self, schedule: &str) -> Option<f64> {
        match self.0.answer(WorkerRequest::Time(schedule.into())) {
            Ok(Reply::Timed { ratio, .. }) => Some(ratio),
            _ => None,
        }
    }

    /// Runs the schedules in this order and gives each run's seconds, unless one of them fails.
    pub fn series(&mut self, schedules: &[&str], order: &[usize]) -> Option<Vec<f64>> {
        self.0.series(schedules, order)
    }

    /// A schedule's time over the reference's, in each of several pairs of runs.
    pub fn race(&mut self, schedule: &str) -> Vec<f64> {
        match self.0.answer(WorkerRequest::Race(schedule.into())) {
            Ok(Reply::Raced { ratios }) => ratios,
            _ => Vec::new(),
        }
    }
}
