//! The end of a reduction that runs across threads. All of them leave their partial results in
//! shared memory, and then each one adds up and stores a part of the outputs.

use tunesmith_ir::loops::{Op, Stmt, Value};
use tunesmith_ir::{Gpu, Index};

use super::emit::ScalarEmitter;
use super::{BARRIER, GpuLowering, flat, only_if, store_result};
use crate::gpu_stage::over;
use crate::scheduled_func::iterations;

/// More partial results than this are added up in two passes.
const LONGEST_CHAIN: i64 = 32;

impl GpuLowering<'_> {
    pub(super) fn meet(&mut self) -> Vec<Stmt> {
        let (bound, buffer) = (self.bound, self.first_local + self.bound.tiles.len());
        let (op, _, dtype) = bound.reduction().expect("the stage has terms");
        let (summers, outputs) = (over(&bound.threads, true), over(&bound.unrolled, false));
        let (summer, all, count) = (flat(&summers), iterations(&summers), bound.accumulators());
        // Outputs go in groups that one access moves, with the threads in their own order.
        let fits = |width: &i64| outputs.last().is_some_and(|last| last.extent % width == 0);
        let width = [Gpu::WIDEST, 2].into_iter().find(fits).unwrap_or(1);
        let (threads, ranges) = (iterations(&bound.threads), self.ranges);
        let place = |scalars: &mut ScalarEmitter, summer: Index, group: &Index, lane: i64| {
            scalars.enter(&summers, summer);
            let thread = scalars.in_this_copy(&flat(&bound.threads));
            scalars.leave(&summers);
            ((group.clone() * threads + thread) * width + lane).simplify(ranges)
        };
        let leave = |scalars: &mut ScalarEmitter| {
            for number in 0..count {
                let at = (flat(&bound.threads) + number / width * threads) * width + number % width;
                let sum = scalars.builder.append(Op::Take(number as usize), dtype);
                scalars.store(buffer, &at, sum, None);
            }
        };
        let add = |scalars: &mut ScalarEmitter, sum: Value, other| {
            scalars.builder.binary(op.combiner(), sum, other)
        };
        let mut body = vec![self.block(leave), BARRIER];

        let left = if all > LONGEST_CHAIN && count / width < all { all.isqrt() } else { all };
        if left < all {
            let gather = self.block(|scalars| {
                for number in 0..count {
                    let mut sum = scalars.builder.append(Op::Take(number as usize), dtype);
                    for first in (left..all).step_by(left as usize) {
                        let other = summer.clone() + first;
                        let is_last = first + left > all;
                        let exists =
                            is_last.then(|| scalars.mask(&[-other.clone() + (all - 1)])).flatten();
                        let at = place(scalars, other, &(number / width).into(), number % width);
                        let other = scalars.load(buffer, &at, exists, dtype);
                        let other = scalars.or_else(other, exists, op.identity(dtype));
                        sum = add(scalars, sum, other);
                    }
                    scalars.builder.append(Op::Set(number as usize, sum), dtype);
                }
            });
            body.extend([
                only_if(-summer.clone() + (left - 1), vec![gather, self.block(leave)]),
                BARRIER,
            ]);
        }

        for first in (0..count / width).step_by(all as usize) {
            let group = summer.clone() + first;
            let finish = self.block(|scalars| {
                for lane in 0..width {
                    scalars.leave(&outputs);
                    let parts = (0..left).map(|other| {
                        let at = place(scalars, other.into(), &group, lane);
                        scalars.load(buffer, &at, None, dtype)
                    });
                    let parts: Vec<_> = parts.collect();
                    let sum = parts.into_iter().reduce(|a, b| add(scalars, a, b));
                    scalars.enter(&outputs, group.clone() * width + lane);
                    store_result(bound, scalars, sum);
                }
            });
            body.push(only_if(-group + (count / width - 1), vec![finish]));
        }
        body
    }
}
