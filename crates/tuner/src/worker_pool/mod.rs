//! The tuner's workers, all on one kind of device, and the queue of jobs for them.

mod process;
mod supervisor;

use std::collections::VecDeque;
use std::ffi::OsString;
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use tunesmith_compile::{Error, GpuRequest};
use tunesmith_runtime::Host;

use self::supervisor::{Job, Supervisor, WorkerEvent};
pub use self::supervisor::{SETUP_TIMEOUT, Selection};
use crate::deadline::Halt;
use crate::protocol::{Failure, Reply, WorkerRequest};

const POLL: Duration = Duration::from_millis(20);
/// Tuning fails once no worker has started for this long.
const LONGEST_OUTAGE: Duration = Duration::from_secs(300);

/// Called repeatedly while waiting, with any notice for the user. An error from it ends the wait.
type WhileWaiting<'a> = &'a mut dyn FnMut(Option<String>) -> Result<(), Halt>;

/// A reply, or why the job's task cannot be prepared.
pub type Answer = Result<Reply, Failure>;

pub struct WorkerPool {
    supervisors: Vec<Supervisor>,
    /// The device of the first worker in the list that starts.
    pub host: Option<Host>,
    queue: VecDeque<Job>,
    events: VecDeque<WorkerEvent>,
    tickets: usize,
}

/// Sleeps until a worker writes a line or `POLL` has passed, and returns the time slept. That is
/// capped, so that time for which this process was suspended does not count toward a timeout.
fn wait() -> Duration {
    let start = Instant::now();
    thread::park_timeout(POLL);
    start.elapsed().min(2 * POLL)
}

impl WorkerPool {
    pub fn new(commands: &[Vec<OsString>], gpu: Option<GpuRequest>) -> Self {
        let (host, queue, events, tickets) = Default::default();
        Self {
            supervisors: commands
                .iter()
                .map(|command| Supervisor::new(command.clone(), gpu.clone()))
                .collect(),
            host,
            queue,
            events,
            tickets,
        }
    }

    /// Starts all workers, and waits until one is ready.
    pub fn start(&mut self, while_waiting: WhileWaiting) -> Result<(), Halt> {
        self.events.extend(self.supervisors.iter_mut().filter_map(Supervisor::start_if_down));
        for supervisor in &mut self.supervisors {
            while supervisor.fault.is_none() {
                while_waiting(None)?;
                self.events.extend(supervisor.poll(wait(), &mut self.host));
                if supervisor.is_idle() {
                    return Ok(());
                }
            }
        }
        Err(self.no_worker_error().into())
    }

    /// Ends all workers. No job may follow.
    pub fn shut_down(&mut self) {
        self.supervisors.clear();
    }

    fn no_worker_error(&self) -> Error {
        let faults: Vec<_> =
            self.supervisors.iter().filter_map(|supervisor| supervisor.fault.clone()).collect();
        if faults.is_empty() {
            Error::refused("no worker is given")
        } else {
            Error::failed(faults.join("\n"))
        }
    }

    /// How many jobs to keep in flight: one for each usable worker, and at least one.
    pub fn width(&self) -> usize {
        self.supervisors.iter().filter(|supervisor| supervisor.fault.is_none()).count().max(1)
    }

    /// Queues a job, and returns the ticket that will come with its answer.
    pub fn submit(
        &mut self,
        selection: Rc<Selection>,
        request: Option<WorkerRequest>,
        timeout: Duration,
    ) -> usize {
        self.tickets += 1;
        self.queue.push_back(Job {
            ticket: self.tickets,
            selection,
            request,
            timeout,
            is_retry: false,
        });
        self.tickets
    }

    /// Waits for the next answer to any job, and returns it with its ticket. A job must be in
    /// flight.
    pub fn next(&mut self, while_waiting: WhileWaiting) -> Result<(usize, Answer), Halt> {
        let (mut waited, mut last_sign_of_life) = (Duration::ZERO, Instant::now());
        loop {
            while_waiting(None)?;
            self.events.extend(
                self.supervisors
                    .iter_mut()
                    .filter_map(|supervisor| supervisor.poll(waited, &mut self.host)),
            );
            let answer = self.handle_events(while_waiting)?;
            self.dispatch();
            if let Some(answer) = answer {
                return Ok(answer);
            }
            if self.supervisors.iter().any(|supervisor| supervisor.fault.is_none()) {
                last_sign_of_life = Instant::now();
            } else if last_sign_of_life.elapsed() > LONGEST_OUTAGE
                || self.supervisors.iter().all(Supervisor::is_rejected)
            {
                return Err(self.no_worker_error().into());
            }
            waited = wait();
        }
    }

    /// Handles queued events, up to the first that answers a job.
    fn handle_events(
        &mut self,
        while_waiting: WhileWaiting,
    ) -> Result<Option<(usize, Answer)>, Halt> {
        while let Some(event) = self.events.pop_front() {
            let (job, answer) = match event {
                WorkerEvent::Replied(job, reply) => (job, Ok(reply)),
                WorkerEvent::SetupFailed(job, why) => (job, Err(why)),
                // Retry once, unless the candidate may have killed the only worker. With several
                // machines, the fault is more likely the machine's than the candidate's.
                WorkerEvent::Lost { job, was_asked, .. }
                    if !job.is_retry && (!was_asked || self.supervisors.len() > 1) =>
                {
                    self.queue.push_front(Job { is_retry: true, ..job });
                    continue;
                }
                WorkerEvent::Lost { job, why, was_asked: true } => (job, Ok(Reply::Failed(why))),
                WorkerEvent::Lost { job, why, .. } => (job, Err(why)),
                WorkerEvent::Unusable(notice) => {
                    while_waiting(Some(notice))?;
                    continue;
                }
            };
            return Ok(Some((job.ticket, answer)));
        }
        Ok(None)
    }

    /// Gives queued jobs to idle workers, preferring one that has already selected the job's task.
    fn dispatch(&mut self) {
        if !self.queue.is_empty() {
            self.events.extend(self.supervisors.iter_mut().filter_map(Supervisor::start_if_down));
        }
        while let Some(job) = self.queue.front()
            && let Some(supervisor) = self
                .supervisors
                .iter_mut()
                .filter(|supervisor| supervisor.is_idle())
                .min_by_key(|supervisor| !supervisor.has_selected(job))
        {
            supervisor.assign(self.queue.pop_front().expect("it has a front"));
        }
    }
}
