//! The work-stealing thread pool that runs a plan.
//!
//! A run is one [`Region`], in which the caller, as thread 0, runs one parallel loop after another.
//! A loop's work items are cut into one contiguous *share* per thread. Each thread starts on its
//! own share, so that it meets the same data in every run. It takes that share in a few shrinking
//! chunks, and then steals what is left of the others'.
//!
//! The barrier after a loop counts finished items, not arrived threads. A worker that is asleep or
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

use self::notifier::Notifier;
use crate::os::{self, available_threads};

/// More threads than any one machine could use.
pub const MAX_THREADS: usize = 4096;

/// A chunk is half of what is left of a share, but at least one part in this many of the whole
/// share. That gives five chunks, of which the last are small enough to even out finishing times.
const FINEST_CHUNK: i64 = 16;

/// Threads that live until the pool is dropped. Runs from several callers take turns, unless the
/// pool has one thread: then each caller does its own work at once.
#[derive(Debug)]
pub struct Pool {
    state: Arc<SharedState>,
    workers: Vec<JoinHandle<()>>,
    region_lock: Mutex<()>,
    /// The id of the process that spawned the workers, by which a fork is detected.
    process: u32,
}

impl Pool {
    /// `threads` counts the caller, so one fewer are spawned.
    pub fn new(threads: usize) -> io::Result<Self> {
        Self::start(threads, |_| {})
    }

    /// Pins each worker to its own CPU. The first CPU is left for the caller, which is not pinned.
    pub fn pinned(threads: usize) -> io::Result<Self> {
        Self::start(threads, os::pin_to_cpu)
    }

    fn start(threads: usize, prepare: fn(usize)) -> io::Result<Self> {
        if !(1..=MAX_THREADS).contains(&threads) {
            let message = format!("cannot use {threads} threads: the range is 1 to {MAX_THREADS}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let state = Arc::new(SharedState::new(threads));
        let mut pool = Self {
            state,
            workers: Vec::new(),
            region_lock: Mutex::new(()),
            process: process::id(),
        };
        for thread in 1..threads {
            let state = Arc::clone(&pool.state);
            let builder = thread::Builder::new().name(format!("tunesmith-{thread}"));
            let worker_main = move || {
                prepare(thread);
                state.run_worker(thread);
            };
            pool.workers.push(builder.spawn(worker_main).map_err(|error| {
                io::Error::new(error.kind(), format!("cannot start {threads} threads: {error}"))
            })?);
        }
        Ok(pool)
    }

    /// Returns a pool that is shared within this process if two of its size would have more threads
    /// than there are cores. Runs then take turns, instead of competing for cores.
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
            .find(|pool| pool.threads() == threads && pool.is_alive())
        {
            return Ok(pool);
        }
        let pool = Arc::new(Self::new(threads)?);
        pools.push(Arc::downgrade(&pool));
        Ok(pool)
    }

    /// Whether the pool's workers exist. They do not in a forked process.
    pub fn is_alive(&self) -> bool {
        self.workers.is_empty() || self.process == process::id()
    }

    pub fn threads(&self) -> usize {
        self.state.shares.len()
    }

    /// Calls `body` on each item, in parallel.
    pub fn for_each<T: Send>(&self, items: impl Iterator<Item = T>, body: impl Fn(T) + Sync) {
        let items = Vec::from_iter(items.map(|item| Mutex::new(Some(item))));
        self.region().parallel_for(items.len() as i64, &|_, range| {
            range.filter_map(|at| items[at as usize].lock().ok()?.take()).for_each(&body);
        });
    }

    pub fn steal_counts(&self) -> StealCounts {
        let shares = self.state.loops_started.load(Relaxed).wrapping_mul(self.threads());
        StealCounts { shares, absences: self.state.absences.load(Relaxed) }
    }

    /// Waits until no other caller is using the workers, and reserves them.
    pub(crate) fn region(&self) -> Region<'_> {
        let lock = || self.region_lock.lock().unwrap_or_else(PoisonError::into_inner);
        Region { state: &self.state, region_lock: (self.threads() > 1).then(lock) }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if !self.is_alive() {
            return std::mem::forget(std::mem::take(&mut self.workers));
        }
        self.state.closed.store(true, SeqCst);
        self.state.started.notify();
        for worker in self.workers.drain(..) {
            // There is no panic to pass on, since a panic in a loop's body aborts the process.
            let _ = worker.join();
        }
    }
}

/// Running counts of a pool's shares, and of those that their own thread did not start.
#[derive(Clone, Copy, Debug)]
pub struct StealCounts {
    shares: usize,
    absences: usize,
}

impl StealCounts {
    /// The fraction of the shares since `earlier` that a thread other than their owner started, as
    /// happens when the owner has no core. `None` if no work was shared.
    pub fn stolen_fraction_since(self, earlier: Self) -> Option<f64> {
        let shares = self.shares.wrapping_sub(earlier.shares);
        (shares > 0).then(|| self.absences.wrapping_sub(earlier.absences) as f64 / shares as f64)
    }
}

/// One caller's exclusive use of a pool, for a series of parallel loops.
pub(crate) struct Region<'a> {
    state: &'a SharedState,
    /// `None` if the pool has no workers, so that callers need not wait for each other.
    region_lock: Option<MutexGuard<'a, ()>>,
}

/// The body of a parallel loop. It takes the thread's number and a range of work items.
type LoopBody<'a> = dyn Fn(usize, Range<i64>) + Sync + 'a;

impl Region<'_> {
    /// Runs `body` on ranges that cover `0..work` exactly once. All its effects are visible on
    /// return, and no two concurrent calls of `body` get the same thread number.
    pub fn parallel_for(&mut self, work: i64, body: &LoopBody) {
        match work {
            ..=0 => {}
            2.. if self.region_lock.is_some() => {
                self.state.distribute(&ParallelLoop { work, body })
            }
            _ => body(0, 0..work),
        }
    }
}

/// A parallel loop in progress. It lives on the caller's stack.
struct ParallelLoop<'a> {
    work: i64,
    body: &'a LoopBody<'a>,
}

impl ParallelLoop<'_> {
    /// The first item of a thread's share; the earlier shares get the remainder.
    fn share_start(&self, thread: usize, threads: usize) -> i64 {
        let (thread, threads) = (thread as i64, threads as i64);
        thread * (self.work / threads) + thread.min(self.work % threads)
    }

    fn run(&self, thread: usize, items: Range<i64>) {
        // Unwinding would free the loop while other threads use it, or leave them waiting for ever.
        if panic::catch_unwind(AssertUnwindSafe(|| (self.body)(thread, items))).is_err() {
            process::abort();
        }
    }
}

/// One thread's share of a loop. The last `left` items of it have not been taken yet.
#[derive(Debug, Default)]
struct Share {
    left: AtomicI64,
    /// The size of the smallest chunk. Reading a stale value from an earlier loop does no harm.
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

/// The state that the threads share. A worker reads nothing else until it holds a chunk, so the
/// caller can start the next loop without knowing where the workers are.
#[derive(Debug)]
struct SharedState {
    shares: Box<[CachePadded<Share>]>,
    /// The number of unfinished items in the current loop. `finished` is notified when it reaches
    /// zero.
    pending: CachePadded<AtomicI64>,
    finished: Notifier,
    /// How many loops have started. `started` is notified when this or `closed` changes.
    loops_started: AtomicUsize,
    /// The current [`ParallelLoop`]; dangling whenever `pending` is zero.
    current: AtomicPtr<()>,
    closed: AtomicBool,
    started: Notifier,
    /// How many shares have had their first chunk taken by another thread.
    absences: CachePadded<AtomicUsize>,
}

impl SharedState {
    fn new(threads: usize) -> Self {
        let oversubscribed = threads > 1 && threads > available_threads();
        Self {
            shares: (0..threads).map(|_| CachePadded::default()).collect(),
            pending: CachePadded::default(),
            finished: Notifier::new(oversubscribed),
            loops_started: AtomicUsize::new(0),
            current: AtomicPtr::default(),
            closed: AtomicBool::new(false),
            started: Notifier::new(oversubscribed),
            absences: CachePadded::default(),
        }
    }

    /// Shares out a loop, works on it as thread 0, and waits for its end. Needs the region lock.
    fn distribute(&self, current: &ParallelLoop) {
        let threads = self.shares.len();
        self.current.store(ptr::from_ref(current).cast_mut().cast(), Relaxed);
        self.pending.store(current.work, Relaxed);
        for (owner, share) in self.shares.iter().enumerate() {
            let items =
                current.share_start(owner + 1, threads) - current.share_start(owner, threads);
            share.grain.store((items - 1) / FINEST_CHUNK + 1, Relaxed);
            share.left.store(items, Release);
        }
        let number = self.loops_started.fetch_add(1, SeqCst).wrapping_add(1);
        self.started.notify();
        self.run_chunks(0, number);
        self.finished.wait_until(|| self.pending.load(SeqCst) == 0);
    }

    /// A worker's main loop, which ends when the pool is dropped.
    fn run_worker(&self, thread: usize) {
        while !self.closed.load(SeqCst) {
            let number = self.loops_started.load(SeqCst);
            self.run_chunks(thread, number);
            self.started.wait_until(|| {
                self.loops_started.load(SeqCst) != number || self.closed.load(SeqCst)
            });
        }
    }

    /// Runs chunks, from the thread's own share first, until loop `number` has none left.
    fn run_chunks(&self, thread: usize, number: usize) {
        let threads = self.shares.len();
        for owner in (thread..threads).chain(0..thread) {
            // A chunk of a later loop would run correctly, but the thread should start that loop on
            // its own share.
            while self.loops_started.load(Relaxed) == number
                && let Some(chunk) = self.shares[owner].take()
            {
                // SAFETY: the chunk was published after `current` was stored, and `take` acquired
                // that. Until the chunk is subtracted from `pending`, `distribute` cannot return,
                // so the loop is neither freed nor replaced. Its body is `Sync`.
                let current = unsafe { &*self.current.load(Relaxed).cast::<ParallelLoop>() };
                let end = current.share_start(owner + 1, threads);
                if owner != thread && end + chunk.start == current.share_start(owner, threads) {
                    self.absences.fetch_add(1, Relaxed);
                }
                current.run(thread, end + chunk.start..end + chunk.end);
                let items = chunk.end - chunk.start;
                if self.pending.fetch_sub(items, SeqCst) == items {
                    self.finished.notify();
                    return;
                }
            }
        }
    }
}

/// Keeps a value alone in its cache line, and in the pair of lines that is prefetched together.
#[derive(Debug, Default)]
#[repr(align(128))]
struct CachePadded<T>(T);

impl<T> Deref for CachePadded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}
