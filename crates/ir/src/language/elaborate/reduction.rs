//! Builds reductions, whose extents may depend on outer indices, and `argmax` and `argmin`.
//!
//! ```text
//! sum[j < i + 1](X[j])    =>    sum[j < N](select(j < i + 1, X[j], 0))
//! argmin[c](D[c])         =>    min[c](select(D[c] == min[c2](D[c2]) || D[c] != D[c], c, ..))
//! ```

use std::slice;

use super::value::not_for_bool;
use super::{Binder, Result, StageBuilder, Term};
use crate::{BinaryOp, DType, Expr, Index, ReduceOp, Scalar, Size, Var};

impl<'a> StageBuilder<'a> {
    pub(super) fn reduction(
        &mut self,
        op: ReduceOp,
        binders: &'a [Binder],
        body: &'a Term,
        dtype: DType,
    ) -> Result<Expr> {
        let outer = self.limits.len();
        let (vars, term) = self.bind(binders, body, true, |this| this.value(body, dtype))?;
        let term = term.masked(self.limit_tests(outer), op.identity(dtype));
        self.limits.truncate(outer);
        Ok(Expr::Reduce(op, vars, term.into()))
    }

    /// The first position of the extreme. A NaN is the extreme of any row that it is in.
    pub(super) fn position_of(
        &mut self,
        op: ReduceOp,
        binder: &'a Binder,
        body: &'a Term,
    ) -> Result<Expr> {
        let outer = self.limits.len();
        let build = |this: &mut Self| this.default_typed_value(body);
        let (vars, mut value) = self.bind(slice::from_ref(binder), body, true, build)?;
        let (mut tests, dtype) = (self.limit_tests(outer), value.dtype(&self.func.tensors));
        self.limits.truncate(outer);
        if dtype == DType::Bool {
            return Err(not_for_bool(&format!("arg{}", op.symbol()), body));
        }
        self.store_reductions(&mut value);
        let term = value.clone().masked(tests.clone(), op.identity(dtype));
        let extreme = self.copy_of(&Expr::Reduce(op, vars.clone(), term.into()));
        let mut is_extreme = Expr::binary(BinaryOp::Eq, value.clone(), extreme);
        if dtype.is_float() {
            let is_nan = Expr::binary(BinaryOp::Ne, self.copy_of(&value), self.copy_of(&value));
            is_extreme = Expr::binary(BinaryOp::Or, is_extreme, is_nan);
        }
        tests.push(is_extreme);
        // Vector lanes can hold an `i32`.
        let is_short = self.stage.axes[vars[0].0].extent.typical() < i32::MAX.into();
        let dtype = if is_short { DType::I32 } else { DType::I64 };
        let place =
            Expr::from_index(vars[0].into(), dtype).masked(tests, ReduceOp::Min.identity(dtype));
        Ok(Expr::Cast(DType::I64, Expr::Reduce(ReduceOp::Min, vars, place.into()).into()))
    }

    /// A copy of an expression that binds indices of its own.
    fn copy_of(&mut self, expr: &Expr) -> Expr {
        let axes = self.stage.axes.clone();
        let free = expr.free_vars(axes.len()).into_iter().map(|var| (var, var.into()));
        self.stage.import_expr(expr, &axes, free)
    }

    /// Gives each outermost reduction a tensor. Two evaluations of one sum might round differently,
    /// and then neither would equal the extreme.
    fn store_reductions(&mut self, expr: &mut Expr) {
        match &*expr {
            Expr::Reduce(op, ..) if !expr.reads_from(self.stage.output) => {
                let mut name = format!("{}_{}", self.name, op.symbol());
                while self.source.statements.iter().any(|it| it.tensor.text.starts_with(&name)) {
                    name.push('_');
                }
                let (free, stage) =
                    (expr.free_vars(self.stage.axes.len()), self.stage.axes.clone());
                let (stage, read) = self.func.tabulate(&name, &free, &stage, expr);
                self.func.stages.push(stage);
                (*expr, self.has_unused_axes) = (read, true);
            }
            _ => expr.children_mut().for_each(|child| self.store_reductions(child)),
        }
    }

    /// The tests that indices are below their limits, from this one of the limits on.
    pub(super) fn limit_tests(&self, first: usize) -> Vec<Expr> {
        let test = |(var, limit): &(Var, Index)| {
            Expr::binary(BinaryOp::Lt, Expr::Index((*var).into()), Expr::Index(limit.clone()))
        };
        self.limits[first..].iter().map(test).collect()
    }

    /// The fill for a read that leaves its tensor only in terms that the limits rule out.
    pub(super) fn unused_fill(&self, index: &Index, extent: Size, dtype: DType) -> Option<Scalar> {
        let (ranges, mut ends) = (self.stage.ranges(), [index.clone(), index.clone()]);
        for (var, limit) in self.limits.iter().rev() {
            for (end, sign) in ends.iter_mut().zip([-1, 1]) {
                let value = if end.stride(*var)? * sign > 0 { limit.clone() - 1 } else { 0.into() };
                *end = end.substitute_some(&|other| (other == *var).then_some(&value), &ranges);
            }
        }
        let ([lowest, _], [_, highest]) = (ends[0].span(&ranges), ends[1].span(&ranges));
        (lowest.least() >= 0 && (highest + 1).is_at_most(extent))
            .then(|| Scalar::from_int(dtype, 0))
    }
}
