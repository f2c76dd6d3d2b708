//! AutoTVM's search: refit the cost model, run simulated annealing on its scores, and pick a
//! diverse batch from the best configurations.
//!
//! A trial here costs only as much as one or two hundred outlines, so the Markov chains are far
//! fewer and shorter than the paper's. To make up for that, some chains restart from the fastest
//! trials each round, and configurations scored in earlier rounds remain candidates.

use std::{panic, thread};

use fastrand::Rng;
use tunesmith_ir::Target;

use crate::batch::{Batch, StopCondition};
use crate::history::{Observation, fastest_trials, variant_leaders};
use crate::model::LearnedModel;
use crate::point::Point;
use crate::score_cache::{ScoreCache, Scorer};
use crate::{Config, Problem, diversity, moves};

const MAX_THREADS: usize = 8;
const CHAINS_PER_THREAD: usize = 12;
/// This and the number of chains keep annealing to about a quarter of the tuner's time.
const STEPS_PER_PROPOSAL: usize = 4;
const MAX_STEPS: usize = 500;
/// Chains restart from this many of the fastest trials.
const RESTART_POINTS: usize = 8;
/// The size of the shortlist for a diverse batch, as a multiple of the number of proposals.
const SHORTLIST_FACTOR: usize = 4;
/// A larger batch is diverse enough as it is, and choosing would take longer than measuring.
const MAX_DIVERSE_BATCH: usize = 64;
/// One proposal in this many is a one-knob change to one of the fastest trials.
const NEIGHBOUR_PERIOD: usize = 4;

/// The fraction of proposals that are drawn at random, regardless of the learner's scores.
const RANDOM_SHARE: f64 = 0.05;
/// A random proposal is skipped if the prior predicts that it is this many times slower than the
/// fastest trial, since measuring it would take as long as many trials.
const MAX_RANDOM_SLOWDOWN: f64 = 4.0;

struct MarkovChain {
    config: Config,
    score: f32,
}

#[derive(Default)]
pub struct Annealer {
    chains: Vec<MarkovChain>,
    score_cache: ScoreCache,
}

impl Annealer {
    /// Grows a batch to at most `count` proposals.
    pub fn fill<P: Problem>(
        &mut self,
        batch: &mut Batch<P>,
        count: usize,
        ranked: &[Observation],
        (model, target): (&mut LearnedModel, &Target),
        rng: &mut Rng,
    ) {
        let (problem, stop_condition) = (batch.problem, batch.stop_condition);
        // The number of random proposals is rounded stochastically, so that small batches get their
        // share too. They are drawn first, since annealing may use up the time.
        for _ in 0..(count as f64 * RANDOM_SHARE + rng.f64()) as usize {
            add_random(batch, ranked.first().map(|best| &best.point), (model, target), rng);
        }
        if !stop_condition.is_reached() {
            model.learner.fit(ranked, rng);
            let model = &*model;
            self.score_cache.rescore(model);
            let threads = target.threads.clamp(1, MAX_THREADS);
            self.restart(threads * CHAINS_PER_THREAD, problem, ranked, rng);

            let shared = &self.score_cache;
            let scorer = || Scorer { problem, target, model, shared, found: ScoreCache::default() };
            for best in variant_leaders(ranked).iter().cycle().take(count / NEIGHBOUR_PERIOD) {
                add_neighbour(batch, &best.config, scorer(), rng);
            }
            let steps = count.saturating_mul(STEPS_PER_PROPOSAL).min(MAX_STEPS);
            let found: Vec<ScoreCache> = thread::scope(|scope| {
                let mut walks = self.chains.chunks_mut(CHAINS_PER_THREAD).map(|chains| {
                    let rng = rng.fork();
                    move || anneal(chains, steps, scorer(), stop_condition, rng)
                });
                let on_this_thread = walks.next();
                let others: Vec<_> = walks.map(|walk| scope.spawn(walk)).collect();
                let others = others.into_iter().map(|other| other.join());
                let others =
                    others.map(|found| found.unwrap_or_else(|cause| panic::resume_unwind(cause)));
                on_this_thread.map(|walk| walk()).into_iter().chain(others).collect()
            });
            found.into_iter().for_each(|found| self.score_cache.merge(found));
        }
        let wanted = count.saturating_sub(batch.configs.len());
        let chosen = if model.is_diverse && wanted <= MAX_DIVERSE_BATCH {
            let shortlist = self.score_cache.best(wanted * SHORTLIST_FACTOR, batch.seen_schedules);
            diversity::select(shortlist, wanted)
        } else {
            self.score_cache.best(wanted, batch.seen_schedules)
        };
        for chosen in chosen {
            batch.add(chosen.config.to_vec(), chosen.schedule);
        }
        // Trim now, since every task of a model keeps its cache while it waits for its next round.
        self.score_cache.trim();
    }

    /// Keeps half of the chains, restarts a third from fast trials, and the rest at random.
    fn restart(
        &mut self,
        chains: usize,
        problem: &impl Problem,
        ranked: &[Observation],
        rng: &mut Rng,
    ) {
        let start_at = |config| MarkovChain { config, score: f32::NEG_INFINITY };
        rng.shuffle(&mut self.chains);
        self.chains.truncate(chains / 2);
        let fastest = Vec::from_iter(
            fastest_trials(ranked, RESTART_POINTS).iter().chain(variant_leaders(ranked)),
        );
        let restarts = (0..chains / 3).filter_map(|_| rng.choice(&fastest));
        self.chains.extend(restarts.map(|trial| start_at(trial.config.clone())));
        self.chains.resize_with(chains, || start_at(moves::random(problem, rng)));
    }
}

/// Anneals some chains in lockstep, and returns the configurations that were newly scored.
fn anneal(
    chains: &mut [MarkovChain],
    steps: usize,
    mut scorer: Scorer<impl Problem>,
    stop_condition: StopCondition,
    mut rng: Rng,
) -> ScoreCache {
    let problem = scorer.problem;
    for step in (0..=steps).take_while(|_| !stop_condition.is_reached()) {
        let temperature = 1.0 - step as f32 / steps.max(1) as f32;
        let next = |chain: &mut MarkovChain| {
            if step == 0 {
                // The model has changed since the chain was last scored.
                chain.score = f32::NEG_INFINITY;
                chain.config.clone()
            } else if chain.score == f32::NEG_INFINITY {
                moves::random(problem, &mut rng)
            } else {
                moves::mutate(&chain.config, problem, &mut rng)
            }
        };
        let configs: Vec<_> = chains.iter_mut().map(next).collect();
        let scored = scorer.scores(&configs).into_iter().zip(configs);
        for (chain, (found, config)) in chains.iter_mut().zip(scored) {
            if let Some((_, score)) = found
                && (score >= chain.score || rng.f32() < ((score - chain.score) / temperature).exp())
            {
                *chain = MarkovChain { config, score };
            }
        }
    }
    scorer.found
}

/// Adds one random configuration that the prior does not predict to be far slower than `best`.
fn add_random(
    batch: &mut Batch<impl Problem>,
    best: Option<&Point>,
    (model, target): (&LearnedModel, &Target),
    rng: &mut Rng,
) {
    const ATTEMPTS: usize = 32;
    let (problem, stop_condition) = (batch.problem, batch.stop_condition);
    for _ in (0..ATTEMPTS).take_while(|_| !stop_condition.is_reached()) {
        let config = moves::random(problem, rng);
        if let Some(point) = model.point(problem, &config, target)
            && best.is_none_or(|best| point.cycles < MAX_RANDOM_SLOWDOWN * best.cycles)
            && batch.add(config, point.schedule)
        {
            return;
        }
    }
}

/// Adds a configuration that differs from `best` in one knob. The model chooses among only a few
/// random ones, so the last few percent of speed are found even where the model is wrong.
fn add_neighbour<P: Problem>(
    batch: &mut Batch<P>,
    best: &[u16],
    mut scorer: Scorer<P>,
    rng: &mut Rng,
) {
    const ATTEMPTS: usize = 24;
    const CONTENDERS: usize = 3;
    let draws = (0..ATTEMPTS).take_while(|_| !batch.stop_condition.is_reached());
    let contenders = draws.filter_map(|_| {
        let mut config = best.to_vec();
        moves::mutate_one_knob(&mut config, batch.problem, rng);
        let (schedule, score) = scorer.scores(std::slice::from_ref(&config))[0]?;
        (!batch.seen_schedules.contains(&schedule)).then_some((config, schedule, score))
    });
    if let Some((config, schedule, _)) =
        contenders.take(CONTENDERS).max_by(|(.., a), (.., b)| a.total_cmp(b))
    {
        batch.add(config, schedule);
    }
}
