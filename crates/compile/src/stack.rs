//! Makes sure that there is enough stack for the passes, which recurse over expressions.
//!
//! The language limits the depth of expressions. But the caller's thread may have only 128 KiB of
//! stack, and an unoptimized build has large frames. So every entry point of the compiler goes
//! through [`deep`].

use std::fmt;
use std::ops::Deref;

/// Several times what the deepest expression takes in an unoptimized build.
const NEEDED_BYTES: usize = 32 << 20;

/// The size of a new stack for the compiler.
pub const STACK_BYTES: usize = 2 * NEEDED_BYTES;

/// Calls `work` on this thread, on a new stack if its own has too little left. Only the pages that
/// are touched take memory.
pub fn deep<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(NEEDED_BYTES, STACK_BYTES, work)
}

/// Wraps a tree that outlives a call into the compiler, so that dropping and printing it, which
/// also recurse, go through [`deep`].
pub struct Deep<T>(Option<T>);

impl<T> Deep<T> {
    pub fn new(tree: T) -> Self {
        Self(Some(tree))
    }
}

impl<T> Deref for Deep<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("it is there until it is dropped")
    }
}

impl<T: fmt::Debug> fmt::Debug for Deep<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        deep(|| T::fmt(self, f))
    }
}

impl<T> Drop for Deep<T> {
    fn drop(&mut self) {
        deep(|| self.0 = None);
    }
}
