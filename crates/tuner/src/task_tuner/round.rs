//! A task's rounds: time a batch, race its best against the incumbent, check and store a winner.
//!
//! Each step is a job for a worker, and its answer starts the next. So rounds of one task or of
//! several can overlap. Only races and checks go one at a time, since each may change the incumbent.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tunesmith_compile::Error;
use tunesmith_engine::median;

use super::{COMPILER_TIMEOUT, RoundError, TaskStatus, TaskTuner, untunable};
use crate::context::Context;
use crate::deadline::Halt;
use crate::explorer::{Candidate, Explorer};
use crate::protocol::{Failure, Reply, WorkerRequest};
use crate::worker::race_pairs;
use crate::worker_pool::Answered;

/// The most candidates that race after a round.
const FINALISTS: usize = 3;

/// A challenger wins if the median ratio of its time to the incumbent's is under this, and it is
/// the faster one in this share of the pairs.
const WINNING_RATIO: f64 = 0.99;
const WINNING_SHARE: f64 = 0.7;

/// What is under way for one task.
#[derive(Default)]
pub struct Rounds {
    /// The candidates that have not been given to the workers yet.
    waiting: VecDeque<Candidate>,
    /// By ticket, each trial in flight, with the nominal time of the schedule that it is timed against.
    trials: HashMap<usize, (Candidate, f64)>,
    /// For each round that has trials in flight, oldest first, the ticket of its last.
    last_tickets: VecDeque<usize>,
    finalists: VecDeque<(Candidate, f64)>,
    challenge: Option<Challenge>,
    /// The workers' seconds that went into trials since the latest round began, and those trials.
    spent: (f64, u32),
}

/// A finalist that is racing, or that has won by this ratio and is being checked.
struct Challenge {
    ticket: usize,
    candidate: Candidate,
    won_by: Option<f64>,
}

impl TaskTuner<'_> {
    /// The number of jobs that have not been answered.
    pub fn jobs(&self) -> usize {
        self.untimed() + usize::from(self.rounds.challenge.is_some())
    }

    pub fn untimed(&self) -> usize {
        self.rounds.waiting.len() + self.rounds.trials.len()
    }

    pub fn awaits(&self, ticket: usize) -> bool {
        self.rounds.trials.contains_key(&ticket)
            || self.rounds.challenge.as_ref().is_some_and(|challenge| challenge.ticket == ticket)
    }

    /// Starts to time up to `count` candidates. False if the task should get no more rounds.
    pub fn begin_round(&mut self, count: usize, context: &mut Context) -> Result<bool, Halt> {
        if self.status == TaskStatus::Untunable {
            return Ok(false);
        }
        context.progress.layer.clone_from(&self.layer.name);
        let has_work = self.try_begin_round(count, context);
        Ok(self.skip_if_untunable(has_work, context)? == Some(true))
    }

    /// Takes the answer to one of this task's jobs, and starts what follows from it.
    pub fn receive(&mut self, answered: Answered, context: &mut Context) -> Result<(), Halt> {
        let received = self.try_receive(answered, context);
        self.skip_if_untunable(received, context).map(drop)
    }

    fn explorer(&mut self) -> &mut Explorer {
        self.explorer.as_mut().expect("the first round has made it")
    }

    fn try_begin_round(&mut self, count: usize, context: &mut Context) -> Result<bool, RoundError> {
        if self.explorer.is_none() {
            self.explorer = Some(self.first_round_setup(context)?);
        }
        let mut candidates = Vec::new();
        if self.has_time_for_a_trial(context) {
            let time_limit = Duration::from_secs_f64(self.trial_cost * count as f64)
                .min(context.deadline.time_left())
                / 2;
            let stop = context.deadline.stop;
            candidates = self.explorer().propose(count, time_limit, stop);
            // A lone worker times the first candidates before more are chosen. Many cannot wait.
            while context.workers.width() > 1 && (1..count / 2).contains(&candidates.len()) {
                let more = self.explorer().propose(count - candidates.len(), time_limit / 2, stop);
                if more.is_empty() {
                    break;
                }
                candidates.extend(more);
            }
            if self.status != TaskStatus::InRace {
                self.status = if candidates.is_empty() {
                    TaskStatus::Exhausted
                } else {
                    TaskStatus::Searching
                };
            }
        }
        if candidates.is_empty() {
            let was_racing = self.rounds.challenge.is_some();
            self.end_trials(context)?;
            return Ok(!was_racing && self.rounds.challenge.is_some());
        }
        let start = Instant::now();
        if self.compiled_at_once(context) > 1 {
            let schedules = candidates.iter().map(|candidate| candidate.schedule.clone());
            let timeout = COMPILER_TIMEOUT * candidates.len() as u32;
            self.ask(WorkerRequest::Prepare(schedules.collect()), timeout, context)?;
        }
        self.rounds.spent = (start.elapsed().as_secs_f64(), 0);
        self.rounds.waiting.extend(candidates);
        self.submit_trials(context);
        Ok(true)
    }

    /// A lone worker gets one trial at a time, so that the round can end when time is short.
    fn submit_trials(&mut self, context: &mut Context) {
        let (selection, timeout) = (self.selection(), self.timeout(1));
        while let Some(candidate) = self.rounds.waiting.pop_front() {
            let request = Some(WorkerRequest::Time(candidate.schedule.clone()));
            let ticket = context.workers.submit(Arc::clone(&selection), request, timeout);
            self.rounds.trials.insert(ticket, (candidate, self.nominal_seconds));
            if self.rounds.waiting.is_empty() {
                self.rounds.last_tickets.push_back(ticket);
            } else if context.workers.width() == 1 {
                break;
            }
        }
    }

    fn try_receive(&mut self, answered: Answered, context: &mut Context) -> Result<(), RoundError> {
        let Answered { ticket, answer, took } = answered;
        let reply = answer.map_err(untunable)?;
        let Some((candidate, reference_seconds)) = self.rounds.trials.remove(&ticket) else {
            let challenge = self.rounds.challenge.take().expect("the ticket is a challenge's");
            return self.judge(challenge, reply, took, context);
        };
        self.trials += 1;
        context.progress.trials += 1;
        let outcome = timed(reply).map(|(ratio, compile_seconds)| {
            context.compile_seconds.push(compile_seconds);
            ratio * reference_seconds
        });
        self.contenders.extend(outcome.as_ref().ok().map(|&seconds| (candidate.clone(), seconds)));
        self.record(&candidate, outcome, context)?;
        context.report_progress();

        let (seconds, trials) = &mut self.rounds.spent;
        (*seconds, *trials) = (*seconds + took.as_secs_f64(), *trials + 1);
        self.trial_cost = *seconds / f64::from(*trials) / context.workers.width() as f64;
        if !self.rounds.waiting.is_empty() && self.has_time_for_a_trial(context) {
            self.submit_trials(context);
            return Ok(());
        }
        self.rounds.waiting.clear();
        let ends_a_round = self.rounds.last_tickets.iter().position(|&last| last == ticket);
        ends_a_round.map(|at| self.rounds.last_tickets.remove(at));
        if ends_a_round.is_some() || self.rounds.trials.is_empty() {
            self.end_trials(context)?;
        }
        Ok(())
    }

    /// Gives a candidate's outcome to the explorer and the database.
    fn record(
        &mut self,
        candidate: &Candidate,
        outcome: Result<f64, Failure>,
        context: &mut Context,
    ) -> Result<(), Error> {
        let outcome =
            outcome.inspect_err(|failure| context.count_failure(&self.layer.name, failure));
        let explorer = self.explorer();
        explorer.tell(candidate, outcome.as_ref().ok().copied());
        let trial = explorer.trial(candidate, outcome.map_err(|failure| failure.cause.to_string()));
        context.writer.add(&self.layer.key, &self.text, trial)
    }

    /// Makes the fastest contenders the finalists, and starts the first race if none is under way.
    fn end_trials(&mut self, context: &mut Context) -> Result<(), RoundError> {
        self.contenders.extend(self.rounds.finalists.drain(..));
        self.contenders.sort_by(|(_, a), (_, b)| a.total_cmp(b));
        self.rounds.finalists.extend(self.contenders.drain(..).take(FINALISTS));
        match self.rounds.challenge {
            Some(_) => Ok(()),
            None => self.race_the_next(context),
        }
    }

    /// Starts the next finalist's race, or else stores what the round has found.
    fn race_the_next(&mut self, context: &mut Context) -> Result<(), RoundError> {
        while let Some((candidate, seconds)) = self.rounds.finalists.pop_front() {
            if self.is_finalist(&candidate, seconds) {
                let request = Some(WorkerRequest::Race(candidate.schedule.clone()));
                let timeout = self.timeout(race_pairs(self.seconds));
                let ticket = context.workers.submit(self.selection(), request, timeout);
                self.rounds.challenge = Some(Challenge { ticket, candidate, won_by: None });
                self.status = TaskStatus::InRace;
                return Ok(());
            }
        }
        if self.status == TaskStatus::InRace {
            self.status = TaskStatus::Searching;
        }
        if !self.stored && self.explorer().has_begun() {
            self.store(context)?;
        }
        Ok(context.writer.write()?)
    }

    /// Takes the result of a race or a check. A finalist that passes both becomes the incumbent.
    fn judge(
        &mut self,
        Challenge { candidate, won_by, .. }: Challenge,
        reply: Reply,
        took: Duration,
        context: &mut Context,
    ) -> Result<(), RoundError> {
        let verdict = match (won_by, reply) {
            (Some(ratio), reply) => self.checked(reply, took).map(|()| ratio),
            (None, Reply::Raced { ratios }) => {
                let Some(ratio) = winning_ratio(&ratios) else {
                    return self.race_the_next(context);
                };
                let request = Some(WorkerRequest::Check(candidate.schedule.clone()));
                let ticket =
                    context.workers.submit(self.selection(), request, self.check_timeout());
                self.rounds.challenge = Some(Challenge { ticket, candidate, won_by: Some(ratio) });
                return Ok(());
            }
            (None, other) => Err(other.into_failure()),
        };
        match verdict {
            Ok(ratio) => {
                let schedule = candidate.schedule.parse().map_err(Error::failed)?;
                self.replace_incumbent(schedule, ratio, context);
                // The race has measured it better than its trial did.
                let seconds = self.nominal_seconds;
                self.explorer().tell(&candidate, Some(seconds));
                self.store(context)?;
                context.report_progress();
                // A slow task's next race would take the time of a whole round.
                if self.is_slow() {
                    self.contenders.extend(self.rounds.finalists.drain(..));
                }
            }
            Err(failure) => self.record(&candidate, Err(failure), context)?,
        }
        self.race_the_next(context)
    }

    /// Whether a candidate is fast enough to race. A trial's time is noisy, so one that is level
    /// with the incumbent still races.
    fn is_finalist(&self, candidate: &Candidate, seconds: f64) -> bool {
        seconds * WINNING_RATIO < self.nominal_seconds
            && candidate.schedule != self.incumbent.to_string()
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
        let queued = self.trial_cost * (1 + self.rounds.trials.len()) as f64;
        context.deadline.time_left().as_secs_f64() > queued + reserved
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
