//! The loop structure that every heavy stage gets:
//!
//! ```text
//! blocks of outputs (parallel)
//!   blocks of the reduction                 operands may be packed here
//!     tiles in a block
//!       the rest of the reduction           ┐
//!         unrolled terms and outputs        │ the register tile
//!           lanes                           ┘
//! ```

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use tunesmith_ir::outline::{Loop, LoopKind};
use tunesmith_ir::{Index, Isa, TensorId};

use super::sketch::{Sketch, ceil_div, non_unit};
use crate::primitives::loops::Few;

/// Guards skip most of the work where a tile overhangs, and leave about this fraction of its time.
const OVERHANG_COST: f64 = 0.3;

/// One choice of that structure. A dimension is a position in the list of loops that are tiled.
pub struct Tiling {
    /// The dimension that is vectorized.
    pub vector: Option<usize>,
    /// The dimension in the rows of matrix registers, and how many rows they have.
    pub matrix_rows: Option<(usize, i64)>,
    /// For each dimension, its unrolled copies in the register tile. Along a vectorized reduction,
    /// the copies are separate accumulators.
    pub copies: Vec<i64>,
    /// For each dimension, the number of blocks that it is cut into.
    pub blocks: Vec<i64>,
    /// The dimensions over outputs, outermost first, for the blocks and for the tiles in a block.
    pub block_order: Vec<usize>,
    pub tile_order: Vec<usize>,
    /// The dimensions that run in order between the blocks and their tiles, outermost first.
    pub serial: Vec<usize>,
    /// The reduction that is cut into blocks, and how many of its terms are unrolled.
    pub main_reduction: Option<usize>,
    pub unrolled_terms: i64,
    /// Whether the unrolled terms are a whole vector apart. If the reduction slides along the
    /// lanes, neighbouring vectors of outputs then share their loads.
    pub is_staggered: bool,
    pub window: WindowPosition,
}

/// Where the other reductions go, such as a convolution's rows and columns.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum WindowPosition {
    /// Inside the main reduction, but outside its run within one block of a blocked layout.
    Inside,
    /// Like `Inside`, with the last of these reductions unrolled.
    InsideLastUnrolled,
    Unrolled,
    Outside,
    OutsideLastUnrolled,
}

impl WindowPosition {
    pub const ALL: [Self; 5] = [
        Self::Inside,
        Self::InsideLastUnrolled,
        Self::Unrolled,
        Self::OutsideLastUnrolled,
        Self::Outside,
    ];
}

/// The loops that a tiling made.
pub struct Tiled {
    /// The loops over blocks of outputs, over blocks of the reduction, and over a block's tiles.
    pub blocks: Vec<Loop>,
    passes: Vec<Loop>,
    pub tiles: Vec<Loop>,
}

/// What is known of a stage's dimensions before it is tiled.
pub struct Dims {
    pub extents: Vec<i64>,
    pub isa: Isa,
}

impl Tiling {
    /// The extents of a dimension's loops inside one of its blocks: over tiles, over the run within
    /// a layout's `block`, over unrolled copies, and over lanes.
    fn cut(&self, dim: usize, extent: i64, block: i64, isa: Isa) -> [i64; 4] {
        let (is_vector, is_main) = (self.vector == Some(dim), self.main_reduction == Some(dim));
        let has_lanes = is_vector || (is_main && self.is_staggered);
        let rows = self.matrix_rows.filter(|&(of, _)| of == dim).map_or(1, |(_, rows)| rows);
        let lanes = if has_lanes { isa.lanes() } else { rows }.min(extent);
        let vectors = ceil_div(extent, lanes);
        let wanted = if is_main && !is_vector { self.unrolled_terms } else { self.copies[dim] };
        let copies = wanted.min(vectors);
        let run = if block % (copies * lanes) == 0 { block / (copies * lanes) } else { 1 };
        [ceil_div(ceil_div(vectors, copies * run), self.blocks[dim]), run, copies, lanes]
    }

    /// A hash that is equal for tilings that give the same loops, if no layout is blocked. Many do,
    /// since a short dimension limits its tile and its blocks.
    pub fn fingerprint(&self, Dims { extents, isa }: &Dims) -> u64 {
        let cut = |(dim, &extent)| self.cut(dim, extent, 1, *isa);
        let cuts: Few<_> = extents.iter().enumerate().map(cut).collect();
        let has_blocks = |dim: &&usize| cuts[**dim].iter().product::<i64>() < extents[**dim];
        let blocks: Few<_> = self.block_order.iter().filter(has_blocks).collect();
        // The tiles' order also orders unrolled loops of one length, which no estimate depends on.
        let tiles: Few<_> = self.tile_order.iter().filter(|&&dim| cuts[dim][0] > 1).collect();
        FxBuildHasher.hash_one((&cuts, blocks, tiles, self.vector, self.window))
    }

    /// A rough cost of the register tile for each useful multiply-add, from its shape and its
    /// overhang. `None` if it has too many accumulators.
    pub fn tile_cycles(&self, Dims { extents, isa }: &Dims) -> Option<f64> {
        let (mut vectors, mut rows, mut overhang) = (1, 1, 1.0);
        for (dim, &extent) in extents.iter().enumerate().filter(|&(dim, _)| self.copies[dim] > 1) {
            let [.., copies, lanes] = self.cut(dim, extent, 1, *isa);
            let needed = ceil_div(extent, lanes);
            overhang *= (ceil_div(needed, copies) * copies) as f64 / needed as f64;
            *(if self.vector == Some(dim) { &mut vectors } else { &mut rows }) *= copies;
        }
        let fits = vectors * rows <= isa.accumulators() as i64;
        fits.then(|| {
            tunesmith_cost::tile_cycles(vectors, rows) * (1.0 + OVERHANG_COST * (overhang - 1.0))
        })
    }

    pub fn apply(&self, sketch: &mut Sketch, stage: TensorId, dims: &[Loop]) -> Option<Tiled> {
        let mut parts = Vec::with_capacity(dims.len());
        let (mut vector, mut interleaved) = (Vec::new(), Vec::new());
        for (dim, &whole) in dims.iter().enumerate() {
            let (is_vector, is_main) = (self.vector == Some(dim), self.main_reduction == Some(dim));
            let block = if is_main && self.matrix_rows.is_none() {
                layout_block(sketch, stage, whole)
            } else {
                1
            };
            let cut = self.cut(dim, whole.extent, block, sketch.target.isa);
            let split = sketch.split(stage, whole, &cut)?;
            vector.extend(is_vector.then_some(split[4]));
            interleaved.extend((is_vector && whole.reduces).then_some(split[3]));
            parts.push(split);
        }

        let level = |dims: &[usize], level: usize| -> Vec<Loop> {
            dims.iter().map(|&dim| parts[dim][level]).collect()
        };
        let main: Vec<_> = self.main_reduction.into_iter().collect();
        let others: Vec<_> =
            (0..dims.len()).filter(|dim| dims[*dim].reduces && !main.contains(dim)).collect();
        let (mut window, mut terms) = (level(&others, 1), level(&main, 3));
        terms.retain(|each| !interleaved.contains(each));
        match self.window {
            WindowPosition::Inside | WindowPosition::Outside => {}
            WindowPosition::InsideLastUnrolled | WindowPosition::OutsideLastUnrolled => {
                terms.extend(window.pop())
            }
            WindowPosition::Unrolled => terms.append(&mut window),
        }
        let reduction = match self.window {
            WindowPosition::Outside | WindowPosition::OutsideLastUnrolled => {
                [window, level(&main, 1), level(&main, 2)]
            }
            _ => [level(&main, 1), window, level(&main, 2)],
        };
        let mut stagger = level(&main, 4);
        stagger.retain(|each| !vector.contains(each));
        // With the longer side outermost, fewer operands have to stay in registers.
        let mut outputs = level(&self.tile_order, 3);
        outputs.sort_by_key(|each| -each.extent);

        let (blocks, passes, tiles) =
            (level(&self.block_order, 0), level(&main, 0), level(&self.tile_order, 1));
        let serial = level(&self.serial, 1);
        // The loops that a split into words has marked only need their place.
        let marked =
            |kind| Vec::from_iter(sketch.loops(stage).iter().copied().filter(|it| it.kind == kind));
        let (in_words, dot) = (marked(LoopKind::Unrolled), marked(LoopKind::Dot));
        let rows = Vec::from_iter(self.matrix_rows.map(|(dim, _)| parts[dim][4]));
        let words = marked(LoopKind::Matrix);
        if in_words.is_empty() {
            terms.append(&mut outputs);
        }
        sketch.arrange(
            stage,
            &[
                (sketch.outermost_kind(stage), &blocks),
                (
                    LoopKind::Serial,
                    &[&serial[..], &passes, &tiles, &reduction.concat(), &stagger].concat(),
                ),
                (LoopKind::Interleaved, &interleaved),
                (LoopKind::Unrolled, &terms),
                (LoopKind::Serial, &in_words),
                (LoopKind::Unrolled, &outputs),
                (LoopKind::Matrix, &rows),
                (LoopKind::Serial, &words),
                (LoopKind::Vector, &vector),
                (LoopKind::Serial, &dot),
            ],
        )?;
        Some(Tiled { blocks: [blocks, serial].concat(), passes, tiles })
    }
}

/// The smallest block along a loop in the layouts of what the stage reads, or else 1.
pub fn layout_block(sketch: &Sketch, stage: TensorId, each: Loop) -> i64 {
    let scheduled = &sketch.scheduled;
    let is_along = |at: &Index| {
        scheduled.in_loops(stage, at).coefficient(each.var) == 1
            || at.as_var().is_some_and(|axis| scheduled.nests[stage.0].axes[axis.0].uses(each.var))
    };
    let reads = scheduled.stage(stage).body.reads().into_iter();
    let pieces = reads.flat_map(|read| {
        // Two adjacent pieces of one axis only pad it, and do not make it blocked.
        let pairs = scheduled.layouts[read.tensor.0].0.windows(2);
        let apart = pairs.filter(|pair| pair[0].axis != pair[1].axis).map(|pair| pair[0]);
        apart.filter(move |piece| is_along(&read.subscripts[piece.axis]))
    });
    pieces.map(|piece| piece.step).filter(|&step| 1 < step && step < each.extent).min().unwrap_or(1)
}

impl Tiled {
    pub fn of_blocks(blocks: Vec<Loop>) -> Self {
        Self { blocks, passes: Vec::new(), tiles: Vec::new() }
    }

    pub fn around_tiles(&self) -> Vec<Loop> {
        [&self.blocks[..], &self.passes].concat()
    }

    /// Prefetches an operand of `stage`, or its output. A `reach` of 1 uses the innermost loop that
    /// moves the tile across the tensor, 2 the next such loop, and 0 prefetches nothing.
    pub fn prefetch(
        &self,
        sketch: &mut Sketch,
        tensor: TensorId,
        stage: TensorId,
        reach: usize,
    ) -> Option<()> {
        let scheduled = &sketch.scheduled;
        if reach == 0 || scheduled.nests[tensor.0].attachment.is_some() {
            return Some(());
        }
        let read =
            scheduled.stage(stage).body.reads().into_iter().find(|read| read.tensor == tensor);
        let offset =
            read.map_or_else(|| scheduled.write_offset(stage), |r| scheduled.read_offset(stage, r));
        let attachment = scheduled.nests[stage.0].attachment.as_ref();
        let outer =
            attachment.map_or(&[][..], |at| &scheduled.nests[at.consumer.0].loops[..at.depth]);
        let loops = non_unit(&[outer, &self.around_tiles(), &self.tiles].concat());
        let Some(panel) =
            loops.into_iter().filter(|each| offset.uses(each.var)).nth_back(reach - 1)
        else {
            return Some(());
        };
        let consumer = attachment.filter(|_| outer.contains(&panel)).map(|at| at.consumer);
        sketch.prefetch(stage, tensor, consumer, panel)
    }
}
