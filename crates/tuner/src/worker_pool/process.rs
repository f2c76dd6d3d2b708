//! One worker's process, as the tuner sees it. Nothing here waits for an answer.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::thread;
use std::time::Duration;

use tunesmith_runtime::os;

use crate::protocol::{Failure, WorkerRequest};
use crate::{FailureCause, protocol};

pub const GREETING_TIMEOUT: Duration = Duration::from_secs(60);
/// How long to wait for the last line of standard error from a process that has ended.
const STDERR_TIMEOUT: Duration = Duration::from_millis(100);

/// Dropping it ends the process.
pub struct Process {
    /// `None` for a worker that is a thread of this process. It ends with its input, and cannot be
    /// stopped before.
    child: Option<Child>,
    input: Box<dyn Write + Send>,
    lines: Receiver<String>,
    /// The last line of its standard error, which is where `ssh` says why it failed.
    last_error_line: Receiver<String>,
    timeout: Duration,
    waited: Duration,
}

impl Process {
    /// Starts the process. The calling thread is unparked whenever the process writes a line or
    /// ends. The first line is the greeting.
    pub fn spawn(words: &[OsString]) -> io::Result<Self> {
        let (program, arguments) =
            words.split_first().ok_or_else(|| io::Error::other("it is empty"))?;
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // The terminal's Ctrl-C would look like a candidate's crash.
        let mut child = os::spawn_worker(&mut command)?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((input, output), errors) = pipes.expect("all three are pipes");
        Self::listen(Some(child), Box::new(input), output, errors)
    }

    /// Like [`Self::spawn`], for a GPU that no other process can use.
    pub fn in_thread() -> io::Result<Self> {
        let ((requests, input), (output, replies)) = (io::pipe()?, io::pipe()?);
        let (errors, mut last_words) = io::pipe()?;
        thread::Builder::new().spawn(move || {
            let error = crate::serve(BufReader::new(requests), replies).err()?;
            writeln!(last_words, "{error}").ok()
        })?;
        Self::listen(None, Box::new(input), output, errors)
    }

    fn listen(
        child: Option<Child>,
        input: Box<dyn Write + Send>,
        output: impl Read + Send + 'static,
        errors: impl Read + Send + 'static,
    ) -> io::Result<Self> {
        let ((line_sender, lines), (error_sender, last_error_line)) =
            (mpsc::channel(), mpsc::channel());
        let process = Self {
            child,
            input,
            lines,
            last_error_line,
            timeout: GREETING_TIMEOUT,
            waited: Duration::ZERO,
        };
        let caller = thread::current();
        thread::Builder::new().spawn(move || {
            let mut lines = BufReader::new(output).lines().map_while(Result::ok);
            let _ = lines.try_for_each(|line| line_sender.send(line).map(|()| caller.unpark()));
            drop(line_sender);
            caller.unpark();
        })?;
        thread::Builder::new().spawn(move || {
            let lines = BufReader::new(errors).split(b'\n').map_while(Result::ok);
            let last = lines.filter(|line| !line.trim_ascii().is_empty()).last()?;
            error_sender.send(String::from_utf8_lossy(last.trim_ascii()).into_owned()).ok()
        })?;
        Ok(process)
    }

    pub fn send(&mut self, request: &WorkerRequest, timeout: Duration) {
        // If the worker has gone, the end of its output says so.
        let _ = protocol::send(&mut self.input, request);
        (self.timeout, self.waited) = (timeout, Duration::ZERO);
    }

    /// The worker's next line, or why none will come, or `None` while it is still awaited. `waited`
    /// is the time since the last poll.
    pub fn poll(&mut self, waited: Duration) -> Option<Result<String, Failure>> {
        self.waited += waited;
        match self.lines.try_recv() {
            Ok(line) => Some(Ok(line)),
            Err(TryRecvError::Empty) => (self.waited > self.timeout).then(|| {
                let message = format!("the worker gave no answer in {:.1?}", self.timeout);
                Err(Failure::new(FailureCause::Timeout, message))
            }),
            Err(TryRecvError::Disconnected) => {
                let words = self.last_error_line.recv_timeout(STDERR_TIMEOUT);
                let words = words.map_or(String::new(), |words| format!(": {words}"));
                let message = format!("the worker ended ({}){words}", self.end());
                Some(Err(Failure::new(FailureCause::Crash, message)))
            }
        }
    }

    /// Ends the process, and says how it ended.
    fn end(&mut self) -> String {
        let Some(child) = &mut self.child else { return "in this process".into() };
        // It fails only if the process has ended already.
        let _ = child.kill();
        child.wait().map_or_else(|error| error.to_string(), |status| status.to_string())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}
