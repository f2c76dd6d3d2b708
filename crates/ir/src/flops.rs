//! Counts an operator's arithmetic.

use crate::{Atom, BinaryOp, Expr, Func, Stage};

impl Func {
    /// The operations and the stores in one call, which is about what interpreting it costs.
    pub fn work(&self) -> f64 {
        let stores = self.stages.iter().map(|stage| self.tensor(stage.output).elements() as f64);
        self.flops() + stores.sum::<f64>()
    }

    /// The operations on values in one call. A multiply-add is two, and `exp` is one; reads, casts
    /// and index arithmetic are free, and so are the terms that a test on a remainder rules out.
    pub fn flops(&self) -> f64 {
        let elements = |stage: &Stage| self.tensor(stage.output).elements() as f64;
        self.stages.iter().map(|stage| elements(stage) * operations(&stage.body, stage)).sum()
    }
}

fn operations(expr: &Expr, stage: &Stage) -> f64 {
    let inside = expr.children().fold(0.0, |sum, child| sum + operations(child, stage));
    match expr {
        Expr::Select(test, ..) if test.reads().is_empty() => inside,
        Expr::Unary(..) | Expr::Binary(..) | Expr::Select(..)
            if expr.any(&|own| matches!(own, Expr::Read(_) | Expr::Bound(_))) =>
        {
            inside + 1.0
        }
        Expr::Reduce(_, vars, term) => {
            let terms: f64 = vars.iter().map(|var| stage.axes[var.0].extent as f64).product();
            (inside + 1.0) * terms / period(term)
        }
        _ => inside,
    }
}

/// The product of the divisors whose remainders an expression tests.
fn period(expr: &Expr) -> f64 {
    let divisor = |side: &Expr| match side {
        Expr::Index(index) => match index.terms() {
            [(Atom::Mod(_, divisor), _)] => *divisor as f64,
            _ => 1.0,
        },
        _ => 1.0,
    };
    match expr {
        Expr::Binary(BinaryOp::Eq, a, b) => divisor(a) * divisor(b),
        _ => expr.children().map(period).product(),
    }
}
