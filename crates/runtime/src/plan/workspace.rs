//! The memory that a run writes to besides its outputs.

use std::io;
use std::sync::atomic::AtomicPtr;

use super::Plan;
use crate::Pool;
use crate::memory::{self, Guard, Memory};

/// The alignment of the arena and of each scratch block.
const ALIGN: usize = 64;

/// What threads' scratch blocks are rounded up to, so that no prefetcher pulls one thread's lines
/// into another's cache.
const PAGE: usize = 4096;

/// From this size a workspace is padded until it gets huge pages. It is the hottest memory there
/// is, and on small pages, which fall at random among the sets of L2, its speed is down to luck.
const WORTH_HUGE_PAGES: usize = 128 << 10;

/// A plan's arena and each thread's scratch block. One run uses it at a time; it carries nothing
/// from one run to the next, and serves any plan that it [fits](Self::fits).
// The pointers are atomic only so that they may cross threads.
#[derive(Debug)]
pub struct Workspace {
    pub(super) arena: AtomicPtr<u8>,
    pub(super) scratch: Vec<AtomicPtr<u8>>,
    /// Room for the table of one call's arguments.
    pub(super) arguments: Vec<AtomicPtr<u8>>,
    room: Room,
    /// Owns what `arena` and `scratch` point into.
    _blocks: Vec<Memory>,
}

/// The bytes of the arena and of a scratch block, and the entries in the table of arguments.
#[derive(Clone, Copy, Debug)]
struct Room {
    arena: usize,
    scratch: usize,
    arguments: usize,
}

impl Room {
    fn of(plan: &Plan) -> Self {
        Self {
            arena: if plan.is_on_gpu() { 0 } else { plan.arena_bytes() },
            scratch: plan.scratch_bytes(),
            arguments: plan.most_arguments(),
        }
    }
}

impl Workspace {
    pub fn new(plan: &Plan, pool: &Pool) -> io::Result<Self> {
        Self::with_room(Room::of(plan), pool)
    }

    /// One that fits `plan`, and all that this one does.
    pub fn grown(self, plan: &Plan, pool: &Pool) -> io::Result<Self> {
        if self.fits(plan, pool) {
            return Ok(self);
        }
        let (own, wanted) = (self.room, Room::of(plan));
        drop(self);
        let room = Room {
            arena: own.arena.max(wanted.arena),
            scratch: own.scratch.max(wanted.scratch),
            arguments: own.arguments.max(wanted.arguments),
        };
        Self::with_room(room, pool)
    }

    fn with_room(room: Room, pool: &Pool) -> io::Result<Self> {
        let (arena, scratch) = (round_up(room.arena, PAGE), round_up(room.scratch, PAGE));
        let bytes = match arena.saturating_add(scratch.saturating_mul(pool.threads())) {
            bytes @ ..WORTH_HUGE_PAGES => bytes,
            bytes => bytes.max(memory::LARGE),
        };
        let block = Memory::resident(bytes)?;
        let at = |offset| AtomicPtr::new(block.start().wrapping_add(offset));
        let scratch = (0..pool.threads()).map(|thread| at(arena + thread * scratch)).collect();
        Ok(Self::assemble(room, at(0), scratch, vec![block]))
    }

    /// For tests: the arena and each scratch block, rounded up to 64 bytes, have guard pages of
    /// their own, and start out full of NaNs.
    pub fn guarded(plan: &Plan, pool: &Pool, guard: Guard) -> io::Result<Self> {
        let mut blocks = Vec::new();
        let mut block = |bytes| {
            let mut block = Memory::guarded(round_up(bytes, ALIGN), guard)?;
            block.as_mut_slice().fill(0xff);
            let start = AtomicPtr::new(block.start());
            blocks.push(block);
            io::Result::Ok(start)
        };
        let arena = block(plan.arena_bytes())?;
        let scratch = (0..pool.threads()).map(|_| block(plan.scratch_bytes()));
        Ok(Self::assemble(Room::of(plan), arena, scratch.collect::<Result<_, _>>()?, blocks))
    }

    fn assemble(
        room: Room,
        arena: AtomicPtr<u8>,
        scratch: Vec<AtomicPtr<u8>>,
        blocks: Vec<Memory>,
    ) -> Self {
        Self {
            arena,
            scratch,
            arguments: (0..room.arguments).map(|_| AtomicPtr::default()).collect(),
            room,
            _blocks: blocks,
        }
    }

    /// Whether it is large enough to run `plan` on `pool`.
    pub fn fits(&self, plan: &Plan, pool: &Pool) -> bool {
        self.room.arena >= Room::of(plan).arena
            && self.room.scratch >= plan.scratch_bytes()
            && self.scratch.len() >= pool.threads()
            && self.arguments.len() >= plan.most_arguments()
    }
}

/// Saturates, leaving it to the allocation to fail.
fn round_up(bytes: usize, multiple: usize) -> usize {
    bytes.checked_next_multiple_of(multiple).unwrap_or(usize::MAX)
}
