//! The ask-and-tell loop over one task's space.

use std::sync::atomic::AtomicBool;
use std::time::Instant;

use fastrand::Rng;
use rustc_hash::FxHashSet;
use tunesmith_cost::Prior;
use tunesmith_ir::Target;

use crate::anneal::Annealer;
use crate::batch::{Batch, StopCondition};
use crate::genetic;
use crate::history::{History, Observation};
use crate::model::LearnedModel;
use crate::problem::{Config, Problem};
use crate::sampler::Sampler;
use crate::variants::{VariantQueue, VariantRanker};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strategy {
    /// Simulated annealing on a cost model that learns from the trials.
    Anneal,
    /// Variants of the fastest trial, ranked by their working sets.
    Variants(VariantRanker),
    Genetic,
    Random,
}

/// Chooses what to measure for one problem. Every call must be given that same problem.
///
/// The proposals depend only on the seed, the target and the sequence of calls, unless a deadline
/// or a stop request cuts a call short.
pub struct Searcher {
    strategy: Strategy,
    target: Target,
    rng: Rng,
    history: History,
    /// The ids of the schedules that were proposed or measured.
    seen_schedules: FxHashSet<u64>,
    sampler: Option<Sampler>,
    annealer: Annealer,
    variant_queue: VariantQueue,
    model: LearnedModel,
    /// The configuration that [`Strategy::Variants`] varies until there is a trial.
    pub first_guess: Option<Config>,
}

impl Searcher {
    pub fn new(strategy: Strategy, target: &Target, seed: u64) -> Self {
        Self::guided(strategy, LearnedModel::new(Prior::default()), target, seed)
    }

    pub fn guided(strategy: Strategy, model: LearnedModel, target: &Target, seed: u64) -> Self {
        Self {
            strategy,
            target: *target,
            rng: Rng::with_seed(seed),
            history: History::default(),
            seen_schedules: FxHashSet::default(),
            sampler: None,
            annealer: Annealer::default(),
            variant_queue: VariantQueue::default(),
            model,
            first_guess: None,
        }
    }

    /// Returns up to `count` valid configurations whose schedules were never proposed or measured.
    ///
    /// After the deadline it returns as soon as it has one proposal. So unless `stop` is set, an
    /// empty result means that the space is exhausted.
    pub fn propose(
        &mut self,
        problem: &impl Problem,
        count: usize,
        deadline: Instant,
        stop: &AtomicBool,
    ) -> Vec<Config> {
        let rng = &mut self.rng;
        let sampler = self.sampler.get_or_insert_with(|| Sampler::new(problem.knobs()));
        if count == 0 || sampler.is_complete() {
            return Vec::new();
        }
        let stop_condition = StopCondition { deadline, stop };
        let mut batch = Batch {
            problem,
            stop_condition,
            configs: Vec::new(),
            seen_schedules: &mut self.seen_schedules,
        };
        let ranked = self.history.ranked();
        match self.strategy {
            Strategy::Anneal => {
                self.annealer.fill(&mut batch, count, ranked, (&mut self.model, &self.target), rng)
            }
            Strategy::Variants(judge) => {
                let fastest = ranked.first().map(|trial| &trial.config);
                if let Some(centre) = fastest.or(self.first_guess.as_ref()) {
                    self.variant_queue.fill(&mut batch, count, (judge, centre), &self.target, rng);
                }
            }
            Strategy::Genetic => genetic::breed(&mut batch, count, ranked, rng),
            Strategy::Random => {}
        }
        sampler.fill(&mut batch, count, rng);
        batch.configs
    }

    /// Records a measured time, or `None` for a failure. It replaces any earlier measurement of the
    /// same schedule.
    ///
    /// A configuration outside the space, as an old database may hold, is ignored.
    pub fn tell(&mut self, problem: &impl Problem, config: &[u16], seconds: Option<f64>) {
        let knobs = problem.knobs();
        if config.len() == knobs.len()
            && config.iter().zip(knobs).all(|(value, choices)| usize::from(*value) < *choices)
            && let Some(point) = self.model.point(problem, config, &self.target)
        {
            let seconds = seconds.filter(|seconds| *seconds > 0.0).unwrap_or(f64::INFINITY);
            self.seen_schedules.insert(point.schedule);
            self.history
                .record(Observation { config: config.to_vec(), point, seconds }, &mut self.rng);
        }
    }
}
