//! What to try next for one task: its space, its searcher, and what has been tried.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use tunesmith_ir::Target;
use tunesmith_ir::outline::Outline;
use tunesmith_schedule::Space;
use tunesmith_search::{Config, Problem, Searcher, Strategy};
use tunesmith_store::{Configuration, Trial};

use super::Search;
use super::lab::Limit;

/// The rule of thumb's best points, which are measured before the search has any say.
const STARTING_POINTS: usize = 32;

struct Knobs {
    space: Space,
    choices: Vec<usize>,
}

impl Problem for Knobs {
    fn knobs(&self) -> &[usize] {
        &self.choices
    }

    fn choices(&self, variant: u16) -> &[usize] {
        self.space.choices(variant)
    }

    fn outline(&self, config: &[u16]) -> Option<(u64, Outline)> {
        self.space.outline(config)
    }
}

#[derive(Clone)]
pub struct Candidate {
    pub schedule: String,
    /// `None` for one that did not come from this space.
    pub config: Option<Config>,
}

pub struct Explorer {
    problem: Knobs,
    searcher: Searcher,
    starting_points: VecDeque<Config>,
    /// Winners from elsewhere, which are measured before even those.
    pub borrowed: Vec<String>,
    /// The time of every schedule that was ever tried, or `None` if it failed.
    tried: HashMap<String, Option<f64>>,
}

impl Explorer {
    pub fn new(space: Space, target: &Target, search: Search, seed: u64) -> Self {
        let (strategy, starting_points) = match search {
            Search::Anneal => (Strategy::Anneal, space.starting_points(STARTING_POINTS)),
            Search::Genetic => (Strategy::Genetic, space.starting_points(STARTING_POINTS)),
            Search::Random => (Strategy::Random, Vec::new()),
        };
        Self {
            problem: Knobs { choices: space.knobs(), space },
            searcher: Searcher::new(strategy, target, seed),
            starting_points: starting_points.into(),
            borrowed: Vec::new(),
            tried: HashMap::new(),
        }
    }

    /// Takes in earlier runs' trials, oldest first, and returns those of this space that worked,
    /// fastest first. With little time the searcher hears only of the fastest; none is tried again.
    pub fn resume(&mut self, trials: Vec<Trial>, limit: Limit) -> Vec<(Candidate, f64)> {
        let (start, allowed) = (Instant::now(), limit.time_left() / 4);
        let latest: HashMap<_, _> =
            trials.iter().map(|t| (&t.schedule, t.outcome.clone().ok())).collect();
        let fingerprint = self.fingerprint();
        let points = trials.iter().filter_map(|trial| {
            let point = trial.configuration.as_ref().filter(|point| point.space == fingerprint)?;
            Some((latest[&trial.schedule], &trial.schedule, &point.knobs))
        });
        let mut points: Vec<_> = points.collect();
        points.sort_by(|a, b| a.0.unwrap_or(f64::MAX).total_cmp(&b.0.unwrap_or(f64::MAX)));
        let mut timed = Vec::new();
        for (seconds, schedule, config) in points {
            if start.elapsed() > allowed || limit.check().is_err() {
                break;
            }
            // Another release's space may have as many knobs, and mean something else by them.
            if let Some(candidate) =
                self.candidate(config.clone()).filter(|c| c.schedule == *schedule)
            {
                self.searcher.tell(&self.problem, config, seconds);
                timed.extend(seconds.map(|seconds| (candidate, seconds)));
            }
        }
        self.tried =
            latest.into_iter().map(|(schedule, seconds)| (schedule.clone(), seconds)).collect();
        timed
    }

    /// Up to `count` candidates that were never tried. Unless `stop` is set, none means none are left.
    pub fn propose(
        &mut self,
        count: usize,
        patience: Duration,
        stop: &AtomicBool,
    ) -> Vec<Candidate> {
        let mut candidates = Vec::new();
        for schedule in self.borrowed.drain(..count.min(self.borrowed.len())) {
            if !self.tried.contains_key(&schedule) {
                self.tried.insert(schedule.clone(), None);
                candidates.push(Candidate { schedule, config: None });
            }
        }
        while candidates.is_empty() {
            let configs = match self.starting_points.len().min(count) {
                0 => self.searcher.propose(&self.problem, count, Instant::now() + patience, stop),
                some => self.starting_points.drain(..some).collect(),
            };
            if configs.is_empty() {
                break;
            }
            for config in configs {
                let Some(candidate) = self.candidate(config) else { continue };
                match self.tried.get(&candidate.schedule) {
                    Some(&seconds) => self.tell(&candidate, seconds),
                    None => {
                        self.tried.insert(candidate.schedule.clone(), None);
                        candidates.push(candidate);
                    }
                }
            }
        }
        candidates
    }

    /// Whether anything was ever tried, in this run or an earlier one.
    pub fn has_begun(&self) -> bool {
        !self.tried.is_empty()
    }

    pub fn tell(&mut self, candidate: &Candidate, seconds: Option<f64>) {
        self.tried.insert(candidate.schedule.clone(), seconds);
        if let Some(config) = &candidate.config {
            self.searcher.tell(&self.problem, config, seconds);
        }
    }

    /// A candidate's record for the database.
    pub fn trial(&self, candidate: &Candidate, outcome: Result<f64, String>) -> Trial {
        let point = |knobs| Configuration { space: self.fingerprint(), knobs };
        Trial {
            schedule: candidate.schedule.clone(),
            configuration: candidate.config.clone().map(point),
            outcome,
        }
    }

    fn candidate(&self, config: Config) -> Option<Candidate> {
        let schedule = self.problem.space.schedule(&config)?.to_string();
        Some(Candidate { schedule, config: Some(config) })
    }

    fn fingerprint(&self) -> String {
        self.problem.choices.iter().map(usize::to_string).collect::<Vec<_>>().join(" ")
    }
}
