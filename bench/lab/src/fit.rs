//! Fits the shipped models to the samples.

use std::fs;
use std::path::Path;

use fastrand::Rng;
use serde_json::{Value, json};
use tunesmith_cost::reuse::Sizes;
use tunesmith_cost::{BoostingParams, Example, Loss, Ranker, Tournament};
use tunesmith_search::SAME_KERNEL;

use crate::Result;
use crate::samples::{Measured, Sample};

/// Squared loss makes the score the logarithm of a speed-up, which estimates in cycles need.
pub const GROWTH: BoostingParams = BoostingParams {
    loss: Loss::Squared { scale: 1.0 },
    trees: 320,
    depth: 6,
    learning_rate: 0.08,
    ridge: 100.0,
    columns: 64,
    bins: 64,
};

const PAIRS_PER_TASK: usize = 400;
/// The least ratio of speeds in a training pair. A closer pair may owe its order to noise.
const CLEAR_LEAD: f32 = 1.05;
pub const TOURNAMENT_BATCHES: usize = 6000;

pub fn write(tasks: &[Measured], folder: &Path) -> Result<Value> {
    let (tasks, rng): (Vec<_>, _) = (tasks.iter().collect(), &mut Rng::with_seed(0));
    fs::write(folder.join("trees.bin"), trees(&tasks, GROWTH, rng).to_bytes())?;
    let tournament = Tournament::fit(&pairs(&tasks, rng), TOURNAMENT_BATCHES, rng);
    fs::write(folder.join("tournament.bin"), tournament.to_bytes())?;
    let samples: usize = tasks.iter().map(|task| task.samples.len()).sum();
    Ok(json!({ "tasks": tasks.len(), "samples": samples }))
}

/// The rule of thumb's score.
pub fn margin(sample: &Sample) -> f32 {
    -sample.features.cycles.ln() as f32
}

/// Fits the trees whose score is added to the rule of thumb's.
pub fn trees(tasks: &[&Measured], growth: BoostingParams, rng: &mut Rng) -> Ranker {
    let examples = tasks.iter().map(|task| {
        Vec::from_iter(task.samples.iter().map(|sample| Example {
            features: &sample.features.values,
            label: sample.speed,
            margin: margin(sample),
        }))
    });
    growth.fit(&Vec::from_iter(examples), rng)
}

/// The working sets of two variants of one microkernel, the faster first.
pub fn pairs(tasks: &[&Measured], rng: &mut Rng) -> Vec<[Sizes; 2]> {
    let mut pairs = Vec::new();
    for Measured { samples, .. } in tasks {
        let all = samples.iter().flat_map(|a| samples.iter().map(move |b| (a, b)));
        let clear = all.filter(|(a, b)| {
            let (compute_a, compute_b) = (a.features.compute, b.features.compute);
            a.speed > CLEAR_LEAD * b.speed
                && a.config[0] == b.config[0]
                && compute_a.max(compute_b) <= SAME_KERNEL * compute_a.min(compute_b)
                && a.sizes != b.sizes
        });
        pairs.extend(rng.choose_multiple(clear.map(|(a, b)| [a.sizes, b.sizes]), PAIRS_PER_TASK));
    }
    pairs
}
