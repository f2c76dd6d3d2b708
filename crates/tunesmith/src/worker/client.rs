//! The tuner's end of the worker: starting it, asking it, and replacing it when it dies or hangs.

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use tunesmith_runtime::os;

use super::protocol::{self, Failure, Greeting, RELEASE, Reply, Request};
use crate::{Error, FailureCause};

const POLL: Duration = Duration::from_millis(20);

const GREETING_TIMEOUT: Duration = Duration::from_secs(30);

/// Called while waiting for the worker; its error ends the wait, and the worker.
type Meanwhile<'a> = &'a mut dyn FnMut() -> Result<(), Halt>;

/// Why tuning cannot go on.
pub enum Halt {
    /// The time is up, or the stop flag is set.
    Limit,
    Error(Error),
}

impl<E: Into<Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

pub struct Client {
    executable: PathBuf,
    arguments: Vec<OsString>,
    /// The device that the records will be filed under.
    device: String,
    process: Option<Process>,
}

impl Client {
    pub fn new(executable: &Path, arguments: &[OsString], device: String) -> Self {
        Self {
            executable: executable.to_owned(),
            arguments: arguments.to_vec(),
            device,
            process: None,
        }
    }

    /// Whether the next request goes to the process that answered the last.
    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    /// A worker that dies, hangs or talks nonsense is ended, and that is a [`Reply::Failed`].
    pub fn ask(
        &mut self,
        request: &Request,
        timeout: Duration,
        meanwhile: Meanwhile,
    ) -> Result<Reply, Halt> {
        meanwhile()?;
        let mut process = match self.process.take() {
            Some(process) => process,
            None => self.start(meanwhile)?,
        };
        // If the worker has gone, the end of its output says so.
        let _ = protocol::send(&mut process.input, request);
        let reply = process.receive(timeout, meanwhile)?.and_then(|line| {
            serde_json::from_str(&line).map_err(|error| {
                Failure::new(FailureCause::Crash, format!("the worker's reply is garbled: {error}"))
            })
        });
        self.process = reply.is_ok().then_some(process);
        Ok(reply.unwrap_or_else(Reply::Failed))
    }

    fn start(&self, meanwhile: Meanwhile) -> Result<Process, Halt> {
        let unusable = |why: String| {
            Error::failed(format!("cannot use `{} worker`: {why}", self.executable.display()))
        };
        let mut process = Process::spawn(&self.executable, &self.arguments)
            .map_err(|e| unusable(e.to_string()))?;
        let line =
            process.receive(GREETING_TIMEOUT, meanwhile)?.map_err(|e| unusable(e.message))?;
        let Greeting { tunesmith, device } = serde_json::from_str(&line)
            .map_err(|_| unusable("it does not greet like a Tunesmith worker".to_owned()))?;
        if (tunesmith.as_str(), &device) != (RELEASE, &self.device) {
            let wanted = format!("release {RELEASE} on {}", self.device);
            return Err(
                unusable(format!("it is release {tunesmith} on {device}, not {wanted}")).into()
            );
        }
        Ok(process)
    }
}

struct Process {
    child: Child,
    input: ChildStdin,
    lines: Receiver<String>,
}

impl Process {
    fn spawn(executable: &Path, arguments: &[OsString]) -> std::io::Result<Self> {
        let mut command = Command::new(executable);
        command.args(arguments).arg("worker");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        // The terminal's Ctrl-C would look like a candidate's crash.
        let mut child = os::shield_from_ctrl_c(&mut command).spawn()?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).expect("both are pipes");
        let (sender, lines) = mpsc::channel();
        let process = Self { child, input, lines };
        thread::Builder::new().spawn(move || {
            BufReader::new(output)
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        })?;
        Ok(process)
    }

    fn receive(
        &mut self,
        timeout: Duration,
        meanwhile: Meanwhile,
    ) -> Result<Result<String, Failure>, Halt> {
        // Counting polls, not the clock, forgives the time that this process spent suspended.
        for _ in 0..=timeout.as_millis() / POLL.as_millis() {
            match self.lines.recv_timeout(POLL) {
                Ok(line) => return Ok(Ok(line)),
                Err(RecvTimeoutError::Timeout) => meanwhile()?,
                Err(RecvTimeoutError::Disconnected) => {
                    meanwhile()?;
                    let _ = self.child.kill();
                    let status =
                        self.child.wait().map_or_else(|e| e.to_string(), |s| s.to_string());
                    let message = format!("the worker ended ({status})");
                    return Ok(Err(Failure::new(FailureCause::Crash, message)));
                }
            }
        }
        let message = format!("the worker gave no answer in {timeout:.1?}");
        Ok(Err(Failure::new(FailureCause::Timeout, message)))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if it has ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
