//! A stage as a kernel for a GPU. Every thread runs every statement but for its masks, so that all
//! of them reach each barrier.

mod cross_thread;
mod emit;
mod fetch;

use tunesmith_ir::loops::{Buffer, BufferKind, Kernel, Op, Stmt, Sync, Value};
use tunesmith_ir::outline::Loop;
use tunesmith_ir::{DType, Expr, Index, Interval, ReduceOp, Scalar, Var};

use super::bases::Bases;
use super::cascade::{Cascade, LONGEST_CHAIN};
use crate::gpu_stage::{GpuStage, over};
use crate::scheduled_func::iterations;
use emit::ScalarEmitter;

const BARRIER: Stmt = Stmt::Sync(Sync::Barrier);

struct GpuLowering<'a> {
    bound: &'a GpuStage<'a>,
    ranges: &'a [Interval],
    bases: &'a mut Bases,
    /// Counts through all of the bound stage's `steps`.
    step: Var,
    /// The buffer of the first tile. The others follow, and then that of the partial results.
    first_local: usize,
    /// For a long sum.
    cascade: Option<Cascade>,
}

/// Gives the kernel its grid and body, and the lowered function the buffers in shared memory.
pub fn fill(kernel: &mut Kernel, bound: &GpuStage, buffers: &mut Vec<Buffer>, bases: &mut Bases) {
    let (first_local, mut start) = (buffers.len(), 0);
    for tile in &bound.tiles {
        let name = format!("{}.tile", bound.program.name(tile.read.tensor));
        let (elements, kind) = (tile.elements * bound.buffers, BufferKind::Local(start));
        buffers.push(Buffer { name, dtype: tile.dtype, elements, kind });
        start += (tile.bytes() * bound.buffers) as usize;
    }
    if let (Some((.., dtype)), elements @ 1..) = (bound.reduction(), bound.partials()) {
        let name = format!("{}.partials", kernel.name);
        buffers.push(Buffer { name, dtype, elements, kind: BufferKind::Local(0) });
    }
    let step = Var(kernel.ranges.len());
    kernel.names.push("step".into());
    kernel.ranges.push(Interval::below(iterations(&bound.steps)));
    let vars = |loops: &[Loop]| loops.iter().map(|each| each.var).collect();
    (kernel.lanes, kernel.grid, kernel.threads) = (1, vars(&bound.blocks), vars(&bound.threads));
    let count = bound.accumulators() as usize;
    let chained = [&bound.steps, &bound.within, &bound.unrolled].into_iter().flatten();
    let terms = iterations(chained.filter(|each| each.reduces));
    let is_rounded_sum = matches!(bound.reduction(), Some((ReduceOp::Sum, _, DType::F32)));
    let cascade = (is_rounded_sum && terms > LONGEST_CHAIN).then(|| {
        Cascade::in_accumulators(count, terms, count + fetch::held_elements(bound), kernel)
    });
    let ranges = &kernel.ranges;
    kernel.body = GpuLowering { bound, ranges, bases, step, first_local, cascade }.body();
}

/// The number of the loops' current iteration.
fn flat(loops: &[Loop]) -> Index {
    loops.iter().fold(Index::default(), |number, each| number * each.extent + each.var)
}

fn inside(loops: &[Loop], body: Vec<Stmt>) -> Vec<Stmt> {
    loops.iter().rev().fold(body, |body, each| {
        vec![Stmt::For { var: each.var, start: 0.into(), end: each.extent.into(), body }]
    })
}

fn only_if(test: Index, then: Vec<Stmt>) -> Stmt {
    Stmt::If { test, then, otherwise: Vec::new() }
}

impl<'a> GpuLowering<'a> {
    fn block(&mut self, build: impl FnOnce(&mut ScalarEmitter)) -> Stmt {
        let mut scalars = ScalarEmitter::new(self.bound.program, self.ranges, self.bases);
        build(&mut scalars);
        scalars.finish()
    }

    fn body(&mut self) -> Vec<Stmt> {
        let (bound, outputs) = (self.bound, over(&self.bound.unrolled, false));
        let count = bound.accumulators();
        let store_all = |scalars: &mut ScalarEmitter, dtype: Option<DType>| {
            for number in 0..count {
                scalars.enter(&outputs, number);
                let take = |dtype| scalars.builder.append(Op::Take(number as usize), dtype);
                let reduced = dtype.map(take);
                store_result(bound, scalars, reduced);
            }
        };
        let Some((op, _, dtype)) = bound.reduction() else {
            return inside(&bound.rounds, vec![self.block(|scalars| store_all(scalars, None))]);
        };
        let mut body = vec![self.block(|scalars| {
            let identity = scalars.builder.constant(op.identity(dtype));
            (0..count as usize)
                .for_each(|n| _ = scalars.builder.append(Op::Set(n, identity), dtype));
        })];
        let terms = if bound.tiles.is_empty() { self.add_terms() } else { self.steps() };
        body.extend(match &self.cascade {
            Some(cascade) => cascade.apply(terms, self.bases),
            None => terms,
        });
        match bound.partials() {
            0 => body.push(self.block(|scalars| store_all(scalars, Some(dtype)))),
            _ => body.extend(self.meet()),
        }
        if bound.shared_bytes() > 0 && !bound.rounds.is_empty() {
            body.push(BARRIER);
        }
        let slots = self.cascade.as_ref().map_or(0, Cascade::slots);
        let count = count as usize + fetch::held_elements(bound) + slots;
        inside(&bound.rounds, vec![Stmt::Tile { count, body }])
    }

    /// Adds the terms of one step, or all of them if nothing is shared.
    fn add_terms(&mut self) -> Vec<Stmt> {
        let (bound, step) = (self.bound, self.step);
        let (.., dtype) = bound.reduction().expect("the stage has terms");
        let shared = (self.first_local..).zip(&bound.tiles).map(|(buffer, tile)| {
            (&tile.read, buffer, self.slot(&step.into()) * tile.elements + tile.offset.clone())
        });
        let shared = shared.collect();
        let mut scalars = ScalarEmitter::new(bound.program, self.ranges, self.bases);
        scalars.shared = shared;
        scalars.enter(&bound.steps, step);
        scalars.guards = output_tests(bound).chain(bound.term_tests.iter().cloned()).collect();
        let count = bound.accumulators() as usize;
        let mut sums: Vec<_> =
            (0..count).map(|n| scalars.builder.append(Op::Take(n), dtype)).collect();
        for copy in 0..iterations(&bound.unrolled) {
            scalars.enter(&bound.unrolled, copy);
            let sum = &mut sums[copy as usize % count];
            *sum = add_term(bound, &mut scalars, *sum);
        }
        for (number, sum) in sums.into_iter().enumerate() {
            scalars.builder.append(Op::Set(number, sum), dtype);
        }
        inside(&bound.within, vec![scalars.finish()])
    }

    /// Which of the buffers holds a step's tiles.
    fn slot(&self, step: &Index) -> Index {
        step.mod_floor(self.bound.buffers, self.ranges)
    }
}

fn output_tests<'a>(bound: &GpuStage<'a>) -> impl Iterator<Item = Index> + use<'a> {
    let guards = &bound.program.nests[bound.tensor.0].guards;
    guards.iter().filter(|guard| !guard.reduces).map(|guard| guard.test.clone())
}

fn add_term(bound: &GpuStage, scalars: &mut ScalarEmitter, sum: Value) -> Value {
    let (op, term, dtype) = bound.reduction().expect("the stage has terms");
    let Some(factors) = bound.factors() else {
        let (term, counts) = (scalars.value(term), scalars.mask(&bound.term_tests));
        let term = scalars.or_else(term, counts, op.identity(dtype));
        return scalars.builder.binary(op.combiner(), sum, term);
    };
    // A factor serves many terms, so it is cheaper to mask than they are.
    let [a, b] = factors.map(|factor| {
        let is_masked = matches!(factor, Expr::Read(read)
            if bound.tiles.iter().any(|tile| tile.is_zero_past_the_end && tile.read == *read));
        let counts = if is_masked { None } else { scalars.mask(&bound.term_tests) };
        let value = scalars.value(factor);
        scalars.or_else(value, counts, Scalar::F32(0.0))
    });
    scalars.builder.append(Op::MulAdd(a, b, sum), dtype)
}

/// Applies the epilogue to the current copy's output, and stores it if that output exists.
fn store_result(bound: &GpuStage, scalars: &mut ScalarEmitter, reduced: Option<Value>) {
    (scalars.reduced, scalars.guards) = (reduced, output_tests(bound).collect());
    let (result, exists) = (scalars.value(&bound.body), scalars.mask(&scalars.guards.clone()));
    let offset = bound.program.offset(bound.tensor, bound.subscripts());
    scalars.store(bound.tensor.0, &offset, result, exists);
}
