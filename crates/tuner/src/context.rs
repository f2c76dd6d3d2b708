//! The state that all tasks share during tuning: the workers, the database, the deadline and the
//! running totals.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tunesmith_compile::{Options, Records, Result};
use tunesmith_cost::Hierarchy;
use tunesmith_store::{Database, Key, TaskText, Trial};

use crate::deadline::{Deadline, Halt};
use crate::protocol::{Failure, WorkerRequest};
use crate::worker_pool::{Answer, Answered, Selection, WorkerPool};
use crate::{Event, FailureCause, Progress, TuneOptions};

/// Trials are written in batches, between two measurements, once the oldest has waited this long.
/// After twice as long they are written at once, even if that disturbs a measurement.
const WRITE_AFTER: Duration = Duration::from_millis(400);

/// Buffers one task's trials, and writes them to the database in batches.
pub struct TrialWriter {
    pub database: Option<Database>,
    pending: Option<PendingTrials>,
}

struct PendingTrials {
    key: Key,
    text: TaskText,
    trials: Vec<Trial>,
    since: Instant,
}

impl TrialWriter {
    fn new(database: Option<Database>) -> Self {
        Self { database, pending: None }
    }

    pub fn add(&mut self, key: &Key, text: &TaskText, trial: Trial) -> Result<()> {
        if self.pending.as_ref().is_some_and(|batch| batch.key != *key) {
            self.write()?;
        }
        let new = || PendingTrials {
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
    /// The answers that came while another was awaited.
    inbox: VecDeque<Answered>,
    /// The records of other tasks and devices to learn from, or `None` if transfer is off.
    pub transfer: Option<Records>,
    /// The costs of the workers' caches, measured when a cost model first needs them.
    pub hierarchy: Option<Hierarchy>,
    pub writer: TrialWriter,
    pub deadline: Deadline<'a>,
    pub progress: Progress,
    pub failures: BTreeMap<FailureCause, usize>,
    pub compile_seconds: Vec<f64>,
    pub observe: &'a mut dyn FnMut(Event),
}

impl<'a> Context<'a> {
    pub fn new(
        workers: WorkerPool,
        options: &Options,
        tuning: &TuneOptions,
        deadline: Deadline<'a>,
        observe: &'a mut dyn FnMut(Event),
    ) -> Result<Self> {
        let database = options.database.as_deref().map(Database::open_for_writing).transpose()?;
        Ok(Self {
            workers,
            inbox: VecDeque::new(),
            transfer: tuning.transfer.then(|| Records::open(options)).transpose()?,
            hierarchy: None,
            writer: TrialWriter::new(database),
            deadline,
            progress: Progress {
                trials: 0,
                layer: String::new(),
                before: Duration::ZERO,
                best: Duration::ZERO,
            },
            failures: FailureCause::ALL.map(|cause| (cause, 0)).into(),
            compile_seconds: Vec::new(),
            observe,
        })
    }

    /// Waits for the next answer to any job.
    pub fn next_answer(&mut self) -> Result<Answered, Halt> {
        self.inbox.pop_front().map_or_else(|| self.wait_for_answer(), Ok)
    }

    fn wait_for_answer(&mut self) -> Result<Answered, Halt> {
        self.workers.next(&mut |notice| {
            notice.into_iter().for_each(|notice| (self.observe)(Event::Notice(notice)));
            self.deadline.check()?;
            Ok(self.writer.write_if_older(2 * WRITE_AFTER)?)
        })
    }

    /// Submits one job and waits for its answer.
    pub fn ask(
        &mut self,
        selection: Arc<Selection>,
        request: Option<WorkerRequest>,
        timeout: Duration,
    ) -> Result<Answer, Halt> {
        let wanted = self.workers.submit(selection, request, timeout);
        loop {
            match self.wait_for_answer()? {
                Answered { ticket, answer, .. } if ticket == wanted => return Ok(answer),
                other => self.inbox.push_back(other),
            }
        }
    }

    /// Counts a failure. The first of each cause is shown, since it is likely a bug in the
    /// compiler.
    pub fn count_failure(&mut self, layer: &str, Failure { cause, message }: &Failure) {
        let count = self.failures.entry(*cause).or_default();
        *count += 1;
        if *count == 1 {
            self.notice(format!("{layer}: a candidate failed ({cause}): {message}"));
        }
    }

    pub fn notice(&mut self, notice: String) {
        (self.observe)(Event::Notice(notice));
    }

    pub fn report_progress(&mut self) {
        (self.observe)(Event::Progress(self.progress.clone()));
    }
}
