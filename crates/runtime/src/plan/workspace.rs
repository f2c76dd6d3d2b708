//! The memory that a run writes to besides its outputs.

use std::io;
use std::sync::atomic::AtomicPtr;

use super::Plan;
use crate::Pool;
use crate::memory::{self, Guard, Memory};

/// The alignment of the arena and of each scratch block.
const ALIGN: usize = 64;

/// Scratch blocks are rounded up to a multiple of this, so that no prefetcher pulls one thread's
/// lines into another's cache.
const PAGE: usize = 4096;

/// A workspace of at least this size is padded until it gets huge pages. It is the most used memory
/// of a run, and small pages map to the sets of L2 at random, which makes its speed vary.
const WORTH_HUGE_PAGES: usize = 128 << 10;
/// A larger workspace gets its pages in the first run, from all threads, and not at load from one.
const MAX_RESIDENT: usize = 16 << 20;

/// A plan's arena and each thread's scratch block. One run uses it at a time; it carries nothing
/// from one run to the next, and serves any plan that it [fits](Self::fits).
// The pointers are atomic only so that they may cross threads.
#[derive(Debug)]
pub struct Workspace {
    pub(super) arena: AtomicPtr<u8>,
    pub(super) scratch: Vec<AtomicPtr<u8>>,
    /// The table of pointers that is passed to a kernel, refilled for each call.
    pub(super) arguments: Vec<AtomicPtr<u8>>,
    /// Where each of the plan's cursors points now.
    pub(super) cursors: Vec<AtomicPtr<u8>>,
    capacity: Capacity,
    /// Owns what `arena` and `scratch` point into.
    _blocks: Vec<Memory>,
}

/// The bytes of the arena and of a scratch block, and the numbers of arguments and cursors.
#[derive(Clone, Copy, Debug)]
struct Capacity {
    arena: usize,
    scratch: usize,
    arguments: usize,
    cursors: usize,
}

impl Capacity {
    fn of(plan: &Plan) -> Self {
        Self {
            arena: if plan.is_on_gpu() { 0 } else { plan.arena_bytes() },
            scratch: plan.scratch_bytes(),
            arguments: plan.most_arguments(),
            cursors: plan.cursors,
        }
    }
}

impl Workspace {
    pub fn new(plan: &Plan, pool: &Pool) -> io::Result<Self> {
        Self::with_capacity(Capacity::of(plan), pool)
    }

    /// Returns a workspace that fits `plan` as well as every plan that this one fits.
    pub fn grown(self, plan: &Plan, pool: &Pool) -> io::Result<Self> {
        if self.fits(plan, pool) {
            return Ok(self);
        }
        let (current, wanted) = (self.capacity, Capacity::of(plan));
        drop(self);
        let capacity = Capacity {
            arena: current.arena.max(wanted.arena),
            scratch: current.scratch.max(wanted.scratch),
            arguments: current.arguments.max(wanted.arguments),
            cursors: current.cursors.max(wanted.cursors),
        };
        Self::with_capacity(capacity, pool)
    }

    fn with_capacity(capacity: Capacity, pool: &Pool) -> io::Result<Self> {
        let (arena, scratch) = (round_up(capacity.arena, PAGE), round_up(capacity.scratch, PAGE));
        let bytes = match arena.saturating_add(scratch.saturating_mul(pool.threads())) {
            bytes @ ..WORTH_HUGE_PAGES => bytes,
            bytes => bytes.max(memory::LARGE),
        };
        let block =
            if bytes > MAX_RESIDENT { Memory::zeroed(bytes) } else { Memory::resident(bytes) }?;
        let at = |offset| AtomicPtr::new(block.start().wrapping_add(offset));
        let scratch = (0..pool.threads()).map(|thread| at(arena + thread * scratch)).collect();
        Ok(Self::assemble(capacity, at(0), scratch, vec![block]))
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
        Ok(Self::assemble(Capacity::of(plan), arena, scratch.collect::<Result<_, _>>()?, blocks))
    }

    fn assemble(
        capacity: Capacity,
        arena: AtomicPtr<u8>,
        scratch: Vec<AtomicPtr<u8>>,
        blocks: Vec<Memory>,
    ) -> Self {
        Self {
            arena,
            scratch,
            arguments: (0..capacity.arguments).map(|_| AtomicPtr::default()).collect(),
            cursors: (0..capacity.cursors).map(|_| AtomicPtr::default()).collect(),
            capacity,
            _blocks: blocks,
        }
    }

    /// Whether it is large enough to run `plan` on `pool`.
    pub fn fits(&self, plan: &Plan, pool: &Pool) -> bool {
        self.capacity.arena >= Capacity::of(plan).arena
            && self.capacity.scratch >= plan.scratch_bytes()
            && self.scratch.len() >= pool.threads()
            && self.arguments.len() >= plan.most_arguments()
            && self.cursors.len() >= plan.cursors
    }
}

/// Saturates, leaving it to the allocation to fail.
fn round_up(bytes: usize, multiple: usize) -> usize {
    bytes.checked_next_multiple_of(multiple).unwrap_or(usize::MAX)
}
