//! One task's rounds: time a batch, race its best against the incumbent, check and store a winner.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tunesmith_compile::{Error, Layer, Origin, records};
use tunesmith_engine::median;
use tunesmith_schedule::Schedule;
use tunesmith_store::{Database, Key, TaskText, Winner};

use crate::context::Context;
use crate::deadline::Halt;
use crate::explorer::{Candidate, Explorer};
use crate::method::Method;
use crate::noise::steady_ratio;
use crate::protocol::{Failure, Reply, Subject, WorkerRequest};
use crate::worker::{comparison_pairs, race_pairs};
use crate::worker_pool::{SETUP_TIMEOUT, Selection};

/// The most candidates that race after a round.
const FINALISTS: usize = 3;

/// A challenger wins if the median ratio of its time to the incumbent's is under this, and it is
/// the faster one in this share of the pairs.
const WINNING_RATIO: f64 = 0.99;
const WINNING_SHARE: f64 = 0.7;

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
    /// The candidates that have been timed but not raced, with their nominal times.
    contenders: Vec<(Candidate, f64)>,
    pub trials: usize,
    /// The seconds that a trial and a check have lately cost.
    pub trial_cost: f64,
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

    /// Tries up to `count` candidates. False if the task should get no more rounds.
    pub fn round(&mut self, count: usize, context: &mut Context) -> Result<bool, Halt> {
        context.progress.layer.clone_from(&self.layer.name);
        let made_progress = self.try_round(count, context);
        Ok(self.skip_if_untunable(made_progress, context)? == Some(true))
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
                self.status = TaskStatus::Untunable;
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
        self.trial_cost = TRIAL_OVERHEAD + if self.is_slow() { 2.0 } else { 3.0 } * self.seconds;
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

    fn try_round(&mut self, count: usize, context: &mut Context) -> Result<bool, RoundError> {
        let mut explorer = match self.explorer.take() {
            Some(explorer) => explorer,
            None => self.first_round_setup(context)?,
        };
        let (trials_before, mut has_raced) = (self.trials, false);
        if self.has_time_for_a_trial(context) {
            let time_limit = Duration::from_secs_f64(self.trial_cost * count as f64)
                .min(context.deadline.time_left())
                / 2;
            let candidates = explorer.propose(count, time_limit, context.deadline.stop);
            self.status =
                if candidates.is_empty() { TaskStatus::Exhausted } else { TaskStatus::Searching };
            self.time_all(candidates, &mut explorer, context)?;
        }
        self.contenders.sort_by(|(_, a), (_, b)| a.total_cmp(b));
        for (candidate, seconds) in std::mem::take(&mut self.contenders).into_iter().take(FINALISTS)
        {
            if self.is_finalist(&candidate, seconds) {
                let status = std::mem::replace(&mut self.status, TaskStatus::InRace);
                self.challenge(&candidate, &mut explorer, context)?;
                (self.status, has_raced) = (status, true);
            }
        }
        if !self.stored && explorer.has_begun() {
            self.store(context)?;
        }
        context.writer.write()?;
        self.explorer = Some(explorer);
        Ok(self.trials > trials_before || has_raced)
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

    /// Whether a candidate is fast enough to race. A trial's time is noisy, so one that is level
    /// with the incumbent still races.
    fn is_finalist(&self, candidate: &Candidate, seconds: f64) -> bool {
        seconds * WINNING_RATIO < self.nominal_seconds
            && candidate.schedule != self.incumbent.to_string()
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

    /// Whether one more trial would leave time for two races and a check. Those could take all of a
    /// slow task's budget, so a slow task reserves time only once it has a finalist, and only for
    /// one race. A trial that comes too late to race is on record for the next run.
    fn has_time_for_a_trial(&self, context: &Context) -> bool {
        let has_finalist = || {
            self.contenders.iter().any(|(candidate, seconds)| self.is_finalist(candidate, *seconds))
        };
        let reserved = match self.is_slow() {
            false => 2.0 * self.race_cost() + self.check_cost,
            true if has_finalist() => self.race_cost() + self.check_cost,
            true => 0.0,
        };
        context.deadline.time_left().as_secs_f64() > self.trial_cost + reserved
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

    /// Times candidates on all workers while there is time. The first candidate is always timed.
    fn time_all(
        &mut self,
        candidates: Vec<Candidate>,
        explorer: &mut Explorer,
        context: &mut Context,
    ) -> Result<(), RoundError> {
        let (start, selection) = (Instant::now(), self.selection());
        if self.compiled_at_once(context) > 1 {
            let schedules = candidates.iter().map(|candidate| candidate.schedule.clone());
            let timeout = COMPILER_TIMEOUT * candidates.len() as u32;
            self.ask(WorkerRequest::Prepare(schedules.collect()), timeout, context)?;
        }
        let (mut waiting, mut in_flight, mut done) = (candidates.into_iter(), HashMap::new(), 0);
        loop {
            while in_flight.len() < context.workers.width()
                && (done == 0 || self.has_time_for_a_trial(context))
                && let Some(candidate) = waiting.next()
            {
                let request = WorkerRequest::Time(candidate.schedule.clone());
                in_flight.insert(
                    context.workers.submit(Rc::clone(&selection), Some(request), self.timeout(1)),
                    candidate,
                );
            }
            if in_flight.is_empty() {
                return Ok(());
            }
            let (ticket, answer) = context.next_answer()?;
            if let Some(candidate) = in_flight.remove(&ticket) {
                self.count_trial(candidate, answer.map_err(untunable)?, explorer, context)?;
                done += 1;
                self.trial_cost = start.elapsed().as_secs_f64() / f64::from(done);
            }
        }
    }

    fn count_trial(
        &mut self,
        candidate: Candidate,
        reply: Reply,
        explorer: &mut Explorer,
        context: &mut Context,
    ) -> Result<(), RoundError> {
        self.trials += 1;
        context.progress.trials += 1;
        let outcome = timed(reply).map(|(ratio, compile_seconds)| {
            context.compile_seconds.push(compile_seconds);
            ratio * self.nominal_seconds
        });
        self.contenders.extend(outcome.as_ref().ok().map(|&seconds| (candidate.clone(), seconds)));
        self.record(&candidate, outcome, explorer, context)?;
        context.report_progress();
        Ok(())
    }

    /// Gives a candidate's outcome to the explorer and the database.
    fn record(
        &self,
        candidate: &Candidate,
        outcome: Result<f64, Failure>,
        explorer: &mut Explorer,
        context: &mut Context,
    ) -> Result<(), Error> {
        let outcome =
            outcome.inspect_err(|failure| context.count_failure(&self.layer.name, failure));
        explorer.tell(candidate, outcome.as_ref().ok().copied());
        let trial = explorer.trial(candidate, outcome.map_err(|failure| failure.cause.to_string()));
        context.writer.add(&self.layer.key, &self.text, trial)
    }

    /// Races a candidate, and if it wins and is right, makes it the incumbent and stores it.
    fn challenge(
        &mut self,
        candidate: &Candidate,
        explorer: &mut Explorer,
        context: &mut Context,
    ) -> Result<(), RoundError> {
        let timeout = self.timeout(race_pairs(self.seconds));
        let verdict =
            match self.ask(WorkerRequest::Race(candidate.schedule.clone()), timeout, context)? {
                Reply::Raced { ratios } => match winning_ratio(&ratios) {
                    Some(ratio) => self.check(candidate.schedule.clone(), context)?.map(|()| ratio),
                    None => return Ok(()),
                },
                other => Err(other.into_failure()),
            };
        match verdict {
            Ok(ratio) => {
                self.replace_incumbent(
                    candidate.schedule.parse().map_err(Error::failed)?,
                    ratio,
                    context,
                );
                // The race has measured it better than its trial did.
                explorer.tell(candidate, Some(self.nominal_seconds));
                self.store(context)?;
                context.report_progress();
            }
            Err(failure) => self.record(candidate, Err(failure), explorer, context)?,
        }
        Ok(())
    }

    fn check(
        &mut self,
        schedule: String,
        context: &mut Context,
    ) -> Result<Result<(), Failure>, RoundError> {
        let start = Instant::now();
        // Only the first check in a worker's life waits for the interpreter.
        let first = Duration::from_secs_f64(self.check_cost);
        let timeout = if first.is_zero() { SETUP_TIMEOUT } else { self.timeout(1) + 20 * first };
        let reply = self.ask(WorkerRequest::Check(schedule), timeout, context)?;
        self.check_cost = self.check_cost.max(start.elapsed().as_secs_f64());
        Ok(if let Reply::Correct = reply { Ok(()) } else { Err(reply.into_failure()) })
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
    fn selection(&self) -> Rc<Selection> {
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

/// A timed candidate's ratio to the reference, and the seconds that compiling it took.
fn timed(reply: Reply) -> Result<(f64, f64), Failure> {
    match reply {
        Reply::Timed { ratio: ratio @ 1e-9..1e9, compile_seconds: compile_seconds @ 0.0..1e9 } => {
            Ok((ratio, compile_seconds))
        }
        other => Err(other.into_failure()),
    }
}

/// A challenger's time over the incumbent's, if it won by more than noise.
fn winning_ratio(ratios: &[f64]) -> Option<f64> {
    let leads = ratios.iter().filter(|&&ratio| ratio < 1.0).count();
    median(ratios.iter().copied()).filter(|&ratio| {
        ratio < WINNING_RATIO && leads as f64 >= WINNING_SHARE * ratios.len() as f64
    })
}

#[cfg(test)]
mod tests {
    use super::winning_ratio;

    #[test]
    fn a_win_takes_a_margin_and_most_of_the_pairs() {
        assert_eq!(winning_ratio(&[0.9, 0.95, 3.0, 0.96, 0.94]), Some(0.95));
        assert_eq!(winning_ratio(&[0.995; 7]), None);
        assert_eq!(winning_ratio(&[0.8, 1.2, 0.8, 1.2, 0.8]), None);
        assert_eq!(winning_ratio(&[]), None);
    }
}
