//! Scores of configurations, remembered: an outline costs a hundred times as much as a look-up.

use rustc_hash::{FxHashMap, FxHashSet};
use tunesmith_ir::Target;

use crate::model::LearnedModel;
use crate::point::Point;
use crate::{Config, Problem};

/// The configurations kept between rounds, the invalid ones apart. Each new model rescores them.
const KEPT: usize = 2048;
const KEPT_INVALID: usize = 1 << 14;

/// A valid configuration with its score.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub config: &'a [u16],
    pub schedule: u64,
    pub score: f32,
}

#[derive(Default)]
pub struct Memo {
    valid: FxHashMap<Config, (Point, f32)>,
    invalid: FxHashSet<Config>,
}

impl Memo {
    /// Forgets all but the most promising configurations.
    pub fn trim(&mut self) {
        if self.valid.len() > KEPT {
            let mut scores: Vec<f32> = self.valid.values().map(|entry| entry.1).collect();
            let bar = *scores.select_nth_unstable_by(KEPT, |a, b| b.total_cmp(a)).1;
            self.valid.retain(|_, entry| entry.1 > bar);
            self.valid.shrink_to_fit();
        }
        if self.invalid.len() > KEPT_INVALID {
            self.invalid.clear();
        }
    }

    pub fn rescore(&mut self, model: &LearnedModel) {
        let points: Vec<_> = self.valid.values().map(|entry| &entry.0).collect();
        let scores = model.learner.scores(&points);
        self.valid.values_mut().zip(scores).for_each(|(entry, score)| entry.1 = score);
    }

    pub fn absorb(&mut self, other: Self) {
        self.valid.extend(other.valid);
        self.invalid.extend(other.invalid);
    }

    /// The best configurations whose schedules are not taken, one for each schedule, best first.
    pub fn best(&self, count: usize, taken: &FxHashSet<u64>) -> Vec<Candidate<'_>> {
        let mut candidates: Vec<_> = (self.valid.iter())
            .filter(|(_, (point, _))| !taken.contains(&point.schedule))
            .map(|(config, (point, score))| Candidate {
                config,
                schedule: point.schedule,
                score: *score,
            })
            .collect();
        candidates
            .sort_unstable_by(|a, b| b.score.total_cmp(&a.score).then(a.config.cmp(b.config)));
        let mut seen = FxHashSet::default();
        candidates.into_iter().filter(|each| seen.insert(each.schedule)).take(count).collect()
    }

    /// The outer `None` is for a configuration never seen, the inner for an invalid one.
    fn get(&self, config: &[u16]) -> Option<Option<(u64, f32)>> {
        match self.valid.get(config) {
            Some((point, score)) => Some(Some((point.schedule, *score))),
            None => self.invalid.contains(config).then_some(None),
        }
    }
}

/// One thread's view of the model. It keeps what it finds apart from the shared memo, so that
/// threads need no lock and their timing changes nothing.
pub struct Scorer<'a, P> {
    pub problem: &'a P,
    pub target: &'a Target,
    pub model: &'a LearnedModel,
    pub shared: &'a Memo,
    pub found: Memo,
}

impl<P: Problem> Scorer<'_, P> {
    /// The schedule and score of each configuration that is valid.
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
        let scores = self.model.learner.scores(&Vec::from_iter(new.iter().map(|own| &own.1)));
        let scored = new.into_iter().zip(scores);
        self.found.valid.extend(scored.map(|((config, point), score)| (config, (point, score))));
        configs.iter().map(|config| self.known(config).flatten()).collect()
    }

    fn known(&self, config: &[u16]) -> Option<Option<(u64, f32)>> {
        self.shared.get(config).or_else(|| self.found.get(config))
    }
}
