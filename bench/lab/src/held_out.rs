//! How well models rank the measured schedules of tasks that they have not seen.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::thread;

use fastrand::Rng;
use serde_json::{Value, json};
use tunesmith_cost::{BoostingParams, Example, Hierarchy, Loss, Representation, Tournament};
use tunesmith_ir::Isa;

use crate::fit;
use crate::samples::{Measured, Sample};

const FOLDS: u64 = 5;
/// Within a task, a model learns from half of its samples. Across tasks, it learns from this many
/// samples of each.
const SAMPLES_PER_TASK: usize = 24;
const ACROSS: BoostingParams = BoostingParams {
    trees: 80,
    depth: 5,
    learning_rate: 0.3,
    ridge: 10.0,
    ..BoostingParams::QUICK
};
/// Knobs are cut or padded to one length.
const KNOBS: usize = 48;

#[derive(Clone, Copy)]
enum Ranking {
    Chance,
    Rule,
    /// Trees with no prior.
    Alone(Representation, Loss),
    /// Trees that correct the rule of thumb, as the shipped ones do, but in fewer and larger steps.
    Shipped,
}

const RANKINGS: [(&str, Ranking); 9] = [
    ("rule of thumb", Ranking::Rule),
    ("rule of thumb and trees", Ranking::Shipped),
    ("chance", Ranking::Chance),
    ("knobs", Ranking::Alone(Representation::Knobs, Loss::Rank)),
    ("flattened loops", Ranking::Alone(Representation::Flattened, Loss::Rank)),
    ("context relation", Ranking::Alone(Representation::Relation, Loss::Rank)),
    ("traffic and working sets", Ranking::Alone(Representation::Derived, Loss::Rank)),
    ("all but the knobs", Ranking::Alone(Representation::Global, Loss::Rank)),
    (
        "the same, by regression",
        Ranking::Alone(Representation::Global, Loss::Squared { scale: 6.0 }),
    ),
];

/// The tasks to learn from, and those to rank.
type Split<'a> = (Vec<&'a Measured>, Vec<&'a Measured>);
type Scorer = Box<dyn Fn(&Sample) -> f32>;

/// For each ranking and setting, the speed of each held-out task's first choice over its best.
pub fn study(tasks: &[Measured]) -> Value {
    let split = |is_train: &dyn Fn(&Measured) -> bool, is_test: &dyn Fn(&Measured) -> bool| {
        (
            tasks.iter().filter(|task| is_train(task)).collect(),
            tasks.iter().filter(|task| is_test(task)).collect(),
        )
    };
    let by_shape = |train: Option<Isa>, test: Option<Isa>| -> Vec<Split> {
        let is_on =
            |isa: Option<Isa>, task: &Measured| isa.is_none_or(|isa| isa == task.target.isa);
        let of_fold = |at| {
            split(&|task| fold(task) != at && is_on(train, task), &|task| {
                fold(task) == at && is_on(test, task)
            })
        };
        (0..FOLDS).map(of_fold).collect()
    };
    let kinds: BTreeSet<_> = tasks.iter().map(|task| &task.kind).collect();
    let of_kind = |kind: &String| split(&|task| task.kind != *kind, &|task| task.kind == *kind);
    let settings = [
        ("across shapes", by_shape(None, None)),
        ("across operators", kinds.into_iter().map(of_kind).collect()),
        ("AVX2 to AVX2", by_shape(Some(Isa::Avx2), Some(Isa::Avx2))),
        ("AVX-512 to AVX2", by_shape(Some(Isa::Avx512), Some(Isa::Avx2))),
    ];
    let row = |&(name, ranking): &(&str, Ranking)| {
        let mut cells = vec![json!(["within a task", within(tasks, ranking)])];
        cells.extend(
            settings.iter().map(|(setting, splits)| json!([setting, across(splits, ranking)])),
        );
        json!([name, cells])
    };
    let pairs = pairs_ordered(&settings[0].1);
    json!({ "rankings": Vec::from_iter(RANKINGS.iter().map(row)), "pairs": pairs })
}

/// A model's layers share sizes, so they are held out together.
fn fold(task: &Measured) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(&task.model) % FOLDS
}

fn within(tasks: &[Measured], ranking: Ranking) -> Vec<f32> {
    let of_task = |task: &Measured| {
        let (mut samples, rng): (Vec<_>, _) =
            (task.samples.iter().collect(), &mut Rng::with_seed(0));
        rng.shuffle(&mut samples);
        let (train, test) = samples.split_at(samples.len() / 2);
        first_choice(test, &learn(&[train.to_vec()], ranking, BoostingParams::QUICK, rng))
    };
    tasks.iter().map(of_task).collect()
}

fn across(splits: &[Split], ranking: Ranking) -> Vec<f32> {
    let of_split = |(train, test): &Split| {
        let rng = &mut Rng::with_seed(0);
        let scorer: Scorer = if let Ranking::Shipped = ranking {
            let trees = fit::trees(
                train,
                BoostingParams { trees: 64, learning_rate: 0.3, ..fit::GROWTH },
                rng,
            );
            Box::new(move |sample| fit::margin(sample) + trees.score(&sample.features.values))
        } else {
            let some =
                train.iter().map(|task| rng.choose_multiple(&task.samples, SAMPLES_PER_TASK));
            learn(&Vec::from_iter(some), ranking, ACROSS, rng)
        };
        Vec::from_iter(
            test.iter().map(|task| first_choice(&Vec::from_iter(&task.samples), &scorer)),
        )
    };
    thread::scope(|scope| {
        let threads: Vec<_> =
            splits.iter().map(|split| scope.spawn(move || of_split(split))).collect();
        threads
            .into_iter()
            .flat_map(|thread| thread.join().expect("a fit does not panic"))
            .collect()
    })
}

fn learn(
    tasks: &[Vec<&Sample>],
    ranking: Ranking,
    growth: BoostingParams,
    rng: &mut Rng,
) -> Scorer {
    let (representation, loss, trust) = match ranking {
        Ranking::Chance => return Box::new(|_| 0.0),
        Ranking::Rule => return Box::new(fit::margin),
        Ranking::Alone(representation, loss) => (representation, loss, 0.0),
        Ranking::Shipped => (Representation::Global, Loss::Rank, 3.0),
    };
    let describe = move |sample: &Sample| {
        let mut knobs = sample.config.clone();
        knobs.resize(KNOBS, 0);
        representation.describe(&sample.features, &knobs)
    };
    let rows: Vec<Vec<_>> =
        tasks.iter().map(|task| task.iter().map(|sample| describe(sample)).collect()).collect();
    let examples = tasks.iter().zip(&rows).map(|(task, rows)| {
        Vec::from_iter(task.iter().zip(rows).map(|(sample, features)| Example {
            features,
            label: sample.speed,
            margin: trust * fit::margin(sample),
        }))
    });
    let trees = BoostingParams { loss, ..growth }.fit(&Vec::from_iter(examples), rng);
    Box::new(move |sample| trust * fit::margin(sample) + trees.score(&describe(sample)))
}

/// The speed of the top-scored sample relative to the fastest. Ties count by their mean speed.
fn first_choice(samples: &[&Sample], scorer: &Scorer) -> f32 {
    let scores: Vec<_> = samples.iter().map(|sample| scorer(sample)).collect();
    let highest = scores.iter().copied().fold(f32::MIN, f32::max);
    let chosen = samples.iter().zip(scores).filter(|&(_, score)| score == highest);
    let speeds: Vec<_> = chosen.map(|(sample, _)| sample.speed).collect();
    let best = samples.iter().map(|sample| sample.speed).fold(0.0, f32::max);
    speeds.iter().sum::<f32>() / speeds.len() as f32 / best
}

/// The share of held-out pairs of variants that each of PolyDL's judges orders rightly.
fn pairs_ordered(splits: &[Split]) -> Value {
    let hierarchy = Hierarchy::measure(splits[0].0[0].target.caches);
    let (mut all, mut heuristic, mut tournament, rng) = (0, 0, 0, &mut Rng::with_seed(0));
    for (train, test) in splits {
        let network = Tournament::fit(&fit::pairs(train, rng), fit::TOURNAMENT_BATCHES, rng);
        for [faster, slower] in fit::pairs(test, rng) {
            all += 1;
            heuristic += u32::from(hierarchy.cost(&faster) < hierarchy.cost(&slower));
            tournament += u32::from(network.chance(&faster, &slower) > 0.5);
        }
    }
    json!({ "all": all, "reuse": heuristic, "tournament": tournament })
}
