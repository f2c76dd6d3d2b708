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
use crate::protocol::{Failure, Reply, Request, Subject};
use crate::worker::race_pairs;
use crate::worker_pool::{SETUP_PATIENCE, Selection};

/// The most candidates that race after a round.
const FINALISTS: usize = 3;

/// A challenger wins with a median ratio under this, and the lead in this share of the pairs.
const WINNING_RATIO: f64 = 0.99;
const WINNING_SHARE: f64 = 0.7;

/// A candidate hangs if it takes this long more than so many of the incumbent's runs.
const PATIENCE: Duration = Duration::from_millis(700);
const PATIENT_RUNS: f64 = 40.0;

/// What another compiler may take over one candidate, and the most that it works on at once.
const COMPILER_PATIENCE: Duration = Duration::from_secs(20);
const MOST_AT_ONCE: usize = 64;

/// A first guess at what a trial costs in seconds, besides its runs.
const TRIAL_OVERHEAD: f64 = 3e-3;

/// A task is slow if one run takes this many seconds. A race then costs a good part of a budget.
const SLOW: f64 = 0.1;

/// How things stand with a task, were tuning to end now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// More time would bring more trials.
    Open,
    /// A finalist is racing or being checked.
    InRace,
    /// No candidate is left.
    Exhausted,
    Unfit,
}

/// Why a round ended early.
enum Break {
    Halt(Halt),
    /// The task cannot be tuned, for this reason.
    Unfit(String),
}

fn unfit(failure: Failure) -> Break {
    Break::Unfit(failure.message)
}

impl<E: Into<Halt>> From<E> for Break {
    fn from(halt: E) -> Self {
        Self::Halt(halt.into())
    }
}

/// One task's tuning.
pub struct TaskTuner<'a> {
    pub layer: &'a Layer,
    method: Method<'a>,
    subject: Subject,
    text: TaskText,
    pub default: Schedule,
    /// The best schedule known.
    pub incumbent: Schedule,
    /// Whether the database has the incumbent as its winner.
    stored: bool,
    /// The incumbent's time and the default's, at the speed that the machine had when this run began.
    pub seconds: f64,
    pub default_seconds: f64,
    /// The incumbent's time on the scale of the database's trials, which earlier runs have set.
    nominal: f64,
    /// Made in the first round.
    explorer: Option<Explorer>,
    /// Those that have not raced, with their nominal times.
    contenders: Vec<(Candidate, f64)>,
    pub trials: usize,
    /// The seconds that a trial and a check have lately cost.
    pub trial_cost: f64,
    check_cost: f64,
    pub ending: Ending,
}

impl<'a> TaskTuner<'a> {
    /// Times the layer as it stands. `None` if that fails, which is said in a notice.
    pub fn open(
        layer: &'a Layer,
        subject: Subject,
        default: Schedule,
        method: Method<'a>,
        context: &mut Context,
    ) -> Result<Option<Self>, Halt> {
        let is_own =
            matches!(layer.origin, Origin::Tuned | Origin::OtherThreads(_) | Origin::HandWritten);
        let incumbent =
            if is_own || context.transfer.is_some() { &layer.program.schedule } else { &default };
        let mut tuner = Self {
            layer,
            method,
            subject,
            text: records::task_text(&layer.task),
            incumbent: incumbent.clone(),
            default,
            stored: layer.origin == Origin::Tuned && method.options.records.is_empty(),
            seconds: 0.0,
            default_seconds: 0.0,
            nominal: 0.0,
            explorer: None,
            contenders: Vec::new(),
            trials: 0,
            trial_cost: 0.0,
            check_cost: 0.0,
            ending: Ending::Open,
        };
        let surveyed = tuner.survey(context);
        Ok(tuner.unless_unfit(surveyed, context)?.map(|()| tuner))
    }

    /// The record that makes the default the winner again, unless it still is.
    pub fn retraction(&self) -> Option<(Key, TaskText, Winner, bool)> {
        let (schedule, exact) = (self.default.to_string(), self.default.is_exact());
        let seconds = self.nominal * self.default_seconds / self.seconds;
        let (winner, exact_only) =
            (Winner { schedule, seconds, exact }, self.layer.task.func.numerics.keeps_terms());
        let record = (self.layer.key.clone(), self.text.clone(), winner, exact_only);
        (self.incumbent != self.default).then_some(record)
    }

    /// Tries up to `count` candidates. False if the task should get no more rounds.
    pub fn round(&mut self, count: usize, context: &mut Context) -> Result<bool, Halt> {
        context.progress.layer.clone_from(&self.layer.name);
        let go_on = self.try_round(count, context);
        Ok(self.unless_unfit(go_on, context)? == Some(true))
    }

    fn unless_unfit<T>(
        &mut self,
        result: Result<T, Break>,
        context: &mut Context,
    ) -> Result<Option<T>, Halt> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(Break::Halt(halt)) => Err(halt),
            Err(Break::Unfit(why)) => {
                context.notice(format!("{} cannot be tuned: {why}", self.layer.name));
                self.ending = Ending::Unfit;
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

    fn survey(&mut self, context: &mut Context) -> Result<(), Break> {
        self.seconds = match context.ask(self.selection(), None, SETUP_PATIENCE)?.map_err(unfit)? {
            Reply::Selected { seconds: seconds @ 1e-12..1e6 } => seconds,
            other => return Err(unfit(other.into_failure())),
        };
        (self.nominal, self.default_seconds) = (self.seconds, self.seconds);
        self.trial_cost = TRIAL_OVERHEAD + if self.is_slow() { 2.0 } else { 3.0 } * self.seconds;
        if let (true, Some(database)) = (self.stored, &context.writer.database) {
            let winner = self.stored_winner(database)?;
            self.nominal = winner.map_or(self.seconds, |winner| winner.seconds);
        }
        if let (Origin::HandWritten, Some(database)) = (self.layer.origin, &context.writer.database)
        {
            // The incumbent will be stored, so the winner that it would displace races first.
            let winner = self.stored_winner(database)?;
            self.contenders
                .extend(winner.map(|w| (Candidate { schedule: w.schedule, config: None }, 0.0)));
        }
        if self.incumbent != self.default {
            let request = Request::Time(self.default.to_string());
            let (ratio, _) = timed(self.ask(request, SETUP_PATIENCE, context)?).map_err(unfit)?;
            self.default_seconds *= ratio;
            // The rules may have got better since the winner was stored. If so, they race first.
            let default = Candidate { schedule: self.default.to_string(), config: None };
            self.contenders.extend((ratio < 1.0).then_some((default, 0.0)));
        }
        Ok(())
    }

    fn try_round(&mut self, count: usize, context: &mut Context) -> Result<bool, Break> {
        let mut explorer = match self.explorer.take() {
            Some(explorer) => explorer,
            None => self.begin(context)?,
        };
        let (trials_before, mut has_raced) = (self.trials, false);
        if self.has_time_for_a_trial(context) {
            let patience = Duration::from_secs_f64(self.trial_cost * count as f64)
                .min(context.limit.time_left())
                / 2;
            let candidates = explorer.propose(count, patience, context.limit.stop);
            self.ending = if candidates.is_empty() { Ending::Exhausted } else { Ending::Open };
            self.time_all(candidates, &mut explorer, context)?;
        }
        self.contenders.sort_by(|a, b| a.1.total_cmp(&b.1));
        for (candidate, seconds) in std::mem::take(&mut self.contenders).into_iter().take(FINALISTS)
        {
            if self.is_finalist(&candidate, seconds) {
                let ending = std::mem::replace(&mut self.ending, Ending::InRace);
                self.challenge(&candidate, &mut explorer, context)?;
                (self.ending, has_raced) = (ending, true);
            }
        }
        if !self.stored && explorer.has_begun() {
            self.store(context)?;
        }
        context.writer.write()?;
        self.explorer = Some(explorer);
        Ok(self.trials > trials_before || has_raced)
    }

    /// Checks the first incumbent, and takes in earlier runs' trials.
    fn begin(&mut self, context: &mut Context) -> Result<Explorer, Break> {
        while let Err(failure) = self.check(self.incumbent.to_string(), context)? {
            if self.incumbent == self.default {
                *context.failures.entry(failure.cause).or_default() += 1;
                return Err(Break::Unfit(failure.message));
            }
            context.notice(format!(
                "{}: the schedule that it starts from is dropped: {}",
                self.layer.name, failure.message
            ));
            self.crown(self.default.clone(), self.default_seconds / self.seconds, context);
        }
        let mut explorer = self.method.explorer(&self.layer.key, self.selection(), context)?;
        if let Some(database) = &context.writer.database {
            // The fastest may never have raced, if their run was interrupted.
            self.contenders
                .extend(explorer.resume(database.trials(&self.layer.key)?, context.limit));
        }
        Ok(explorer)
    }

    /// A finalist's own time is noisy, so one that is level with a new winner still races.
    fn is_finalist(&self, candidate: &Candidate, seconds: f64) -> bool {
        seconds * WINNING_RATIO < self.nominal && candidate.schedule != self.incumbent.to_string()
    }

    pub fn is_slow(&self) -> bool {
        self.seconds >= SLOW
    }

    fn race_cost(&self) -> f64 {
        TRIAL_OVERHEAD + 2.0 * race_pairs(self.seconds) as f64 * self.seconds
    }

    /// About the seconds that so many trials take, with two races and the checks around them.
    pub fn time_for(&self, trials: f64) -> f64 {
        // The first check runs the task at least twice.
        let check = self.check_cost.max(2.0 * self.seconds);
        trials * self.trial_cost + 2.0 * self.race_cost() + 3.0 * check
    }

    /// Whether there would still be time after it for two races and a check. That could be all of a
    /// slow task's budget, so it keeps time back only once it has a finalist, and only for that one.
    /// A trial that comes too late to race is on record for the next run.
    fn has_time_for_a_trial(&self, context: &Context) -> bool {
        let has_finalist = || self.contenders.iter().any(|own| self.is_finalist(&own.0, own.1));
        let kept = match self.is_slow() {
            false => 2.0 * self.race_cost() + self.check_cost,
            true if has_finalist() => self.race_cost() + self.check_cost,
            true => 0.0,
        };
        context.limit.time_left().as_secs_f64() > self.trial_cost + kept
    }

    /// Another compiler takes far longer than a trial, so a lone worker runs it on all its cores.
    pub fn compiled_at_once(&self, context: &Context) -> usize {
        let is_slow = self.subject.target.isa.is_source() && context.workers.width() == 1;
        context
            .workers
            .host
            .as_ref()
            .filter(|_| is_slow)
            .map_or(1, |host| host.threads.min(MOST_AT_ONCE))
    }

    /// Keeps every worker busy, for as long as there is time. The first candidate is always timed.
    fn time_all(
        &mut self,
        candidates: Vec<Candidate>,
        explorer: &mut Explorer,
        context: &mut Context,
    ) -> Result<(), Break> {
        let (start, selection) = (Instant::now(), self.selection());
        if self.compiled_at_once(context) > 1 {
            let schedules = candidates.iter().map(|candidate| candidate.schedule.clone());
            let patience = COMPILER_PATIENCE * candidates.len() as u32;
            self.ask(Request::Prepare(schedules.collect()), patience, context)?;
        }
        let (mut waiting, mut under_way, mut done) = (candidates.into_iter(), HashMap::new(), 0);
        loop {
            while under_way.len() < context.workers.width()
                && (done == 0 || self.has_time_for_a_trial(context))
                && let Some(candidate) = waiting.next()
            {
                let request = Request::Time(candidate.schedule.clone());
                under_way.insert(
                    context.workers.submit(Rc::clone(&selection), Some(request), self.patience(1)),
                    candidate,
                );
            }
            if under_way.is_empty() {
                return Ok(());
            }
            let (ticket, answer) = context.next_answer()?;
            if let Some(candidate) = under_way.remove(&ticket) {
                self.count_trial(candidate, answer.map_err(unfit)?, explorer, context)?;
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
    ) -> Result<(), Break> {
        self.trials += 1;
        context.progress.trials += 1;
        let outcome = timed(reply).map(|(ratio, compile_seconds)| {
            context.compile_seconds.push(compile_seconds);
            ratio * self.nominal
        });
        self.contenders.extend(outcome.as_ref().ok().map(|&seconds| (candidate.clone(), seconds)));
        self.record(&candidate, outcome, explorer, context)?;
        context.report_progress();
        Ok(())
    }

    fn record(
        &self,
        candidate: &Candidate,
        outcome: Result<f64, Failure>,
        explorer: &mut Explorer,
        context: &mut Context,
    ) -> Result<(), Error> {
        let outcome = outcome.inspect_err(|failure| context.count(&self.layer.name, failure));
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
    ) -> Result<(), Break> {
        let patience = self.patience(race_pairs(self.seconds));
        let verdict =
            match self.ask(Request::Race(candidate.schedule.clone()), patience, context)? {
                Reply::Raced { ratios } => match winning_ratio(&ratios) {
                    Some(ratio) => self.check(candidate.schedule.clone(), context)?.map(|()| ratio),
                    None => return Ok(()),
                },
                other => Err(other.into_failure()),
            };
        match verdict {
            Ok(ratio) => {
                self.crown(candidate.schedule.parse().map_err(Error::failed)?, ratio, context);
                // The race has measured it better than its trial did.
                explorer.tell(candidate, Some(self.nominal));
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
    ) -> Result<Result<(), Failure>, Break> {
        let start = Instant::now();
        // Only the first check in a worker's life waits for the interpreter.
        let first = Duration::from_secs_f64(self.check_cost);
        let patience = if first.is_zero() { SETUP_PATIENCE } else { self.patience(1) + 20 * first };
        let reply = self.ask(Request::Check(schedule), patience, context)?;
        self.check_cost = self.check_cost.max(start.elapsed().as_secs_f64());
        Ok(if let Reply::Correct = reply { Ok(()) } else { Err(reply.into_failure()) })
    }

    fn crown(&mut self, schedule: Schedule, ratio: f64, context: &mut Context) {
        let gain = self.layer.count as f64 * self.seconds * (1.0 - ratio);
        context.progress.best =
            Duration::from_secs_f64((context.progress.best.as_secs_f64() - gain).max(0.0));
        (self.incumbent, self.stored) = (schedule, false);
        self.seconds *= ratio;
        self.nominal *= ratio;
    }

    fn store(&mut self, context: &mut Context) -> Result<(), Error> {
        if let Some(database) = &context.writer.database {
            let (schedule, exact) = (self.incumbent.to_string(), self.incumbent.is_exact());
            let winner = Winner { schedule, seconds: self.nominal, exact };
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
        request: Request,
        patience: Duration,
        context: &mut Context,
    ) -> Result<Reply, Break> {
        context.ask(self.selection(), Some(request), patience)?.map_err(unfit)
    }

    /// The incumbent is the reference.
    fn selection(&self) -> Rc<Selection> {
        Selection { subject: self.subject.clone(), reference: self.incumbent.to_string() }.into()
    }

    fn patience(&self, samples: usize) -> Duration {
        let compiling =
            if self.subject.target.isa.is_source() { COMPILER_PATIENCE } else { Duration::ZERO };
        PATIENCE
            + compiling
            + Duration::from_secs_f64(self.seconds * (PATIENT_RUNS + 4.0 * samples as f64))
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
