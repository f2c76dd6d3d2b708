//! A fully scheduled stage for a GPU, and the legality checks that need the whole schedule.
//!
//! The stage's loops run in this order. A marked loop's position in the schedule matters only
//! relative to other loops of its kind.
//!
//! ```text
//! block ..  thread ..  serial outputs ..  serial reductions ..  unrolled and virtual ..  dot
//! ```

mod kernel;
mod tile;
mod warp;

use tunesmith_ir::outline::{Loop, LoopKind};
use tunesmith_ir::{BinaryOp, DType, Expr, Gpu, Index, Read, ReduceOp, Size, TensorId};

use crate::scheduled_func::{Refusal, ScheduledFunc, iterations, range_tests};
use crate::{Error, order};
pub use kernel::{GpuKernel, SharedRegion, room_to_grow};
pub use tile::OperandTile;
pub use warp::{WarpTile, dot_terms};

/// Limits for one thread on unrolled copies of a term, on accumulators, and on fetched elements.
const MAX_UNROLLED: i64 = 4096;
const MAX_OUTPUTS: i64 = 512;
const MAX_FETCHED: i64 = 256;

pub struct GpuStage<'a> {
    pub scheduled: &'a ScheduledFunc,
    pub tensor: TensorId,
    /// The loops bound to blocks and to threads. No list here has the loops that run only once.
    pub blocks: Vec<Loop>,
    pub threads: Vec<Loop>,
    /// Serial loops over outputs.
    pub serial_outputs: Vec<Loop>,
    /// Serial reduction loops: those around the fetch of the tiles, and those inside one step.
    pub steps: Vec<Loop>,
    pub within_step: Vec<Loop>,
    /// The unrolled, virtual and dot loops, with the reduction loops first.
    pub unrolled: Vec<Loop>,
    pub warp: Option<WarpTile>,
    pub body: Expr,
    /// A term counts only where these are `>= 0`.
    pub term_tests: Vec<Index>,
    pub tiles: Vec<OperandTile>,
    /// How many buffers each tile has in shared memory.
    pub buffers: i64,
    /// Whether the tiles are copied without passing through registers.
    pub uses_async_copy: bool,
}

/// Selects the reduction loops if `terms` is set, and otherwise the loops over outputs.
pub fn select_loops(loops: &[Loop], terms: bool) -> Vec<Loop> {
    loops.iter().copied().filter(|each| each.reduces == terms).collect()
}

/// The tests that must be `>= 0` for a read to be made. A read with a fill must lie inside its
/// tensor. Any other need only lie inside its buffer, since what an overhanging tile reads is never
/// used.
pub fn read_tests(scheduled: &ScheduledFunc, read: &Read) -> Vec<Index> {
    let shape = &scheduled.func.tensor(read.tensor).shape;
    let within = |(at, &extent): (&Index, &Size)| range_tests(at, extent);
    let mut tests = match read.fill {
        Some(_) => read.subscripts.iter().zip(shape).flat_map(within).collect(),
        None => {
            let elements =
                scheduled.layouts[read.tensor.0].elements(scheduled.stored_shape(read.tensor));
            within((&scheduled.element_offset(read.tensor, &read.subscripts), &elements)).to_vec()
        }
    };
    tests.retain(|test| test.bounds(&scheduled.ranges).lo < 0);
    tests
}

impl<'a> GpuStage<'a> {
    pub fn new(scheduled: &'a ScheduledFunc, tensor: TensorId, gpu: Gpu) -> Result<Self, Error> {
        let stage = Self::classify_loops(scheduled, tensor).and_then(|mut stage| {
            stage.check_loops(gpu)?;
            stage.check_place()?;
            stage.warp = WarpTile::of(&stage, gpu)?;
            stage.add_tiles(gpu)?;
            stage.check_fetches().map(|()| stage)
        });
        stage.map_err(|why| Error::Stage { stage: scheduled.name(tensor).into(), why })
    }

    /// Sorts the stage's loops into the lists above, and refuses what a GPU cannot run.
    fn classify_loops(scheduled: &'a ScheduledFunc, tensor: TensorId) -> Result<Self, Refusal> {
        let nest = &scheduled.nests[tensor.0];
        if !nest.prefetches.is_empty() {
            return Err("`prefetch` is for CPUs; on a GPU use `share`".into());
        }
        let [mut blocks, mut threads, mut serial_outputs] = <[Vec<Loop>; 3]>::default();
        let [mut steps, mut within_step, mut unrolled] = <[Vec<Loop>; 3]>::default();
        let mut fetch = nest.shared_fetch.as_ref().map(|shared_fetch| shared_fetch.at);
        for &each in &nest.loops {
            let name = &scheduled.names[each.var.0];
            let list = match each.kind {
                LoopKind::Block => &mut blocks,
                LoopKind::Thread => &mut threads,
                LoopKind::Unrolled | LoopKind::Virtual | LoopKind::Dot => &mut unrolled,
                LoopKind::Serial if !each.reduces => {
                    if each.extent > 1 && !(steps.is_empty() && within_step.is_empty()) {
                        return Err(format!("{name} must come before the loops over terms"));
                    }
                    &mut serial_outputs
                }
                LoopKind::Serial if fetch.is_some() => {
                    fetch.take_if(|at| *at == each.var);
                    &mut steps
                }
                LoopKind::Serial => &mut within_step,
                LoopKind::Parallel
                | LoopKind::Interleaved
                | LoopKind::Vector
                | LoopKind::Matrix => {
                    let marks = "block, thread, virtual, unroll or dot";
                    return Err(format!("{name} is marked for a CPU; on a GPU use {marks}"));
                }
            };
            list.extend((each.extent > 1).then_some(each));
        }
        if fetch.is_some() {
            return Err("it must share at a serial loop over terms".into());
        }
        unrolled.sort_by_key(|each| !each.reduces);
        let tests = scheduled.term_tests(tensor);
        Ok(Self {
            scheduled,
            tensor,
            blocks,
            threads,
            serial_outputs,
            steps,
            within_step,
            unrolled,
            warp: None,
            body: scheduled.body_in_loops(tensor),
            term_tests: tests.filter(|test| test.bounds(&scheduled.ranges).lo < 0).collect(),
            tiles: Vec::new(),
            buffers: 1,
            uses_async_copy: false,
        })
    }

    /// The subscripts of the element that an iteration computes.
    pub fn subscripts(&self) -> &'a [Index] {
        let rank = self.scheduled.func.tensor(self.tensor).shape.len();
        &self.scheduled.nests[self.tensor.0].axes[..rank]
    }

    /// Whether it is the last stage of Winograd's algorithm, whose sums must be checked.
    pub fn has_fallback(&self) -> bool {
        self.scheduled.fallbacks.iter().any(|sum| sum.output == self.tensor)
    }

    /// The product of some loops' extents, which may be open.
    pub fn count(&self, loops: &[Loop]) -> Size {
        loops.iter().map(|&each| self.scheduled.extent(each)).product()
    }

    /// The number of outputs that one thread computes at a time.
    pub fn accumulators(&self) -> i64 {
        iterations(&select_loops(&self.unrolled, false))
    }

    pub fn reduction(&self) -> Option<(ReduceOp, &Expr, DType)> {
        let (op, _, term) = self.body.reduction()?;
        Some((op, term, term.dtype(&self.scheduled.func.tensors)))
    }

    /// The two factors of the term, if the stage is a sum of `f32` products. Both are made zero for
    /// a term that does not count.
    pub fn factors(&self) -> Option<[&Expr; 2]> {
        match self.reduction()? {
            (ReduceOp::Sum, Expr::Binary(BinaryOp::Mul, a, b), DType::F32) => Some([a, b]),
            _ => None,
        }
    }

    /// The number of elements of shared memory that a reduction across threads needs.
    pub fn partials(&self) -> i64 {
        let reduces_across_threads = self.threads.iter().any(|each| each.reduces);
        if reduces_across_threads { iterations(&self.threads) * self.accumulators() } else { 0 }
    }

    /// The shared memory that it needs while it runs. The partial results reuse the memory of the tiles.
    pub fn shared_bytes(&self) -> i64 {
        let tiles: i64 = self.tiles.iter().map(|tile| tile.bytes() * self.buffers).sum();
        tiles.max(self.partials() * self.reduction().map_or(0, |(.., dtype)| dtype.bytes() as i64))
    }

    fn add_tiles(&mut self, gpu: Gpu) -> Result<(), Refusal> {
        let Some(shared_fetch) = &self.scheduled.nests[self.tensor.0].shared_fetch else {
            return Ok(());
        };
        let reads = self.reduction().map_or(Vec::new(), |(_, term, _)| term.reads());
        let mut tiles: Vec<OperandTile> = Vec::new();
        let mut inside = self.steps.iter().skip(1).chain(&self.within_step);
        if inside.any(|&each| self.scheduled.extent(each).is_open()) {
            return Err("only its first loop over terms may have an open extent".into());
        }
        for &tensor in &shared_fetch.tensors {
            if self.scheduled.nests[tensor.0].attachment.is_some() {
                return Err(format!("{} is in shared memory already", self.scheduled.name(tensor)));
            }
            if !reads.iter().any(|read| read.tensor == tensor) {
                return Err(format!("its terms do not read {}", self.scheduled.name(tensor)));
            }
            for read in reads.iter().filter(|read| read.tensor == tensor) {
                if !tiles.iter().any(|tile| tile.read == **read) {
                    tiles.push(OperandTile::new(self, read)?);
                }
            }
        }
        let fills_with_zero =
            |tile: &OperandTile| tile.read.fill.is_none_or(|fill| fill.bits() == 0);
        // A narrow operand is widened on its way to shared memory.
        let is_wide =
            |tile: &OperandTile| self.scheduled.func.tensor(tile.read.tensor).dtype == tile.dtype;
        self.uses_async_copy =
            gpu.has_async_copy() && tiles.iter().all(|tile| fills_with_zero(tile) && is_wide(tile));
        if shared_fetch.buffers > 2 && !self.uses_async_copy {
            return Err("more than two buffers take a device that copies in the background, \
                and reads of 32 bits whose fill is zero"
                .into());
        }
        (self.tiles, self.buffers) = (tiles, shared_fetch.buffers.min(iterations(&self.steps)));
        Ok(())
    }

    fn check_loops(&self, gpu: Gpu) -> Result<(), Refusal> {
        self.scheduled.check_sizes(self.tensor)?;
        let Self { blocks, threads, serial_outputs, steps, within_step, unrolled, .. } = self;
        let nested = [&blocks[..], threads, serial_outputs, steps, within_step, unrolled].concat();
        order::check(self.scheduled, self.tensor, &nested)?;
        for (what, wanted, most) in [
            ("blocks", self.count(blocks).typical(), i32::MAX.into()),
            ("threads in a block", iterations(&self.threads), gpu.threads.into()),
            ("unrolled copies", iterations(&self.unrolled), MAX_UNROLLED),
            ("outputs in a thread's tile", self.accumulators(), MAX_OUTPUTS),
        ] {
            if wanted > most {
                return Err(format!("it has {wanted} {what}, and the most is {most}"));
            }
        }
        Ok(())
    }

    /// Checks where the stage is computed, and that it can fall back on a direct sum if it must.
    fn check_place(&self) -> Result<(), Refusal> {
        let scheduled = self.scheduled;
        if let Some(attachment) = &scheduled.nests[self.tensor.0].attachment {
            let mut loops = scheduled.nests[attachment.consumer.0].loops.iter().enumerate();
            let is_misplaced = |(at, each): (usize, &Loop)| {
                each.extent > 1 && (at < attachment.depth) != (each.kind == LoopKind::Block)
            };
            if loops.any(is_misplaced) || !self.blocks.is_empty() {
                return Err(
                    "it must be computed inside its consumer's block loops and no others, \
                    and have none of its own"
                        .into(),
                );
            }
        }
        scheduled.require_whole_inputs(self.tensor)?;
        match self.has_fallback() && self.partials() > 0 {
            true => Err("Winograd's last transform cannot be reduced across threads".into()),
            false => Ok(()),
        }
    }

    fn check_fetches(&self) -> Result<(), Refusal> {
        let fetched: i64 = self.tiles.iter().map(|tile| iterations(&tile.loops)).sum();
        match fetched / iterations(&self.threads) {
            ..=MAX_FETCHED => Ok(()),
            each => Err(format!("a thread would fetch {each} elements; the most is {MAX_FETCHED}")),
        }
    }
}
