//! The thread that owns the workers. It gives each its next job as soon as it is free, however busy
//! the tuner is.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use tunesmith_compile::Error;
use tunesmith_runtime::Host;

use super::supervisor::{Job, Supervisor, WorkerEvent};
use super::{Answered, POLL};
use crate::protocol::{Reply, WorkerRequest};

/// Tuning fails once no worker has started for this long.
const LONGEST_OUTAGE: Duration = Duration::from_secs(300);

pub enum Order {
    Run(Job),
    /// Drops the jobs that no worker has taken.
    Cancel,
}

pub enum News {
    /// The first worker is ready, on this device.
    Started(Host),
    Answered(Answered),
    Notice(String),
    /// No worker can be used, and the thread has ended.
    Failed(Error),
}

pub struct Dispatcher {
    pub supervisors: Vec<Supervisor>,
    pub orders: Receiver<Order>,
    pub news: Sender<News>,
    /// The number of usable workers.
    pub width: Arc<AtomicUsize>,
    pub queue: VecDeque<Job>,
}

/// Sleeps until a worker writes a line, an order comes or `POLL` has passed, and returns the time
/// slept. That is capped, so that time for which this process was suspended does not count toward a
/// timeout.
fn wait() -> Duration {
    let start = Instant::now();
    thread::park_timeout(POLL);
    start.elapsed().min(2 * POLL)
}

impl Dispatcher {
    /// Runs until the orders' sender is dropped. The workers then end.
    pub fn run(mut self) {
        let Some(mut host) = self.start().map(Some) else { return };
        let (mut waited, mut last_sign_of_life) = (Duration::ZERO, Instant::now());
        while self.take_orders() {
            let events = self.supervisors.iter_mut().filter_map(|it| it.poll(waited, &mut host));
            Vec::from_iter(events).into_iter().for_each(|event| self.handle(event));
            self.dispatch();
            if self.count_usable() > 0 || self.queue.is_empty() {
                last_sign_of_life = Instant::now();
            } else if last_sign_of_life.elapsed() > LONGEST_OUTAGE
                || self.supervisors.iter().all(Supervisor::is_rejected)
            {
                return self.give_up();
            }
            waited = wait();
        }
    }

    /// Starts all workers, and returns the device of the first in the list that starts.
    fn start(&mut self) -> Option<Host> {
        let mut events =
            Vec::from_iter(self.supervisors.iter_mut().filter_map(Supervisor::start_if_down));
        let mut host = None;
        for at in 0..self.supervisors.len() {
            while self.supervisors[at].fault.is_none() {
                self.take_orders().then_some(())?;
                events.extend(self.supervisors[at].poll(wait(), &mut host));
                if self.supervisors[at].is_idle() {
                    self.count_usable();
                    self.tell(News::Started(host.clone()?));
                    events.into_iter().for_each(|event| self.handle(event));
                    return host;
                }
            }
        }
        self.give_up();
        None
    }

    fn count_usable(&self) -> usize {
        let usable = self.supervisors.iter().filter(|it| it.fault.is_none()).count();
        self.width.store(usable, Ordering::Relaxed);
        usable
    }

    fn tell(&self, news: News) {
        // A tuner that has gone has dropped its orders too, which ends this thread.
        let _ = self.news.send(news);
    }

    fn give_up(&self) {
        let faults = Vec::from_iter(self.supervisors.iter().filter_map(|it| it.fault.clone()));
        self.tell(News::Failed(match faults.is_empty() {
            true => Error::refused("no worker is given"),
            false => Error::failed(faults.join("\n")),
        }));
    }

    /// Queues the jobs that have come. False once no more can come.
    fn take_orders(&mut self) -> bool {
        loop {
            match self.orders.try_recv() {
                Ok(Order::Run(job @ Job { request: Some(WorkerRequest::Time(_)), .. })) => {
                    self.queue.push_back(job)
                }
                // Later steps wait for a race or a check, but not for one trial of many.
                Ok(Order::Run(job)) => self.queue.push_front(job),
                Ok(Order::Cancel) => self.queue.clear(),
                Err(why) => return why == TryRecvError::Empty,
            }
        }
    }

    fn handle(&mut self, event: WorkerEvent) {
        let (job, answer) = match event {
            WorkerEvent::Replied(job, reply) => (job, Ok(reply)),
            WorkerEvent::SetupFailed(job, why) => (job, Err(why)),
            // Retry once, unless the candidate may have killed the only worker. With several
            // machines, the fault is more likely the machine's than the candidate's.
            WorkerEvent::Lost { job, was_asked, .. }
                if !job.is_retry && (!was_asked || self.supervisors.len() > 1) =>
            {
                return self.queue.push_front(Job { is_retry: true, ..job });
            }
            WorkerEvent::Lost { job, why, was_asked: true } => (job, Ok(Reply::Failed(why))),
            WorkerEvent::Lost { job, why, .. } => (job, Err(why)),
            WorkerEvent::Unusable(notice) => return self.tell(News::Notice(notice)),
        };
        self.tell(News::Answered(Answered {
            ticket: job.ticket,
            answer,
            took: job.started.elapsed(),
        }));
    }

    /// Gives queued jobs to idle workers, preferring one that has already selected the job's task.
    fn dispatch(&mut self) {
        if !self.queue.is_empty() {
            let events = self.supervisors.iter_mut().filter_map(Supervisor::start_if_down);
            Vec::from_iter(events).into_iter().for_each(|event| self.handle(event));
        }
        while let Some(job) = self.queue.front()
            && let Some(supervisor) = self
                .supervisors
                .iter_mut()
                .filter(|supervisor| supervisor.is_idle())
                .min_by_key(|supervisor| !supervisor.has_selected(job))
        {
            let job = self.queue.pop_front().expect("it has a front");
            supervisor.assign(Job { started: Instant::now(), ..job });
        }
    }
}
