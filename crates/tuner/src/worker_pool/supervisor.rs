//! Supervises one worker: starts it, checks its greeting, and restarts it when it dies or hangs.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tunesmith_compile::GpuRequest;
use tunesmith_runtime::{Host, gpu};

use super::process::{GREETING_TIMEOUT, Process};
use crate::FailureCause;
use crate::protocol::{Failure, Greeting, HostDescription, RELEASE, Reply, Subject, WorkerRequest};

/// The timeout for preparing a task and for checking it, which the reference's time says little
/// about.
pub const SETUP_TIMEOUT: Duration = Duration::from_secs(600);
/// A worker that does not start is tried again after this long, as its machine may be rebooting.
const RESTART_DELAY: Duration = Duration::from_secs(2);

/// A task, and the schedule that others are timed against.
#[derive(PartialEq, Eq)]
pub struct Selection {
    pub subject: Subject,
    pub reference: String,
}

pub struct Job {
    pub ticket: usize,
    pub selection: Arc<Selection>,
    /// If this is `None`, the job only selects its task, and the reply is the reference's time.
    pub request: Option<WorkerRequest>,
    pub timeout: Duration,
    pub is_retry: bool,
    /// When a worker took it.
    pub started: Instant,
}

pub enum WorkerEvent {
    Replied(Job, Reply),
    /// The task cannot be prepared.
    SetupFailed(Job, Failure),
    /// The worker died, hung or sent a garbled reply. `was_asked` is false if that happened while
    /// it selected the task, before it got the job's request.
    Lost {
        job: Job,
        why: Failure,
        was_asked: bool,
    },
    /// A notice that the worker did not start and will be retried, or that it can never be used.
    Unusable(String),
}

enum WorkerState {
    Down {
        until: Instant,
    },
    Starting(Process),
    /// The worker has been asked to open a GPU.
    Opening(Process),
    Idle(Process),
    Selecting(Process, Job),
    Requested(Process, Job),
    /// The worker can never be used: it is of another release, for example, or on another device.
    Rejected,
}

pub struct Supervisor {
    command: Vec<OsString>,
    gpu: Option<GpuRequest>,
    /// Whether this process has the GPU to itself, and whether the worker must therefore be a thread.
    holds_gpu: bool,
    is_thread: bool,
    state: WorkerState,
    selected: Option<Arc<Selection>>,
    /// Why the worker last failed to start, unless it has started since.
    pub fault: Option<String>,
}

impl Supervisor {
    pub fn new(command: Vec<OsString>, gpu: Option<GpuRequest>, holds_gpu: bool) -> Self {
        Self {
            command,
            gpu,
            holds_gpu,
            is_thread: false,
            state: WorkerState::Down { until: Instant::now() },
            selected: None,
            fault: None,
        }
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.state, WorkerState::Idle(_))
    }

    pub fn is_rejected(&self) -> bool {
        matches!(self.state, WorkerState::Rejected)
    }

    pub fn has_selected(&self, job: &Job) -> bool {
        job.request.is_some() && self.selected.as_ref() == Some(&job.selection)
    }

    /// Starts the worker if it is down and the delay after its last failure is over.
    pub fn start_if_down(&mut self) -> Option<WorkerEvent> {
        matches!(self.state, WorkerState::Down { until } if until <= Instant::now())
            .then_some(())?;
        match if self.is_thread { Process::in_thread() } else { Process::spawn(&self.command) } {
            Ok(process) => self.state = WorkerState::Starting(process),
            Err(error) => return self.fail(error.to_string(), false),
        }
        None
    }

    /// Gives the worker a job, selecting the job's task first if need be. The worker must be idle.
    pub fn assign(&mut self, job: Job) {
        let WorkerState::Idle(mut process) =
            std::mem::replace(&mut self.state, WorkerState::Rejected)
        else {
            unreachable!("only an idle supervisor gets a job")
        };
        self.state = match job.request.as_ref().filter(|_| self.has_selected(&job)) {
            Some(request) => {
                process.send(request, job.timeout);
                WorkerState::Requested(process, job)
            }
            None => {
                let Selection { subject, reference } = &*job.selection;
                let request = WorkerRequest::Select {
                    subject: subject.clone().into(),
                    reference: reference.clone(),
                };
                process.send(
                    &request,
                    if job.request.is_some() { SETUP_TIMEOUT } else { job.timeout },
                );
                self.selected = None;
                WorkerState::Selecting(process, job)
            }
        };
    }

    /// Handles the worker's next line, if it has come. The first worker to greet sets `host`, and
    /// all others must be on the same kind of device.
    pub fn poll(&mut self, waited: Duration, host: &mut Option<Host>) -> Option<WorkerEvent> {
        let line = match &mut self.state {
            WorkerState::Starting(process)
            | WorkerState::Opening(process)
            | WorkerState::Selecting(process, _)
            | WorkerState::Requested(process, _) => process.poll(waited)?,
            _ => return None,
        };
        match std::mem::replace(&mut self.state, WorkerState::Down { until: Instant::now() }) {
            WorkerState::Starting(mut process) if self.gpu.is_some() => {
                match line.map(|line| check_greeting(&line, &mut None)) {
                    Ok(Ok(())) => {
                        self.gpu
                            .clone()
                            .map(WorkerRequest::Open)
                            .inspect(|request| process.send(request, GREETING_TIMEOUT));
                        self.state = WorkerState::Opening(process);
                    }
                    Ok(Err(why)) => return self.fail(why, true),
                    Err(failure) => return self.fail(failure.message, false),
                }
            }
            WorkerState::Starting(process) | WorkerState::Opening(process) => {
                match line.map(|line| check_greeting(&line, host)) {
                    Ok(Ok(())) => {
                        (self.state, self.selected, self.fault) =
                            (WorkerState::Idle(process), None, None)
                    }
                    Ok(Err(why)) if self.holds_gpu && why == gpu::TAKEN => {
                        self.is_thread = true;
                        return self.start_if_down();
                    }
                    Ok(Err(why)) => return self.fail(why, true),
                    Err(failure) => return self.fail(failure.message, false),
                }
            }
            WorkerState::Selecting(process, job) => {
                let reply = match parse(line) {
                    Ok(reply) => reply,
                    Err(why) => return Some(WorkerEvent::Lost { job, why, was_asked: false }),
                };
                self.state = WorkerState::Idle(process);
                let Reply::Selected { .. } = reply else {
                    return Some(WorkerEvent::SetupFailed(job, reply.into_failure()));
                };
                self.selected = Some(Arc::clone(&job.selection));
                if job.request.is_none() {
                    return Some(WorkerEvent::Replied(job, reply));
                }
                self.assign(job);
            }
            WorkerState::Requested(process, job) => {
                return Some(match parse(line) {
                    Ok(reply) => {
                        self.state = WorkerState::Idle(process);
                        WorkerEvent::Replied(job, reply)
                    }
                    Err(why) => WorkerEvent::Lost { job, why, was_asked: true },
                });
            }
            _ => unreachable!("only these have a line"),
        }
        None
    }

    /// Notes a failure to start. Only the first in a row gives an event, or one that is permanent.
    fn fail(&mut self, why: String, is_permanent: bool) -> Option<WorkerEvent> {
        self.state = if is_permanent {
            WorkerState::Rejected
        } else {
            WorkerState::Down { until: Instant::now() + RESTART_DELAY }
        };
        let words: Vec<_> = self.command.iter().map(|word| word.to_string_lossy()).collect();
        let notice = format!("cannot use the worker `{}`: {why}", words.join(" "));
        let is_new = self.fault.replace(notice.clone()).is_none();
        (is_new || is_permanent).then_some(WorkerEvent::Unusable(notice))
    }
}

fn parse(line: Result<String, Failure>) -> Result<Reply, Failure> {
    serde_json::from_str(&line?).map_err(|error| {
        Failure::new(FailureCause::Crash, format!("the worker's reply is garbled: {error}"))
    })
}

fn check_greeting(line: &str, host: &mut Option<Host>) -> Result<(), String> {
    let not_a_worker = || {
        format!(
            "it greets with `{}`, unlike a Tunesmith worker",
            String::from_iter(line.chars().take(60))
        )
    };
    if let Ok(Reply::Failed(failure)) = serde_json::from_str(line) {
        return Err(failure.message);
    }
    let Greeting { tunesmith, device, machine } =
        serde_json::from_str(line).map_err(|_| not_a_worker())?;
    if tunesmith != RELEASE {
        return Err(format!("it is release {tunesmith} on {device}, not release {RELEASE}"));
    }
    let described: Host =
        serde_json::from_value::<HostDescription>(machine).map_err(|_| not_a_worker())?.into();
    let device = described.device_id();
    match host.get_or_insert(described).device_id() {
        wanted if wanted != device => Err(format!(
            "it is on {device}, and its times would not compare with those of {wanted}"
        )),
        _ => Ok(()),
    }
}
