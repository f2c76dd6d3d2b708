//! Proposes one task's candidates, and remembers which schedules have been tried.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tunesmith_search::{Config, LearnedModel, Searcher, Strategy};
use tunesmith_store::{Configuration, Trial};
use twox_hash::XxHash3_128;

use crate::deadline::Deadline;
use crate::search;
use crate::search::{Space, SpaceProblem};

/// A user's searcher counts as exhausted after this many calls in a row that give nothing new.
const MAX_FRUITLESS_ASKS: usize = 200;

enum Proposer {
    BuiltIn(Box<Searcher>),
    Own(Box<dyn search::Searcher>),
}

/// A schedule to try.
#[derive(Clone)]
pub struct Candidate {
    /// The schedule as text.
    pub schedule: String,
    /// Its knobs, or `None` if the schedule did not come from this search space.
    pub config: Option<Config>,
}

/// Proposes each of a task's schedules at most once.
pub struct Explorer {
    problem: SpaceProblem,
    proposer: Proposer,
    /// The configurations to measure before the searcher is first asked.
    starting_points: VecDeque<Config>,
    /// Winners of other sizes and devices, which are measured even before the starting points.
    pub borrowed: Vec<String>,
    /// The time of every schedule that was ever tried, by its hash, or `None` if it failed.
    tried: HashMap<u64, Option<f64>>,
    /// Candidates that have the same schedule as one being measured, and wait for its time.
    duplicates: Vec<Candidate>,
}

impl Explorer {
    /// A built-in search that begins with the `starts` configurations that the prior rates best.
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

    pub(super) fn custom(space: Space, searcher: Box<dyn search::Searcher>) -> Self {
        Self::new(space, Proposer::Own(searcher))
    }

    fn new(space: Space, proposer: Proposer) -> Self {
        let (starting_points, borrowed, tried, duplicates) = Default::default();
        Self {
            problem: SpaceProblem(space),
            proposer,
            starting_points,
            borrowed,
            tried,
            duplicates,
        }
    }

    /// Loads the trials of earlier runs, given oldest first. Returns the successful ones that are
    /// in this search space, fastest first. If time is short, the searcher is told only of the
    /// fastest, but no earlier trial is ever repeated.
    pub(super) fn resume(
        &mut self,
        trials: Vec<Trial>,
        deadline: Deadline,
    ) -> Vec<(Candidate, f64)> {
        let (start, allowed) = (Instant::now(), deadline.time_left() / 4);
        let latest: HashMap<_, _> =
            trials.iter().map(|trial| (&trial.schedule, trial.outcome.clone().ok())).collect();
        let fingerprint = self.fingerprint();
        let points = trials.iter().filter_map(|trial| {
            let point = trial.configuration.as_ref().filter(|point| point.space == fingerprint)?;
            Some((latest[&trial.schedule], &trial.schedule, &point.knobs))
        });
        let mut points: Vec<_> = points.collect();
        points.sort_by(|(a, ..), (b, ..)| a.unwrap_or(f64::MAX).total_cmp(&b.unwrap_or(f64::MAX)));
        let mut timed = Vec::new();
        for (seconds, schedule, config) in points {
            if start.elapsed() > allowed || deadline.check().is_err() {
                break;
            }
            // Another release's space may have as many knobs, and mean something else by them.
            if let Some(candidate) =
                self.candidate(config.clone()).filter(|candidate| candidate.schedule == *schedule)
            {
                self.tell_searcher(config, seconds);
                timed.extend(seconds.map(|seconds| (candidate, seconds)));
            }
        }
        self.tried = latest
            .into_iter()
            .map(|(schedule, seconds)| (schedule_hash(schedule), seconds))
            .collect();
        timed
    }

    /// Up to `count` candidates that were never tried. An empty result means that none is left,
    /// unless `stop` is set. The built-in searcher may think for `time_limit` on each attempt.
    pub fn propose(
        &mut self,
        count: usize,
        time_limit: Duration,
        stop: &AtomicBool,
    ) -> Vec<Candidate> {
        let mut candidates = Vec::<Candidate>::new();
        for schedule in self.borrowed.drain(..count.min(self.borrowed.len())) {
            if let Entry::Vacant(untried) = self.tried.entry(schedule_hash(&schedule)) {
                untried.insert(None);
                candidates.push(Candidate { schedule, config: None });
            }
        }
        let mut attempts = 0;
        while candidates.is_empty() && !stop.load(Ordering::Relaxed) {
            attempts += 1;
            let configs = match (self.starting_points.len().min(count), &mut self.proposer) {
                (0, Proposer::BuiltIn(searcher)) => {
                    searcher.propose(&self.problem, count, Instant::now() + time_limit, stop)
                }
                (0, Proposer::Own(_)) if attempts > MAX_FRUITLESS_ASKS => break,
                (0, Proposer::Own(searcher)) => searcher.ask(count),
                (some, _) => self.starting_points.drain(..some).collect(),
            };
            if configs.is_empty() {
                break;
            }
            for config in configs.into_iter().take(count) {
                let Some(candidate) = self.candidate(config.clone()) else {
                    self.tell_searcher(&config, None);
                    continue;
                };
                if candidates.iter().any(|other| other.schedule == candidate.schedule) {
                    // The searcher is told its time once the same schedule has been measured.
                    self.duplicates.push(candidate);
                    continue;
                }
                match self.tried.get(&schedule_hash(&candidate.schedule)) {
                    Some(&seconds) => self.tell(&candidate, seconds),
                    None => {
                        self.tried.insert(schedule_hash(&candidate.schedule), None);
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

    /// Records a candidate's time, or `None` if it failed.
    pub fn tell(&mut self, candidate: &Candidate, seconds: Option<f64>) {
        self.tried.insert(schedule_hash(&candidate.schedule), seconds);
        let duplicates =
            self.duplicates.extract_if(.., |duplicate| duplicate.schedule == candidate.schedule);
        let configs: Vec<_> = duplicates.map(|duplicate| duplicate.config).collect();
        for config in [&candidate.config].into_iter().chain(&configs).flatten() {
            self.tell_searcher(config, seconds);
        }
    }

    fn tell_searcher(&mut self, config: &[u16], seconds: Option<f64>) {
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

    /// Identifies the search space by the number of choices that each knob has.
    fn fingerprint(&self) -> String {
        self.problem.0.most_choices.iter().map(usize::to_string).collect::<Vec<_>>().join(" ")
    }
}

/// Stands for a schedule in a hundredth of its size. A collision only leaves one candidate untried.
fn schedule_hash(schedule: &str) -> u64 {
    XxHash3_128::oneshot(schedule.as_bytes()) as u64
}
