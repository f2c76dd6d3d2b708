//! Lowers a stage and its producers to a kernel for a GPU. Bounds tests become masks, not branches, so that every
//! thread reaches every barrier.

mod cross_thread;
mod emit;
mod fetch;
mod fused;
mod warp;

use tunesmith_ir::loops::{Buffer, BufferKind, Kernel, Op, Stmt, Sync, Value};
use tunesmith_ir::outline::Loop;
use tunesmith_ir::{DType, Expr, Gpu, Index, Interval, MAX_CHAIN, ReduceOp, Scalar};
use tunesmith_ir::{Size, TensorId, UnaryOp, Var};

use super::Declarations;
use super::bases::Bases;
use super::cascade::{Cascade, is_finite};
use crate::Error;
use crate::gpu_stage::{GpuKernel, GpuStage, SharedRegion, select_loops};
use crate::scheduled_func::{ScheduledFunc, iterations};
use emit::ScalarEmitter;

const BARRIER: Stmt = Stmt::Sync(Sync::Barrier);

struct GpuLowering<'a> {
    stage: &'a GpuStage<'a>,
    ranges: &'a [Interval],
    bases: &'a mut Bases,
    /// One variable that counts through all of the stage's `steps` loops.
    step: Var,
    /// The buffer of the first tile. The others follow, and then that of the partial results.
    first_local: usize,
    /// Present if the sum is too long for one chain of additions.
    cascade: Option<Cascade>,
}

/// Gives the kernel of a root stage its grid and body, and the lowered function the buffers in shared
/// memory. `direct` is the function's [direct form](super::fallback::direct_form), if it has one.
pub(super) fn fill(
    scheduled: &ScheduledFunc,
    direct: Option<&ScheduledFunc>,
    root: TensorId,
    gpu: Gpu,
    declarations: &mut Declarations,
) -> Result<(), Error> {
    let whole = GpuKernel::new(scheduled, root, gpu)?;
    let Declarations { kernel, buffers, bases, .. } = declarations;
    for &SharedRegion { tensor, start, capacity, elements } in &whole.regions {
        buffers[tensor.0].kind = BufferKind::Local(start as usize);
        buffers[tensor.0].elements = capacity.into();
        bases.requirements.extend(elements.is_open().then(|| -elements + capacity));
    }
    let vars = |loops: &[Loop]| loops.iter().map(|each| each.var).collect();
    (kernel.lanes, kernel.grid) = (1, vars(&whole.root().blocks));
    let blocks = kernel.work();
    bases.requirements.extend(blocks.is_open().then(|| -blocks + i64::from(i32::MAX)));
    let thread =
        (whole.stages.len() > 1).then(|| declare(kernel, "thread", whole.threads().into()));
    kernel.threads = thread.map_or_else(|| vars(&whole.root().threads), |thread| vec![thread]);

    for stage in &whole.stages {
        let mut body = statements(stage, whole.workspace, declarations);
        if let Some(direct) = direct.filter(|_| stage.has_fallback()) {
            let again = GpuStage::new(direct, stage.tensor, gpu)?;
            body.push(Stmt::Flagged(statements(&again, whole.workspace, declarations)));
        }
        let Declarations { kernel, bases, .. } = declarations;
        if let Some(thread) = thread {
            body = fused::onto_thread(body, &stage.threads, thread, &kernel.ranges, bases);
        }
        let is_awaited = stage.tensor != root && whole.threads() > 1;
        kernel.body.extend(body.into_iter().chain(is_awaited.then_some(BARRIER)));
    }
    Ok(())
}

fn declare(kernel: &mut Kernel, name: &str, extent: Size) -> Var {
    kernel.names.push(name.into());
    kernel.ranges.push(Interval::below(extent));
    Var(kernel.ranges.len() - 1)
}

/// What a block does for one stage, whose own shared memory starts at byte `workspace`.
fn statements(stage: &GpuStage, workspace: i64, declarations: &mut Declarations) -> Vec<Stmt> {
    let Declarations { kernel, buffers, bases, .. } = declarations;
    let (first_local, mut start) = (buffers.len(), workspace as usize);
    for tile in &stage.tiles {
        let name = format!("{}.tile", stage.scheduled.name(tile.read.tensor));
        let (elements, kind) = ((tile.elements * stage.buffers).into(), BufferKind::Local(start));
        buffers.push(Buffer { name, dtype: tile.dtype, elements, kind });
        start += (tile.bytes() * stage.buffers) as usize;
    }
    if let (Some((.., dtype)), elements @ 1..) = (stage.reduction(), stage.partials()) {
        let name = format!("{}.partials", stage.scheduled.name(stage.tensor));
        let kind = BufferKind::Local(workspace as usize);
        buffers.push(Buffer { name, dtype, elements: elements.into(), kind });
    }
    let (step, count) = (declare(kernel, "step", stage.count(&stage.steps)), stage.accumulators());
    let chained = [&stage.steps, &stage.within_step, &stage.unrolled].into_iter().flatten();
    let terms = iterations(chained.filter(|each| each.reduces));
    let is_f32_sum = matches!(stage.reduction(), Some((ReduceOp::Sum, _, DType::F32)));
    let cascade = (is_f32_sum && terms > MAX_CHAIN).then(|| {
        let taken = count as usize + fetch::held_elements(stage);
        Cascade::in_accumulators(count as usize, terms, taken, kernel)
    });
    GpuLowering { stage, ranges: &kernel.ranges, bases, step, first_local, cascade }.body()
}

/// The number of the loops' current iteration, in row-major order.
fn flat_index(loops: &[Loop]) -> Index {
    loops.iter().fold(Index::default(), |number, each| number * each.extent + each.var)
}

fn wrap_in_loops(stage: &GpuStage, loops: &[Loop], body: Vec<Stmt>) -> Vec<Stmt> {
    loops.iter().rev().fold(body, |body, &each| {
        let end = stage.scheduled.extent(each).into();
        vec![Stmt::For { var: each.var, start: 0.into(), end, body }]
    })
}

fn only_if(test: Index, then: Vec<Stmt>) -> Stmt {
    Stmt::If { test, then, otherwise: Vec::new() }
}

impl<'a> GpuLowering<'a> {
    fn block(&mut self, build: impl FnOnce(&mut ScalarEmitter)) -> Stmt {
        let mut emitter = ScalarEmitter::new(self.stage, self.ranges, self.bases);
        build(&mut emitter);
        emitter.finish()
    }

    fn body(&mut self) -> Vec<Stmt> {
        let (stage, outputs) = (self.stage, select_loops(&self.stage.unrolled, false));
        let count = stage.accumulators();
        let store_all = |emitter: &mut ScalarEmitter, dtype: Option<DType>| {
            for number in 0..count {
                emitter.bind_loops(&outputs, number);
                let take = |dtype| emitter.builder.append(Op::Take(number as usize), dtype);
                let reduced = dtype.map(take);
                store_result(stage, emitter, reduced);
            }
        };
        let Some((op, _, dtype)) = stage.reduction() else {
            return wrap_in_loops(
                stage,
                &stage.serial_outputs,
                vec![self.block(|emitter| store_all(emitter, None))],
            );
        };
        let mut body = vec![self.block(|emitter| {
            let identity = emitter.builder.constant(op.identity(dtype));
            (0..count as usize)
                .for_each(|n| _ = emitter.builder.append(Op::Set(n, identity), dtype));
        })];
        let terms = if stage.tiles.is_empty() { self.add_terms() } else { self.steps() };
        body.extend(match &self.cascade {
            Some(cascade) => cascade.apply(terms, self.bases),
            None => terms,
        });
        match stage.partials() {
            0 => body.push(self.block(|emitter| store_all(emitter, Some(dtype)))),
            _ => body.extend(self.reduce_across_threads()),
        }
        if stage.shared_bytes() > 0 && !stage.serial_outputs.is_empty() {
            body.push(BARRIER);
        }
        let slots = self.cascade.as_ref().map_or(0, Cascade::slots);
        let count = count as usize + fetch::held_elements(stage) + slots;
        let tile = self.unless_past_the_end(Stmt::Tile { count, body });
        wrap_in_loops(stage, &stage.serial_outputs, vec![tile])
    }

    /// A call may be far shorter than a block. If a thread shares no work with others, it then skips
    /// a tile whose first output does not exist.
    fn unless_past_the_end(&self, tile: Stmt) -> Stmt {
        let (stage, outputs) = (self.stage, select_loops(&self.stage.unrolled, false));
        let is_alone = stage.shared_bytes() == 0 && stage.warp.is_none();
        let falls =
            |test: &Index| outputs.iter().all(|it| matches!(test.stride(it.var), Some(..=0)));
        let tests = output_tests(stage).filter(|test| is_alone && test.is_open() && falls(test));
        tests.fold(tile, |tile, test| {
            let (_, at_first) = test.partition(|var| outputs.iter().any(|it| it.var == var));
            only_if(at_first, vec![tile])
        })
    }

    /// Adds the terms of one step, or all of them if nothing is shared.
    fn add_terms(&mut self) -> Vec<Stmt> {
        let (stage, step) = (self.stage, self.step);
        let (.., dtype) = stage.reduction().expect("the stage has terms");
        let shared = (self.first_local..).zip(&stage.tiles).map(|(buffer, tile)| {
            (&tile.read, buffer, self.slot(&step.into()) * tile.elements + tile.offset.clone())
        });
        let shared = shared.collect();
        let mut emitter = ScalarEmitter::new(stage, self.ranges, self.bases);
        emitter.shared = shared;
        emitter.bind_loops(&stage.steps, step);
        emitter.guards = output_tests(stage).chain(stage.term_tests.iter().cloned()).collect();
        if let Some(tile) = &stage.warp {
            warp::add_terms(stage, tile, &mut emitter);
            return wrap_in_loops(stage, &stage.within_step, vec![emitter.finish()]);
        }
        let count = stage.accumulators() as usize;
        let mut sums: Vec<_> =
            (0..count).map(|n| emitter.builder.append(Op::Take(n), dtype)).collect();
        for copy in 0..iterations(&stage.unrolled) {
            emitter.bind_loops(&stage.unrolled, copy);
            let sum = &mut sums[copy as usize % count];
            *sum = add_term(stage, &mut emitter, *sum);
        }
        for (number, sum) in sums.into_iter().enumerate() {
            emitter.builder.append(Op::Set(number, sum), dtype);
        }
        wrap_in_loops(stage, &stage.within_step, vec![emitter.finish()])
    }

    /// Which of the buffers holds a step's tiles.
    fn slot(&self, step: &Index) -> Index {
        step.mod_floor(self.stage.buffers, self.ranges)
    }
}

fn output_tests<'a>(stage: &GpuStage<'a>) -> impl Iterator<Item = Index> + use<'a> {
    let guards = &stage.scheduled.nests[stage.tensor.0].guards;
    guards.iter().filter(|guard| !guard.reduces).map(|guard| guard.test.clone())
}

fn add_term(stage: &GpuStage, emitter: &mut ScalarEmitter, sum: Value) -> Value {
    let (op, term, dtype) = stage.reduction().expect("the stage has terms");
    let Some(factors) = stage.factors() else {
        let (term, counts) = (emitter.value(term), emitter.mask(&stage.term_tests));
        let term = emitter.or_else(term, counts, op.identity(dtype));
        return emitter.builder.binary(op.combiner(), sum, term);
    };
    // Each factor is used by many terms, so masking factors is cheaper than masking terms.
    let [a, b] = factors.map(|factor| {
        let is_masked = matches!(factor, Expr::Read(read)
            if stage.tiles.iter().any(|tile| tile.is_zero_past_the_end && tile.read == *read));
        let counts = if is_masked { None } else { emitter.mask(&stage.term_tests) };
        let value = emitter.value(factor);
        emitter.or_else(value, counts, Scalar::F32(0.0))
    });
    emitter.builder.append(Op::MulAdd(a, b, sum), dtype)
}

/// Applies the epilogue to the current copy's output, and stores it if that output exists.
fn store_result(stage: &GpuStage, emitter: &mut ScalarEmitter, reduced: Option<Value>) {
    (emitter.reduced, emitter.guards) = (reduced, output_tests(stage).collect());
    if let Some(sum) = reduced.filter(|_| stage.has_fallback()) {
        let (is_finite, exists) =
            (is_finite(&mut emitter.builder, sum), emitter.mask(&emitter.guards.clone()));
        let is_not_finite = emitter.builder.pure(Op::Unary(UnaryOp::Not, is_finite), DType::Bool);
        let counts = emitter.builder.both(Some(is_not_finite), exists);
        counts.map(|counts| emitter.builder.append(Op::Flag(counts), DType::Bool));
    }
    // A scatter stores at a position that it looks up.
    emitter.in_lookups(&stage.body, |emitter, body| {
        let (result, exists) = (emitter.value(body), emitter.mask(&emitter.guards.clone()));
        emitter.store(stage.tensor.0, &stage.scheduled.write_offset(stage.tensor), result, exists);
    });
}
