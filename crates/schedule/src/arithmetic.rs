//! Estimates what a stage's arithmetic costs, in units of one multiply-add.

use tunesmith_ir::outline::Loop;
use tunesmith_ir::{BinaryOp, DType, Expr, Product, Scalar, UnaryOp};

use crate::cpu_stage::CpuStage;
use crate::scheduled_func::{ScheduledFunc, iterations};

/// Checking a looked-up position takes scalar steps, each through memory.
const LOOKUP: f64 = 100.0;
/// A nibble whose position is not known when the code is made.
const VARYING_NIBBLE: f64 = 12.0;
/// Putting one more value into a word, where the values do not lie side by side.
const JOIN: f64 = 3.0;
/// Matrix registers sum 16 vectors of dot products in a cycle, where vector units sum two.
const MATRIX_TERM: f64 = 0.125;

/// The cost of evaluating an expression once.
pub fn instructions(expr: &Expr) -> f64 {
    match expr {
        Expr::Binary(_, a, b) if a == b => 1.0 + instructions(a),
        _ => own_cost(expr) + expr.children().map(instructions).sum::<f64>(),
    }
}

fn own_cost(expr: &Expr) -> f64 {
    match expr {
        Expr::Unary(UnaryOp::Neg | UnaryOp::Abs | UnaryOp::Not | UnaryOp::Round, _) => 1.0,
        Expr::Binary(BinaryOp::Quotient, _, divisor) => match **divisor {
            Expr::Const(Scalar::I32(divisor)) if divisor.count_ones() == 1 => 4.0,
            _ => 100.0,
        },
        Expr::Unary(UnaryOp::Asin | UnaryOp::Acos, _) | Expr::Binary(BinaryOp::Atan2, ..) => 60.0,
        Expr::Unary(..) | Expr::Binary(BinaryOp::Div | BinaryOp::Pow, ..) => 12.0,
        // Most entries of a table are zero, and fold away with their terms.
        Expr::Binary(_, a, _) if matches!(**a, Expr::Table(..)) => 0.0,
        Expr::Binary(..) | Expr::Select(..) => 1.0,
        _ => 0.0,
    }
}

/// The cost of a term on a CPU, for one unrolled copy. The copies of a register tile share the
/// widening of an operand and the checking of a lookup, as they share loads.
pub fn in_tile(scheduled: &ScheduledFunc, stage: &CpuStage, term: &Expr) -> f64 {
    if stage.matrix.is_some() {
        return MATRIX_TERM;
    }
    let (tile, tensors) = (Tile { scheduled, stage }, &scheduled.func.tensors);
    let mut lookups = 0.0;
    term.visit(&mut |node| {
        if let Expr::Lookup(_, position, _) = node {
            lookups += LOOKUP * tile.share(position);
        }
    });
    let is_narrow = |node: &Expr| match node {
        Expr::Read(read) => tensors[read.tensor.0].dtype.is_narrow(),
        _ => matches!(node, Expr::Binary(BinaryOp::Nibble, ..)),
    };
    let arithmetic = match stage.dot.and_then(|_| Product::of(term, tensors)) {
        Some(Product { factors, .. }) => {
            1.0 + factors.map(|factor| tile.cost(factor)).iter().sum::<f64>()
        }
        None if term.any(&is_narrow) => tile.cost(term),
        None => instructions(term),
    };
    arithmetic.max(1.0) + lookups
}

struct Tile<'a> {
    scheduled: &'a ScheduledFunc,
    stage: &'a CpuStage,
}

impl Tile<'_> {
    /// The fraction of the copies in which an expression has a value of its own.
    fn share(&self, expr: &Expr) -> f64 {
        let is_unused = |each: &&Loop| {
            !expr.any(&|node| node.indices().iter().any(|index| index.uses(each.var)))
        };
        1.0 / iterations(self.stage.unrolled_loops().iter().filter(is_unused)) as f64
    }

    fn cost(&self, expr: &Expr) -> f64 {
        let (func, dot) = (&self.scheduled.func, self.stage.dot);
        let own = match expr {
            Expr::Read(read) => {
                let offset = self.scheduled.element_offset(read.tensor, &read.subscripts);
                let dtype = func.tensor(read.tensor).dtype;
                let is_spread =
                    self.stage.vector_loop().is_some_and(|lanes| offset.uses(lanes.var));
                // A load that widens needs the shuffle unit, and once more if it also broadcasts.
                let widening = if is_spread { 0.5 } else { 1.0 };
                match dot.filter(|dot| offset.uses(dot.var)) {
                    Some(dot) if offset.stride(dot.var) != Some(1) => {
                        dot.extent as f64 * (JOIN + widening)
                    }
                    Some(dot) if dot.extent * dtype.bytes() as i64 == 4 => 0.0,
                    _ => widening * f64::from(dtype.is_narrow()),
                }
            }
            Expr::Binary(BinaryOp::Nibble, _, position) => {
                let is_fixed =
                    |var| self.stage.unrolled_loops().iter().chain(&dot).any(|it| it.var == var);
                let varies = |node: &Expr| {
                    node.indices().iter().any(|at| at.any_var(&mut |var| !is_fixed(var)))
                };
                if position.any(&varies) { VARYING_NIBBLE } else { 1.0 }
            }
            Expr::Cast(DType::F32, _) => 0.5,
            _ => own_cost(expr),
        };
        own * self.share(expr) + expr.children().map(|child| self.cost(child)).sum::<f64>()
    }
}
