//! The steps of a reduction whose operands go through shared memory.
//!
//! ```text
//! one buffer          two, through registers       n, in the background
//!
//!                     fetch 0; barrier             fetch 0 .. n - 2
//! for step:           for step:                    for step:
//!     fetch step          load step + 1                await step; barrier
//!     barrier             add terms                    fetch step + n - 1
//!     add terms           store what was loaded        add terms
//!     barrier             barrier                  barrier
//! ```

use tunesmith_ir::loops::{Op, Stmt, Sync};
use tunesmith_ir::{Index, Scalar};

use super::{BARRIER, GpuLowering, flat, only_if};
use crate::gpu_stage::{GpuStage, OperandTile};
use crate::scheduled_func::iterations;

const COMMIT: Stmt = Stmt::Sync(Sync::Commit);

/// The part of a fetch that a block makes.
#[derive(Clone, Copy, PartialEq)]
enum FetchPhase {
    Whole,
    ToRegisters,
    FromRegisters,
}

/// How many elements of a tile each thread fetches.
fn share_of(bound: &GpuStage, tile: &OperandTile) -> i64 {
    let at_once = iterations(&bound.threads) * tile.width;
    (iterations(&tile.loops) + at_once - 1) / at_once * tile.width
}

/// The elements that wait in registers, which are numbered after the accumulators.
pub(super) fn held_elements(bound: &GpuStage) -> usize {
    let holds = bound.buffers > 1 && !bound.is_in_background;
    bound.tiles.iter().filter(|_| holds).map(|tile| share_of(bound, tile) as usize).sum()
}

impl GpuLowering<'_> {
    pub(super) fn steps(&mut self) -> Vec<Stmt> {
        let (step, count) = (self.step, iterations(&self.bound.steps));
        let up_to =
            |end: i64, body| Stmt::For { var: step, start: 0.into(), end: end.into(), body };
        let ahead = self.bound.buffers - 1;
        let (now, later) = (Index::from(step), Index::from(step) + ahead);
        let if_any = |fetch: Stmt| only_if(-later.clone() + (count - 1), vec![fetch]);
        let terms = self.add_terms();
        let around =
            |before: Vec<Stmt>, after: Vec<Stmt>| up_to(count, [before, terms, after].concat());
        match (ahead, self.bound.is_in_background) {
            (0, is_in_background) => {
                let mut before = vec![self.fetch(&now, FetchPhase::Whole)];
                if is_in_background {
                    before.extend([COMMIT, Stmt::Sync(Sync::Await(0))]);
                }
                before.push(BARRIER);
                vec![around(before, vec![BARRIER])]
            }
            (_, false) => {
                let [load, store] = [FetchPhase::ToRegisters, FetchPhase::FromRegisters]
                    .map(|part| if_any(self.fetch(&later, part)));
                vec![
                    self.fetch(&0.into(), FetchPhase::Whole),
                    BARRIER,
                    around(vec![load], vec![store, BARRIER]),
                ]
            }
            (_, true) => {
                let arrival = Stmt::Sync(Sync::Await(ahead as usize - 1));
                let before =
                    vec![arrival, BARRIER, if_any(self.fetch(&later, FetchPhase::Whole)), COMMIT];
                let first = up_to(ahead, vec![self.fetch(&now, FetchPhase::Whole), COMMIT]);
                vec![first, around(before, Vec::new()), BARRIER]
            }
        }
    }

    /// Neighbouring threads take neighbouring vectors of each tile.
    fn fetch(&mut self, step: &Index, part: FetchPhase) -> Stmt {
        let (bound, slot, first_local) = (self.bound, self.slot(step), self.first_local);
        let shares: Vec<_> = bound.tiles.iter().map(|tile| share_of(bound, tile)).collect();
        let (thread, threads) = (flat(&bound.threads), iterations(&bound.threads));
        self.block(|scalars| {
            let mut registers = bound.accumulators() as usize..;
            for ((buffer, tile), share) in (first_local..).zip(&bound.tiles).zip(shares) {
                let OperandTile { read, dtype, width, .. } = tile;
                let from = bound.program.offset(read.tensor, &read.subscripts);
                let to = slot.clone() * tile.elements + tile.offset.clone();
                for (own, register) in (0..share).zip(&mut registers) {
                    let element = (thread.clone() + own / width * threads) * *width + own % width;
                    // The thread's own loops are about to stand for others' values.
                    scalars.leave(&tile.loops);
                    let exists = scalars.mask(&[-element.clone() + (iterations(&tile.loops) - 1)]);
                    scalars.enter(&bound.steps, step.clone());
                    scalars.enter(&tile.loops, element);
                    if part == FetchPhase::FromRegisters {
                        let value = scalars.builder.append(Op::Take(register), *dtype);
                        scalars.store(buffer, &to, value, exists);
                        continue;
                    }
                    let inside = scalars.mask(&tile.tests);
                    if bound.is_in_background {
                        let (to, from) =
                            (scalars.address(buffer, &to), scalars.address(read.tensor.0, &from));
                        scalars.builder.append(Op::Copy { to, from, exists, inside }, *dtype);
                        continue;
                    }
                    let wanted = scalars.builder.both(exists, inside);
                    let value = scalars.load(read.tensor.0, &from, wanted, *dtype);
                    let value = scalars.or_else(
                        value,
                        inside,
                        read.fill.unwrap_or(Scalar::from_int(*dtype, 0)),
                    );
                    match part {
                        FetchPhase::Whole => scalars.store(buffer, &to, value, exists),
                        _ => _ = scalars.builder.append(Op::Set(register, value), *dtype),
                    }
                }
                scalars.leave(&tile.loops);
            }
        })
    }
}
