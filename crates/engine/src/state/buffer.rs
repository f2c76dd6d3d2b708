//! Memory with room for more rows, which the successive values of one state share.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use tunesmith_compile::{Error, Result};
use tunesmith_runtime::Memory;

/// A row-major `f32` array that is filled along one axis. A row is written once, by the call that
/// has claimed it, so the rows that a value covers never change.
pub struct StateBuffer {
    /// Its extent on `axis` is the capacity.
    pub shape: Vec<i64>,
    pub axis: usize,
    /// The address of the first element, which can be had without waiting for a call.
    pub address: usize,
    /// How many rows have been claimed. A call that fails keeps its claim, which only costs the
    /// next call a copy.
    claimed: AtomicI64,
    memory: RwLock<Memory>,
}

impl StateBuffer {
    /// A buffer whose first `rows` the caller has claimed.
    pub fn new(shape: Vec<i64>, axis: usize, rows: i64) -> Result<Self> {
        let bytes = shape.iter().product::<i64>() as usize * size_of::<f32>();
        let mut memory = Memory::zeroed(bytes).map_err(Error::failed)?;
        let address = memory.as_mut_slice().as_mut_ptr().expose_provenance();
        Ok(Self { shape, axis, address, claimed: rows.into(), memory: memory.into() })
    }

    pub fn capacity(&self) -> i64 {
        self.shape[self.axis]
    }

    /// Whether no call has claimed the rows after these.
    pub fn ends_at(&self, rows: i64) -> bool {
        self.claimed.load(Ordering::Relaxed) == rows
    }

    /// Claims the rows `start..end`, unless another call has claimed the first of them.
    pub fn claim(&self, start: i64, end: i64) -> bool {
        self.claimed.compare_exchange(start, end, Ordering::Relaxed, Ordering::Relaxed).is_ok()
    }

    /// A reader must hold no other buffer's lock, since a call locks all that it appends to.
    pub fn read(&self) -> RwLockReadGuard<'_, Memory> {
        self.memory.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, Memory> {
        self.memory.write().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The bytes from one index of the axes before `axis` to the next, in a row-major `f32` array.
pub fn block_bytes(shape: &[i64], axis: usize) -> usize {
    shape[axis..].iter().product::<i64>() as usize * size_of::<f32>()
}
