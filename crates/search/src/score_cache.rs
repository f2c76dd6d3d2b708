//! Caches the scores of configurations, since an outline costs a hundred times as much as a lookup.

use rustc_hash::{FxHashMap, FxHashSet};
use tunesmith_ir::Target;

use crate::model::LearnedModel;
use crate::point::Point;
use crate::{Config, Problem};

/// The most valid configurations kept between rounds. All are rescored after each refit.
const MAX_VALID: usize = 2048;
const MAX_INVALID: usize = 1 << 14;

/// A valid configuration with its score.
#[derive(Clone, Copy)]
pub struct ScoredConfig<'a> {
    pub config: &'a [u16],
    pub schedule: u64,
    pub score: f32,
}

#[derive(Default)]
pub struct ScoreCache {
    valid: FxHashMap<Config, (Point, f32)>,
    invalid: FxHashSet<Config>,
}

impl ScoreCache {
    /// Forgets all but the most promising configurations.
    pub fn trim(&mut self) {
        if self.valid.len() > MAX_VALID {
            let mut scores: Vec<f32> = self.valid.values().map(|(_, score)| *score).collect();
            let (_, &mut cutoff, _) =
                scores.select_nth_unstable_by(MAX_VALID, |a, b| b.total_cmp(a));
            self.valid.retain(|_, (_, score)| *score > cutoff);
            self.valid.shrink_to_fit();
        }
        if self.invalid.len() > MAX_INVALID {
            self.invalid.clear();
        }
    }

    pub fn rescore(&mut self, model: &LearnedModel) {
        let points: Vec<_> = self.valid.values().map(|(point, _)| point).collect();
        let scores = model.learner.scores(&points);
        self.valid.values_mut().zip(scores).for_each(|((_, old), new)| *old = new);
    }

    pub fn merge(&mut self, other: Self) {
        self.valid.extend(other.valid);
        self.invalid.extend(other.invalid);
    }

    /// The `count` best configurations with unseen schedules, one for each schedule, best first.
    pub fn best(&self, count: usize, seen_schedules: &FxHashSet<u64>) -> Vec<ScoredConfig<'_>> {
        let mut candidates: Vec<_> = (self.valid.iter())
            .filter(|(_, (point, _))| !seen_schedules.contains(&point.schedule))
            .map(|(config, (point, score))| ScoredConfig {
                config,
                schedule: point.schedule,
                score: *score,
            })
            .collect();
        candidates
            .sort_unstable_by(|a, b| b.score.total_cmp(&a.score).then(a.config.cmp(b.config)));
        let mut listed = FxHashSet::default();
        candidates.into_iter().filter(|each| listed.insert(each.schedule)).take(count).collect()
    }

    /// Returns the schedule id and the score. The outer `None` means that the configuration is not
    /// cached, and the inner one that it is invalid.
    fn get(&self, config: &[u16]) -> Option<Option<(u64, f32)>> {
        match self.valid.get(config) {
            Some((point, score)) => Some(Some((point.schedule, *score))),
            None => self.invalid.contains(config).then_some(None),
        }
    }
}

/// Scores configurations on one thread. New scores go into `found` instead of the shared cache, so
/// threads need no lock, and results do not depend on their timing.
pub struct Scorer<'a, P> {
    pub problem: &'a P,
    pub target: &'a Target,
    pub model: &'a LearnedModel,
    pub shared: &'a ScoreCache,
    pub found: ScoreCache,
}

impl<P: Problem> Scorer<'_, P> {
    /// Returns each configuration's schedule id and score, or `None` for an invalid one.
    pub fn scores(&mut self, configs: &[Config]) -> Vec<Option<(u64, f32)>> {
        let mut new = Vec::new();
        for config in configs {
            if self.known(config).is_none() {
                match self.model.point(self.problem, config, self.target) {
                    Some(point) => new.push((config.clone(), point)),
                    None => _ = self.found.invalid.insert(config.clone()),
                }
            }
        }
        let points: Vec<_> = new.iter().map(|(_, point)| point).collect();
        let scores = self.model.learner.scores(&points);
        let scored = new.into_iter().zip(scores);
        self.found.valid.extend(scored.map(|((config, point), score)| (config, (point, score))));
        configs.iter().map(|config| self.known(config).flatten()).collect()
    }

    fn known(&self, config: &[u16]) -> Option<Option<(u64, f32)>> {
        self.shared.get(config).or_else(|| self.found.get(config))
    }
}
