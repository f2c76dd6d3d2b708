//! The loop IR: what a schedule lowers to and a back end reads.
//!
//! Loops and branches are scalar, and all but [`Stmt::Flagged`] depend only on loop variables. All
//! data flows through [`Block`]s of straight-line vector code, and from block to block through
//! memory or accumulators.

mod block;
mod parameters;
mod print;
mod verify;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use block::{
    Address, Block, Field, GROUP_LANES, Inst, MATRIX_REGISTERS, MATRIX_SIDE, MatrixOp, MatrixRows,
    Op, Packing, Position, Spread, Value, WarpProduct,
};

use crate::{DType, Extensions, Index, Interval, Size, Var};

/// Everything that one task runs: kernels in order, with a barrier after each.
#[derive(Clone, Debug, Default)]
pub struct LoweredFunc {
    pub buffers: Vec<Buffer>,
    pub kernels: Vec<Kernel>,
    /// The open sizes that the kernels read, in their order in the [`BufferKind::Sizes`] buffer.
    pub parameters: Vec<Size>,
    /// The kernels may run only in calls where none of these is negative.
    pub requirements: Vec<Size>,
    /// The optional instructions that the kernels may use.
    pub extensions: Extensions,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Buffer {
    pub name: String,
    pub dtype: DType,
    pub elements: Size,
    pub kind: BufferKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BufferKind {
    /// The function's argument at this position.
    Argument(usize),
    /// The function's output at this position.
    Output(usize),
    /// Written at load and constant afterwards.
    Packed,
    /// Carries values between the kernels of one call.
    Shared,
    /// Part of each thread's scratch memory.
    Scratch,
    /// Lies in the shared memory of a GPU's block, at this offset in bytes.
    Local(usize),
    /// The parameter block, which has an `i64` for each of [`LoweredFunc::parameters`].
    Sizes,
}

impl BufferKind {
    /// Whether the buffer's address is passed to kernels as an argument.
    pub fn is_passed(self) -> bool {
        !matches!(self, Self::Scratch | Self::Local(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// Runs once, on constants.
    Load,
    /// Runs on every call.
    Run,
}

#[derive(Clone, Debug)]
pub struct Kernel {
    pub name: String,
    pub phase: Phase,
    /// The number of vector lanes, which is the same for every value in the kernel.
    pub lanes: usize,
    /// Whether subnormals may be flushed to zero, which avoids a slow path on some processors.
    pub may_flush: bool,
    /// The buffer whose whole vectors may be stored past the caches.
    pub streamed: Option<usize>,
    /// The buffers of recurrences and scatters, which a block may both read and write.
    pub updated: Vec<usize>,
    /// The name of each variable, by position.
    pub names: Vec<String>,
    /// The range of each variable, by position.
    pub ranges: Vec<Interval>,
    /// The indices that [`Position`]s start from; none has a constant term.
    pub bases: Vec<Index>,
    /// The parallel loops, outermost first. Each combination of their values is one work item.
    pub grid: Vec<Var>,
    /// Whether the first of them is not parallel, but counts rounds with a barrier after each.
    pub has_rounds: bool,
    /// On a GPU a work item is a block, and each combination of these is one of its threads.
    pub threads: Vec<Var>,
    pub body: Vec<Stmt>,
}

#[derive(Clone, Debug)]
pub enum Stmt {
    Block(Block),
    /// Runs `body` for each `var` in `start..end`, which may be empty.
    For {
        var: Var,
        start: Index,
        end: Index,
        body: Vec<Stmt>,
    },
    /// Runs `then` where `test >= 0`.
    If {
        test: Index,
        then: Vec<Stmt>,
        otherwise: Vec<Stmt>,
    },
    /// Keeps `count` accumulators in registers while `body` runs. Tiles do not nest.
    Tile {
        count: usize,
        body: Vec<Stmt>,
    },
    /// If [`Op::Flag`] has set the thread's flag, clears it and runs the body.
    Flagged(Vec<Stmt>),
    Sync(Sync),
}

/// Synchronization among the threads of a GPU's block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sync {
    /// Waits until all the block's threads get here, and makes their stores visible.
    Barrier,
    /// Groups the [asynchronous copies](Op::Copy) that this thread started since its last commit.
    Commit,
    /// Waits until at most this many of the thread's groups of copies are unfinished.
    Await(usize),
}

/// The information needed to launch a kernel that was compiled from source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    pub name: String,
    pub threads: i64,
    pub shared_bytes: usize,
    /// On a GPU, the kernel's arguments, as positions in [`LoweredFunc::buffers`].
    pub buffers: Vec<usize>,
    /// Whether the kernel can report a bad lookup. On a GPU it then takes a last argument, an `i32`
    /// that it sets on failure.
    pub can_fail: bool,
}

impl Buffer {
    /// The number of bytes, for a buffer whose size is fixed.
    pub fn bytes(&self) -> usize {
        self.size().fixed().expect("the buffer's size is fixed") as usize
    }

    /// The number of bytes.
    pub fn size(&self) -> Size {
        self.elements * self.dtype.bytes() as i64
    }
}

impl LoweredFunc {
    /// Where a scratch buffer starts in a thread's scratch memory. Those of fixed size come first,
    /// so that their offsets are fixed too.
    pub fn scratch_offset(&self, buffer: usize) -> Size {
        let order = |at: usize| (self.buffers[at].elements.is_open(), at);
        self.scratch_bytes_of(|at| order(at) < order(buffer))
    }

    pub fn scratch_bytes(&self) -> Size {
        self.scratch_bytes_of(|_| true)
    }

    fn scratch_bytes_of(&self, is_counted: impl Fn(usize) -> bool) -> Size {
        let buffers = self.buffers.iter().enumerate();
        let counted = buffers.filter(|&(at, b)| b.kind == BufferKind::Scratch && is_counted(at));
        counted.map(|(_, buffer)| buffer.size().div_ceil(64) * 64).sum()
    }

    /// The position of the parameter block among the buffers, if there is one.
    pub fn parameter_block(&self) -> Option<usize> {
        self.buffers.iter().position(|buffer| buffer.kind == BufferKind::Sizes)
    }

    pub fn launch(&self, kernel: &Kernel, name: String) -> Launch {
        let mut buffers: Vec<_> = kernel.buffers().into_keys().collect();
        let ends = buffers.iter().map(|&at| match self.buffers[at].kind {
            BufferKind::Local(start) => start + self.buffers[at].bytes(),
            _ => 0,
        });
        let (threads, shared_bytes) = (kernel.thread_count(), ends.max().unwrap_or(0));
        buffers.retain(|&at| self.buffers[at].kind.is_passed());
        let block = self.parameter_block().filter(|_| !self.parameters_of(kernel).is_empty());
        buffers.splice(..0, block);
        let can_fail = kernel.any_op(|op| matches!(op, Op::Fail(_)));
        Launch { name, threads, shared_bytes, buffers, can_fail }
    }

    /// Whether a kernel of this phase reads or writes the buffer.
    pub fn uses(&self, phase: Phase, buffer: usize) -> bool {
        let mut kernels = self.kernels.iter().filter(|kernel| kernel.phase == phase);
        kernels.any(|kernel| kernel.any_op(|op| op.addresses().any(|at| at.buffer == buffer)))
    }
}

impl Kernel {
    /// The number of rounds that the work items come in. Those of one round are independent.
    pub fn rounds(&self) -> Size {
        let first = self.grid.first().filter(|_| self.has_rounds);
        first.map_or(1.into(), |var| self.ranges[var.0].extent())
    }

    /// The number of work items, in all rounds.
    pub fn work(&self) -> Size {
        self.grid.iter().map(|var| self.ranges[var.0].extent()).product()
    }

    pub fn thread_count(&self) -> i64 {
        self.threads.iter().map(|var| self.ranges[var.0].count()).product()
    }

    /// Maps each buffer that the kernel uses to whether the kernel writes it.
    pub fn buffers(&self) -> BTreeMap<usize, bool> {
        let mut buffers = BTreeMap::new();
        for_each_block(&self.body, &mut |block| {
            for Inst { op, .. } in &block.insts {
                for (number, address) in op.addresses().enumerate() {
                    *buffers.entry(address.buffer).or_default() |= number == 0 && op.is_store();
                }
            }
        });
        buffers
    }

    pub fn any_op(&self, test: impl Fn(&Op) -> bool) -> bool {
        let mut found = false;
        for_each_block(&self.body, &mut |block| {
            found = found || block.insts.iter().any(|inst| test(&inst.op));
        });
        found
    }
}

pub fn for_each_block<'a>(body: &'a [Stmt], visit: &mut impl FnMut(&'a Block)) {
    for stmt in body {
        match stmt {
            Stmt::Block(block) => visit(block),
            Stmt::Sync(_) => {}
            Stmt::For { body, .. } | Stmt::Tile { body, .. } | Stmt::Flagged(body) => {
                for_each_block(body, visit)
            }
            Stmt::If { then, otherwise, .. } => {
                for_each_block(then, visit);
                for_each_block(otherwise, visit);
            }
        }
    }
}
