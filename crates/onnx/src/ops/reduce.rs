//! Operators that reduce over whole axes.

use tunesmith_ir::DType::F32;
use tunesmith_ir::{Expr, Index, ReduceOp, UnaryOp, Var};

use crate::axes::{Axes, Operand, axis_mask, axis_position, read};
use crate::call::{Call, Outcome};
use crate::error::{Result, require};

/// The stage that reduces some axes of a tensor.
struct Reduction {
    axes: Axes,
    vars: Vec<Var>,
    /// Where a term lies in the tensor.
    source: Vec<Index>,
}

impl Reduction {
    /// A reduced axis stays, with extent 1, if `keep` is set.
    fn new(shape: &[i64], reduced: &[bool], keep: bool) -> Self {
        let stays = |axis: &usize| keep || !reduced[*axis];
        let size = |axis: usize| if reduced[axis] { 1 } else { shape[axis] };
        let mut axes = Axes::new(&(0..shape.len()).filter(stays).map(size).collect::<Vec<_>>());
        let (mut vars, mut source) = (Vec::new(), Vec::new());
        for axis in 0..shape.len() {
            let var = if reduced[axis] {
                axes.bind(shape[axis])
            } else {
                Var((0..axis).filter(stays).count())
            };
            vars.extend(reduced[axis].then_some(var));
            source.push(var.into());
        }
        Self { axes, vars, source }
    }

    fn of(&self, op: ReduceOp, term: Expr) -> Expr {
        if self.vars.is_empty() { term } else { Expr::Reduce(op, self.vars.clone(), term.into()) }
    }
}

fn mean(call: &mut Call, x: Operand, reduced: &[bool], keep: bool) -> Result<Outcome> {
    let count: i64 =
        (0..x.rank()).filter(|&axis| reduced[axis]).map(|axis| x.shape[axis]).product();
    let reduction = Reduction::new(x.shape, reduced, keep);
    let sum = reduction.of(ReduceOp::Sum, x.at(reduction.source.clone()));
    call.result(reduction.axes, sum / Expr::float(count as f32))
}

pub fn reduce_mean(call: &mut Call) -> Result<Outcome> {
    let x = call.typed(0, "X", F32)?;
    let keep = call.flag("keepdims", true)?;
    let none_means_none = call.opset >= 18 && call.flag("noop_with_empty_axes", false)?;
    match &call.axes(18)?.unwrap_or_default()[..] {
        [] if none_means_none => Ok(Outcome::Input(0)),
        [] => mean(call, x, &vec![true; x.rank()], keep),
        axes => mean(call, x, &axis_mask(axes, x.rank())?, keep),
    }
}

pub fn global_average_pool(call: &mut Call) -> Result<Outcome> {
    let x = call.typed(0, "X", F32)?;
    require!(x.rank() >= 2, "X has shape {:?}, with no channels", x.shape);
    mean(call, x, &(0..x.rank()).map(|axis| axis >= 2).collect::<Vec<_>>(), true)
}

/// Until opset 13, every axis from `axis` on is normalised together.
pub fn softmax(call: &mut Call) -> Result<Outcome> {
    let x = call.typed(0, "X", F32)?;
    let old = call.opset < 13;
    let first = axis_position(call.int("axis")?.unwrap_or(if old { 1 } else { -1 }), x.rank())?;
    let reduced: Vec<_> = (0..x.rank()).map(|axis| axis == first || old && axis > first).collect();

    let row = Reduction::new(x.shape, &reduced, false);
    let term = x.at(row.source.clone());
    let peak = call.stage("Peak", row.axes.clone(), row.of(ReduceOp::Max, term.clone()))?;
    let weight = Expr::unary(UnaryOp::Exp, term - read(peak, row.axes.point()));
    let total = call.stage("Total", row.axes.clone(), row.of(ReduceOp::Sum, weight))?;

    let axes = Axes::new(x.shape);
    let kept = || (0..x.rank()).filter(|&axis| !reduced[axis]).map(Var);
    let weight = Expr::unary(UnaryOp::Exp, x.at(axes.point()) - read(peak, kept()));
    call.result(axes, weight / read(total, kept()))
}
