//! AutoTVM's search: refit the model, anneal on its scores, and pick a varied batch from the best.
//!
//! A trial here costs only as much as a hundred or two outlines, so the chains are far fewer and
//! shorter than the paper's. To make up for it, some restart from the fastest trials each round,
//! and what earlier rounds found stays in the running.

use std::{panic, thread};

use fastrand::Rng;
use tunesmith_ir::Target;

use crate::batch::{Batch, Limit};
use crate::history::{Observation, elite, leaders};
use crate::memo::{Memo, Scorer};
use crate::model::LearnedModel;
use crate::point::Point;
use crate::{Config, Problem, diversity, moves};

const MOST_THREADS: usize = 8;
const CHAINS_PER_THREAD: usize = 12;
/// With the number of chains, this keeps annealing to about a quarter of the tuner's time.
const STEPS_PER_PROPOSAL: usize = 4;
const MOST_STEPS: usize = 500;
/// Chains restart from this many of the fastest trials.
const RESTART_POINTS: usize = 8;
/// The best candidates that are looked at for each one picked.
const SHORTLIST: usize = 4;
/// One proposal in this many is a neighbour of a leading trial.
const NEIGHBOUR_PERIOD: usize = 4;

/// The share of proposals that are drawn at random, whatever the trees think.
const RANDOM_SHARE: f64 = 0.05;
/// But one that the prior puts this far behind the best would cost many trials' time.
const IMPLAUSIBLE: f64 = 4.0;

struct Chain {
    config: Config,
    score: f32,
}

#[derive(Default)]
pub struct Annealer {
    chains: Vec<Chain>,
    memo: Memo,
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
        let (problem, limit) = (batch.problem, batch.limit);
        // Rounded at random, so that small batches get their share too, and drawn first, since
        // annealing may use up the time.
        for _ in 0..(count as f64 * RANDOM_SHARE + rng.f64()) as usize {
            add_random(batch, ranked.first().map(|best| &best.point), (model, target), rng);
        }
        if !limit.is_reached() {
            model.learner.fit(ranked, rng);
            let model = &*model;
            self.memo.rescore(model);
            let threads = target.threads.clamp(1, MOST_THREADS);
            self.restart(threads * CHAINS_PER_THREAD, problem, ranked, rng);

            let shared = &self.memo;
            let scorer = || Scorer { problem, target, model, shared, found: Memo::default() };
            for best in leaders(ranked).iter().cycle().take(count / NEIGHBOUR_PERIOD) {
                add_neighbour(batch, &best.config, scorer(), rng);
            }
            let steps = count.saturating_mul(STEPS_PER_PROPOSAL).min(MOST_STEPS);
            let found: Vec<Memo> = thread::scope(|scope| {
                let mut walks = self.chains.chunks_mut(CHAINS_PER_THREAD).map(|chains| {
                    let rng = rng.fork();
                    move || walk(chains, steps, scorer(), limit, rng)
                });
                let own = walks.next();
                let others: Vec<_> = walks.map(|walk| scope.spawn(walk)).collect();
                let others = others.into_iter().map(|other| other.join());
                let others =
                    others.map(|found| found.unwrap_or_else(|cause| panic::resume_unwind(cause)));
                own.map(|walk| walk()).into_iter().chain(others).collect()
            });
            found.into_iter().for_each(|found| self.memo.absorb(found));
        }
        let wanted = count.saturating_sub(batch.configs.len());
        let looked_at = wanted.saturating_mul(if model.is_diverse { SHORTLIST } else { 1 });
        let shortlist = self.memo.best(looked_at, batch.taken);
        for chosen in diversity::select(shortlist, wanted) {
            batch.add(chosen.config.to_vec(), chosen.schedule);
        }
        // Now, since every task of a model holds its memo while it waits for its next round.
        self.memo.trim();
    }

    /// Moves a third of the chains to fast trials, and a sixth to random points.
    fn restart(
        &mut self,
        chains: usize,
        problem: &impl Problem,
        ranked: &[Observation],
        rng: &mut Rng,
    ) {
        let at = |config| Chain { config, score: f32::NEG_INFINITY };
        rng.shuffle(&mut self.chains);
        self.chains.truncate(chains / 2);
        let fastest = Vec::from_iter(elite(ranked, RESTART_POINTS).iter().chain(leaders(ranked)));
        let restarts = (0..chains / 3).filter_map(|_| rng.choice(&fastest));
        self.chains.extend(restarts.map(|trial| at(trial.config.clone())));
        self.chains.resize_with(chains, || at(moves::random(problem, rng)));
    }
}

/// Anneals some chains side by side, and returns the configurations that they scored.
fn walk(
    chains: &mut [Chain],
    steps: usize,
    mut scorer: Scorer<impl Problem>,
    limit: Limit,
    mut rng: Rng,
) -> Memo {
    let problem = scorer.problem;
    for step in (0..=steps).take_while(|_| !limit.is_reached()) {
        let temperature = 1.0 - step as f32 / steps.max(1) as f32;
        let next = |chain: &mut Chain| {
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
                *chain = Chain { config, score };
            }
        }
    }
    scorer.found
}

fn add_random(
    batch: &mut Batch<impl Problem>,
    best: Option<&Point>,
    (model, target): (&LearnedModel, &Target),
    rng: &mut Rng,
) {
    const ATTEMPTS: usize = 32;
    let (problem, limit) = (batch.problem, batch.limit);
    for _ in (0..ATTEMPTS).take_while(|_| !limit.is_reached()) {
        let config = moves::random(problem, rng);
        if let Some(point) = model.point(problem, &config, target)
            && best.is_none_or(|best| point.cycles < IMPLAUSIBLE * best.cycles)
            && batch.add(config, point.schedule)
        {
            return;
        }
    }
}

/// Adds a configuration one knob away from `best`, the model's choice of only a few, so that the
/// last few percent are found even where the model is wrong.
fn add_neighbour<P: Problem>(
    batch: &mut Batch<P>,
    best: &[u16],
    mut scorer: Scorer<P>,
    rng: &mut Rng,
) {
    const ATTEMPTS: usize = 24;
    const CONTENDERS: usize = 3;
    let draws = (0..ATTEMPTS).take_while(|_| !batch.limit.is_reached());
    let contenders = draws.filter_map(|_| {
        let mut config = best.to_vec();
        moves::redraw_one(&mut config, batch.problem, rng);
        let (schedule, score) = scorer.scores(std::slice::from_ref(&config))[0]?;
        (!batch.taken.contains(&schedule)).then_some((config, schedule, score))
    });
    if let Some((config, schedule, _)) =
        contenders.take(CONTENDERS).max_by(|a, b| a.2.total_cmp(&b.2))
    {
        batch.add(config, schedule);
    }
}
