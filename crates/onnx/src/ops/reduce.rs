//! Operators that reduce over whole axes.

use tunesmith_ir::DType::{Bool, I32, I64};
use tunesmith_ir::{DType, Expr, Index, ReduceOp, Size, TensorId, Var};

use super::activation::log1p;
use super::terms::*;
use crate::axes::{Axes, TensorRef, axis_set, read};
use crate::element::Element;
use crate::error::{Result, require};
use crate::op_call::{OpCall, OpOutput};

/// A builder for the stages that reduce some axes of a tensor.
pub struct Reduction {
    pub axes: Axes,
    pub vars: Vec<Var>,
    /// The subscripts of a term in the tensor that is reduced.
    pub source: Vec<Index>,
    /// The subscripts of an element's result, in a stage that runs over the whole tensor.
    result_subscripts: Vec<Index>,
}

impl Reduction {
    /// With `keep`, each reduced axis stays in the result, with extent 1.
    pub fn new(shape: &[Size], is_reduced: impl Fn(usize) -> bool, keep: bool) -> Self {
        let stays = |axis: &usize| keep || !is_reduced(*axis);
        let size = |axis: usize| if is_reduced(axis) { 1.into() } else { shape[axis] };
        let mut axes = Axes::new(&(0..shape.len()).filter(stays).map(size).collect::<Vec<_>>());
        let (mut vars, mut source, mut result_subscripts) = (Vec::new(), Vec::new(), Vec::new());
        for (axis, &extent) in shape.iter().enumerate() {
            if is_reduced(axis) {
                let var = axes.bind(extent);
                vars.push(var);
                source.push(var.into());
                result_subscripts.extend(keep.then_some(Index::from(0)));
            } else {
                source.push(Var(result_subscripts.len()).into());
                result_subscripts.push(Var(axis).into());
            }
        }
        Self { axes, vars, source, result_subscripts }
    }

    pub fn count(&self) -> Size {
        self.vars.iter().map(|var| self.axes.all[var.0].extent).product()
    }

    pub fn term(&self, x: TensorRef) -> Expr {
        x.at(self.source.clone())
    }

    pub fn of(&self, op: ReduceOp, term: Expr) -> Expr {
        reduce(op, self.vars.clone(), term)
    }

    pub fn mean(&self, term: Expr) -> Expr {
        self.of(ReduceOp::Sum, term) / float_size(self.count())
    }

    pub fn stage(&self, call: &mut OpCall, name: &str, body: Expr) -> Result<TensorId> {
        call.stage(name, self.axes.clone(), body)
    }

    /// Reads an earlier result of this reduction, from a stage with the same axes.
    pub fn read_result(&self, result: TensorId) -> Expr {
        read(result, self.axes.point())
    }

    /// Reads a result of this reduction, from a stage that runs over the whole tensor.
    pub fn broadcast_result(&self, result: TensorId) -> Expr {
        read(result, self.result_subscripts.clone())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum ReduceKind {
    Plain(ReduceOp),
    Mean,
    SumSquare,
    /// The norm of this order.
    Norm(f64),
    LogSum,
    LogSumExp,
}

/// The `p`-norm of `x`, where `total` sums a term over the reduced axes.
pub fn norm(x: Expr, p: f64, total: impl FnOnce(Expr) -> Expr) -> Expr {
    power(total(power(if p == 2.0 { x } else { abs(x) }, p)), p.recip())
}

/// The attribute `p`, the order of a norm. Pooling operators have it as a float in opset 1.
pub fn order(call: &mut OpCall) -> Result<f64> {
    let p = match call.opset < 2 && call.node.op_type.ends_with("Pool") {
        true => call.float_or("p", 2.0)?,
        false => call.int("p")?.unwrap_or(2) as f64,
    };
    require!(p.is_finite() && p > 0.0, "attribute `p` is {p}, but must be positive");
    Ok(p)
}

fn reduced(call: &mut OpCall, x: TensorRef, over: Reduction, kind: ReduceKind) -> Result<OpOutput> {
    let (term, total) = (over.term(x), |term| over.of(ReduceOp::Sum, term));
    let element = call.input(0, "X")?.element;
    let wide = float_for(element);
    let real = convert(x.dtype, wide, term.clone());
    let narrowed = |result| wrapped(convert(wide, x.dtype, result), element);
    let body = match kind {
        ReduceKind::Plain(op) if x.dtype == Bool => {
            lt(literal(I32, 0), over.of(op, cast(I32, term)))
        }
        // Clamp, since the identity of the carrier type is outside a narrow type's range.
        ReduceKind::Plain(op @ (ReduceOp::Max | ReduceOp::Min)) => {
            element.range().into_iter().fold(over.of(op, term), |result, (low, high)| {
                clamp(result, literal(x.dtype, low), literal(x.dtype, high))
            })
        }
        ReduceKind::Plain(op) => wrapped(over.of(op, term), element),
        ReduceKind::Mean if x.dtype.is_float() => over.mean(term),
        ReduceKind::Mean => {
            let mean = quotient(total(convert(x.dtype, I64, term)), index(over.count()));
            convert(I64, x.dtype, mean)
        }
        ReduceKind::SumSquare => wrapped(total(square(term)), element),
        ReduceKind::Norm(1.0) => wrapped(total(abs(term)), element),
        ReduceKind::Norm(p) => narrowed(norm(real, p, total)),
        ReduceKind::LogSum => narrowed(log(total(real))),
        ReduceKind::LogSumExp => {
            let (largest, _) = float_limits(wide);
            let peak = clamp(over.of(ReduceOp::Max, real.clone()), float(-largest), float(largest));
            let peak = over.read_result(over.stage(call, "Peak", peak)?);
            let body = log_total(call, &over, real, peak.clone(), wide)? + peak;
            return call.result(Axes::new(&over.axes.shape()), narrowed(body));
        }
    };
    call.result(over.axes, body)
}

pub fn over_axes(call: &mut OpCall, kind: ReduceKind) -> Result<OpOutput> {
    let (x, keep) = (call.operand(0, "X")?, call.flag("keepdims", true)?);
    let since = if kind == ReduceKind::Plain(ReduceOp::Sum) { 13 } else { 18 };
    let empty_means_none = call.opset >= since && call.flag("noop_with_empty_axes", false)?;
    let mask = match &call.axes(since)?[..] {
        [] => vec![!empty_means_none; x.rank()],
        axes => axis_set(axes, x.rank())?,
    };
    reduced(call, x, Reduction::new(x.shape, |axis| mask[axis], keep), kind)
}

pub fn global_pool(call: &mut OpCall, kind: ReduceKind) -> Result<OpOutput> {
    let (x, _) = call.input_with_channels()?;
    reduced(call, x, Reduction::new(x.shape, |axis| axis >= 2, true), kind)
}

pub fn global_lp_pool(call: &mut OpCall) -> Result<OpOutput> {
    let p = order(call)?;
    global_pool(call, ReduceKind::Norm(p))
}

/// Whether `x` equals `peak`, the extreme that a reduction found. A NaN always counts as the
/// extreme.
pub fn is_extreme(x: Expr, peak: Expr) -> Expr {
    or(eq(x.clone(), peak), ne(x.clone(), x))
}

/// The row-major position along the reduced axes of the first extreme, or of the last. It is an
/// `i32` if that holds every position.
fn extreme_position(
    call: &mut OpCall,
    x: TensorRef,
    over: &Reduction,
    op: ReduceOp,
    last: bool,
) -> Result<Expr> {
    let dtype = if call.witness.at_most(over.count(), i64::from(i32::MAX)) { I32 } else { I64 };
    let peak = over.stage(call, "Peak", over.of(op, over.term(x)))?;
    let step = |place: Index, var: &Var| place * over.axes.all[var.0].extent + *var;
    let place = convert(I64, dtype, index(over.vars.iter().fold(Index::from(0), step)));
    let pick = if last { ReduceOp::Max } else { ReduceOp::Min };
    let found = is_extreme(over.term(x), over.read_result(peak));
    Ok(over.of(pick, select(found, place, Expr::Const(pick.identity(dtype)))))
}

pub fn arg_extreme(call: &mut OpCall, op: ReduceOp) -> Result<OpOutput> {
    let (x, keep) = (call.operand(0, "X")?, call.flag("keepdims", true)?);
    let (axis, last) = (call.axis(0, x.rank())?, call.flag("select_last_index", false)?);
    require!(x.shape[axis] != 0, "axis {axis} of shape {:?} is empty", x.shape);
    let over = Reduction::new(x.shape, |other| other == axis, keep);
    let place = extreme_position(call, x, &over, op, last)?;
    let place = over.stage(call, "Place", place)?;
    call.declare(0, Element::Int64);
    call.result(Axes::new(&over.axes.shape()), cast(I64, over.read_result(place)))
}

/// A softmax's input, the reduction over its rows, and their first axis. Before opset 13, a row
/// spans every axis from `axis` on.
fn rows<'a>(call: &mut OpCall<'a>) -> Result<(TensorRef<'a>, Reduction, usize)> {
    let (x, old) = (call.float_operand(0, "X")?, call.opset < 13);
    let first = call.axis(if old { 1 } else { -1 }, x.rank())?;
    Ok((x, Reduction::new(x.shape, |axis| axis == first || old && axis > first, false), first))
}

/// Returns three expressions: a row's maximum, the exponential of an element minus that, and the
/// row's sum of exponentials. The maximum is raised to `least`, if given. The exponentials are a
/// stage, so that each is computed once.
pub fn softmax_parts(
    call: &mut OpCall,
    x: TensorRef,
    row: &Reduction,
    least: Option<f64>,
) -> Result<[Expr; 3]> {
    let peak = least.map(float).into_iter().fold(row.of(ReduceOp::Max, row.term(x)), max);
    let peak = row.broadcast_result(row.stage(call, "Peak", peak)?);
    let weights = call.mapped("Weight", x, |x| exp(x - peak.clone()))?;
    let total = row.stage(call, "Total", row.of(ReduceOp::Sum, row.term(weights)))?;
    Ok([peak, weights.here(), row.broadcast_result(total)])
}

pub fn softmax(call: &mut OpCall) -> Result<OpOutput> {
    let (x, row, _) = rows(call)?;
    let [_, weight, total] = softmax_parts(call, x, &row, None)?;
    call.result(Axes::new(x.shape), weight / total)
}

/// `log(sum(exp(term - peak)))`, for a stage over the rows. The peak's term, 1, is left to `log1p`.
/// In the sum it would swamp the small terms, which make up the whole result when one class is
/// nearly certain.
fn log_total(
    call: &mut OpCall,
    row: &Reduction,
    term: Expr,
    peak: Expr,
    dtype: DType,
) -> Result<Expr> {
    let is_peak = eq(term.clone(), peak.clone());
    let ties = row.stage(call, "Ties", row.of(ReduceOp::Sum, cast(dtype, is_peak.clone())))?;
    let rest = row.of(ReduceOp::Sum, select(is_peak, float(0.0), exp(term - peak)));
    let excess = row.stage(call, "Excess", rest + (row.read_result(ties) - float(1.0)))?;
    Ok(log1p(row.read_result(excess), dtype))
}

/// The logarithm of a softmax.
pub fn log_probabilities(call: &mut OpCall, x: TensorRef, row: &Reduction) -> Result<TensorId> {
    let peak = row.stage(call, "Peak", row.of(ReduceOp::Max, row.term(x)))?;
    let total = log_total(call, row, row.term(x), row.read_result(peak), x.dtype)?;
    let total = call.stage_over("LogTotal", &row.axes.shape(), |_| total)?;
    Ok(call.mapped("Y", x, |x| x - row.broadcast_result(peak) - row.broadcast_result(total))?.id)
}

pub fn log_softmax(call: &mut OpCall) -> Result<OpOutput> {
    let (x, row, _) = rows(call)?;
    log_probabilities(call, x, &row).map(OpOutput::Computed)
}

pub fn hardmax(call: &mut OpCall) -> Result<OpOutput> {
    let (x, row, first) = rows(call)?;
    let place = extreme_position(call, x, &row, ReduceOp::Max, false)?;
    let place = row.stage(call, "Place", place)?;
    let along = first..first + row.vars.len();
    let position =
        along.fold(Index::from(0), |position, axis| position * x.shape[axis] + Var(axis));
    let position = convert(I64, call.dtype_of(place), index(position));
    call.result(Axes::new(x.shape), cast(x.dtype, eq(row.broadcast_result(place), position)))
}
