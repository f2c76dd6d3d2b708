//! Helpers for work on several threads.

use std::sync::{Mutex, MutexGuard, PoisonError};

use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

use crate::stack;

/// Ignores poisoning, since no panic can leave what our locks guard half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Maps the items in order on up to `threads` threads, or on the caller's if none can be started.
///
/// The threads last only for this call. Rayon's global pool would not survive a `fork`, and would
/// ignore the user's thread count.
pub fn parallel_map<T: Sync, R: Send>(
    items: &[T],
    threads: usize,
    work: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    let threads = threads.min(items.len());
    let in_pool = || {
        let pool = ThreadPoolBuilder::new().num_threads(threads).stack_size(stack::STACK_BYTES);
        // Items differ widely in cost, so each is a job of its own.
        let map = || items.par_iter().with_max_len(1).map(&work).collect();
        pool.build_scoped(|thread| thread.run(), |pool| pool.install(map)).ok()
    };
    let results = if threads > 1 { in_pool() } else { None };
    results.unwrap_or_else(|| stack::deep(|| items.iter().map(&work).collect()))
}
