//! Fits the shipped models to the samples.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use fastrand::Rng;
use serde_json::{Value, json};
use tunesmith_cost::reuse::Sizes;
use tunesmith_cost::{BoostingParams, Correction, Loss, Tournament};

use crate::Result;
use crate::samples::Measured;

/// Squared loss makes the score the logarithm of a speed-up, which estimates in cycles need.
const GROWTH: BoostingParams = BoostingParams {
    loss: Loss::Squared { scale: 1.0 },
    trees: 256,
    depth: 6,
    learning_rate: 0.12,
    ridge: 40.0,
    columns: 40,
    bins: 64,
};

const PAIRS_PER_TASK: usize = 400;
/// The least ratio of speeds in a training pair. A closer pair may owe its order to noise.
const CLEAR_LEAD: f32 = 1.05;
const TOURNAMENT_BATCHES: usize = 6000;

/// Writes the tournament, and trees for each instruction set that there are samples of.
pub fn write(tasks: &[Measured], folder: &Path) -> Result<Value> {
    let (tasks, rng) =
        (Vec::from_iter(tasks.iter().filter(|task| !task.is_held_out)), &mut Rng::with_seed(0));
    for isa in tasks.iter().map(|task| task.target.isa).collect::<HashSet<_>>() {
        let own = Vec::from_iter(tasks.iter().copied().filter(|task| task.target.isa == isa));
        fs::write(folder.join(format!("{isa}.bin")), trees(&own).to_bytes())?;
    }
    let tournament = Tournament::fit(&pairs(&tasks, rng), TOURNAMENT_BATCHES, rng);
    fs::write(folder.join("tournament.bin"), tournament.to_bytes())?;
    let samples: usize = tasks.iter().map(|task| task.samples.len()).sum();
    Ok(json!({ "tasks": tasks.len(), "samples": samples }))
}

pub fn trees(tasks: &[&Measured]) -> Correction {
    let timed = tasks.iter().map(|task| {
        Vec::from_iter(task.samples.iter().map(|sample| (&sample.features, sample.speed)))
    });
    Correction::of_nests(&Vec::from_iter(timed), GROWTH, &mut Rng::with_seed(0))
}

/// The working sets of two variants of one microkernel, the faster first.
fn pairs(tasks: &[&Measured], rng: &mut Rng) -> Vec<[Sizes; 2]> {
    let mut pairs = Vec::new();
    for Measured { samples, .. } in tasks {
        let all = samples.iter().flat_map(|a| samples.iter().map(move |b| (a, b)));
        let clear = all.filter(|(a, b)| {
            a.speed > CLEAR_LEAD * b.speed && a.microkernel == b.microkernel && a.sizes != b.sizes
        });
        pairs.extend(rng.choose_multiple(clear.map(|(a, b)| [a.sizes, b.sizes]), PAIRS_PER_TASK));
    }
    pairs
}
