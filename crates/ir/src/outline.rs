//! The shape of a scheduled loop nest: what a cost model sees, without the price of lowering.

use serde::{Deserialize, Serialize};

use crate::{Index, Interval, TensorId, Var};

/// How a loop's iterations are run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum LoopKind {
    Serial,
    /// Shared among threads.
    Parallel,
    /// Written out, one copy of the body for each iteration.
    Unrolled,
    /// Unrolled over a reduction, with accumulators of its own for each iteration.
    Interleaved,
    /// One iteration in each lane of a vector.
    Vector,
    /// One iteration for each block of a GPU's grid, or for each thread of a block.
    Block,
    Thread,
    /// Outputs that lie a row of threads apart, and that one thread computes side by side.
    Virtual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loop {
    pub var: Var,
    pub extent: i64,
    pub kind: LoopKind,
    /// Whether it runs over a reduction's terms and not over outputs.
    pub reduces: bool,
}

/// One place where a nest reads or writes a tensor.
#[derive(Clone, Debug)]
pub struct Access {
    pub tensor: TensorId,
    pub shape: Vec<i64>,
    /// One for each axis of `shape`, over the loops' variables.
    pub subscripts: Vec<Index>,
    /// The position in memory, in elements, over the loops' variables.
    pub offset: Index,
    /// Whether the tensor is a weight.
    pub constant: bool,
    /// The loop whose next iteration is fetched during each one.
    pub prefetch: Option<Var>,
}

/// The loops around one stage's statement.
#[derive(Clone, Debug)]
pub struct Nest {
    /// Outermost first, starting with those of any stage that this one is computed inside.
    pub loops: Vec<Loop>,
    /// The position of the first loop of the register tile; `loops.len()` if the tile has none.
    pub tile_start: usize,
    /// The output first; then the reads of the reduction's term, or all reads if there is none.
    pub accesses: Vec<Access>,
    /// The iterations that the expression calls for. Tails and recomputation make the loops run more.
    pub useful_iterations: f64,
    /// The share of the loops' iterations that lie in whole vectors past an edge, and so are left out.
    pub skipped: f64,
    /// The instructions that one iteration takes, in units of a multiply-add.
    pub arithmetic: f64,
    /// On a GPU, what its blocks keep in shared memory.
    pub staging: Staging,
}

#[derive(Clone, Debug, Default)]
pub struct Staging {
    pub tiles: Vec<SharedTile>,
    /// How often a block fetches its tiles, and how many sets of them it has room for.
    pub steps: i64,
    pub buffers: i64,
    pub bytes: i64,
}

/// The part of an operand that a block's threads fetch together.
#[derive(Clone, Debug)]
pub struct SharedTile {
    /// A position in [`Nest::accesses`].
    pub access: usize,
    pub elements: i64,
    /// The elements that lie next to each other in the operand, and those that one access moves.
    pub run: i64,
    pub width: i64,
    /// The tests that decide whether an element is fetched.
    pub tests: usize,
    /// The position in the tile, over the loops' variables.
    pub offset: Index,
}

/// The nests that run on every call, in order.
#[derive(Clone, Debug)]
pub struct Outline {
    pub nests: Vec<Nest>,
    /// The values of each variable.
    pub ranges: Vec<Interval>,
}
