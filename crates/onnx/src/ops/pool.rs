//! Reductions over sliding windows.

use tunesmith_ir::DType::I64;
use tunesmith_ir::{Expr, Index, Interval, ReduceOp, Var};

use super::reduce::{attains, norm, order};
use super::terms::*;
use super::window::{Overhang, Slide, bind_taps, output_axes, slides};
use crate::axes::{Axes, TensorRef, flat, read};
use crate::element::Element;
use crate::error::{Result, refuse, require};
use crate::op_call::{OpCall, OpOutput};

pub fn kernel_shape<'a>(call: &mut OpCall<'a>) -> Result<&'a [i64]> {
    let Some(kernel) = call.ints("kernel_shape")? else {
        refuse!("attribute `kernel_shape` is missing")
    };
    Ok(kernel)
}

/// The stages that reduce each window.
struct Pool {
    slides: Vec<Slide>,
    axes: Axes,
    taps: Vec<Var>,
    /// Where a tap is on each spatial axis.
    positions: Vec<Index>,
    /// The element there; in the padding, one that makes no difference to the reduction.
    term: Expr,
}

impl Pool {
    fn new(call: &mut OpCall, x: TensorRef, op: ReduceOp) -> Result<Self> {
        let (kernel, ceil_mode) = (kernel_shape(call)?, call.flag("ceil_mode", false)?);
        let overhang = if ceil_mode { Overhang::Kept } else { Overhang::KeptAlone };
        let slides = slides(call, x, kernel, overhang)?;
        let mut axes = output_axes(&x.shape[..2], &slides);
        let (taps, positions) = bind_taps(&mut axes, &slides);
        let term = x.at_or([&axes.point()[..2], &positions].concat(), op.identity(x.dtype), &axes);
        Ok(Self { slides, axes, taps, positions, term })
    }
}

/// The conditions that taps are on the input, or else on its padding if that counts.
fn on_input(slides: &[Slide], positions: &[Index], axes: &Axes, padding: bool) -> Vec<Expr> {
    let condition = |(slide, position): (&Slide, &Index)| {
        let (before, after) = if padding { (slide.before, slide.after) } else { (0, 0) };
        let (lo, hi) = (-before, slide.input - 1 + after);
        let can_leave = !Interval { lo, hi }.covers(position.bounds(&axes.ranges()));
        can_leave.then(|| between(index(position.clone()), index(lo), index(hi)))
    };
    slides.iter().zip(positions).filter_map(condition).collect()
}

pub fn max_pool(call: &mut OpCall) -> Result<OpOutput> {
    let (x, by_columns) = (call.operand(0, "X")?, call.flag("storage_order", false)?);
    let Pool { slides, axes, taps, positions, term } = Pool::new(call, x, ReduceOp::Max)?;
    let peak = call.stage("Y", axes.clone(), reduce(ReduceOp::Max, taps.clone(), term.clone()))?;
    if !call.wants_more() {
        return Ok(OpOutput::Computed(peak));
    }
    let (sizes, area) = (&x.shape[2..], x.shape[2..].iter().product::<i64>());
    let mut found = on_input(&slides, &positions, &axes, false);
    found.push(attains(term, read(peak, axes.point())));
    let place = provided(found, index(flat(sizes, &positions)), whole(I64, area - 1));
    let first = call.stage("First", axes.clone(), reduce(ReduceOp::Min, taps, place))?;
    let indices = call.stage_over("Indices", &axes.shape(), |axes| {
        let (place, mut sizes) = (axes.bind(area), sizes.to_vec());
        let mut point = axes.unflatten(place, &sizes);
        if by_columns {
            sizes.reverse();
            point.reverse();
        }
        let whole = flat(&x.shape[..2], &axes.point()) * area + flat(&sizes, &point);
        lookup(place, read(first, axes.point()), index(whole))
    })?;
    call.declare(1, Element::Int64);
    Ok(OpOutput::Stages(vec![peak, indices]))
}

pub fn average_pool(call: &mut OpCall) -> Result<OpOutput> {
    let (x, padding_counts) = (call.real(0, "X")?, call.flag("count_include_pad", false)?);
    let Pool { slides, axes, taps, term, .. } = Pool::new(call, x, ReduceOp::Sum)?;

    let overhangs = |slide: &Slide| {
        let last = (slide.output - 1) * slide.stride + (slide.kernel - 1) * slide.dilation;
        slide.dilation > 1 && last >= slide.before + slide.input + slide.after
    };
    // ONNX's reference counts the taps beyond the padding, and ONNX Runtime does not.
    require!(
        !(padding_counts && slides.iter().any(overhangs)),
        "its divisor is unspecified with `dilations`, `ceil_mode` and `count_include_pad` together"
    );

    let mut window = output_axes(&[], &slides);
    let (counted, positions) = bind_taps(&mut window, &slides);
    let conditions = on_input(&slides, &positions, &window, padding_counts);
    let count = if conditions.is_empty() {
        float(slides.iter().map(|slide| slide.kernel as f64).product::<f64>())
    } else {
        let counts = sum(counted, provided(conditions, whole(x.dtype, 1), whole(x.dtype, 0)));
        read(call.stage("Count", window, counts)?, axes.point().split_off(2))
    };
    call.result(axes, sum(taps, term) / count)
}

pub fn lp_pool(call: &mut OpCall) -> Result<OpOutput> {
    let (x, p) = (call.real(0, "X")?, order(call)?);
    let Pool { axes, taps, term, .. } = Pool::new(call, x, ReduceOp::Sum)?;
    call.result(axes, norm(term, p, |term| sum(taps, term)))
}
