//! A scheduled program as a cost model sees it.

use tunesmith_ir::outline::{Access, Nest, Outline};
use tunesmith_ir::{BinaryOp, Expr, Index, Isa, TensorId, UnaryOp, Var};

use crate::Error;
use crate::placed::Placed;
use crate::program::Program;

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
            let prefetched = program.nests[stage.output.0].prefetches.iter().any(|p| p.0 == tensor);
            Access { shape, offset, subscripts, constant, prefetched }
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
            arithmetic: instructions(term).max(1.0),
            loops,
            accesses,
        });
    }
    Ok(Outline { nests, ranges: program.ranges.clone() })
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
