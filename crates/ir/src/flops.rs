//! Counts an operator's arithmetic.

use crate::{Expr, Func, Stage};

impl Func {
    /// The operations on values in one call. A multiply-add is two, and `exp` is one; reads, casts
    /// and index arithmetic are free.
    pub fn flops(&self) -> f64 {
        let elements = |stage: &Stage| self.tensor(stage.output).elements() as f64;
        self.stages.iter().map(|stage| elements(stage) * operations(&stage.body, stage)).sum()
    }
}

fn operations(expr: &Expr, stage: &Stage) -> f64 {
    let inside = expr.children().fold(0.0, |sum, child| sum + operations(child, stage));
    match expr {
        Expr::Unary(..) | Expr::Binary(..) | Expr::Select(..) => inside + 1.0,
        Expr::Reduce(_, vars, _) => {
            vars.iter().fold(inside + 1.0, |count, var| count * stage.axes[var.0].extent as f64)
        }
        _ => inside,
    }
}
