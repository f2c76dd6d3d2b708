//! Turns what `exec --record` saw into the jobs of `tune --recorded`.
//!
//! Each session wrote a file, in `python/tunesmith/_watchers.py`:
//!
//! ```json
//! {"model": "/models/a.onnx", "threads": null, "calls": [{"shapes": {"x": [1, 8]}, "seconds": 0.2}]}
//! ```

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use tunesmith_compile::{Decoder, Error, Model, NEARBY_FACTOR, Options, Result};
use tunesmith_engine::Session;

use crate::args::no_database;
use crate::output::print_stderr;

/// A job with less than this share of the recorded time would get too little of the budget to gain.
const LEAST_SHARE: f64 = 0.04;

type Shapes = BTreeMap<String, Vec<i64>>;

#[derive(Deserialize)]
struct Recording {
    model: PathBuf,
    threads: Option<usize>,
    calls: Vec<Calls>,
}

#[derive(Deserialize)]
struct Calls {
    shapes: Shapes,
    seconds: f64,
}

/// A model to tune at one set of shapes, which stands for those near it too.
pub struct Job {
    pub model: PathBuf,
    pub threads: Option<usize>,
    pub shapes: Shapes,
    /// The shapes near those, the longest calls first.
    pub others: Vec<Shapes>,
    /// The recorded time of all those calls.
    pub seconds: f64,
}

/// The recordings lie beside the database that they will be tuned into.
pub fn folder(options: &Options) -> Result<PathBuf> {
    Ok(options.database.as_ref().ok_or_else(no_database)?.with_added_extension("recorded"))
}

/// The jobs that took most of the recorded time, the longest last, so that it gets what is left over.
pub fn jobs(options: &Options) -> Result<Vec<Job>> {
    let folder = folder(options)?;
    let files = fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut times = BTreeMap::<_, f64>::new();
    for file in files.filter(|file| file.extension().is_some_and(|it| it == "json")) {
        let skip =
            |why: &String| print_stderr(format_args!("note: {} is skipped: {why}", file.display()));
        let Ok(Recording { model, threads, calls }) = read(&file).inspect_err(skip) else {
            continue;
        };
        for Calls { shapes, seconds } in calls {
            *times.entry((model.clone(), threads, shapes)).or_default() += seconds.clamp(1e-9, 1e9);
        }
    }
    let job = |((model, threads, shapes), seconds)| Job {
        model,
        threads,
        shapes,
        others: vec![],
        seconds,
    };
    let mut jobs = merged(times.into_iter().map(job).collect());
    jobs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let Some(longest) = jobs.last().map(|job| job.seconds) else {
        let how = "run the program under `tunesmith exec --record` first";
        return Err(Error::refused(format!("nothing is recorded in {}; {how}", folder.display())));
    };
    let least = longest.min(LEAST_SHARE * jobs.iter().map(|job| job.seconds).sum::<f64>());
    jobs.retain(|job| job.seconds >= least);
    Ok(jobs)
}

fn read(file: &Path) -> Result<Recording, String> {
    let bytes = fs::read(file).map_err(|error| error.to_string())?;
    let recording: Recording = serde_json::from_slice(&bytes).map_err(|error| error.to_string())?;
    match recording.model.is_absolute() && !recording.model.exists() {
        true => Err(format!("its model {} is gone", recording.model.display())),
        false => Ok(recording),
    }
}

/// Adds each job's time to the longest one whose winners would serve it.
fn merged(mut all: Vec<Job>) -> Vec<Job> {
    all.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    let mut kept = Vec::<Job>::new();
    for job in all {
        match kept.iter_mut().find(|other| other.is_near(&job)) {
            Some(other) => {
                other.seconds += job.seconds;
                other.others.push(job.shapes);
            }
            None => kept.push(job),
        }
    }
    kept
}

impl Job {
    fn is_near(&self, other: &Self) -> bool {
        let [own, its] = [self, other].map(|job| job.shapes.values().flatten());
        let is_close = |(&a, &b): (&i64, &i64)| a.max(b) <= a.min(b).saturating_mul(NEARBY_FACTOR);
        (&self.model, self.threads) == (&other.model, other.threads)
            && self.shapes.keys().eq(other.shapes.keys())
            && own.zip(its).all(is_close)
    }

    /// The model, and the options that tune it as the program's session compiles it.
    pub fn open(&self, shared: &Options) -> Result<(Model, Options)> {
        let (model, mut options) = (Model::open(&self.model)?, shared.clone());
        options.threads = shared.threads.or(self.threads);
        // A language model's inputs depend on each other, and the tuner makes those itself.
        if Decoder::of(&model, &options).is_none() {
            let mut fixed = options.without_records();
            let declared = model.inputs(&fixed)?;
            let is_input = |name: &String| declared.iter().any(|input| input.name == *name);
            fixed.shapes = self.shapes.clone();
            fixed.shapes.retain(|name, _| is_input(name));
            options.inputs = Session::new(model.clone(), &fixed)?.random_inputs(options.seed)?;
        }
        Ok((model, options))
    }
}
