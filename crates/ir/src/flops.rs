//! Counts an operator's arithmetic. Open sizes count as their typical values.

use crate::{Atom, BinaryOp, Expr, Func, Stage};

impl Func {
    /// The number of operations plus stores in one call, which estimates the interpreter's cost.
    pub fn work(&self) -> f64 {
        let elements = |stage: &Stage| self.tensor(stage.output).elements().typical() as f64;
        let of_stage = |stage| elements(stage) * (count_operations(&stage.body, stage) + 1.0);
        self.stages.iter().map(of_stage).sum()
    }

    /// The number of arithmetic operations in one call. A multiply-add counts as two, and `exp` as
    /// one. Reads, casts and index arithmetic are free, and so are the terms of a reduction that a
    /// test like `i % 2 == 0` masks out. A scatter's terms count once each.
    pub fn flops(&self) -> f64 {
        let elements = |stage: &Stage| {
            let targets = stage.scatter(&self.tensors).into_iter().flat_map(|it| it.targets);
            let positions = targets.map(|(var, _)| stage.axes[var.0].extent.typical() as f64);
            self.tensor(stage.output).elements().typical() as f64 / positions.product::<f64>()
        };
        self.stages.iter().map(|stage| elements(stage) * count_operations(&stage.body, stage)).sum()
    }
}

fn count_operations(expr: &Expr, stage: &Stage) -> f64 {
    let inside = expr.children().fold(0.0, |sum, child| sum + count_operations(child, stage));
    match expr {
        Expr::Select(test, ..) if test.reads().is_empty() => inside,
        Expr::Unary(..) | Expr::Binary(..) | Expr::Select(..)
            if expr.any(&|node| matches!(node, Expr::Read(_) | Expr::Bound(_))) =>
        {
            inside + 1.0
        }
        Expr::Reduce(_, vars, term) => {
            let terms: f64 =
                vars.iter().map(|var| stage.axes[var.0].extent.typical() as f64).product();
            (inside + 1.0) * terms / remainder_period(term)
        }
        _ => inside,
    }
}

/// The product of the divisors in tests like `i % 2 == 0`. One term in this many passes them all.
fn remainder_period(expr: &Expr) -> f64 {
    let divisor = |side: &Expr| match side {
        Expr::Index(index) => match index.terms() {
            [(Atom::Mod(_, divisor), _)] => *divisor as f64,
            _ => 1.0,
        },
        _ => 1.0,
    };
    match expr {
        Expr::Binary(BinaryOp::Eq, a, b) => divisor(a) * divisor(b),
        _ => expr.children().map(remainder_period).product(),
    }
}
