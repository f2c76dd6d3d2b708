//! One place where candidates are measured: its worker is started, checked, and replaced when it
//! dies or hangs.

use std::ffi::OsString;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tunesmith_compile::GpuRequest;
use tunesmith_runtime::Host;

use super::process::{GREETING_TIMEOUT, Process};
use crate::FailureCause;
use crate::protocol::{Failure, Greeting, HostDescription, RELEASE, Reply, Request, Subject};

/// For preparing a task and for checking it, which the reference's time says little about.
pub const SETUP_PATIENCE: Duration = Duration::from_secs(600);
/// A worker that does not start is tried again after this long, as its machine may be rebooting.
const PAUSE: Duration = Duration::from_secs(2);

/// A task, and the schedule that others are timed against.
#[derive(PartialEq, Eq)]
pub struct Selection {
    pub subject: Subject,
    pub reference: String,
}

pub struct Job {
    pub ticket: usize,
    pub selection: Rc<Selection>,
    /// With none, the reply is the reference's time.
    pub request: Option<Request>,
    pub timeout: Duration,
    pub is_retry: bool,
}

pub enum WorkerEvent {
    Replied(Job, Reply),
    /// The task cannot be prepared.
    Unfit(Job, Failure),
    /// The worker died, hung or talked nonsense, before the request itself or after it.
    Lost {
        job: Job,
        why: Failure,
        was_asked: bool,
    },
    /// The worker does not start, and will be tried again; or it is of no use.
    Unusable(String),
}

enum State {
    Down {
        until: Instant,
    },
    Starting(Process),
    /// It has been asked for a GPU.
    Opening(Process),
    Idle(Process),
    Selecting(Process, Job),
    Asked(Process, Job),
    Dismissed,
}

pub struct Supervisor {
    command: Vec<OsString>,
    gpu: Option<GpuRequest>,
    state: State,
    selected: Option<Rc<Selection>>,
    /// Why it last failed to start, unless it has started since.
    pub fault: Option<String>,
}

impl Supervisor {
    pub fn new(command: Vec<OsString>, gpu: Option<GpuRequest>) -> Self {
        Self {
            command,
            gpu,
            state: State::Down { until: Instant::now() },
            selected: None,
            fault: None,
        }
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.state, State::Idle(_))
    }

    pub fn is_dismissed(&self) -> bool {
        matches!(self.state, State::Dismissed)
    }

    pub fn has_selected(&self, job: &Job) -> bool {
        job.request.is_some() && self.selected.as_ref() == Some(&job.selection)
    }

    /// Starts a worker, if it has none and its pause is over.
    pub fn revive(&mut self) -> Option<WorkerEvent> {
        matches!(self.state, State::Down { until } if until <= Instant::now()).then_some(())?;
        match Process::spawn(&self.command) {
            Ok(process) => self.state = State::Starting(process),
            Err(error) => return self.fail(error.to_string(), false),
        }
        None
    }

    /// It must be idle.
    pub fn assign(&mut self, job: Job) {
        let State::Idle(mut process) = std::mem::replace(&mut self.state, State::Dismissed) else {
            unreachable!("only an idle supervisor gets a job")
        };
        self.state = match job.request.as_ref().filter(|_| self.has_selected(&job)) {
            Some(request) => {
                process.send(request, job.timeout);
                State::Asked(process, job)
            }
            None => {
                let Selection { subject, reference } = &*job.selection;
                let request = Request::Select {
                    subject: subject.clone().into(),
                    reference: reference.clone(),
                };
                process.send(
                    &request,
                    if job.request.is_some() { SETUP_PATIENCE } else { job.timeout },
                );
                self.selected = None;
                State::Selecting(process, job)
            }
        };
    }

    /// The first worker to greet settles `host`, and all others must be the same device.
    pub fn poll(&mut self, waited: Duration, host: &mut Option<Host>) -> Option<WorkerEvent> {
        let line = match &mut self.state {
            State::Starting(own)
            | State::Opening(own)
            | State::Selecting(own, _)
            | State::Asked(own, _) => own.poll(waited)?,
            _ => return None,
        };
        match std::mem::replace(&mut self.state, State::Down { until: Instant::now() }) {
            State::Starting(mut process) if self.gpu.is_some() => {
                match line.map(|line| check_greeting(&line, &mut None)) {
                    Ok(Ok(())) => {
                        self.gpu
                            .clone()
                            .map(Request::Open)
                            .inspect(|request| process.send(request, GREETING_TIMEOUT));
                        self.state = State::Opening(process);
                    }
                    Ok(Err(why)) => return self.fail(why, true),
                    Err(failure) => return self.fail(failure.message, false),
                }
            }
            State::Starting(process) | State::Opening(process) => {
                match line.map(|line| check_greeting(&line, host)) {
                    Ok(Ok(())) => {
                        (self.state, self.selected, self.fault) = (State::Idle(process), None, None)
                    }
                    Ok(Err(why)) => return self.fail(why, true),
                    Err(failure) => return self.fail(failure.message, false),
                }
            }
            State::Selecting(process, job) => {
                let reply = match parse(line) {
                    Ok(reply) => reply,
                    Err(why) => return Some(WorkerEvent::Lost { job, why, was_asked: false }),
                };
                self.state = State::Idle(process);
                let Reply::Selected { .. } = reply else {
                    return Some(WorkerEvent::Unfit(job, reply.into_failure()));
                };
                self.selected = Some(Rc::clone(&job.selection));
                if job.request.is_none() {
                    return Some(WorkerEvent::Replied(job, reply));
                }
                self.assign(job);
            }
            State::Asked(process, job) => {
                return Some(match parse(line) {
                    Ok(reply) => {
                        self.state = State::Idle(process);
                        WorkerEvent::Replied(job, reply)
                    }
                    Err(why) => WorkerEvent::Lost { job, why, was_asked: true },
                });
            }
            _ => unreachable!("only these have a line"),
        }
        None
    }

    /// One outage makes news once.
    fn fail(&mut self, why: String, is_for_good: bool) -> Option<WorkerEvent> {
        self.state = if is_for_good {
            State::Dismissed
        } else {
            State::Down { until: Instant::now() + PAUSE }
        };
        let words: Vec<_> = self.command.iter().map(|word| word.to_string_lossy()).collect();
        let sentence = format!("cannot use the worker `{}`: {why}", words.join(" "));
        let is_new = self.fault.replace(sentence.clone()).is_none();
        (is_new || is_for_good).then_some(WorkerEvent::Unusable(sentence))
    }
}

fn parse(line: Result<String, Failure>) -> Result<Reply, Failure> {
    serde_json::from_str(&line?).map_err(|error| {
        Failure::new(FailureCause::Crash, format!("the worker's reply is garbled: {error}"))
    })
}

fn check_greeting(line: &str, host: &mut Option<Host>) -> Result<(), String> {
    let stranger = || {
        format!(
            "it greets with `{}`, unlike a Tunesmith worker",
            String::from_iter(line.chars().take(60))
        )
    };
    if let Ok(Reply::Failed(failure)) = serde_json::from_str(line) {
        return Err(failure.message);
    }
    let Greeting { tunesmith, device, machine } =
        serde_json::from_str(line).map_err(|_| stranger())?;
    if tunesmith != RELEASE {
        return Err(format!("it is release {tunesmith} on {device}, not release {RELEASE}"));
    }
    let own: Host =
        serde_json::from_value::<HostDescription>(machine).map_err(|_| stranger())?.into();
    let device = own.device_id();
    match host.get_or_insert(own).device_id() {
        wanted if wanted != device => Err(format!(
            "it is on {device}, and its times would not compare with those of {wanted}"
        )),
        _ => Ok(()),
    }
}
