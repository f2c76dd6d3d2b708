//! The outline of a scheduled task: its loops and memory accesses, without the code. Cost models
//! read outlines, which are much cheaper to make than the loop IR.

use serde::{Deserialize, Serialize};

use crate::{Index, Interval, TensorId, Var};

/// How a loop's iterations are run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum LoopKind {
    Serial,
    /// The iterations are divided among CPU threads.
    Parallel,
    /// The body is copied once for each iteration.
    Unrolled,
    /// An unrolled reduction loop, with separate accumulators for each iteration.
    Interleaved,
    /// One iteration in each lane of a vector.
    Vector,
    /// A reduction's loop whose terms one dot-product instruction sums in each lane.
    Dot,
    /// The rows of a matrix register, or the words of a dot product that lie in one of its rows.
    Matrix,
    /// One iteration for each block of a GPU's grid.
    Block,
    /// One iteration for each thread of a GPU's block.
    Thread,
    /// Virtual threads, as in TVM: one GPU thread computes all the iterations, whose outputs lie a
    /// row of threads apart.
    Virtual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loop {
    pub var: Var,
    pub extent: i64,
    pub kind: LoopKind,
    /// Whether the loop runs over a reduction's terms instead of over outputs.
    pub reduces: bool,
}

/// One place where a nest reads or writes a tensor.
#[derive(Clone, Debug)]
pub struct Access {
    pub tensor: TensorId,
    pub shape: Vec<i64>,
    /// The subscript for each axis of `shape`, in terms of the loop variables.
    pub subscripts: Vec<Index>,
    /// The offset in memory, in elements, in terms of the loop variables.
    pub offset: Index,
    /// The size of those elements, counting none as more than 4 bytes. For a factor of a dot
    /// product, an element is all that one lane takes.
    pub bytes: i64,
    /// Whether the tensor is a weight.
    pub constant: bool,
    /// The loop in which each iteration prefetches the next iteration's data, if there is one.
    pub prefetch: Option<Var>,
}

/// The loops around one stage's statement.
#[derive(Clone, Debug)]
pub struct Nest {
    /// The loops, outermost first. If the stage is computed inside another, that stage's enclosing
    /// loops come first.
    pub loops: Vec<Loop>,
    /// The position of the register tile's first loop, or `loops.len()` if the tile has no loops.
    pub tile_start: usize,
    /// The write to the output, followed by the reads in the reduction's term, or by all the reads
    /// if the stage has no reduction.
    pub accesses: Vec<Access>,
    /// The number of iterations that the expression needs. Tails and recomputation make the loops
    /// run more than this.
    pub useful_iterations: f64,
    /// The fraction of the iterations that are skipped because their whole vector is out of bounds.
    pub skipped: f64,
    /// The arithmetic cost of one iteration, in multiply-adds.
    pub arithmetic: f64,
    /// On a GPU, the tiles that each block keeps in shared memory.
    pub staging: Staging,
    pub details: Details,
}

/// What a CPU's nest does besides the arithmetic of its terms.
#[derive(Clone, Copy, Debug, Default)]
pub struct Details {
    /// The cost of what is done to each sum before it is stored, in multiply-adds, and its reads.
    pub epilogue: f64,
    pub epilogue_reads: usize,
    /// The number of tests that keep a tile from overhanging.
    pub guards: usize,
    /// The number of reads that may fall outside their tensors.
    pub padded_reads: usize,
    /// The number of terms that one instruction sums in each lane.
    pub dot_terms: i64,
    pub is_in_scratch: bool,
    /// Whether its stores pass the caches by.
    pub is_streamed: bool,
}

/// How a GPU kernel stages its operands in shared memory.
#[derive(Clone, Debug, Default)]
pub struct Staging {
    pub tiles: Vec<SharedTile>,
    /// How many times a block fetches its tiles during one reduction.
    pub steps: i64,
    /// How many sets of tiles shared memory holds at once: 2 for double buffering.
    pub buffers: i64,
    /// The shared memory that a block uses.
    pub bytes: i64,
}

/// The part of an operand that a block's threads fetch together.
#[derive(Clone, Debug)]
pub struct SharedTile {
    /// A position in [`Nest::accesses`].
    pub access: usize,
    pub elements: i64,
    /// The length, in elements, of the tile's contiguous runs in the operand.
    pub run: i64,
    /// The number of elements that one load moves.
    pub width: i64,
    /// The number of bounds checks on each fetch.
    pub tests: usize,
    /// The offset within the tile, in terms of the loop variables.
    pub offset: Index,
}

/// The nests that run on every call, in order.
#[derive(Clone, Debug)]
pub struct Outline {
    pub nests: Vec<Nest>,
    /// The range of each variable, by position.
    pub ranges: Vec<Interval>,
}
