//! A scheduled program as a cost model sees it.

use tunesmith_ir::outline::{Access, Nest, Outline, SharedTile, Staging};
use tunesmith_ir::{BinaryOp, Expr, Index, Isa, TensorId, UnaryOp, Var};

use crate::Error;
use crate::cpu_stage::CpuStage;
use crate::gpu_stage::{GpuStage, OperandTile};
use crate::scheduled_func::{LoopGuard, ScheduledFunc, iterations};

/// Checks every stage but the `skipped`, and describes those that run on every call.
pub fn outline(program: &ScheduledFunc, isa: Isa, skipped: &[TensorId]) -> Result<Outline, Error> {
    let (constants, mut nests) = (program.constants(), Vec::new());
    // The tensors that earlier stages have read, each with the kernel that they are in.
    let mut fetched = Vec::new();
    for stage in program.func.stages.iter().filter(|stage| !skipped.contains(&stage.output)) {
        if let Isa::Gpu(gpu) = isa {
            let bound = GpuStage::new(program, stage.output, gpu)?;
            nests.extend((!constants[stage.output.0]).then(|| bound_nest(&bound, &constants)));
            continue;
        }
        let placed = CpuStage::new(program, stage.output, isa)?;
        if constants[stage.output.0] {
            continue;
        }
        let mut loops = program.enclosing_loops(stage.output);
        loops.retain(|each| each.extent > 1);
        let hosted = loops.len() - placed.loops.len();
        let shared = hosted.max(placed.guests.iter().map(|guest| guest.0).min().unwrap_or(0));
        let kernel = program.kernel_of(stage.output);

        let access = |tensor: TensorId, subscripts: &[Index]| {
            let subscripts = program.stored_subscripts(tensor, subscripts);
            let mut offset = program.offset(tensor, &subscripts);
            // What the same block has just read is as near as scratch memory.
            if fetched.contains(&(kernel, tensor)) {
                offset = offset.partition(|var| loops[shared..].iter().any(|l| l.var == var)).0;
            }
            let (shape, constant) = (program.stored_shape(tensor).to_vec(), constants[tensor.0]);
            let mut prefetches = program.nests[stage.output.0].prefetches.iter();
            let prefetch = prefetches.find(|own| own.0 == tensor).map(|own| own.1);
            Access { tensor, shape, offset, subscripts, constant, prefetch }
        };
        let term = placed.body.reduction().map_or(&placed.body, |(.., term)| term);
        let (mut accesses, mut reads) =
            (vec![access(stage.output, placed.subscripts(program))], Vec::new());
        for read in term.reads() {
            if !reads.contains(&read) {
                reads.push(read);
                accesses.push(access(read.tensor, &read.subscripts));
            }
        }
        fetched.extend(reads.iter().map(|read| (kernel, read.tensor)));

        nests.push(Nest {
            tile_start: placed.tile_start + hosted,
            useful_iterations: useful_iterations(program, stage.output),
            skipped: skipped_share(program, &placed),
            arithmetic: instructions(term).max(1.0),
            loops,
            accesses,
            staging: Staging::default(),
        });
    }
    Ok(Outline { nests, ranges: program.ranges.clone() })
}

fn useful_iterations(program: &ScheduledFunc, tensor: TensorId) -> f64 {
    let stage = program.stage(tensor);
    let reduced = stage.body.reduction().map_or(&[][..], |(_, vars, _)| vars);
    let terms = reduced.iter().map(|&Var(axis)| stage.axes[axis].extent as f64);
    program.func.tensor(tensor).elements() as f64 * terms.product::<f64>()
}

fn bound_nest(bound: &GpuStage, constants: &[bool]) -> Nest {
    let GpuStage { program, tensor, .. } = *bound;
    let access = |tensor: TensorId, subscripts: &[Index]| Access {
        tensor,
        shape: program.func.tensor(tensor).shape.clone(),
        subscripts: subscripts.to_vec(),
        offset: program.offset(tensor, subscripts),
        constant: constants[tensor.0],
        prefetch: None,
    };
    let (term, mut reads) = (bound.body.reduction().map_or(&bound.body, |own| own.2), Vec::new());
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
    let GpuStage { blocks, threads, rounds, steps, within, unrolled, .. } = bound;
    let is_product = matches!(term, Expr::Binary(BinaryOp::Mul, ..));
    Nest {
        loops: [&blocks[..], threads, rounds, steps, within, unrolled].concat(),
        tile_start: blocks.len() + threads.len() + rounds.len(),
        accesses: [access(tensor, bound.subscripts())].into_iter().chain(operands).collect(),
        useful_iterations: useful_iterations(program, tensor),
        skipped: 0.0,
        arithmetic: instructions(term) + f64::from(!is_product),
        staging: Staging {
            tiles: bound.tiles.iter().map(describe).collect(),
            steps: iterations(steps),
            buffers: bound.buffers,
            bytes: bound.shared_bytes(),
        },
    }
}

fn skipped_share(program: &ScheduledFunc, placed: &CpuStage) -> f64 {
    let kept = |LoopGuard { test, .. }: &LoopGuard| {
        let vector = placed.vector_loop().filter(|vector| test.uses(vector.var));
        let (lanes, bounds) = (vector.map_or(1, |own| own.extent), test.bounds(&program.ranges));
        let inside = (bounds.hi / lanes + 1) * lanes;
        (inside as f64 / bounds.count() as f64).clamp(0.0, 1.0)
    };
    1.0 - program.nests[placed.tensor.0].guards.iter().map(kept).product::<f64>()
}

/// Roughly, in units of one multiply-add.
fn instructions(expr: &Expr) -> f64 {
    let own = match expr {
        Expr::Unary(UnaryOp::Neg | UnaryOp::Abs | UnaryOp::Not | UnaryOp::Round, _) => 1.0,
        Expr::Binary(BinaryOp::Quotient, ..) => 100.0,
        Expr::Unary(..) | Expr::Binary(BinaryOp::Div | BinaryOp::Pow, ..) => 12.0,
        Expr::Binary(_, a, b) if a == b => return 1.0 + instructions(a),
        // Most entries of a table are zero, and fold away with their terms.
        Expr::Binary(_, a, _) if matches!(**a, Expr::Table(..)) => 0.0,
        Expr::Binary(..) | Expr::Select(..) => 1.0,
        _ => 0.0,
    };
    own + expr.children().map(instructions).sum::<f64>()
}
