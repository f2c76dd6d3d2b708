//! How well models rank the measured schedules of networks that they have not seen.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::{Value, json};
use tunesmith_cost::{BoostingParams, Example, Prior, Representation};
use tunesmith_ir::Isa;

use crate::fit;
use crate::samples::{Measured, Sample};
use crate::scoring::Score;

/// Trees without a prior learn from this many samples of each task.
const SAMPLES_PER_TASK: usize = 24;
const ALONE: BoostingParams =
    BoostingParams { trees: 120, depth: 5, ridge: 10.0, ..BoostingParams::QUICK };

const REPRESENTATIONS: [(&str, Representation); 4] = [
    ("trees alone: flattened loops", Representation::Flattened),
    ("trees alone: context relation", Representation::Relation),
    ("trees alone: traffic and working sets", Representation::Derived),
    ("trees alone: all three", Representation::Global),
];

/// For each processor and instruction set, each ranking's score on each held-out task.
pub fn study(tasks: &[Measured]) -> Value {
    let (test, train): (Vec<_>, Vec<_>) = tasks.iter().partition(|task| task.is_held_out);
    let kind = |task: &Measured| (task.processor.clone(), task.target.isa.to_string());
    let of_kind = |wanted: (String, String)| {
        let test = Vec::from_iter(test.iter().copied().filter(|task| kind(task) == wanted));
        let isa = test[0].target.isa;
        let train = Vec::from_iter(train.iter().copied().filter(|task| task.target.isa == isa));
        let networks = BTreeSet::from_iter(test.iter().map(|task| &task.network));
        let (processor, isa) = wanted;
        json!({ "processor": processor, "isa": isa, "networks": networks, "rankings": rankings(&train, &test) })
    };
    BTreeSet::from_iter(test.iter().map(|task| kind(task))).into_iter().map(of_kind).collect()
}

fn rankings(train: &[&Measured], test: &[&Measured]) -> Vec<(&'static str, Vec<Score>)> {
    let scores = |rank: &dyn Fn(&Sample) -> f64| {
        let of_task = |task: &&Measured| {
            Score::of(task.samples.iter().map(|sample| (rank(sample), sample.speed)).collect())
        };
        Vec::from_iter(test.iter().map(of_task))
    };
    let by = |prior: Prior| scores(&|sample| -prior.cycles(&sample.features));
    let Measured { processor, target, .. } = test[0];
    let mut rows = vec![
        ("chance", scores(&|_| 0.0)),
        ("rule of thumb", by(Prior::default())),
        ("the shipped model", by(Prior::shipped(target.isa))),
    ];
    let others = Vec::from_iter(train.iter().copied().filter(|it| it.processor != *processor));
    if !others.is_empty() {
        rows.push((
            "the same, from other processors",
            by(Prior::corrected_by(fit::trees(&others))),
        ));
    }
    let other = if target.isa == Isa::Avx2 { Isa::Avx512 } else { Isa::Avx2 };
    rows.push(("the shipped model of the other instruction set", by(Prior::shipped(other))));
    for (name, representation) in REPRESENTATIONS {
        let (describe, rng) =
            (|it: &Sample| representation.describe(&it.features, &[]), &mut Rng::with_seed(0));
        let described = Vec::from_iter(train.iter().map(|task| {
            let some = rng.choose_multiple(&task.samples, SAMPLES_PER_TASK);
            Vec::from_iter(some.into_iter().map(|sample| (describe(sample), sample.speed)))
        }));
        let examples = described.iter().map(|task| {
            task.iter()
                .map(|(features, label)| Example { features, label: *label, margin: 0.0 })
                .collect()
        });
        let trees = ALONE.fit(&Vec::from_iter(examples), rng);
        rows.push((name, scores(&|sample| trees.score(&describe(sample)).into())));
    }
    rows
}
