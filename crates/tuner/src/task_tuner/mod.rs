//! One task's tuning: its incumbent, what its steps cost, and what is stored. `round.rs` has the
//! steps of a round.

mod round;

use std::sync::Arc;
use std::time::{Duration, Instant};

use tunesmith_compile::{Error, Layer, Origin, records};
use tunesmith_engine::median;
use tunesmith_schedule::Schedule;
use tunesmith_store::{Database, Key, TaskText, Winner};

use self::round::Rounds;
use crate::context::Context;
use crate::deadline::Halt;
use crate::explorer::{Candidate, Explorer};
use crate::method::Method;
use crate::noise::steady_ratio;
use crate::protocol::{Failure, Reply, Subject, WorkerRequest};
use crate::worker::{comparison_pairs, race_pairs, trial_seconds};
use crate::worker_pool::{SETUP_TIMEOUT, Selection};

/// The first incumbent is compared with the default only if that takes at most this share of the
/// time left.
const COMPARISON_SHARE: f64 = 0.25;

/// A candidate times out after this long, plus the time of this many runs of the incumbent.
const BASE_TIMEOUT: Duration = Duration::from_millis(700);
const TIMEOUT_RUNS: f64 = 40.0;

/// The time that an external compiler may take for one candidate, and the most candidates that are
/// compiled in parallel.
const COMPILER_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_AT_ONCE: usize = 64;

/// A first guess at what a trial costs in seconds, besides its runs.
const TRIAL_OVERHEAD: f64 = 3e-3;

/// A task is slow if one run takes this many seconds. A race then costs a good part of a budget.
const SLOW: f64 = 0.1;

/// What a task was doing when tuning ended, for explaining a shortfall to the user.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TaskStatus {
    /// More time would bring more trials.
    Searching,
    /// A finalist is racing or being checked.
    InRace,
    /// No candidate is left.
    Exhausted,
    /// The task cannot be prepared, or its default schedule fails.
    Untunable,
}

/// Why a round ended early.
enum RoundError {
    Halt(Halt),
    /// The task cannot be tuned, for this reason.
    Untunable(String),
}

fn untunable(failure: Failure) -> RoundError {
    RoundError::Untunable(failure.message)
}

impl<E: Into<Halt>> From<E> for RoundError {
    fn from(halt: E) -> Self {
        Self::Halt(halt.into())
    }
}

/// The record that makes a task's default schedule its winner again.
pub struct Rollback {
    pub key: Key,
    pub text: TaskText,
    pub winner: Winner,
    pub exact_only: bool,
}

/// The state of one task's tuning.
pub struct TaskTuner<'a> {
    pub layer: &'a Layer,
    /// The layer's position in the compiled model.
    pub position: usize,
    method: Method<'a>,
    subject: Subject,
    text: TaskText,
    pub default: Schedule,
    /// The best schedule known.
    pub incumbent: Schedule,
    /// Whether the database has the incumbent as its winner.
    stored: bool,
    /// The incumbent's time and the default's, at the speed that the machine had when this run
    /// began.
    pub seconds: f64,
    pub default_seconds: f64,
    /// The incumbent's time on the scale of the database's trials, which earlier runs have set.
    nominal_seconds: f64,
    /// Made in the first round.
    explorer: Option<Explorer>,
    rounds: Rounds,
    /// The candidates that have been timed but not raced, with their nominal times.
    contenders: Vec<(Candidate, f64)>,
    pub trials: usize,
    /// The seconds that a trial and a check have lately cost.
    trial_cost: f64,
    check_cost: f64,
    pub status: TaskStatus,
}

impl<'a> TaskTuner<'a> {
    /// Times the layer's current and default schedules. If that fails, it gives a notice and
    /// `None`.
    pub fn open(
        layer: &'a Layer,
        position: usize,
        subject: Subject,
        default: Schedule,
        method: Method<'a>,
        context: &mut Context,
    ) -> Result<Option<Self>, Halt> {
        let is_tuned_or_given =
            matches!(layer.origin, Origin::Tuned | Origin::OtherThreads(_) | Origin::HandWritten);
        let incumbent = if is_tuned_or_given || context.transfer.is_some() {
            &layer.program.schedule
        } else {
            &default
        };
        let mut task_tuner = Self {
            layer,
            position,
            method,
            subject,
            text: records::task_text(&layer.task),
            incumbent: incumbent.clone(),
            default,
            stored: layer.origin == Origin::Tuned && method.options.records.is_empty(),
            seconds: 0.0,
            default_seconds: 0.0,
            nominal_seconds: 0.0,
            explorer: None,
            rounds: Rounds::default(),
            contenders: Vec::new(),
            trials: 0,
            trial_cost: 0.0,
            check_cost: 0.0,
            status: TaskStatus::Searching,
        };
        let timed_baseline = task_tuner.time_baseline(context);
        Ok(task_tuner.skip_if_untunable(timed_baseline, context)?.map(|()| task_tuner))
    }

    /// The record that would undo this task's tuning, or `None` if it is unchanged.
    pub fn rollback(&self) -> Option<Rollback> {
        let (schedule, exact) = (self.default.to_string(), self.default.is_exact());
        let seconds = self.nominal_seconds * self.default_seconds / self.seconds;
        let (winner, exact_only) =
            (Winner { schedule, seconds, exact }, self.layer.task.func.numerics.keeps_terms());
        let (key, text) = (self.layer.key.clone(), self.text.clone());
        (!self.is_unchanged()).then_some(Rollback { key, text, winner, exact_only })
    }

    pub fn is_unchanged(&self) -> bool {
        self.incumbent == self.default
    }

    /// Turns the error of an untunable task into a notice and `None`, so that other tasks go on.
    fn skip_if_untunable<T>(
        &mut self,
        result: Result<T, RoundError>,
        context: &mut Context,
    ) -> Result<Option<T>, Halt> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(RoundError::Halt(halt)) => Err(halt),
            Err(RoundError::Untunable(why)) => {
                context.notice(format!("{} cannot be tuned: {why}", self.layer.name));
                (self.status, self.rounds) = (TaskStatus::Untunable, Rounds::default());
                Ok(None)
            }
        }
    }

    fn stored_winner(&self, database: &Database) -> Result<Option<Winner>, Error> {
        Ok(records::allowed_winner(
            database,
            &self.layer.key,
            &self.layer.task,
            self.subject.target.isa,
        )?)
    }

    fn time_baseline(&mut self, context: &mut Context) -> Result<(), RoundError> {
        self.seconds =
            match context.ask(self.selection(), None, SETUP_TIMEOUT)?.map_err(untunable)? {
                Reply::Selected { seconds: seconds @ 1e-12..1e6 } => seconds,
                other => return Err(untunable(other.into_failure())),
            };
        (self.nominal_seconds, self.default_seconds) = (self.seconds, self.seconds);
        self.trial_cost = (TRIAL_OVERHEAD + trial_seconds(&self.subject, self.seconds))
            / context.workers.width() as f64;
        if let (true, Some(database)) = (self.stored, &context.writer.database) {
            let winner = self.stored_winner(database)?;
            self.nominal_seconds = winner.map_or(self.seconds, |winner| winner.seconds);
        }
        if let (Origin::HandWritten, Some(database)) = (self.layer.origin, &context.writer.database)
        {
            // The incumbent will be stored, so the winner that it would displace races first.
            let winner = self.stored_winner(database)?;
            self.contenders.extend(
                winner.map(|winner| (Candidate { schedule: winner.schedule, config: None }, 0.0)),
            );
        }
        if !self.is_unchanged() {
            self.compare_with_default(context)?;
        }
        Ok(())
    }

    /// Measures what the first incumbent gains over the default. It counts as no gain if the
    /// timings are not steady, or if there is no time to repeat them.
    fn compare_with_default(&mut self, context: &mut Context) -> Result<(), RoundError> {
        let cost = 2.0 * comparison_pairs(self.seconds) as f64 * self.seconds;
        if cost > COMPARISON_SHARE * context.deadline.time_left().as_secs_f64() {
            return Ok(());
        }
        let request = WorkerRequest::Compare(self.default.to_string());
        let ratios = match self.ask(request, SETUP_TIMEOUT, context)? {
            Reply::Raced { ratios } => ratios,
            other => return Err(untunable(other.into_failure())),
        };
        self.default_seconds *= steady_ratio(&ratios);
        // The default may have improved since the winner was stored. If so, it races first.
        if median(ratios).is_some_and(|ratio| ratio < 1.0) {
            let default = Candidate { schedule: self.default.to_string(), config: None };
            self.contenders.push((default, 0.0));
        }
        Ok(())
    }

    /// Checks the first incumbent, makes the explorer, and loads the trials of earlier runs.
    fn first_round_setup(&mut self, context: &mut Context) -> Result<Explorer, RoundError> {
        while let Err(failure) = self.check(self.incumbent.to_string(), context)? {
            if self.incumbent == self.default {
                *context.failures.entry(failure.cause).or_default() += 1;
                return Err(RoundError::Untunable(failure.message));
            }
            context.notice(format!(
                "{}: the schedule that it starts from is dropped: {}",
                self.layer.name, failure.message
            ));
            self.replace_incumbent(
                self.default.clone(),
                self.default_seconds / self.seconds,
                context,
            );
        }
        let mut explorer = self.method.explorer(&self.layer.key, self.selection(), context)?;
        if let Some(database) = &context.writer.database {
            // The fastest may never have raced, if their run was interrupted.
            self.contenders
                .extend(explorer.resume(database.trials(&self.layer.key)?, context.deadline));
        }
        Ok(explorer)
    }

    pub fn is_slow(&self) -> bool {
        self.seconds >= SLOW
    }

    fn race_cost(&self) -> f64 {
        TRIAL_OVERHEAD + 2.0 * race_pairs(self.seconds) as f64 * self.seconds
    }

    /// Estimates the seconds for this many trials, with two races and their checks.
    pub fn time_for(&self, trials: f64) -> f64 {
        // The first check runs the task at least twice.
        let check = self.check_cost.max(2.0 * self.seconds);
        trials * self.trial_cost + 2.0 * self.race_cost() + 3.0 * check
    }

    /// The number of trials that take this long. A slow task's round lasts as long as its race.
    pub fn trials_in(&self, seconds: f64) -> usize {
        let least = if self.is_slow() { self.race_cost() + self.check_cost } else { 0.0 };
        (seconds.max(least) / self.trial_cost) as usize
    }

    /// How many candidates to compile in parallel. An external compiler takes far longer than a
    /// trial, so a lone worker runs it on all its cores.
    pub fn compiled_at_once(&self, context: &Context) -> usize {
        let is_parallel = self.subject.target.isa.is_source() && context.workers.width() == 1;
        context
            .workers
            .host
            .as_ref()
            .filter(|_| is_parallel)
            .map_or(1, |host| host.threads.min(MAX_AT_ONCE))
    }

    fn check(
        &mut self,
        schedule: String,
        context: &mut Context,
    ) -> Result<Result<(), Failure>, RoundError> {
        let start = Instant::now();
        let reply = self.ask(WorkerRequest::Check(schedule), self.check_timeout(), context)?;
        Ok(self.checked(reply, start.elapsed()))
    }

    /// Only the first check in a worker's life waits for the interpreter.
    fn check_timeout(&self) -> Duration {
        let first = Duration::from_secs_f64(self.check_cost);
        if first.is_zero() { SETUP_TIMEOUT } else { self.timeout(1) + 20 * first }
    }

    fn checked(&mut self, reply: Reply, took: Duration) -> Result<(), Failure> {
        self.check_cost = self.check_cost.max(took.as_secs_f64());
        if let Reply::Correct = reply { Ok(()) } else { Err(reply.into_failure()) }
    }

    /// Makes `schedule` the incumbent. `ratio` is its time over that of the old one.
    fn replace_incumbent(&mut self, schedule: Schedule, ratio: f64, context: &mut Context) {
        let gain = self.layer.count as f64 * self.seconds * (1.0 - ratio);
        context.progress.best =
            Duration::from_secs_f64((context.progress.best.as_secs_f64() - gain).max(0.0));
        (self.incumbent, self.stored) = (schedule, false);
        self.seconds *= ratio;
        self.nominal_seconds *= ratio;
        if self.is_unchanged() {
            // Later gains count from here, and not from an earlier timing of the same schedule.
            self.default_seconds = self.seconds;
        }
    }

    fn store(&mut self, context: &mut Context) -> Result<(), Error> {
        if let Some(database) = &context.writer.database {
            let (schedule, exact) = (self.incumbent.to_string(), self.incumbent.is_exact());
            let winner = Winner { schedule, seconds: self.nominal_seconds, exact };
            database.add_winner(
                &self.layer.key,
                &self.text,
                &winner,
                self.layer.task.func.numerics.keeps_terms(),
            )?;
        }
        self.stored = true;
        Ok(())
    }

    /// Asks one worker about this task.
    fn ask(
        &self,
        request: WorkerRequest,
        timeout: Duration,
        context: &mut Context,
    ) -> Result<Reply, RoundError> {
        context.ask(self.selection(), Some(request), timeout)?.map_err(untunable)
    }

    /// This task, with the incumbent as the reference that candidates are timed against.
    fn selection(&self) -> Arc<Selection> {
        Selection { subject: self.subject.clone(), reference: self.incumbent.to_string() }.into()
    }

    /// How long to wait for a request that times this many samples.
    fn timeout(&self, samples: usize) -> Duration {
        let compiling =
            if self.subject.target.isa.is_source() { COMPILER_TIMEOUT } else { Duration::ZERO };
        BASE_TIMEOUT
            + compiling
            + Duration::from_secs_f64(self.seconds * (TIMEOUT_RUNS + 4.0 * samples as f64))
    }
}
