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
pub use self::supervisor::{SETUP_PATIENCE, Selection};
use crate::deadline::Halt;
use crate::protocol::{Failure, Reply, Request};

const POLL: Duration = Duration::from_millis(20);
/// Tuning fails once no worker has started for this long.
const LONGEST_OUTAGE: Duration = Duration::from_secs(300);

/// Called while waiting, with any sentences for the user. Its error ends the wait.
type Meanwhile<'a> = &'a mut dyn FnMut(Option<String>) -> Result<(), Halt>;

/// A reply, or why the job's task cannot be prepared.
pub type Answer = Result<Reply, Failure>;

pub struct WorkerPool {
    supervisors: Vec<Supervisor>,
    /// That of the first worker in the list that starts.
    pub host: Option<Host>,
    queue: VecDeque<Job>,
    news: VecDeque<WorkerEvent>,
    tickets: usize,
}

/// Sleeps until there is news. The cap forgives the time that this process spent suspended.
fn wait() -> Duration {
    let start = Instant::now();
    thread::park_timeout(POLL);
    start.elapsed().min(2 * POLL)
}

impl WorkerPool {
    pub fn new(commands: &[Vec<OsString>], gpu: Option<GpuRequest>) -> Self {
        let (host, queue, news, tickets) = Default::default();
        Self {
            supervisors: commands
                .iter()
                .map(|command| Supervisor::new(command.clone(), gpu.clone()))
                .collect(),
            host,
            queue,
            news,
            tickets,
        }
    }

    /// Starts all workers, and waits for one.
    pub fn start(&mut self, meanwhile: Meanwhile) -> Result<(), Halt> {
        self.news.extend(self.supervisors.iter_mut().filter_map(Supervisor::revive));
        for supervisor in &mut self.supervisors {
            while supervisor.fault.is_none() {
                meanwhile(None)?;
                self.news.extend(supervisor.poll(wait(), &mut self.host));
                if supervisor.is_idle() {
                    return Ok(());
                }
            }
        }
        Err(self.outage().into())
    }

    fn outage(&self) -> Error {
        let faults: Vec<_> =
            self.supervisors.iter().filter_map(|supervisor| supervisor.fault.clone()).collect();
        if faults.is_empty() {
            Error::refused("no worker is given")
        } else {
            Error::failed(faults.join("\n"))
        }
    }

    /// How many jobs are worth having under way.
    pub fn width(&self) -> usize {
        self.supervisors.iter().filter(|supervisor| supervisor.fault.is_none()).count().max(1)
    }

    /// Gives the job's ticket.
    pub fn submit(
        &mut self,
        selection: Rc<Selection>,
        request: Option<Request>,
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

    /// The next answer to any job, with its ticket. One must be under way.
    pub fn next(&mut self, meanwhile: Meanwhile) -> Result<(usize, Answer), Halt> {
        let (mut waited, mut last_sign_of_life) = (Duration::ZERO, Instant::now());
        loop {
            meanwhile(None)?;
            self.news.extend(
                self.supervisors.iter_mut().filter_map(|own| own.poll(waited, &mut self.host)),
            );
            let answer = self.digest(meanwhile)?;
            self.deal();
            if let Some(answer) = answer {
                return Ok(answer);
            }
            if self.supervisors.iter().any(|supervisor| supervisor.fault.is_none()) {
                last_sign_of_life = Instant::now();
            } else if last_sign_of_life.elapsed() > LONGEST_OUTAGE
                || self.supervisors.iter().all(Supervisor::is_dismissed)
            {
                return Err(self.outage().into());
            }
            waited = wait();
        }
    }

    /// Goes through the news, up to the first answer.
    fn digest(&mut self, meanwhile: Meanwhile) -> Result<Option<(usize, Answer)>, Halt> {
        while let Some(news) = self.news.pop_front() {
            let (job, answer) = match news {
                WorkerEvent::Replied(job, reply) => (job, Ok(reply)),
                WorkerEvent::Unfit(job, why) => (job, Err(why)),
                // Among several machines, a loss is more likely the machine's fault than the candidate's.
                WorkerEvent::Lost { job, was_asked, .. }
                    if !job.is_retry && (!was_asked || self.supervisors.len() > 1) =>
                {
                    self.queue.push_front(Job { is_retry: true, ..job });
                    continue;
                }
                WorkerEvent::Lost { job, why, was_asked: true } => (job, Ok(Reply::Failed(why))),
                WorkerEvent::Lost { job, why, .. } => (job, Err(why)),
                WorkerEvent::Unusable(sentence) => {
                    meanwhile(Some(sentence))?;
                    continue;
                }
            };
            return Ok(Some((job.ticket, answer)));
        }
        Ok(None)
    }

    /// A job goes to a worker that has its task ready, if one is idle, and else to the first that is.
    fn deal(&mut self) {
        if !self.queue.is_empty() {
            self.news.extend(self.supervisors.iter_mut().filter_map(Supervisor::revive));
        }
        while let Some(job) = self.queue.front()
            && let Some(supervisor) = self
                .supervisors
                .iter_mut()
                .filter(|own| own.is_idle())
                .min_by_key(|own| !own.has_selected(job))
        {
            supervisor.assign(self.queue.pop_front().expect("it has a front"));
        }
    }
}
