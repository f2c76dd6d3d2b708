//! Summarises a scheduled function as the `Outline` that cost models score.

use tunesmith_ir::outline::{Access, Details, Loop, LoopKind, Nest, Outline, SharedTile, Staging};
use tunesmith_ir::{BinaryOp, Expr, Index, Isa, Read, Shape, TensorId, Var, WarpDot};

use crate::arithmetic::{self, instructions};
use crate::cpu_stage::CpuStage;
use crate::gpu_stage::{GpuKernel, GpuStage, OperandTile};
use crate::scheduled_func::{LoopGuard, ScheduledFunc, iterations};
use crate::{Error, order};

/// Checks every stage but the `skipped`, and describes those that run on every call.
pub fn outline(
    scheduled: &ScheduledFunc,
    isa: Isa,
    skipped: &[TensorId],
) -> Result<Outline, Error> {
    let (constants, mut nests) = (scheduled.constants(), Vec::new());
    // The tensors that earlier stages have read, each after the kernel that read it.
    let mut fetched = Vec::new();
    for stage in scheduled.func.stages.iter().filter(|stage| !skipped.contains(&stage.output)) {
        if let Isa::Gpu(gpu) = isa {
            if scheduled.nests[stage.output.0].attachment.is_none() {
                let kernel = GpuKernel::new(scheduled, stage.output, gpu)?;
                let running = kernel.stages.iter().filter(|_| !constants[stage.output.0]);
                nests.extend(running.map(|each| gpu_nest(&kernel, each, &constants)));
            }
            continue;
        }
        // Plain loops are always legal, so a stage that runs at load has only its size to check.
        let is_plain = constants[stage.output.0] && !scheduled.is_touched(stage.output);
        if is_plain && scheduled.check_sizes(stage.output).is_ok() {
            continue;
        }
        let cpu_stage = CpuStage::new(scheduled, stage.output, isa)?;
        if constants[stage.output.0] {
            continue;
        }
        let mut loops = scheduled.enclosing_loops(stage.output);
        loops.retain(|each| each.extent > 1 && Some(*each) != cpu_stage.dot);
        let from_consumers = loops.len() - cpu_stage.loops.len();
        let shared = from_consumers
            .max(cpu_stage.producers.iter().map(|&(depth, _)| depth).min().unwrap_or(0));
        let kernel = scheduled.kernel_of(stage.output);

        let access = |tensor: TensorId, subscripts: &[Index]| {
            let subscripts = scheduled.stored_subscripts(tensor, subscripts);
            let mut offset = scheduled.offset(tensor, &subscripts);
            let mut bytes = scheduled.func.tensor(tensor).dtype.bytes().min(4) as i64;
            // The terms of a dot product count as one, which is a word if they lie side by side.
            if let Some(Loop { var, extent, .. }) = cpu_stage.dot.filter(|dot| offset.uses(dot.var))
            {
                let (is_word, first) = (offset.stride(var) == Some(1), Index::default());
                offset =
                    offset.substitute_some(&|it| (it == var).then_some(&first), &scheduled.ranges);
                if is_word {
                    offset = in_words(&offset, extent);
                    bytes = (bytes * extent).min(4);
                }
            }
            // An earlier stage of this kernel has just read the tensor, so it is cached like
            // scratch memory. Dropping the shared outer loops from the offset says so.
            if fetched.contains(&(kernel, tensor)) {
                offset = offset.partition(|var| loops[shared..].iter().any(|l| l.var == var)).0;
            }
            let (shape, constant) = (scheduled.stored_shape(tensor).typical(), constants[tensor.0]);
            let mut prefetches = scheduled.nests[stage.output.0].prefetches.iter();
            let prefetch =
                prefetches.find(|(prefetched, _)| *prefetched == tensor).map(|&(_, var)| var);
            Access { tensor, shape, offset, bytes, subscripts, constant, prefetch }
        };
        let term = cpu_stage.body.reduction().map_or(&cpu_stage.body, |(.., term)| term);
        let (mut accesses, mut reads) =
            (vec![access(stage.output, cpu_stage.subscripts(scheduled))], Vec::new());
        for read in term.reads() {
            if !reads.contains(&read) {
                reads.push(read);
                let mut access = access(read.tensor, &read.subscripts);
                // A band reads the steps that it has just written, which are in a cache already.
                if read.tensor == stage.output && scheduled.nests[read.tensor.0].stagger.is_some() {
                    let ordered = order::ordered_loops(scheduled, read.tensor);
                    let is_within = |var| ordered.iter().all(|each| each.var != var);
                    access.offset = access.offset.partition(is_within).0;
                }
                accesses.push(access);
            }
        }
        fetched.extend(reads.iter().map(|read| (kernel, read.tensor)));

        nests.push(Nest {
            tile_start: cpu_stage.tile_start + from_consumers,
            useful_iterations: useful_iterations(scheduled, stage.output)
                / iterations(&cpu_stage.dot) as f64,
            skipped: skipped_share(scheduled, &cpu_stage),
            arithmetic: arithmetic::in_tile(scheduled, &cpu_stage, term),
            loops,
            accesses,
            staging: Staging::default(),
            details: details(scheduled, &cpu_stage, &reads),
        });
    }
    Ok(Outline { nests, ranges: scheduled.ranges.clone() })
}

/// `reads` are those of the stage's term.
fn details(scheduled: &ScheduledFunc, stage: &CpuStage, reads: &[&Read]) -> Details {
    let nest = &scheduled.nests[stage.tensor.0];
    let term = stage.body.reduction().map_or(&stage.body, |(.., term)| term);
    let is_padded = |read: &&&Read| read.fill.is_some();
    Details {
        epilogue: instructions(&stage.body) - instructions(term),
        epilogue_reads: stage.body.reads().len() - term.reads().len(),
        guards: nest.guards.len(),
        padded_reads: reads.iter().filter(is_padded).count(),
        dot_terms: iterations(&stage.dot),
        is_in_scratch: nest.attachment.is_some(),
        is_streamed: nest.is_streamed,
    }
}

/// An offset in units of `count` elements. Strides that are not whole units are rounded up.
fn in_words(offset: &Index, count: i64) -> Index {
    let mut words = Index::from(offset.constant() / count);
    for (atom, stride) in offset.terms() {
        words.add_term(atom, (stride.abs() + count - 1) / count * stride.signum());
    }
    words
}

/// The iterations that the stage's definition needs, without overhang or recomputation.
fn useful_iterations(scheduled: &ScheduledFunc, tensor: TensorId) -> f64 {
    let stage = scheduled.stage(tensor);
    let reduced = stage.body.reduction().map_or(&[][..], |(_, vars, _)| vars);
    let terms = reduced.iter().map(|&Var(axis)| stage.axes[axis].extent.typical() as f64);
    scheduled.func.tensor(tensor).elements().typical() as f64 * terms.product::<f64>()
}

fn gpu_nest(kernel: &GpuKernel, gpu_stage: &GpuStage, constants: &[bool]) -> Nest {
    let GpuStage { scheduled, tensor, .. } = *gpu_stage;
    let access = |tensor: TensorId, subscripts: &[Index]| Access {
        tensor,
        shape: scheduled.stored_shape(tensor).typical(),
        subscripts: scheduled.stored_subscripts(tensor, subscripts),
        offset: scheduled.element_offset(tensor, subscripts),
        bytes: 4,
        constant: constants[tensor.0],
        prefetch: None,
    };
    let (term, mut reads) =
        (gpu_stage.body.reduction().map_or(&gpu_stage.body, |(.., term)| term), Vec::new());
    for read in term.reads() {
        reads.extend((!reads.contains(&read)).then_some(read));
    }
    let operands = reads.iter().map(|read| access(read.tensor, &read.subscripts));
    let describe = |tile: &OperandTile| SharedTile {
        access: 1 + reads.iter().position(|&read| *read == tile.read).expect("the term reads it"),
        elements: iterations(&tile.loops),
        run: tile.run,
        width: tile.width,
        tests: tile.tests.len(),
        offset: tile.offset.clone(),
    };
    let GpuStage { threads, serial_outputs, steps, within_step, unrolled, .. } = gpu_stage;
    let (blocks, is_product) =
        (&kernel.root().blocks, matches!(term, Expr::Binary(BinaryOp::Mul, ..)));
    let mut loops = [&blocks[..], threads, serial_outputs, steps, within_step, unrolled].concat();
    // Each thread loads only its share of a dot product's terms.
    for dot in loops.iter_mut().filter(|each| each.kind == LoopKind::Dot) {
        (dot.kind, dot.extent) = (LoopKind::Unrolled, dot.extent / WarpDot::MEMBERS);
    }
    Nest {
        loops,
        tile_start: blocks.len() + threads.len() + serial_outputs.len(),
        accesses: [access(tensor, gpu_stage.subscripts())].into_iter().chain(operands).collect(),
        useful_iterations: useful_iterations(scheduled, tensor),
        skipped: 0.0,
        arithmetic: instructions(term) + f64::from(!is_product),
        details: Details {
            is_in_scratch: scheduled.nests[tensor.0].attachment.is_some(),
            ..Details::default()
        },
        staging: Staging {
            tiles: gpu_stage.tiles.iter().map(describe).collect(),
            steps: iterations(steps),
            buffers: gpu_stage.buffers,
            bytes: kernel.shared_bytes(),
        },
    }
}

/// The estimated fraction of a nest's iterations that its guards skip, in whole vectors.
fn skipped_share(scheduled: &ScheduledFunc, cpu_stage: &CpuStage) -> f64 {
    let kept = |LoopGuard { test, .. }: &LoopGuard| {
        let vector = cpu_stage.vector_loop().filter(|vector| test.uses(vector.var));
        let (lanes, bounds) =
            (vector.map_or(1, |vector| vector.extent), test.bounds(&scheduled.ranges));
        let inside = (bounds.hi / lanes + 1) * lanes;
        (inside as f64 / bounds.count() as f64).clamp(0.0, 1.0)
    };
    1.0 - scheduled.nests[cpu_stage.tensor.0].guards.iter().map(kept).product::<f64>()
}
