//! The tuner's workers, all on one kind of device, and the queue of jobs for them.

mod dispatcher;
mod process;
mod supervisor;

use std::ffi::OsString;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tunesmith_compile::{Error, GpuRequest, stack};
use tunesmith_runtime::Host;

use self::dispatcher::{Dispatcher, News, Order};
use self::supervisor::{Job, Supervisor};
pub use self::supervisor::{SETUP_TIMEOUT, Selection};
use crate::deadline::Halt;
use crate::protocol::{Failure, Reply, WorkerRequest};

const POLL: Duration = Duration::from_millis(20);

/// Called repeatedly while waiting, with any notice for the user. An error from it ends the wait.
type WhileWaiting<'a> = &'a mut dyn FnMut(Option<String>) -> Result<(), Halt>;

/// A reply, or why the job's task cannot be prepared.
pub type Answer = Result<Reply, Failure>;

pub struct Answered {
    pub ticket: usize,
    pub answer: Answer,
    /// How long the job kept its worker.
    pub took: Duration,
}

/// Dropping it ends the workers.
pub struct WorkerPool {
    dispatcher: Option<(Sender<Order>, JoinHandle<()>)>,
    news: Receiver<News>,
    width: Arc<AtomicUsize>,
    /// The device of the first worker in the list that starts.
    pub host: Option<Host>,
    tickets: usize,
}

impl WorkerPool {
    /// Starts all workers. If this process `holds_gpu` so that no other can, a worker that finds it
    /// taken is replaced by a thread.
    pub fn new(
        commands: &[Vec<OsString>],
        gpu: Option<GpuRequest>,
        holds_gpu: bool,
    ) -> Result<Self, Error> {
        let supervisors =
            commands.iter().map(|it| Supervisor::new(it.clone(), gpu.clone(), holds_gpu));
        let ((sender, orders), (news, receiver)) = (mpsc::channel(), mpsc::channel());
        let (width, queue) = (Arc::default(), Default::default());
        let supervisors = supervisors.collect();
        let dispatcher = Dispatcher { supervisors, orders, news, width: Arc::clone(&width), queue };
        // It writes out tasks, whose expressions may be deep.
        let thread =
            thread::Builder::new().stack_size(stack::STACK_BYTES).spawn(|| dispatcher.run());
        let dispatcher = Some((sender, thread.map_err(Error::failed)?));
        Ok(Self { dispatcher, news: receiver, width, host: None, tickets: 0 })
    }

    /// Waits until one worker is ready.
    pub fn wait_for_one(&mut self, while_waiting: WhileWaiting) -> Result<(), Halt> {
        while self.host.is_none() {
            self.receive(while_waiting)?;
        }
        Ok(())
    }

    /// Ends all workers. No job may follow.
    pub fn shut_down(&mut self) {
        if let Some((orders, thread)) = self.dispatcher.take() {
            drop(orders);
            thread.thread().unpark();
            // If it has panicked, waiting for an answer has reported that.
            let _ = thread.join();
        }
    }

    /// The number of usable workers, or 1 if there is none.
    pub fn width(&self) -> usize {
        self.width.load(Ordering::Relaxed).max(1)
    }

    fn order(&self, order: Order) {
        if let Some((orders, thread)) = &self.dispatcher {
            // If the dispatcher has ended, its last news says why.
            let _ = orders.send(order);
            thread.thread().unpark();
        }
    }

    /// Queues a job, and returns the ticket that will come with its answer.
    pub fn submit(
        &mut self,
        selection: Arc<Selection>,
        request: Option<WorkerRequest>,
        timeout: Duration,
    ) -> usize {
        self.tickets += 1;
        let (ticket, started) = (self.tickets, Instant::now());
        self.order(Order::Run(Job {
            ticket,
            selection,
            request,
            timeout,
            is_retry: false,
            started,
        }));
        ticket
    }

    /// Drops the jobs that no worker has taken yet. They get no answer.
    pub fn cancel(&self) {
        self.order(Order::Cancel);
    }

    /// Waits for the next answer to any job. A job must be in flight.
    pub fn next(&mut self, while_waiting: WhileWaiting) -> Result<Answered, Halt> {
        loop {
            if let Some(answered) = self.receive(while_waiting)? {
                return Ok(answered);
            }
        }
    }

    /// Waits briefly for the dispatcher's next news, and returns it if it is an answer.
    fn receive(&mut self, while_waiting: WhileWaiting) -> Result<Option<Answered>, Halt> {
        while_waiting(None)?;
        match self.news.recv_timeout(POLL) {
            Ok(News::Answered(answered)) => return Ok(Some(answered)),
            Ok(News::Started(host)) => self.host = Some(host),
            Ok(News::Notice(notice)) => while_waiting(Some(notice))?,
            Ok(News::Failed(error)) => return Err(error.into()),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => {
                return Err(Error::failed("the workers have ended").into());
            }
        }
        Ok(None)
    }
}

impl Drop for WorkerPool {
    fn drop(&mut self) {
        self.shut_down();
    }
}
