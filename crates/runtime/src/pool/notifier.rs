//! Waiting for another thread: by spinning at first, then by yielding, then asleep.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{hint, thread};

/// How long a thread keeps its core to itself. A wait longer than this suggests that the thread it
/// waits for has none.
const SPIN: Duration = Duration::from_micros(100);

/// How long a thread stays awake. Waking it takes tens of microseconds, which is little only
/// beside a wait this long.
const AWAKE: Duration = Duration::from_millis(2);

/// Looks at the condition between looks at the clock.
const POLLS: usize = 32;

/// Tells waiting threads that their condition may have changed. Ringing is one load unless a
/// thread is asleep.
#[derive(Debug)]
pub struct Bell {
    spin: Duration,
    sleepers: AtomicUsize,
    lock: Mutex<()>,
    woken: Condvar,
}

impl Bell {
    /// With more threads than cores, spinning only delays the thread that has the work.
    pub fn new(oversubscribed: bool) -> Self {
        Self {
            spin: if oversubscribed { Duration::ZERO } else { SPIN },
            sleepers: AtomicUsize::new(0),
            lock: Mutex::new(()),
            woken: Condvar::new(),
        }
    }

    /// Returns once `ready` holds. It must load with `SeqCst` what is stored with `SeqCst` before
    /// `ring`: then either it sees the store or the ringer sees the sleeper.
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

    pub fn ring(&self) {
        if self.sleepers() > 0 {
            // A sleeper holds the lock from its last look at the condition until it is asleep.
            drop(self.lock.lock());
            self.woken.notify_all();
        }
    }
}
