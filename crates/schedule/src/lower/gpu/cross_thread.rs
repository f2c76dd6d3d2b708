//! Finishes a reduction that runs across threads. Every thread writes its partial results to shared
//! memory, and then each one adds up and stores some of the outputs.

use tunesmith_ir::loops::{Op, Stmt, Value};
use tunesmith_ir::{Gpu, Index};

use super::emit::ScalarEmitter;
use super::{BARRIER, GpuLowering, flat_index, only_if, store_result};
use crate::gpu_stage::select_loops;
use crate::scheduled_func::iterations;

/// More partial results than this are added up in two passes.
const MAX_SINGLE_PASS: i64 = 32;

impl GpuLowering<'_> {
    pub(super) fn reduce_across_threads(&mut self) -> Vec<Stmt> {
        let (stage, buffer) = (self.stage, self.first_local + self.stage.tiles.len());
        let (op, _, dtype) = stage.reduction().expect("the stage has terms");
        // The reducers are the threads that each hold a partial result of the same output.
        let reducers = select_loops(&stage.threads, true);
        let (reducer, reducer_count) = (flat_index(&reducers), iterations(&reducers));
        let (outputs, count) = (select_loops(&stage.unrolled, false), stage.accumulators());
        // Shared memory is ordered by group of outputs, then by thread. One access moves a group.
        let fits = |width: &i64| outputs.last().is_some_and(|last| last.extent % width == 0);
        let width = [Gpu::WIDEST, 2].into_iter().find(fits).unwrap_or(1);
        let (threads, ranges) = (iterations(&stage.threads), self.ranges);
        let offset_of = |emitter: &mut ScalarEmitter, reducer: Index, group: &Index, lane: i64| {
            emitter.bind_loops(&reducers, reducer);
            let thread = emitter.in_this_copy(&flat_index(&stage.threads));
            emitter.unbind_loops(&reducers);
            ((group.clone() * threads + thread) * width + lane).simplify(ranges)
        };
        let store_partials = |emitter: &mut ScalarEmitter| {
            for number in 0..count {
                let at = (flat_index(&stage.threads) + number / width * threads) * width
                    + number % width;
                let sum = emitter.builder.append(Op::Take(number as usize), dtype);
                emitter.store(buffer, &at, sum, None);
            }
        };
        let add = |emitter: &mut ScalarEmitter, sum: Value, other| {
            emitter.builder.binary(op.combiner(), sum, other)
        };
        let mut body = vec![self.block(store_partials), BARRIER];

        // With many reducers, a first pass adds their results into the first `remaining` of them.
        let remaining = if reducer_count > MAX_SINGLE_PASS && count / width < reducer_count {
            reducer_count.isqrt()
        } else {
            reducer_count
        };
        if remaining < reducer_count {
            let gather = self.block(|emitter| {
                for number in 0..count {
                    let mut sum = emitter.builder.append(Op::Take(number as usize), dtype);
                    for first in (remaining..reducer_count).step_by(remaining as usize) {
                        let other = reducer.clone() + first;
                        let is_last = first + remaining > reducer_count;
                        let exists = is_last
                            .then(|| emitter.mask(&[-other.clone() + (reducer_count - 1)]))
                            .flatten();
                        let at =
                            offset_of(emitter, other, &(number / width).into(), number % width);
                        let other = emitter.load(buffer, &at, exists, dtype);
                        let other = emitter.or_else(other, exists, op.identity(dtype));
                        sum = add(emitter, sum, other);
                    }
                    emitter.builder.append(Op::Set(number as usize, sum), dtype);
                }
            });
            body.extend([
                only_if(
                    -reducer.clone() + (remaining - 1),
                    vec![gather, self.block(store_partials)],
                ),
                BARRIER,
            ]);
        }

        for first in (0..count / width).step_by(reducer_count as usize) {
            let group = reducer.clone() + first;
            let finish = self.block(|emitter| {
                for lane in 0..width {
                    emitter.unbind_loops(&outputs);
                    let parts = (0..remaining).map(|other| {
                        let at = offset_of(emitter, other.into(), &group, lane);
                        emitter.load(buffer, &at, None, dtype)
                    });
                    let parts: Vec<_> = parts.collect();
                    let sum = parts.into_iter().reduce(|a, b| add(emitter, a, b));
                    emitter.bind_loops(&outputs, group.clone() * width + lane);
                    store_result(stage, emitter, sum);
                }
            });
            body.push(only_if(-group + (count / width - 1), vec![finish]));
        }
        body
    }
}
