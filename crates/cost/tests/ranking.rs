//! Tests the boosted trees on functions whose true order is known.

use fastrand::Rng;
use tunesmith_cost::{BoostingParams, Example, Loss, Ranker};

type Row = [f32; 12];

fn rows(count: usize, rng: &mut Rng) -> Vec<Row> {
    (0..count).map(|_| std::array::from_fn(|_| rng.f32())).collect()
}

/// A speed with a ridge, a slope and a cliff in four features. The other eight are irrelevant.
fn speed(row: &Row) -> f32 {
    let cliff = if row[3] > 0.7 { 0.5 } else { 1.0 };
    (1.0 - (row[0] - row[1]).abs()) * (0.5 + 0.5 * row[2]) * cliff
}

fn fit(count: usize, mut label: impl FnMut(&Row) -> f32, margin: impl Fn(&Row) -> f32) -> Ranker {
    let rng = &mut Rng::with_seed(1);
    let rows = rows(count, rng);
    let examples: Vec<_> = (rows.iter())
        .map(|row| Example { features: row, label: label(row), margin: margin(row) })
        .collect();
    BoostingParams::QUICK.fit(&[examples], rng)
}

/// The share of pairs of unseen rows that a score orders as the truth does.
fn accuracy(score: impl Fn(&Row) -> f32, truth: impl Fn(&Row) -> f32) -> f32 {
    let rows = rows(4000, &mut Rng::with_seed(2));
    let pairs = rows.chunks(2).filter(|pair| truth(&pair[0]) != truth(&pair[1]));
    let agrees = |pair: &[Row]| {
        (score(&pair[0]) - score(&pair[1])) * (truth(&pair[0]) - truth(&pair[1])) > 0.0
    };
    pairs.clone().filter(|pair| agrees(pair)).count() as f32 / pairs.count() as f32
}

#[test]
fn noisy_labels_order_held_out_rows() {
    let mut noise = Rng::with_seed(3);
    let ranker = fit(500, |row| speed(row) * (0.95 + 0.1 * noise.f32()), |_| 0.0);
    let accuracy = accuracy(|row| ranker.score(row), speed);
    assert!(accuracy > 0.88, "{accuracy}");
}

#[test]
fn failures_rank_last() {
    let fails = |row: &Row| row[4] > 0.5 && row[5] > 0.5;
    let ranker = fit(500, |row| if fails(row) { 0.0 } else { speed(row) }, |_| 0.0);
    let accuracy = accuracy(|row| ranker.score(row), |row| f32::from(!fails(row)));
    assert!(accuracy > 0.97, "{accuracy}");
}

#[test]
fn a_good_margin_saves_examples_and_a_bad_one_is_overruled() {
    let with = |count, trust: f32| {
        let margin = |row: &Row| trust * (1.0 - (row[0] - row[1]).abs()).ln();
        let ranker = fit(count, speed, margin);
        accuracy(|row| margin(row) + ranker.score(row), speed)
    };
    let (helped, alone, misled) = (with(30, 6.0), with(30, 0.0), with(500, -2.0));
    assert!(helped > alone + 0.05, "{helped} {alone}");
    assert!(misled > 0.8, "{misled}");
}

#[test]
fn nothing_is_learnt_without_a_pair_that_differs() {
    for ranker in [fit(0, speed, |_| 0.0), fit(1, speed, |_| 0.0), fit(50, |_| 0.0, |row| row[0])] {
        assert_eq!(ranker.score(&[0.5; 12]), 0.0);
    }
}

#[test]
fn tasks_of_unlike_speeds_teach_one_model_which_survives_being_stored() {
    let rng = &mut Rng::with_seed(4);
    let tasks: Vec<_> = (0..20).map(|_| rows(40, rng)).collect();
    let examples = tasks.iter().zip(0u8..).map(|(rows, task)| {
        let margin = task.into();
        rows.iter().map(|row| Example { features: row, label: speed(row), margin }).collect()
    });
    let examples: Vec<_> = examples.collect();
    for loss in [Loss::Rank, Loss::Squared { scale: 3.0 }] {
        let ranker =
            BoostingParams { loss, trees: 61, ..BoostingParams::QUICK }.fit(&examples, rng);
        let stored = Ranker::from_bytes(ranker.to_bytes());
        assert_eq!(stored.score(&tasks[0][0]), ranker.score(&tasks[0][0]));
        let accuracy = accuracy(|row| stored.score(row), speed);
        assert!(accuracy > 0.88, "{loss:?}: {accuracy}");
    }
}
