//! Reductions over sliding windows.

use tunesmith_ir::DType::I64;
use tunesmith_ir::{Expr, Index, ReduceOp, Shape, Size, Var};

use super::reduce::{is_extreme, norm, order};
use super::terms::*;
use super::window::{Overhang, WindowAxis, bind_taps, output_axes, window_axes};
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

/// The axes and the term of a reduction over each window.
struct PoolWindows {
    window_axes: Vec<WindowAxis>,
    axes: Axes,
    taps: Vec<Var>,
    /// The input position under a tap, for each spatial axis.
    positions: Vec<Index>,
    /// The element at those positions, or the reduction's identity in the padding.
    term: Expr,
}

impl PoolWindows {
    fn new(call: &mut OpCall, x: TensorRef, op: ReduceOp) -> Result<Self> {
        let (kernel, ceil_mode) = (kernel_shape(call)?, call.flag("ceil_mode", false)?);
        let overhang = if ceil_mode { Overhang::Kept } else { Overhang::KeptAlone };
        let window_axes = window_axes(call, x, kernel, overhang)?;
        let mut axes = output_axes(&x.shape[..2], &window_axes);
        let (taps, positions) = bind_taps(&mut axes, &window_axes);
        let term = x.at_or([&axes.point()[..2], &positions].concat(), op.identity(x.dtype), &axes);
        Ok(Self { window_axes, axes, taps, positions, term })
    }
}

/// The conditions for a tap to lie on the input or, with `padding`, on the padded input. Those that
/// always hold are left out.
fn on_input(
    window_axes: &[WindowAxis],
    positions: &[Index],
    axes: &Axes,
    padding: bool,
) -> Vec<Expr> {
    let condition = |(window_axis, position): (&WindowAxis, &Index)| {
        let (before, after) = if padding {
            (window_axis.before, window_axis.after)
        } else {
            <(Size, Size)>::default()
        };
        let (lo, hi) = (-before, window_axis.input - 1 + after);
        let can_leave = !(position.clone() - lo).is_below(hi - lo + 1, &axes.ranges());
        can_leave.then(|| between(index(position.clone()), index(lo), index(hi)))
    };
    window_axes.iter().zip(positions).filter_map(condition).collect()
}

pub fn max_pool(call: &mut OpCall) -> Result<OpOutput> {
    let (x, by_columns) = (call.operand(0, "X")?, call.flag("storage_order", false)?);
    let PoolWindows { window_axes, axes, taps, positions, term } =
        PoolWindows::new(call, x, ReduceOp::Max)?;
    let peak = call.stage("Y", axes.clone(), reduce(ReduceOp::Max, taps.clone(), term.clone()))?;
    if !call.wants_extra_outputs() {
        return Ok(OpOutput::Computed(peak));
    }
    let (sizes, area) = (&x.shape[2..], x.shape[2..].elements());
    let mut found = on_input(&window_axes, &positions, &axes, false);
    found.push(is_extreme(term, read(peak, axes.point())));
    let place = select_if_all(found, index(flat(sizes, &positions)), literal(I64, area - 1));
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
    let (x, padding_counts) = (call.float_operand(0, "X")?, call.flag("count_include_pad", false)?);
    let PoolWindows { window_axes, axes, taps, term, .. } =
        PoolWindows::new(call, x, ReduceOp::Sum)?;

    let overhangs = |window_axis: &WindowAxis| {
        let last = (window_axis.output - 1) * window_axis.stride
            + (window_axis.kernel - 1) * window_axis.dilation;
        window_axis.dilation > 1
            && call
                .witness
                .at_most(window_axis.before + window_axis.input + window_axis.after, last)
    };
    // ONNX's reference counts the taps beyond the padding, and ONNX Runtime does not.
    require!(
        !(padding_counts && window_axes.iter().any(overhangs)),
        "its divisor is unspecified with `dilations`, `ceil_mode` and `count_include_pad` together"
    );

    let mut window = output_axes(&[], &window_axes);
    let (counted, positions) = bind_taps(&mut window, &window_axes);
    let conditions = on_input(&window_axes, &positions, &window, padding_counts);
    let count = if conditions.is_empty() {
        float(window_axes.iter().map(|window_axis| window_axis.kernel as f64).product::<f64>())
    } else {
        let counts =
            sum(counted, select_if_all(conditions, literal(x.dtype, 1), literal(x.dtype, 0)));
        read(call.stage("Count", window, counts)?, axes.point().split_off(2))
    };
    call.result(axes, sum(taps, term) / count)
}

pub fn lp_pool(call: &mut OpCall) -> Result<OpOutput> {
    let (x, p) = (call.float_operand(0, "X")?, order(call)?);
    let PoolWindows { axes, taps, term, .. } = PoolWindows::new(call, x, ReduceOp::Sum)?;
    call.result(axes, norm(term, p, |term| sum(taps, term)))
}
