//! What to try next for one task: its space, its searcher, and what has been tried.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tunesmith_search::{Config, LearnedModel, Searcher, Strategy};
use tunesmith_store::{Configuration, Trial};
use twox_hash::XxHash3_128;

use crate::deadline::Deadline;
use crate::search;
use crate::search::{Knobs, Space};

/// A user's searcher has nothing new left once it has been asked so often in vain.
const MOST_IN_VAIN: usize = 200;

enum Proposer {
    BuiltIn(Box<Searcher>),
    Own(Box<dyn search::Searcher>),
}

/// A schedule to try.
#[derive(Clone)]
pub struct Candidate {
    /// Its text.
    pub schedule: String,
    /// `None` for one that did not come from this space.
    pub config: Option<Config>,
}

/// Proposes each of a task's schedules at most once.
pub struct Explorer {
    problem: Knobs,
    proposer: Proposer,
    /// These are measured before the search has any say.
    starting_points: VecDeque<Config>,
    /// Winners from elsewhere, which are measured before even those.
    pub borrowed: Vec<String>,
    /// The time of every schedule that was ever tried, or `None` if it failed, by its digest.
    tried: HashMap<u64, Option<f64>>,
    /// Configurations whose schedules are being measured under another.
    twins: Vec<Candidate>,
}

impl Explorer {
    /// A search that begins with so many of the prior's best points.
    pub fn built_in(
        space: Space,
        strategy: Strategy,
        model: LearnedModel,
        starts: usize,
        seed: u64,
    ) -> Self {
        let mut searcher = Searcher::guided(strategy, model, &space.target, seed);
        if let Strategy::Variants(_) = strategy {
            searcher.first_guess = space.schedules.default_config();
        }
        let starting_points = if starts > 0 { space.starting_points(starts) } else { Vec::new() };
        Self {
            starting_points: starting_points.into(),
            ..Self::new(space, Proposer::BuiltIn(searcher.into()))
        }
    }

    pub(super) fn own(space: Space, searcher: Box<dyn search::Searcher>) -> Self {
        Self::new(space, Proposer::Own(searcher))
    }

    fn new(space: Space, proposer: Proposer) -> Self {
        let (starting_points, borrowed, tried, twins) = Default::default();
        Self { problem: Knobs(space), proposer, starting_points, borrowed, tried, twins }
    }

    /// Takes in earlier runs' trials, oldest first, and returns those of this space that worked,
    /// fastest first. With little time the searcher hears only of the fastest; none is tried again.
    pub(super) fn resume(&mut self, trials: Vec<Trial>, limit: Deadline) -> Vec<(Candidate, f64)> {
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
                self.pass_on(config, seconds);
                timed.extend(seconds.map(|seconds| (candidate, seconds)));
            }
        }
        self.tried =
            latest.into_iter().map(|(schedule, seconds)| (digest(schedule), seconds)).collect();
        timed
    }

    /// Up to `count` candidates that were never tried. Unless `stop` is set, none means none are left.
    pub fn propose(
        &mut self,
        count: usize,
        patience: Duration,
        stop: &AtomicBool,
    ) -> Vec<Candidate> {
        let mut candidates = Vec::<Candidate>::new();
        for schedule in self.borrowed.drain(..count.min(self.borrowed.len())) {
            if let Entry::Vacant(untried) = self.tried.entry(digest(&schedule)) {
                untried.insert(None);
                candidates.push(Candidate { schedule, config: None });
            }
        }
        let mut attempts = 0;
        while candidates.is_empty() && !stop.load(Ordering::Relaxed) {
            attempts += 1;
            let configs = match (self.starting_points.len().min(count), &mut self.proposer) {
                (0, Proposer::BuiltIn(searcher)) => {
                    searcher.propose(&self.problem, count, Instant::now() + patience, stop)
                }
                (0, Proposer::Own(_)) if attempts > MOST_IN_VAIN => break,
                (0, Proposer::Own(searcher)) => searcher.ask(count),
                (some, _) => self.starting_points.drain(..some).collect(),
            };
            if configs.is_empty() {
                break;
            }
            for config in configs.into_iter().take(count) {
                let Some(candidate) = self.candidate(config.clone()) else {
                    self.pass_on(&config, None);
                    continue;
                };
                if candidates.iter().any(|own| own.schedule == candidate.schedule) {
                    // Its time is not known yet, and is told with its twin's.
                    self.twins.push(candidate);
                    continue;
                }
                match self.tried.get(&digest(&candidate.schedule)) {
                    Some(&seconds) => self.tell(&candidate, seconds),
                    None => {
                        self.tried.insert(digest(&candidate.schedule), None);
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

    /// `None` is for a failure.
    pub fn tell(&mut self, candidate: &Candidate, seconds: Option<f64>) {
        self.tried.insert(digest(&candidate.schedule), seconds);
        let twins = self.twins.extract_if(.., |twin| twin.schedule == candidate.schedule);
        let configs: Vec<_> = twins.map(|twin| twin.config).collect();
        for config in [&candidate.config].into_iter().chain(&configs).flatten() {
            self.pass_on(config, seconds);
        }
    }

    fn pass_on(&mut self, config: &[u16], seconds: Option<f64>) {
        match &mut self.proposer {
            Proposer::BuiltIn(searcher) => searcher.tell(&self.problem, config, seconds),
            Proposer::Own(searcher) => searcher.tell(config, seconds),
        }
    }

    /// A candidate's record for the database.
    pub(super) fn trial(&self, candidate: &Candidate, outcome: Result<f64, String>) -> Trial {
        let point = |knobs| Configuration { space: self.fingerprint(), knobs };
        Trial {
            schedule: candidate.schedule.clone(),
            configuration: candidate.config.clone().map(point),
            outcome,
        }
    }

    fn candidate(&self, config: Config) -> Option<Candidate> {
        Some(Candidate { schedule: self.problem.0.schedule(&config)?, config: Some(config) })
    }

    fn fingerprint(&self) -> String {
        self.problem.0.most_choices.iter().map(usize::to_string).collect::<Vec<_>>().join(" ")
    }
}

/// A hundredth of the text's size. Were two ever equal, one candidate would go untried.
fn digest(schedule: &str) -> u64 {
    XxHash3_128::oneshot(schedule.as_bytes()) as u64
}
