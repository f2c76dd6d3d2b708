//! Tests the search strategies on synthetic spaces with simulated timings.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use tunesmith_cost::{Features, Hierarchy, Loss, Prior, Representation, TreeGru, reuse};
use tunesmith_ir::outline::{Access, Loop, LoopKind, Nest, Outline};
use tunesmith_ir::{Caches, Index, Interval, Isa, Target, TensorId, Var};
use tunesmith_search::{
    Acquisition, Config, LearnedModel, Learner, Problem, Searcher, Strategy, Trees, VariantRanker,
};

const STRATEGIES: [Strategy; 3] = [Strategy::Anneal, Strategy::Genetic, Strategy::Random];

const TARGET: Target = Target {
    isa: Isa::Avx2,
    extensions: tunesmith_ir::Extensions::NONE,
    caches: Caches { l1: 32 << 10, l2: 256 << 10, l3: 8 << 20 },
    threads: 2,
    cold: true,
};

fn searcher(strategy: Strategy, seed: u64) -> Searcher {
    Searcher::new(strategy, &TARGET, seed)
}

fn propose(searcher: &mut Searcher, problem: &impl Problem, count: usize) -> Vec<Config> {
    let never = Instant::now() + Duration::from_secs(1 << 20);
    searcher.propose(problem, count, never, &AtomicBool::new(false))
}

/// A tiled 196 x 256 x 512 matmul. Knobs: the tile's rows and vectors, a block of each axis, the
/// order of the blocks, three that do not show in the loops, and one that changes nothing.
struct Matmul;

impl Matmul {
    /// The extents of the tile, of a block in tiles, and of the whole in blocks.
    fn extents(config: &[u16]) -> [[i64; 3]; 3] {
        let knob = |at: usize| i64::from(config[at]);
        let tile = [knob(0) + 1, 8 * (knob(1) + 1), 4 << knob(4)];
        let block = [knob(2) + 1, knob(3) + 1, 1];
        let whole = [0, 1, 2].map(|at| ([196, 256, 512][at] - 1) / (tile[at] * block[at]) + 1);
        [tile, block, whole]
    }

    /// The simulated run time, which the rule of thumb predicts only in part. `None` is a crash.
    fn seconds(config: &[u16]) -> Option<f64> {
        let extents = Self::extents(config).map(|level| level.map(|extent| extent as f64));
        let [[rows, columns, depth], [block_rows, _, _], _] = extents;
        let knob = |at: usize| f64::from(config[at]);
        let off = |value: f64, best: f64| (value / best).log2().abs();
        let penalties = [
            2.0 / rows + 8.0 / columns,
            0.10 * off(depth, 64.0),
            0.08 * off(rows * block_rows, 48.0),
            0.05 * (knob(5) - 4.0).abs(),
            0.04 * (knob(6) - rows).abs(),
            0.05 * (knob(7) - 2.0).abs(),
            0.15 * f64::from(config[8] != 3),
        ];
        let iterations: f64 = extents.iter().flatten().product();
        (config[7] < 7)
            .then(|| penalties.iter().fold(iterations * 1e-11, |time, p| time * (1.0 + p)))
    }
}

impl Problem for Matmul {
    fn knobs(&self) -> &[usize] {
        &[12, 4, 16, 8, 8, 6, 12, 8, 5, 3]
    }

    fn outline(&self, config: &[u16]) -> Option<(u64, Outline)> {
        let [tile, block, whole] = Self::extents(config);
        if tile[0] * tile[1] / 8 > 14 {
            return None;
        }
        let extents =
            [whole[0], whole[1], whole[2], block[0], block[1], tile[2], tile[0], tile[1] / 8, 8];
        let kind = |at| match at {
            ..6 => LoopKind::Serial,
            6 | 7 => LoopKind::Unrolled,
            _ => LoopKind::Vector,
        };
        let outer = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];
        let loops = (outer[usize::from(config[5])].into_iter().chain(3..9))
            .map(|at| Loop {
                var: Var(at),
                extent: extents[at],
                kind: kind(at),
                reduces: at == 2 || at == 5,
            })
            .collect();
        let var = |at| Index::from(Var(at));
        let i = (var(0) * block[0] + var(3)) * tile[0] + var(6);
        let j = (var(1) * block[1] + var(4)) * tile[1] + var(7) * 8 + var(8);
        let k = var(2) * tile[2] + var(5);
        let access = |row: &Index, column: &Index, shape: [i64; 2]| Access {
            bytes: 4,
            tensor: TensorId(0),
            shape: shape.into(),
            subscripts: vec![row.clone(), column.clone()],
            offset: row.clone() * shape[1] + column.clone(),
            constant: false,
            prefetch: None,
        };
        let accesses = vec![
            access(&i, &j, [196, 256]),
            access(&i, &k, [196, 512]),
            access(&k, &j, [512, 256]),
        ];
        let nest = Nest {
            loops,
            tile_start: 5,
            accesses,
            arithmetic: 1.0,
            skipped: 0.0,
            staging: Default::default(),
            details: Default::default(),
            useful_iterations: 196.0 * 256.0 * 512.0,
        };
        let schedule = config[..9].iter().fold(0, |number, value| number * 16 + u64::from(*value));
        Some((schedule, Outline { nests: vec![nest], ranges: extents.map(Interval::below).into() }))
    }
}

/// Runs rounds of 16 trials with up to 3% noise, and returns every configuration proposed.
fn tune(strategy: Strategy, seed: u64, rounds: usize) -> Vec<Config> {
    run_rounds(searcher(strategy, seed), seed, rounds)
}

fn run_rounds(mut searcher: Searcher, seed: u64, rounds: usize) -> Vec<Config> {
    let mut noise = fastrand::Rng::with_seed(seed);
    let round = |_| {
        let batch = propose(&mut searcher, &Matmul, 16);
        assert_eq!(batch.len(), 16);
        for config in &batch {
            let seconds = Matmul::seconds(config).map(|time| time * (0.97 + 0.06 * noise.f64()));
            searcher.tell(&Matmul, config, seconds);
        }
        batch
    };
    (0..rounds).flat_map(round).collect()
}

/// The median over five seeds of the best time found.
fn best(strategy: Strategy, rounds: usize) -> f64 {
    let mut bests = [0, 1, 2, 3, 4].map(|seed| {
        let tried = tune(strategy, seed, rounds);
        tried.iter().filter_map(|config| Matmul::seconds(config)).fold(f64::INFINITY, f64::min)
    });
    bests.sort_by(f64::total_cmp);
    bests[2]
}

#[test]
fn annealing_beats_genetic_search_and_ten_times_as_many_random_trials() {
    let anneal = best(Strategy::Anneal, 10);
    let (genetic, random) = (best(Strategy::Genetic, 10), best(Strategy::Random, 10));
    assert!(anneal < genetic && genetic < random, "{anneal} {genetic} {random}");
    assert!(anneal < 0.9 * best(Strategy::Random, 100));
}

/// The median time, with a failure as infinite.
fn median_seconds(tried: &[Config]) -> f64 {
    let mut times: Vec<_> =
        tried.iter().map(|config| Matmul::seconds(config).unwrap_or(f64::MAX)).collect();
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

#[test]
fn every_learner_improves_on_its_first_rounds_with_no_prior() {
    let trees = |loss, acquisition| Box::new(Trees::new(Representation::Local, loss, acquisition));
    let learners: [Box<dyn Learner>; 4] = [
        Box::new(TreeGru::new(&mut fastrand::Rng::with_seed(0))),
        trees(Loss::Squared { scale: 3.0 }, Acquisition::Score),
        trees(Loss::Rank, Acquisition::ExpectedImprovement),
        trees(Loss::Rank, Acquisition::UpperBound),
    ];
    for (number, learner) in learners.into_iter().enumerate() {
        let model = LearnedModel { learner, trust: 0.0, ..LearnedModel::new(Prior::default()) };
        let tried = run_rounds(Searcher::guided(Strategy::Anneal, model, &TARGET, 1), 1, 6);
        assert!(
            median_seconds(&tried[64..]) < 0.75 * median_seconds(&tried[..16]),
            "learner {number}"
        );
    }
}

#[test]
fn another_tasks_trials_improve_the_first_round() {
    let trials = tune(Strategy::Random, 9, 20).into_iter().filter_map(|config| {
        Some((Features::new(&Matmul.outline(&config)?.1, &TARGET), Matmul::seconds(&config)?))
    });
    let first_rounds = |trials: &[Vec<_>]| {
        let first_round = |seed| {
            let mut prior = Prior::default();
            prior.transfer_from(trials, &mut fastrand::Rng::with_seed(seed));
            let model = LearnedModel::new(prior);
            run_rounds(Searcher::guided(Strategy::Anneal, model, &TARGET, seed), seed, 1)
        };
        median_seconds(&[1, 2, 3].map(first_round).concat())
    };
    let (with, without) = (first_rounds(&[trials.collect()]), first_rounds(&[]));
    assert!(with < 0.95 * without, "{with} and {without}");
}

#[test]
fn variants_keep_the_microkernel_and_come_in_the_order_of_their_working_sets() {
    let (hierarchy, centre) = (
        Hierarchy([1.0, 4.0, 30.0, 200.0].map(|latency| [latency, 1.0])),
        vec![5, 1, 2, 2, 4, 0, 0, 0, 0, 0],
    );
    let outline = |config: &Config| Matmul.outline(config).unwrap().1;
    let mut searcher = searcher(Strategy::Variants(VariantRanker::Heuristic(hierarchy)), 0);
    searcher.first_guess = Some(centre.clone());
    let variants = propose(&mut searcher, &Matmul, 16);
    assert!(variants.iter().all(|config| config[..2] == centre[..2]));
    let cost = |config| hierarchy.cost(&reuse::sizes(&outline(config), &TARGET));
    assert!(variants.is_sorted_by_key(cost) && cost(&variants[0]) < cost(&centre));
}

#[test]
fn proposals_are_valid_new_and_fixed_by_the_seed() {
    for strategy in STRATEGIES {
        let tried = tune(strategy, 7, 6);
        let schedules: HashSet<_> =
            tried.iter().map(|config| Matmul.outline(config).unwrap().0).collect();
        assert_eq!(schedules.len(), tried.len());
        assert_eq!(tried, tune(strategy, 7, 6));
        assert_ne!(tried[..16], tune(strategy, 8, 1));
    }
}

/// A space with empty outlines. The first two knobs identify the schedule, and must differ.
struct Loopless {
    knobs: Vec<usize>,
    outlines: AtomicUsize,
}

impl Loopless {
    fn new(knobs: &[usize]) -> Self {
        Self { knobs: knobs.into(), outlines: AtomicUsize::new(0) }
    }

    /// Returns the number of calls to `outline`, and resets it.
    fn calls(&self) -> usize {
        self.outlines.swap(0, Ordering::Relaxed)
    }
}

impl Problem for Loopless {
    fn knobs(&self) -> &[usize] {
        &self.knobs
    }

    fn outline(&self, config: &[u16]) -> Option<(u64, Outline)> {
        self.outlines.fetch_add(1, Ordering::Relaxed);
        let schedule = match *config {
            [a, b, ..] if a == b => return None,
            [a, b, ..] => u64::from(a) << 16 | u64::from(b),
            _ => 0,
        };
        Some((schedule, Outline { nests: vec![], ranges: vec![] }))
    }
}

#[test]
fn small_spaces_are_exhausted_and_then_cost_little() {
    let spaces: [(&[usize], usize, usize); 5] = [
        (&[], 1, 0),
        (&[1, 1], 0, 0),
        (&[3], 1, 0),
        (&[9, 9, 4], 72, 0),
        (&[9, 9, 30, 30, 30], 72, 2000),
    ];
    for strategy in STRATEGIES {
        for (knobs, schedules, most_calls) in spaces {
            let (problem, mut searcher) = (Loopless::new(knobs), searcher(strategy, 1));
            let mut proposed = 0;
            while let batch @ [_, ..] = &propose(&mut searcher, &problem, 16)[..] {
                proposed += batch.len();
                batch.iter().for_each(|config| searcher.tell(&problem, config, Some(1.0)));
            }
            assert_eq!(proposed, schedules, "{strategy:?} {knobs:?}");
            problem.calls();
            assert!(propose(&mut searcher, &problem, 16).is_empty());
            assert!(problem.calls() <= most_calls, "{strategy:?} {knobs:?}");
        }
    }
}

#[test]
fn told_schedules_are_not_proposed_and_configurations_outside_the_space_are_ignored() {
    for strategy in STRATEGIES {
        let (problem, mut searcher) = (Loopless::new(&[2, 2, 1]), searcher(strategy, 1));
        for invalid in [&[1, 0, 1][..], &[1, 0], &[1, 0, 0, 0], &[]] {
            searcher.tell(&problem, invalid, Some(1.0));
        }
        assert_eq!(problem.calls(), 0);
        searcher.tell(&problem, &[0, 0, 0], Some(1.0));
        searcher.tell(&problem, &[0, 1, 0], Some(f64::NAN));
        assert_eq!(propose(&mut searcher, &problem, 16), [[1, 0, 0]]);
    }
}

#[test]
fn telling_again_replaces_the_time() {
    let tried = tune(Strategy::Random, 1, 4);
    let (mut corrected, mut direct) =
        (searcher(Strategy::Anneal, 1), searcher(Strategy::Anneal, 1));
    tried.iter().for_each(|config| corrected.tell(&Matmul, config, Some(1e-9)));
    for searcher in [&mut corrected, &mut direct] {
        tried.iter().for_each(|config| searcher.tell(&Matmul, config, Matmul::seconds(config)));
    }
    assert_eq!(propose(&mut corrected, &Matmul, 16), propose(&mut direct, &Matmul, 16));
}

#[test]
fn a_missed_deadline_still_gives_a_proposal_and_a_stop_gives_none() {
    for strategy in STRATEGIES {
        let (problem, mut searcher) = (Loopless::new(&[30; 6]), searcher(strategy, 1));
        let mut late =
            |stop| searcher.propose(&problem, 32, Instant::now(), &AtomicBool::new(stop));
        assert_eq!((late(true).len(), problem.calls()), (0, 0));
        assert_eq!(late(false).len(), 1);
        assert!(problem.calls() < 5);
    }
}
