//! The loop IR: what a schedule lowers to and a back end reads.
//!
//! Loops and branches are scalar and depend only on loop variables. All data flows through
//! [`Block`]s of straight-line vector code, and from block to block through memory or accumulators.

mod block;
mod print;
mod verify;

pub use block::{Address, Block, GROUP_LANES, Inst, Op, Position, Spread, Value};

use crate::{DType, Index, Interval, Var};

/// Everything that one task runs: kernels in order, with a barrier after each.
#[derive(Clone, Debug, Default)]
pub struct Routine {
    pub buffers: Vec<Buffer>,
    pub kernels: Vec<Kernel>,
}

#[derive(Clone, Debug)]
pub struct Buffer {
    pub name: String,
    pub dtype: DType,
    pub elements: i64,
    pub kind: BufferKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    /// The lanes of every value.
    pub lanes: usize,
    /// The name and the possible values of each variable, by position.
    pub names: Vec<String>,
    pub ranges: Vec<Interval>,
    /// The indices that [`Position`]s start from; none has a constant term.
    pub bases: Vec<Index>,
    /// The parallel loops, outermost first. Each combination of their values is one work item.
    pub grid: Vec<Var>,
    pub body: Vec<Stmt>,
}

#[derive(Clone, Debug)]
pub enum Stmt {
    Block(Block),
    /// Runs for `start <= var < end`, which may be never.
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
}

impl Buffer {
    pub fn bytes(&self) -> usize {
        self.elements as usize * self.dtype.bytes()
    }
}

impl Routine {
    /// Where a scratch buffer starts in a thread's scratch memory.
    pub fn scratch_offset(&self, buffer: usize) -> usize {
        let earlier = self.buffers[..buffer].iter().filter(|b| b.kind == BufferKind::Scratch);
        earlier.map(|buffer| buffer.bytes().next_multiple_of(64)).sum()
    }

    pub fn scratch_bytes(&self) -> usize {
        self.scratch_offset(self.buffers.len())
    }

    /// Whether a kernel of this phase reads or writes the buffer.
    pub fn uses(&self, phase: Phase, buffer: usize) -> bool {
        let mut used = false;
        for kernel in self.kernels.iter().filter(|kernel| kernel.phase == phase) {
            for_each_block(&kernel.body, &mut |block| {
                let mut addresses = block.insts.iter().filter_map(|inst| inst.op.address());
                used |= addresses.any(|address| address.buffer == buffer);
            });
        }
        used
    }
}

impl Kernel {
    /// The number of independent work items.
    pub fn work(&self) -> i64 {
        self.grid.iter().map(|var| self.ranges[var.0].count()).product()
    }
}

pub fn for_each_block<'a>(body: &'a [Stmt], visit: &mut impl FnMut(&'a Block)) {
    for stmt in body {
        match stmt {
            Stmt::Block(block) => visit(block),
            Stmt::For { body, .. } | Stmt::Tile { body, .. } => for_each_block(body, visit),
            Stmt::If { then, otherwise, .. } => {
                for_each_block(then, visit);
                for_each_block(otherwise, visit);
            }
        }
    }
}
