//! Lowers the steps of a reduction whose operands are staged through shared memory.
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
use tunesmith_ir::{Index, Scalar, Size};

use super::{BARRIER, GpuLowering, flat_index, only_if};
use crate::gpu_stage::{GpuStage, OperandTile};
use crate::scheduled_func::iterations;

const COMMIT: Stmt = Stmt::Sync(Sync::Commit);

/// Which part of a fetch, from global memory through registers to shared memory, a block emits.
#[derive(Clone, Copy, PartialEq)]
enum FetchPhase {
    Whole,
    ToRegisters,
    FromRegisters,
}

/// How many elements of a tile each thread fetches.
fn share_of(stage: &GpuStage, tile: &OperandTile) -> i64 {
    let at_once = iterations(&stage.threads) * tile.width;
    (iterations(&tile.loops) + at_once - 1) / at_once * tile.width
}

/// How many fetched elements a thread holds in registers. They are numbered after the accumulators.
pub(super) fn held_elements(stage: &GpuStage) -> usize {
    let holds = stage.buffers > 1 && !stage.uses_async_copy;
    stage.tiles.iter().filter(|_| holds).map(|tile| share_of(stage, tile) as usize).sum()
}

impl GpuLowering<'_> {
    pub(super) fn steps(&mut self) -> Vec<Stmt> {
        let (step, count) = (self.step, self.stage.count(&self.stage.steps));
        let up_to =
            |end: Size, body| Stmt::For { var: step, start: 0.into(), end: end.into(), body };
        let ahead = self.stage.buffers - 1;
        let (now, later) = (Index::from(step), Index::from(step) + ahead);
        let if_any = |fetch: Stmt| only_if(-later.clone() + (count - 1), vec![fetch]);
        let terms = self.add_terms();
        let around =
            |before: Vec<Stmt>, after: Vec<Stmt>| up_to(count, [before, terms, after].concat());
        match (ahead, self.stage.uses_async_copy) {
            (0, uses_async_copy) => {
                let mut before = vec![self.fetch(&now, FetchPhase::Whole)];
                if uses_async_copy {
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
                // An open sum may have fewer steps than buffers. Each buffer still needs its group.
                let fetched = count.min(ahead);
                let first = up_to(fetched, vec![self.fetch(&now, FetchPhase::Whole), COMMIT]);
                let empty = (fetched != ahead).then(|| up_to(-fetched + ahead, vec![COMMIT]));
                [first]
                    .into_iter()
                    .chain(empty)
                    .chain([around(before, Vec::new()), BARRIER])
                    .collect()
            }
        }
    }

    /// Fetches one step's tiles. Neighbouring threads take neighbouring vectors of each tile.
    fn fetch(&mut self, step: &Index, part: FetchPhase) -> Stmt {
        let (stage, slot, first_local) = (self.stage, self.slot(step), self.first_local);
        let shares: Vec<_> = stage.tiles.iter().map(|tile| share_of(stage, tile)).collect();
        let (thread, threads) = (flat_index(&stage.threads), iterations(&stage.threads));
        self.block(|emitter| {
            let mut registers = stage.accumulators() as usize..;
            for ((buffer, tile), share) in (first_local..).zip(&stage.tiles).zip(shares) {
                let OperandTile { read, dtype, width, .. } = tile;
                let from = stage.scheduled.element_offset(read.tensor, &read.subscripts);
                let to = slot.clone() * tile.elements + tile.offset.clone();
                for (nth, register) in (0..share).zip(&mut registers) {
                    let element = (thread.clone() + nth / width * threads) * *width + nth % width;
                    // `element` is over the real thread variables, so unbind them to test it.
                    emitter.unbind_loops(&tile.loops);
                    let exists = emitter.mask(&[-element.clone() + (iterations(&tile.loops) - 1)]);
                    emitter.bind_loops(&stage.steps, step.clone());
                    emitter.bind_loops(&tile.loops, element);
                    if part == FetchPhase::FromRegisters {
                        let value = emitter.builder.append(Op::Take(register), *dtype);
                        emitter.store(buffer, &to, value, exists);
                        continue;
                    }
                    let inside = emitter.mask(&tile.tests);
                    if stage.uses_async_copy {
                        let (to, from) =
                            (emitter.address(buffer, &to), emitter.address(read.tensor.0, &from));
                        emitter.builder.append(Op::Copy { to, from, exists, inside }, *dtype);
                        continue;
                    }
                    let wanted = emitter.builder.both(exists, inside);
                    let value = emitter.load(read.tensor.0, &from, wanted, *dtype);
                    let value = emitter.or_else(
                        value,
                        inside,
                        read.fill.unwrap_or(Scalar::from_int(*dtype, 0)),
                    );
                    match part {
                        FetchPhase::Whole => emitter.store(buffer, &to, value, exists),
                        _ => _ = emitter.builder.append(Op::Set(register, value), *dtype),
                    }
                }
                emitter.unbind_loops(&tile.loops);
            }
        })
    }
}
