//! Operators that reduce over whole axes.

use tunesmith_ir::DType::{Bool, I32, I64};
use tunesmith_ir::{DType, Expr, Index, ReduceOp, TensorId, Var};

use super::activation::log1p;
use super::terms::*;
use crate::axes::{Axes, TensorRef, axis_set, read};
use crate::element::Element;
use crate::error::{Result, require};
use crate::op_call::{OpCall, OpOutput};

/// The stages that reduce some axes of a tensor.
pub struct Reduction {
    pub axes: Axes,
    pub vars: Vec<Var>,
    /// Where a term lies in the tensor.
    pub source: Vec<Index>,
    /// Where the result for an element lies, from a stage over the whole tensor.
    home: Vec<Index>,
}

impl Reduction {
    /// A reduced axis stays, with extent 1, if `keep` is set.
    pub fn new(shape: &[i64], is_reduced: impl Fn(usize) -> bool, keep: bool) -> Self {
        let stays = |axis: &usize| keep || !is_reduced(*axis);
        let size = |axis: usize| if is_reduced(axis) { 1 } else { shape[axis] };
        let mut axes = Axes::new(&(0..shape.len()).filter(stays).map(size).collect::<Vec<_>>());
        let (mut vars, mut source, mut home) = (Vec::new(), Vec::new(), Vec::new());
        for (axis, &extent) in shape.iter().enumerate() {
            if is_reduced(axis) {
                let var = axes.bind(extent);
                vars.push(var);
                source.push(var.into());
                home.extend(keep.then_some(Index::from(0)));
            } else {
                source.push(Var(home.len()).into());
                home.push(Var(axis).into());
            }
        }
        Self { axes, vars, source, home }
    }

    pub fn count(&self) -> i64 {
        self.vars.iter().map(|var| self.axes.all[var.0].extent).product()
    }

    pub fn term(&self, x: TensorRef) -> Expr {
        x.at(self.source.clone())
    }

    pub fn of(&self, op: ReduceOp, term: Expr) -> Expr {
        reduce(op, self.vars.clone(), term)
    }

    pub fn mean(&self, term: Expr) -> Expr {
        self.of(ReduceOp::Sum, term) / float(self.count() as f64)
    }

    pub fn stage(&self, call: &mut OpCall, name: &str, body: Expr) -> Result<TensorId> {
        call.stage(name, self.axes.clone(), body)
    }

    /// An earlier result, as seen from another of these stages.
    pub fn own(&self, result: TensorId) -> Expr {
        read(result, self.axes.point())
    }

    /// A result, as seen from a stage over the whole tensor.
    pub fn spread(&self, result: TensorId) -> Expr {
        read(result, self.home.clone())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Plain(ReduceOp),
    Mean,
    SumSquare,
    /// The norm of this order.
    Norm(f64),
    LogSum,
    LogSumExp,
}

/// The norm of order `p`, given how to add up terms.
pub fn norm(x: Expr, p: f64, total: impl FnOnce(Expr) -> Expr) -> Expr {
    power(total(power(if p == 2.0 { x } else { abs(x) }, p)), p.recip())
}

/// The attribute `p`, which the first pooling operators had as a float.
pub fn order(call: &mut OpCall) -> Result<f64> {
    let p = match call.opset < 2 && call.node.op_type.ends_with("Pool") {
        true => call.float_or("p", 2.0)?,
        false => call.int("p")?.unwrap_or(2) as f64,
    };
    require!(p.is_finite() && p > 0.0, "attribute `p` is {p}, but must be positive");
    Ok(p)
}

fn reduced(call: &mut OpCall, x: TensorRef, over: Reduction, kind: Kind) -> Result<OpOutput> {
    let (term, total) = (over.term(x), |term| over.of(ReduceOp::Sum, term));
    let element = call.input(0, "X")?.element;
    let wide = float_for(element);
    let real = convert(x.dtype, wide, term.clone());
    let narrowed = |result| wrapped(convert(wide, x.dtype, result), element);
    let body = match kind {
        Kind::Plain(op) if x.dtype == Bool => lt(whole(I32, 0), over.of(op, cast(I32, term))),
        // The carrier's identity is out of a narrow type's range.
        Kind::Plain(op @ (ReduceOp::Max | ReduceOp::Min)) => {
            element.range().into_iter().fold(over.of(op, term), |result, (low, high)| {
                clamp(result, whole(x.dtype, low), whole(x.dtype, high))
            })
        }
        Kind::Plain(op) => wrapped(over.of(op, term), element),
        Kind::Mean if x.dtype.is_float() => over.mean(term),
        Kind::Mean => {
            let mean = quotient(total(convert(x.dtype, I64, term)), index(over.count()));
            convert(I64, x.dtype, mean)
        }
        Kind::SumSquare => wrapped(total(square(term)), element),
        Kind::Norm(1.0) => wrapped(total(abs(term)), element),
        Kind::Norm(p) => narrowed(norm(real, p, total)),
        Kind::LogSum => narrowed(log(total(real))),
        Kind::LogSumExp => {
            let (largest, _) = float_limits(wide);
            let peak = clamp(over.of(ReduceOp::Max, real.clone()), float(-largest), float(largest));
            let peak = over.own(over.stage(call, "Peak", peak)?);
            let body = log_total(call, &over, real, peak.clone(), wide)? + peak;
            return call.result(Axes::new(&over.axes.shape()), narrowed(body));
        }
    };
    call.result(over.axes, body)
}

pub fn over_axes(call: &mut OpCall, kind: Kind) -> Result<OpOutput> {
    let (x, keep) = (call.operand(0, "X")?, call.flag("keepdims", true)?);
    let since = if kind == Kind::Plain(ReduceOp::Sum) { 13 } else { 18 };
    let none_means_none = call.opset >= since && call.flag("noop_with_empty_axes", false)?;
    let mask = match &call.axes(since)?[..] {
        [] => vec![!none_means_none; x.rank()],
        axes => axis_set(axes, x.rank())?,
    };
    reduced(call, x, Reduction::new(x.shape, |axis| mask[axis], keep), kind)
}

pub fn global_pool(call: &mut OpCall, kind: Kind) -> Result<OpOutput> {
    let (x, _) = call.channelled()?;
    reduced(call, x, Reduction::new(x.shape, |axis| axis >= 2, true), kind)
}

pub fn global_lp_pool(call: &mut OpCall) -> Result<OpOutput> {
    let p = order(call)?;
    global_pool(call, Kind::Norm(p))
}

/// Whether `x` is the extreme that a reduction found. A NaN counts as one.
pub fn attains(x: Expr, peak: Expr) -> Expr {
    or(eq(x.clone(), peak), ne(x.clone(), x))
}

/// The row-major position along the reduced axes of the first extreme, or of the last. It is an
/// `i32` if that holds every position.
fn place_of(
    call: &mut OpCall,
    x: TensorRef,
    over: &Reduction,
    op: ReduceOp,
    last: bool,
) -> Result<Expr> {
    let dtype = if over.count() <= i32::MAX.into() { I32 } else { I64 };
    let peak = over.stage(call, "Peak", over.of(op, over.term(x)))?;
    let step = |place: Index, var: &Var| place * over.axes.all[var.0].extent + *var;
    let place = convert(I64, dtype, index(over.vars.iter().fold(Index::from(0), step)));
    let pick = if last { ReduceOp::Max } else { ReduceOp::Min };
    let found = attains(over.term(x), over.own(peak));
    Ok(over.of(pick, select(found, place, Expr::Const(pick.identity(dtype)))))
}

pub fn arg_extreme(call: &mut OpCall, op: ReduceOp) -> Result<OpOutput> {
    let (x, keep) = (call.operand(0, "X")?, call.flag("keepdims", true)?);
    let (axis, last) = (call.axis(0, x.rank())?, call.flag("select_last_index", false)?);
    require!(x.shape[axis] > 0, "axis {axis} of shape {:?} is empty", x.shape);
    let over = Reduction::new(x.shape, |own| own == axis, keep);
    let place = place_of(call, x, &over, op, last)?;
    let place = over.stage(call, "Place", place)?;
    call.declare(0, Element::Int64);
    call.result(Axes::new(&over.axes.shape()), cast(I64, over.own(place)))
}

/// The rows of a softmax. Until opset 13, every axis from `axis` on is part of them.
fn rows<'a>(call: &mut OpCall<'a>) -> Result<(TensorRef<'a>, Reduction, usize)> {
    let (x, old) = (call.real(0, "X")?, call.opset < 13);
    let first = call.axis(if old { 1 } else { -1 }, x.rank())?;
    Ok((x, Reduction::new(x.shape, |axis| axis == first || old && axis > first, false), first))
}

/// An element less its row's peak, which is at least `least` if that is given. The exponentials of
/// those are a stage, so that each is taken once. It gives one of those, and its row's sum.
pub fn softmax_parts(
    call: &mut OpCall,
    x: TensorRef,
    row: &Reduction,
    least: Option<f64>,
) -> Result<[Expr; 3]> {
    let peak = least.map(float).into_iter().fold(row.of(ReduceOp::Max, row.term(x)), max);
    let shifted = x.here() - row.spread(row.stage(call, "Peak", peak)?);
    let weights = call.mapped("Weight", x, |_| exp(shifted.clone()))?;
    let total = row.stage(call, "Total", row.of(ReduceOp::Sum, row.term(weights)))?;
    Ok([shifted, weights.here(), row.spread(total)])
}

pub fn softmax(call: &mut OpCall) -> Result<OpOutput> {
    let (x, row, _) = rows(call)?;
    let [_, weight, total] = softmax_parts(call, x, &row, None)?;
    call.result(Axes::new(x.shape), weight / total)
}

/// `log(sum(exp(term - peak)))`, for a stage over the results. The peak's own 1 stays out of the sum,
/// where it would hide terms that are all there is to the result for a near certainty.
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
    let excess = row.stage(call, "Excess", rest + (row.own(ties) - float(1.0)))?;
    Ok(log1p(row.own(excess), dtype))
}

/// The logarithm of a softmax.
pub fn log_probabilities(call: &mut OpCall, x: TensorRef, row: &Reduction) -> Result<TensorId> {
    let peak = row.stage(call, "Peak", row.of(ReduceOp::Max, row.term(x)))?;
    let total = log_total(call, row, row.term(x), row.own(peak), x.dtype)?;
    let total = call.stage_over("LogTotal", &row.axes.shape(), |_| total)?;
    Ok(call.mapped("Y", x, |x| x - row.spread(peak) - row.spread(total))?.id)
}

pub fn log_softmax(call: &mut OpCall) -> Result<OpOutput> {
    let (x, row, _) = rows(call)?;
    log_probabilities(call, x, &row).map(OpOutput::Computed)
}

pub fn hardmax(call: &mut OpCall) -> Result<OpOutput> {
    let (x, row, first) = rows(call)?;
    let place = place_of(call, x, &row, ReduceOp::Max, false)?;
    let place = row.stage(call, "Place", place)?;
    let along = first..first + row.vars.len();
    let own = along.fold(Index::from(0), |own, axis| own * x.shape[axis] + Var(axis));
    let own = convert(I64, call.dtype_of(place), index(own));
    call.result(Axes::new(x.shape), cast(x.dtype, eq(row.spread(place), own)))
}
