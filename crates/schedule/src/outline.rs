//! A scheduled program as a cost model sees it.

use tunesmith_ir::outline::{Access, Nest, Outline};
use tunesmith_ir::{BinaryOp, Expr, Index, Isa, TensorId, UnaryOp, Var};

use crate::Error;
use crate::placed::Placed;
use crate::program::{Guard, Program};

/// Checks every stage but the `skipped`, and describes those that run on every call.
pub fn outline(program: &Program, isa: Isa, skipped: &[TensorId]) -> Result<Outline, Error> {
    let (constants, mut nests) = (program.constants(), Vec::new());
    // The tensors that earlier stages have read, each with the kernel that they are in.
    let mut fetched = Vec::new();
    for stage in program.func.stages.iter().filter(|stage| !skipped.contains(&stage.output)) {
        let placed = Placed::new(program, stage.output, isa)?;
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
            Access { shape, offset, subscripts, constant, prefetch }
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

        let reduced = stage.body.reduction().map_or(&[][..], |(_, vars, _)| vars);
        let terms = reduced.iter().map(|&Var(axis)| stage.axes[axis].extent as f64);
        let outputs = program.func.tensor(stage.output).elements() as f64;
        nests.push(Nest {
            tile_start: placed.tile_start + hosted,
            useful_iterations: outputs * terms.product::<f64>(),
            skipped: skipped_share(program, &placed),
            arithmetic: instructions(term).max(1.0),
            loops,
            accesses,
        });
    }
    Ok(Outline { nests, ranges: program.ranges.clone() })
}

fn skipped_share(program: &Program, placed: &Placed) -> f64 {
    let kept = |Guard { test, .. }: &Guard| {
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
