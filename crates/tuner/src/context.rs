//! What every task's tuning shares: the workers, the database, the limits and the tally.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tunesmith_compile::{Records, Result};
use tunesmith_cost::Hierarchy;
use tunesmith_store::{Database, Key, TaskText, Trial};

use crate::deadline::{Deadline, Halt};
use crate::protocol::{Failure, Request};
use crate::worker_pool::{Answer, Selection, WorkerPool};
use crate::{Event, FailureCause, Progress};

/// Trials are written in batches, between two of them once the oldest has waited this long. At
/// twice this they are written at once, even if that disturbs a measurement.
const WRITE_AFTER: Duration = Duration::from_millis(400);

/// The database, and one task's trials on their way to it.
pub struct TrialWriter {
    pub database: Option<Database>,
    pending: Option<Batch>,
}

struct Batch {
    key: Key,
    text: TaskText,
    trials: Vec<Trial>,
    since: Instant,
}

impl TrialWriter {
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

pub struct Context<'a> {
    pub workers: WorkerPool,
    /// Where other tasks' and devices' winners are looked for, if they are wanted.
    pub transfer: Option<Records>,
    /// Measured when a cost model first needs it.
    pub hierarchy: Option<Hierarchy>,
    pub writer: TrialWriter,
    pub limit: Deadline<'a>,
    pub progress: Progress,
    pub failures: BTreeMap<FailureCause, usize>,
    pub compile_seconds: Vec<f64>,
    pub observe: &'a mut dyn FnMut(Event),
}

impl Context<'_> {
    /// The next answer to any job, with its ticket.
    pub fn next_answer(&mut self) -> Result<(usize, Answer), Halt> {
        self.workers.next(&mut |notice| {
            notice.into_iter().for_each(|own| (self.observe)(Event::Notice(own)));
            self.limit.check()?;
            Ok(self.writer.write_if_older(2 * WRITE_AFTER)?)
        })
    }

    /// Has one worker do one job. Answers to jobs that were given up are passed over.
    pub fn ask(
        &mut self,
        selection: Rc<Selection>,
        request: Option<Request>,
        timeout: Duration,
    ) -> Result<Answer, Halt> {
        let wanted = self.workers.submit(selection, request, timeout);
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
