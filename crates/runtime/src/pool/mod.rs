//! The threads that run a plan.
//!
//! A run is one [`Region`], in which the caller, as thread 0, deals out one step after another.
//! A step's work items are cut into one contiguous share per thread. Each thread starts on its own,
//! so that it meets the same data in every run, takes it in a few shrinking chunks, and then takes
//! what is left of the others'.
//!
//! The barrier after a step counts finished items, not arrived threads. A worker that is asleep or
//! descheduled between chunks is therefore never waited for: the others do its share.

mod notifier;
#[cfg(test)]
mod tests;

use std::ops::{Deref, Range};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::{self, JoinHandle};
use std::{io, process, ptr};

use self::notifier::Bell;
use crate::os::{self, available_threads};

/// More threads than any one machine could use.
pub const MOST_THREADS: usize = 4096;

/// A chunk is half of what is left of a share, but no less than this fraction of all of it: five
/// chunks, of which the last are small enough to even out the threads' finishing times.
const FINEST_CHUNK: i64 = 16;

/// Threads that live until the pool is dropped. Runs from several callers take turns, unless the
/// pool has one thread: then each caller does its own work at once.
#[derive(Debug)]
pub struct Pool {
    board: Arc<Board>,
    workers: Vec<JoinHandle<()>>,
    turn: Mutex<()>,
    /// The process that has the workers.
    process: u32,
}

impl Pool {
    /// `threads` counts the caller, so one fewer are spawned.
    pub fn new(threads: usize) -> io::Result<Self> {
        Self::start(threads, |_| {})
    }

    /// Each worker keeps to a CPU of its own. The first CPU is left to the caller, which is not moved.
    pub fn pinned(threads: usize) -> io::Result<Self> {
        Self::start(threads, os::pin_to_cpu)
    }

    fn start(threads: usize, prepare: fn(usize)) -> io::Result<Self> {
        if !(1..=MOST_THREADS).contains(&threads) {
            let message = format!("cannot use {threads} threads: the range is 1 to {MOST_THREADS}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let board = Arc::new(Board::new(threads));
        let mut pool =
            Self { board, workers: Vec::new(), turn: Mutex::new(()), process: process::id() };
        for thread in 1..threads {
            let board = Arc::clone(&pool.board);
            let builder = thread::Builder::new().name(format!("tunesmith-{thread}"));
            let life = move || {
                prepare(thread);
                board.serve(thread);
            };
            pool.workers.push(builder.spawn(life).map_err(|error| {
                io::Error::new(error.kind(), format!("cannot start {threads} threads: {error}"))
            })?);
        }
        Ok(pool)
    }

    /// A pool that others in this process may be using too, if two of its size would have more
    /// threads than there are cores. Their runs then take turns, and none waits on a busy core.
    pub fn shared(threads: usize) -> io::Result<Arc<Self>> {
        static POOLS: Mutex<Vec<Weak<Pool>>> = Mutex::new(Vec::new());
        if threads <= available_threads() / 2 {
            return Self::new(threads).map(Arc::new);
        }
        let mut pools = POOLS.lock().unwrap_or_else(PoisonError::into_inner);
        pools.retain(|pool| pool.strong_count() > 0);
        if let Some(pool) = pools
            .iter()
            .filter_map(Weak::upgrade)
            .find(|own| own.threads() == threads && own.is_alive())
        {
            return Ok(pool);
        }
        let pool = Arc::new(Self::new(threads)?);
        pools.push(Arc::downgrade(&pool));
        Ok(pool)
    }

    /// Whether its workers exist, which they do not in a forked process.
    pub fn is_alive(&self) -> bool {
        self.workers.is_empty() || self.process == process::id()
    }

    pub fn threads(&self) -> usize {
        self.board.shares.len()
    }

    pub fn attendance(&self) -> Attendance {
        let shares = self.board.steps.load(Relaxed).wrapping_mul(self.threads());
        Attendance { shares, absences: self.board.absences.load(Relaxed) }
    }

    /// Waits for this caller's turn with the workers.
    pub(crate) fn region(&self) -> Region<'_> {
        let lock = || self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        Region { board: &self.board, turn: (self.threads() > 1).then(lock) }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if !self.is_alive() {
            return std::mem::forget(std::mem::take(&mut self.workers));
        }
        self.board.closed.store(true, SeqCst);
        self.board.dealt.ring();
        for worker in self.workers.drain(..) {
            // There is no panic to pass on: one in a task aborts.
            let _ = worker.join();
        }
    }
}

/// A pool's running counts.
#[derive(Clone, Copy, Debug)]
pub struct Attendance {
    shares: usize,
    absences: usize,
}

impl Attendance {
    /// The part of the shares that another thread than the owner began, as happens when that one has
    /// no core. `None` if no work was shared.
    pub fn absence_since(self, earlier: Self) -> Option<f64> {
        let shares = self.shares.wrapping_sub(earlier.shares);
        (shares > 0).then(|| self.absences.wrapping_sub(earlier.absences) as f64 / shares as f64)
    }
}

/// One caller's use of a pool.
pub(crate) struct Region<'a> {
    board: &'a Board,
    /// `None` when there are no workers to have a turn with.
    turn: Option<MutexGuard<'a, ()>>,
}

/// Does a range of work items, given the number of the thread that it is on.
type Task<'a> = dyn Fn(usize, Range<i64>) + Sync + 'a;

impl Region<'_> {
    /// Runs `task` on ranges that cover `0..work` once. Its effects all precede the return, and no
    /// two of its calls at one time have the same thread number.
    pub fn step(&mut self, work: i64, task: &Task) {
        match work {
            ..=0 => {}
            2.. if self.turn.is_some() => self.board.deal(&Step { work, task }),
            _ => task(0, 0..work),
        }
    }
}

/// A step in progress. It lives on the caller's stack.
struct Step<'a> {
    work: i64,
    task: &'a Task<'a>,
}

impl Step<'_> {
    /// The first item of a thread's share; the earlier shares get the remainder.
    fn share_start(&self, thread: usize, threads: usize) -> i64 {
        let (thread, threads) = (thread as i64, threads as i64);
        thread * (self.work / threads) + thread.min(self.work % threads)
    }

    fn run(&self, thread: usize, items: Range<i64>) {
        // Unwinding would free the step under the other threads, or leave them waiting for ever.
        if panic::catch_unwind(AssertUnwindSafe(|| (self.task)(thread, items))).is_err() {
            process::abort();
        }
    }
}

/// The items of one thread's share that nobody has taken: its last `left`.
#[derive(Debug, Default)]
struct Share {
    left: AtomicI64,
    /// The smallest chunk. Reading an earlier step's does no harm.
    grain: AtomicI64,
}

impl Share {
    /// Takes the next chunk, as offsets back from the share's end.
    fn take(&self) -> Option<Range<i64>> {
        let rest = |left: i64, grain: i64| (left / 2).min(left - grain).max(0);
        let grain = self.grain.load(Relaxed);
        let update = |left| (left > 0).then(|| rest(left, grain));
        let left = self.left.fetch_update(Acquire, Relaxed, update).ok()?;
        Some(-left..-rest(left, grain))
    }
}

/// All that the threads share. A worker looks at nothing else until it holds a chunk, so the
/// caller need not know where the others are when it moves on.
#[derive(Debug)]
struct Board {
    shares: Box<[OwnLine<Share>]>,
    /// The items of the current step that are not finished. `finished` rings at zero.
    pending: OwnLine<AtomicI64>,
    finished: Bell,
    /// How many steps there have been. `dealt` rings when it changes, and when `closed` does.
    steps: AtomicUsize,
    /// The current [`Step`]; dangling whenever `pending` is zero.
    step: AtomicPtr<()>,
    closed: AtomicBool,
    dealt: Bell,
    /// How many shares have had their first chunk taken by another thread.
    absences: OwnLine<AtomicUsize>,
}

impl Board {
    fn new(threads: usize) -> Self {
        let oversubscribed = threads > 1 && threads > available_threads();
        Self {
            shares: (0..threads).map(|_| OwnLine::default()).collect(),
            pending: OwnLine::default(),
            finished: Bell::new(oversubscribed),
            steps: AtomicUsize::new(0),
            step: AtomicPtr::default(),
            closed: AtomicBool::new(false),
            dealt: Bell::new(oversubscribed),
            absences: OwnLine::default(),
        }
    }

    /// Thread 0's part in a step, for the holder of the turn.
    fn deal(&self, step: &Step) {
        let threads = self.shares.len();
        self.step.store(ptr::from_ref(step).cast_mut().cast(), Relaxed);
        self.pending.store(step.work, Relaxed);
        for (owner, share) in self.shares.iter().enumerate() {
            let items = step.share_start(owner + 1, threads) - step.share_start(owner, threads);
            share.grain.store((items - 1) / FINEST_CHUNK + 1, Relaxed);
            share.left.store(items, Release);
        }
        let number = self.steps.fetch_add(1, SeqCst).wrapping_add(1);
        self.dealt.ring();
        self.take_part(0, number);
        self.finished.wait_until(|| self.pending.load(SeqCst) == 0);
    }

    /// A worker's life.
    fn serve(&self, thread: usize) {
        while !self.closed.load(SeqCst) {
            let number = self.steps.load(SeqCst);
            self.take_part(thread, number);
            self.dealt.wait_until(|| self.steps.load(SeqCst) != number || self.closed.load(SeqCst));
        }
    }

    /// Runs chunks, the thread's own first, until step `number` has none left.
    fn take_part(&self, thread: usize, number: usize) {
        let threads = self.shares.len();
        for owner in (thread..threads).chain(0..thread) {
            // A chunk of a later step would be run correctly, but the thread's own come first.
            while self.steps.load(Relaxed) == number
                && let Some(chunk) = self.shares[owner].take()
            {
                // SAFETY: the chunk was dealt after `step` was stored, and `take` acquired that.
                // Until the chunk is subtracted from `pending`, `deal` cannot return, so the step
                // is neither freed nor replaced. Its task is `Sync`.
                let step = unsafe { &*self.step.load(Relaxed).cast::<Step>() };
                let end = step.share_start(owner + 1, threads);
                if owner != thread && end + chunk.start == step.share_start(owner, threads) {
                    self.absences.fetch_add(1, Relaxed);
                }
                step.run(thread, end + chunk.start..end + chunk.end);
                let items = chunk.end - chunk.start;
                if self.pending.fetch_sub(items, SeqCst) == items {
                    self.finished.ring();
                    return;
                }
            }
        }
    }
}

/// A value that shares no cache line with another, nor the pair of lines that is fetched together.
#[derive(Debug, Default)]
#[repr(align(128))]
struct OwnLine<T>(T);

impl<T> Deref for OwnLine<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}
