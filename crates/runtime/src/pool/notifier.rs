//! Waits for another thread: first by spinning, then by yielding, and finally by sleeping.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{hint, thread};

/// How long a thread spins before it starts to yield. A longer wait suggests that the thread that
/// it waits for has no core to run on.
const SPIN: Duration = Duration::from_micros(100);

/// How long a thread waits before it sleeps. Waking it takes tens of microseconds, which is
/// negligible only after a wait this long.
const AWAKE: Duration = Duration::from_millis(2);

/// How many times the condition is checked between readings of the clock.
const POLLS: usize = 32;

/// Tells waiting threads that their condition may have changed. Notifying costs one load unless a
/// thread is asleep.
#[derive(Debug)]
pub struct Notifier {
    spin: Duration,
    sleepers: AtomicUsize,
    lock: Mutex<()>,
    woken: Condvar,
}

impl Notifier {
    /// With more threads than cores, spinning only delays the thread that has the work.
    pub fn new(oversubscribed: bool) -> Self {
        Self {
            spin: if oversubscribed { Duration::ZERO } else { SPIN },
            sleepers: AtomicUsize::new(0),
            lock: Mutex::new(()),
            woken: Condvar::new(),
        }
    }

    /// Returns once `ready` holds. `ready` must load with `SeqCst` what the other thread stores
    /// with `SeqCst` before `notify`. Then either `ready` sees the store, or `notify` sees the
    /// sleeper.
    pub fn wait_until(&self, ready: impl Fn() -> bool) {
        let mut since = None;
        loop {
            for _ in 0..POLLS {
                if ready() {
                    return;
                }
                hint::spin_loop();
            }
            match since.get_or_insert_with(Instant::now).elapsed() {
                waited if waited < self.spin => {}
                waited if waited < AWAKE => thread::yield_now(),
                _ => break,
            }
        }
        let lock = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
        self.sleepers.fetch_add(1, SeqCst);
        drop(self.woken.wait_while(lock, |()| !ready()));
        self.sleepers.fetch_sub(1, SeqCst);
    }

    pub fn sleepers(&self) -> usize {
        self.sleepers.load(SeqCst)
    }

    pub fn notify(&self) {
        if self.sleepers() > 0 {
            // A sleeper holds the lock from its last check of the condition until it is asleep, so
            // taking the lock here prevents a lost wake-up.
            drop(self.lock.lock());
            self.woken.notify_all();
        }
    }
}
