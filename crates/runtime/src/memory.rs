//! Buffers for tensors.

use std::ops::Range;
use std::{io, ptr, slice};

use memmap2::{MmapMut, MmapRaw};

use crate::os;

const SMALL_PAGE: usize = 4 << 10;
const HUGE_PAGE: usize = 2 << 20;

/// Memory of this size gets huge pages. Rounding it up to whole ones at most doubles it.
pub(crate) const LARGE: usize = HUGE_PAGE / 2;

/// The length of a guard: a whole number of pages on any system, and longer than most strides.
const GUARD: usize = 1 << 20;

/// The end of a buffer at which an access one byte too far faults.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    Before,
    After,
}

/// An owned run of bytes, zero at first. Unlike a `Vec`, failing to get it is an error.
#[derive(Debug)]
pub struct Memory {
    /// Raw, because no reference may cover the guards.
    map: MmapRaw,
    /// The accessible part of `map` that is ours.
    range: Range<usize>,
}

impl Memory {
    /// Aligned to at least 64 bytes; when large, aligned to huge pages and backed by them if the
    /// system allows.
    pub fn zeroed(bytes: usize) -> io::Result<Self> {
        if bytes < LARGE {
            return Ok(Self { map: map(bytes, 0)?.into(), range: 0..bytes });
        }
        // The slack is never touched, so it costs only addresses.
        let map = map(bytes, 2 * HUGE_PAGE)?;
        let start = map.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
        os::advise_huge_pages(&map, start, bytes.next_multiple_of(HUGE_PAGE));
        Ok(Self { map: map.into(), range: start..start + bytes })
    }

    /// The same with its pages faulted in, so that the first run on it is as fast as any other.
    pub fn resident(bytes: usize) -> io::Result<Self> {
        let mut memory = Self::zeroed(bytes)?;
        memory.as_mut_slice().iter_mut().step_by(SMALL_PAGE).for_each(|byte| *byte = 0);
        Ok(memory)
    }

    /// For tests: lies between pages that fault, and flush against those on the side of `guard`.
    /// With [`Guard::After`] it is only as aligned as its length is.
    pub fn guarded(bytes: usize, guard: Guard) -> io::Result<Self> {
        let map = MmapRaw::from(map(bytes, 3 * GUARD)?);
        let end = GUARD + bytes.next_multiple_of(GUARD);
        for offset in [0, end] {
            let pages = ptr::slice_from_raw_parts_mut(map.as_mut_ptr().wrapping_add(offset), GUARD);
            // SAFETY: these are whole pages of the new mapping, and outside `range`.
            unsafe { os::forbid_access(pages) }?;
        }
        let range = match guard {
            Guard::Before => GUARD..GUARD + bytes,
            Guard::After => end - bytes..end,
        };
        Ok(Self { map, range })
    }

    pub fn as_slice(&self) -> &[u8] {
        // SAFETY: `range` is mapped, readable and initialized for as long as `self` lives.
        unsafe { slice::from_raw_parts(self.start(), self.range.len()) }
    }

    pub fn as_mut_slice(&mut self) -> &mut [u8] {
        // SAFETY: `range` is also writable, and `self`, its only owner, is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.start(), self.range.len()) }
    }

    /// The first byte's address, which stays the same when `self` moves.
    pub(crate) fn start(&self) -> *mut u8 {
        self.map.as_mut_ptr().wrapping_add(self.range.start)
    }
}

fn map(bytes: usize, slack: usize) -> io::Result<MmapMut> {
    MmapMut::map_anon(bytes.saturating_add(slack)).map_err(|error| {
        let message = format!("cannot allocate {bytes} bytes: {error}");
        io::Error::new(io::ErrorKind::OutOfMemory, message)
    })
}
