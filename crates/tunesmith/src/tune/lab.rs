//! What every task's tuning shares: the workers, the database, the limits and the tally.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tunesmith_cost::Hierarchy;
use tunesmith_store::{Database, Key, TaskText, Trial};

use super::{Event, FailureCause, Progress};
use crate::Result;
use crate::records::Records;
use crate::worker::fleet::{Answer, Fleet, Halt};
use crate::worker::protocol::{Failure, Request};
use crate::worker::station::Selection;

/// Trials are written in batches, between two of them once the oldest has waited this long. At
/// twice this they are written at once, even if that disturbs a measurement.
const WRITE_AFTER: Duration = Duration::from_millis(400);

/// When work must end.
#[derive(Clone, Copy)]
pub struct Limit<'a> {
    pub deadline: Option<Instant>,
    pub stop: &'a AtomicBool,
}

impl Limit<'_> {
    /// Zero once the stop flag is set.
    pub fn time_left(&self) -> Duration {
        match self.deadline {
            _ if self.stop.load(Ordering::Relaxed) => Duration::ZERO,
            Some(deadline) => deadline.saturating_duration_since(Instant::now()),
            None => Duration::MAX,
        }
    }

    pub fn check(&self) -> Result<(), Halt> {
        if self.time_left().is_zero() { Err(Halt::Limit) } else { Ok(()) }
    }
}

/// The database, and one task's trials on their way to it.
pub struct Journal {
    pub database: Option<Database>,
    pending: Option<Batch>,
}

struct Batch {
    key: Key,
    text: TaskText,
    trials: Vec<Trial>,
    since: Instant,
}

impl Journal {
    pub fn new(database: Option<Database>) -> Self {
        Self { database, pending: None }
    }

    pub fn add(&mut self, key: &Key, text: &TaskText, trial: Trial) -> Result<()> {
        if self.pending.as_ref().is_some_and(|batch| batch.key != *key) {
            self.write()?;
        }
        let new = || Batch {
            key: key.clone(),
            text: text.clone(),
            trials: Vec::new(),
            since: Instant::now(),
        };
        self.pending.get_or_insert_with(new).trials.push(trial);
        self.write_if_older(WRITE_AFTER)
    }

    pub fn write(&mut self) -> Result<()> {
        self.write_if_older(Duration::ZERO)
    }

    fn write_if_older(&mut self, age: Duration) -> Result<()> {
        let due = self.pending.take_if(|batch| batch.since.elapsed() >= age);
        if let (Some(batch), Some(database)) = (due, &self.database) {
            database.add_trials(&batch.key, &batch.text, &batch.trials)?;
        }
        Ok(())
    }
}

pub struct Lab<'a> {
    pub fleet: Fleet,
    /// Where other tasks' and devices' winners are looked for, if they are wanted.
    pub transfer: Option<Records>,
    /// Measured when a cost model first needs it.
    pub hierarchy: Option<Hierarchy>,
    pub journal: Journal,
    pub limit: Limit<'a>,
    pub progress: Progress,
    pub failures: BTreeMap<FailureCause, usize>,
    pub compile_seconds: Vec<f64>,
    pub observe: &'a mut dyn FnMut(Event),
}

impl Lab<'_> {
    /// The next answer to any job, with its ticket.
    pub fn next_answer(&mut self) -> Result<(usize, Answer), Halt> {
        self.fleet.next(&mut |notice| {
            notice.into_iter().for_each(|own| (self.observe)(Event::Notice(own)));
            self.limit.check()?;
            Ok(self.journal.write_if_older(2 * WRITE_AFTER)?)
        })
    }

    /// Has one worker do one job. Answers to jobs that were given up are passed over.
    pub fn ask(
        &mut self,
        selection: Rc<Selection>,
        request: Option<Request>,
        timeout: Duration,
    ) -> Result<Answer, Halt> {
        let wanted = self.fleet.submit(selection, request, timeout);
        loop {
            match self.next_answer()? {
                (ticket, answer) if ticket == wanted => return Ok(answer),
                _ => {}
            }
        }
    }

    /// Counts a failure. The first of each cause is shown, for it is likely a fault in the compiler.
    pub fn count(&mut self, layer: &str, Failure { cause, message }: &Failure) {
        let count = self.failures.entry(*cause).or_default();
        *count += 1;
        if *count == 1 {
            self.notice(format!("{layer}: a candidate failed ({cause}): {message}"));
        }
    }

    pub fn notice(&mut self, sentence: String) {
        (self.observe)(Event::Notice(sentence));
    }

    pub fn report_progress(&mut self) {
        (self.observe)(Event::Progress(self.progress.clone()));
    }
}
