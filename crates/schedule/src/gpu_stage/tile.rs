//! The tile of one operand that a GPU's block keeps in shared memory. It has an element for each
//! combination of the inner loops that the read uses. So a sliding window is unfolded as it is
//! fetched, and the threads read the tile at constant offsets, whatever the subscripts are.

use std::cmp::Reverse;

use tunesmith_cost::{access_width, usual_stride};
use tunesmith_ir::outline::{Loop, LoopKind};
use tunesmith_ir::{DType, Expr, Gpu, Index, Read, Var};

use super::{GpuStage, read_tests};
use crate::scheduled_func::{Refusal, iterations};

const MAX_ELEMENTS: i64 = 1 << 24;

pub struct OperandTile {
    pub read: Read,
    pub dtype: DType,
    /// The loops that span the tile, in the operand's order in memory, which the fetch follows.
    pub loops: Vec<Loop>,
    /// An element is fetched where these are `>= 0`, and is the fill, or zero, elsewhere.
    pub tests: Vec<Index>,
    /// Whether `tests` includes the term's tests, so that the tile is zero where no term counts.
    pub is_zero_past_the_end: bool,
    /// How many elements are contiguous in the operand, and how many one access moves.
    pub run: i64,
    pub width: i64,
    /// The position in the tile, over `loops`, and the size of the tile with its padding.
    pub offset: Index,
    pub elements: i64,
}

impl OperandTile {
    pub fn new(stage: &GpuStage, read: &Read) -> Result<Self, Refusal> {
        let scheduled = stage.scheduled;
        let (dtype, name) =
            (scheduled.func.tensor(read.tensor).dtype.wide(), scheduled.name(read.tensor));
        let is_loop = |var: Var| scheduled.nests[stage.tensor.0].loops.iter().any(|l| l.var == var);
        if dtype.bytes() != 4 || read.subscripts.iter().any(|at| at.any_var(&mut |v| !is_loop(v))) {
            return Err(format!(
                "{name} is looked up, or not 32 bits wide, so it cannot be shared"
            ));
        }
        let source = scheduled.element_offset(read.tensor, &read.subscripts);
        let inner = [&stage.within_step[..], &stage.unrolled, &stage.threads].concat();
        let is_used = |each: &Loop| read.subscripts.iter().any(|at| at.uses(each.var));
        let (mut loops, unused): (Vec<Loop>, Vec<Loop>) = inner.into_iter().partition(is_used);
        if iterations(&loops) > MAX_ELEMENTS {
            return Err(format!("its tile of {name} is too large"));
        }
        let in_tile = loops.clone();
        loops.sort_by_key(|each| Reverse(usual_stride(&source, each.var) as i64));

        let is_factor = |factor: &&Expr| matches!(factor, Expr::Read(other) if other == read);
        let is_zero_past_the_end = stage.factors().is_some_and(|both| both.iter().any(is_factor))
            && read.fill.is_none_or(|fill| fill.bits() == 0)
            && !stage.term_tests.iter().any(|test| unused.iter().any(|each| test.uses(each.var)));
        let mut tests = read_tests(scheduled, read);
        tests.extend(stage.term_tests.iter().filter(|_| is_zero_past_the_end).cloned());

        let (mut row, mut run) = (Vec::<Loop>::new(), 1);
        for &each in loops.iter().rev() {
            let is_same_kind = row.first().is_none_or(|inner| inner.reduces == each.reduces);
            if usual_stride(&source, each.var) != run as f64 || !is_same_kind {
                break;
            }
            run *= each.extent;
            row.insert(0, each);
        }
        let width = access_width(&source, &row);
        if width == 1 {
            // Elements are fetched one by one, so choose the row that threads read most cheaply.
            let is_unrolled = |each: &&Loop| each.kind == LoopKind::Unrolled;
            let fills_a_vector = |each: &&Loop| each.extent % Gpu::WIDEST == 0;
            let best = in_tile.iter().filter(is_unrolled).rfind(fills_a_vector);
            row = best.map_or(row, |&best| vec![best]);
        }
        let (offset, elements) = tile_layout(&in_tile, &row);
        let read = read.clone();
        Ok(Self { read, dtype, loops, tests, is_zero_past_the_end, run, width, offset, elements })
    }

    pub fn bytes(&self) -> i64 {
        self.elements * self.dtype.bytes() as i64
    }
}

/// The offset of an element in the tile, and the tile's padded size. Neighbouring threads get
/// neighbouring rows, each an odd number of accesses long, to avoid bank conflicts. `loops` ends
/// with the thread loops.
fn tile_layout(loops: &[Loop], row: &[Loop]) -> (Index, i64) {
    let (mut offset, mut stride) = (Index::default(), 1);
    let mut add = |each: &Loop, stride: &mut i64| {
        offset.add_scaled(&each.var.into(), *stride);
        *stride *= each.extent;
    };
    row.iter().rev().for_each(|each| add(each, &mut stride));
    let others: Vec<_> = loops.iter().filter(|each| !row.contains(each)).collect();
    if stride % (2 * Gpu::WIDEST) == 0 && others.iter().any(|each| each.kind == LoopKind::Thread) {
        stride += Gpu::WIDEST;
    }
    others.into_iter().rev().for_each(|each| add(each, &mut stride));
    (offset, (stride + Gpu::WIDEST - 1) / Gpu::WIDEST * Gpu::WIDEST)
}
