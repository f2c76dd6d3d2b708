//! The file of measurements: a line of JSON for each task.

use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tunesmith_cost::Features;
use tunesmith_ir::{Target, Task};
use tunesmith_schedule::Space;

use crate::Result;

#[derive(Serialize, Deserialize)]
pub struct TaskRecord {
    /// The name of the model's file, and the kind of operator.
    pub model: String,
    pub kind: String,
    pub task: Task,
    pub target: Target,
    /// Configurations, each with its time over the first one's.
    pub trials: Vec<(Vec<u16>, f64)>,
}

pub struct Sample {
    pub config: Vec<u16>,
    pub features: Features,
    pub sizes: tunesmith_cost::reuse::Sizes,
    /// The speed relative to the task's best sample.
    pub speed: f32,
}

pub struct Measured {
    pub model: String,
    pub kind: String,
    pub target: Target,
    pub samples: Vec<Sample>,
}

/// Reads the file and recomputes the features, so that they can change without new measurements.
pub fn read(path: &Path) -> Result<Vec<Measured>> {
    let text = fs::read_to_string(path).map_err(|why| format!("{}: {why}", path.display()))?;
    text.lines().map(|line| Ok(describe(serde_json::from_str(line)?))).collect()
}

fn describe(TaskRecord { model, kind, task, target, trials, .. }: TaskRecord) -> Measured {
    let space = Space::new(&task, &target);
    let best = trials.iter().map(|&(_, time)| time).fold(f64::INFINITY, f64::min);
    let samples = trials.into_iter().filter_map(|(config, time)| {
        let outline = space.outline(&config)?.1;
        let sizes = tunesmith_cost::reuse::sizes(&outline, &target.caches);
        let features = Features::new(&outline, &target);
        Some(Sample { config, features, sizes, speed: (best / time) as f32 })
    });
    Measured { model, kind, target, samples: samples.collect() }
}
