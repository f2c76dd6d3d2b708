//! Allocates buffers for tensors, with huge pages or guard pages where asked.

use std::ops::Range;
use std::{io, ptr, slice};

use memmap2::{MmapMut, MmapRaw};

use crate::os::{self, HUGE_PAGE};

const SMALL_PAGE: usize = 4 << 10;

/// A buffer of at least this size gets huge pages. Rounding it up to whole pages at most doubles
/// it.
pub(crate) const LARGE: usize = HUGE_PAGE / 2;

/// The length of a guard region: a whole number of pages on any system, and more than most strides.
const GUARD: usize = 1 << 20;

/// The end of a buffer at which an access one byte too far faults.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    Before,
    After,
}

/// An owned buffer that starts out zeroed. Unlike with a `Vec`, a failed allocation is an error
/// that can be handled.
#[derive(Debug)]
pub struct Memory {
    /// The mapping is raw because no reference may cover the guard pages.
    map: MmapRaw,
    /// The part of `map` that holds the buffer.
    range: Range<usize>,
}

impl Memory {
    /// Allocates a buffer aligned to at least 64 bytes. A large one is aligned to huge pages, and
    /// backed by them if the system allows.
    pub fn zeroed(bytes: usize) -> io::Result<Self> {
        if bytes < LARGE {
            return Ok(Self { map: map(bytes, 0)?.into(), range: 0..bytes });
        }
        // The slack is never touched, so it costs only address space.
        let mut map = map(bytes, 2 * HUGE_PAGE)?;
        let start = map.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
        os::prefer_huge_pages(&mut map[start..][..bytes.next_multiple_of(HUGE_PAGE)]);
        Ok(Self { map: map.into(), range: start..start + bytes })
    }

    /// Like [`Self::zeroed`], but touches every page, so that the first run has no page faults.
    pub fn resident(bytes: usize) -> io::Result<Self> {
        let mut memory = Self::zeroed(bytes)?;
        memory.as_mut_slice().iter_mut().step_by(SMALL_PAGE).for_each(|byte| *byte = 0);
        Ok(memory)
    }

    /// For tests: allocates a buffer between inaccessible pages, touching them on the side that
    /// `guard` names. With [`Guard::After`] the buffer is only as aligned as its length is.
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

impl AsRef<[u8]> for Memory {
    fn as_ref(&self) -> &[u8] {
        self.as_slice()
    }
}

fn map(bytes: usize, slack: usize) -> io::Result<MmapMut> {
    MmapMut::map_anon(bytes.saturating_add(slack)).map_err(|error| {
        let message = format!("cannot allocate {bytes} bytes: {error}");
        io::Error::new(io::ErrorKind::OutOfMemory, message)
    })
}
