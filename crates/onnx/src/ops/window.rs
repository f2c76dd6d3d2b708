//! Windows that slide over the axes after batch and channel, and convolutions with them.

use tunesmith_ir::{Expr, Index, Scalar, Size, Var};

use super::activation::swish;
use super::terms::sum;
use super::variadic::choose_part;
use crate::axes::{Axes, TensorRef, read};
use crate::error::{Result, refuse, require};
use crate::op_call::{OpCall, OpOutput};

/// Keeps the product of any two window parameters from overflowing.
const MAX_PARAMETER: i64 = i32::MAX as i64;

/// How the window moves along one spatial axis.
#[derive(Clone, Copy)]
pub struct WindowAxis {
    pub input: Size,
    pub kernel: i64,
    pub stride: i64,
    pub dilation: i64,
    /// The padding on each side. Under `ceil_mode` the last window may reach beyond it.
    pub before: Size,
    pub after: Size,
    pub output: Size,
}

impl WindowAxis {
    /// The input position under a tap of the window that computes `output`.
    pub fn position(&self, output: Var, tap: impl Into<Index>) -> Index {
        Index::from(output) * self.stride + tap.into() * self.dilation - self.before
    }
}

/// The attributes that every operator with a window has.
pub struct Window {
    pub strides: Vec<i64>,
    pub dilations: Vec<i64>,
    /// The padding before each axis, and then the padding after each.
    pub pads: Vec<i64>,
    pub auto_pad: AutoPad,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AutoPad {
    NotSet,
    Valid,
    SameUpper,
    SameLower,
}

impl Window {
    pub fn read(call: &mut OpCall, x: TensorRef, kernel: &[i64]) -> Result<Self> {
        let rank = kernel.len();
        require!(
            rank > 0 && x.rank() == rank + 2,
            "X has shape {:?}, but a window of {kernel:?} needs a batch, channels and {rank} more axes",
            x.shape
        );
        require!(in_range(kernel, 1), "kernel_shape {kernel:?} is out of range");
        let strides = parameters(call, "strides", rank, 1)?;
        let dilations = parameters(call, "dilations", rank, 1)?;
        let mut pads = parameters(call, "pads", 2 * rank, 0)?;
        let auto_pad = match call.text("auto_pad")?.unwrap_or_default().as_str() {
            "" | "NOTSET" => AutoPad::NotSet,
            "VALID" => AutoPad::Valid,
            "SAME_UPPER" => AutoPad::SameUpper,
            "SAME_LOWER" => AutoPad::SameLower,
            other => refuse!("attribute `auto_pad` has the unknown value `{other}`"),
        };
        if auto_pad != AutoPad::NotSet {
            // Older exporters write both `auto_pad` and `pads`, and `auto_pad` wins.
            pads.fill(0);
        }
        Ok(Self { strides, dilations, pads, auto_pad })
    }
}

fn in_range(values: &[i64], least: i64) -> bool {
    values.iter().all(|value| (least..=MAX_PARAMETER).contains(value))
}

/// Reads an attribute of `count` integers. `least` is both their minimum and their default.
pub fn parameters(call: &mut OpCall, name: &str, count: usize, least: i64) -> Result<Vec<i64>> {
    let values = call.list(name)?.map_or_else(|| vec![least; count], <[i64]>::to_vec);
    require!(
        values.len() == count && in_range(&values, least),
        "attribute `{name}` is {values:?}, \
         but must be {count} numbers from {least} to {MAX_PARAMETER}"
    );
    Ok(values)
}

/// The sizes of the two channel axes of a convolution's weights, and the shape of its kernel.
/// They are all pinned.
pub fn filter_shape(call: &mut OpCall, w: TensorRef) -> Result<([i64; 2], Vec<i64>)> {
    let [first, second, ref kernel @ ..] = call.witness.fixed_shape(w.shape)[..] else {
        refuse!("W has shape {:?}, with no channels", w.shape)
    };
    if let Some(stated) = call.list("kernel_shape")? {
        require!(stated == kernel, "attribute `kernel_shape` is {stated:?}, but W has {kernel:?}");
    }
    Ok(([first, second], kernel.to_vec()))
}

/// The last stage of a convolution: `sum`, plus the bias at `position` if there is one.
pub fn biased(call: &mut OpCall, position: usize, axes: Axes, sum: Expr) -> Result<OpOutput> {
    if !call.has_input(position) {
        return call.result(axes, sum);
    }
    let bias = call.shaped_operand(position, "B", &[axes.all[1].extent])?;
    call.result(axes, sum + bias.at([Var(1)]))
}

/// What becomes of a window that reaches beyond the padding.
#[derive(Clone, Copy, PartialEq)]
pub enum Overhang {
    Dropped,
    /// The window is kept only if there is no other, as in ONNX's shape inference and ONNX
    /// Runtime's pooling.
    KeptAlone,
    /// The window is kept, as under `ceil_mode`.
    Kept,
}

pub fn window_axes(
    call: &mut OpCall,
    x: TensorRef,
    kernel: &[i64],
    overhang: Overhang,
) -> Result<Vec<WindowAxis>> {
    let Window { strides, dilations, pads, auto_pad } = Window::read(call, x, kernel)?;
    let (rank, witness) = (kernel.len(), call.witness);
    let window_axis = |axis: usize| {
        let (input, kernel) = (x.shape[axis + 2], kernel[axis]);
        let (stride, dilation) = (strides[axis], dilations[axis]);
        require!(input != 0, "axis {} of X, whose shape is {:?}, is empty", axis + 2, x.shape);
        let span = (kernel - 1) * dilation + 1;
        if let AutoPad::SameUpper | AutoPad::SameLower = auto_pad {
            let output = input.div_ceil(stride);
            let padding = ((output - 1) * stride + span - input).max(0);
            let half = padding.div_floor(2);
            let before = if auto_pad == AutoPad::SameUpper { half } else { padding - half };
            let after = padding - before;
            return Ok(WindowAxis { input, kernel, stride, dilation, before, after, output });
        }
        let [before, after] = [pads[axis], pads[axis + rank]].map(Size::from);
        let slack = before + input + after - span;
        let output = match overhang {
            Overhang::Dropped => slack.div_floor(stride) + 1,
            Overhang::Kept if auto_pad == AutoPad::NotSet => {
                // The last window does not count if it starts after the input.
                let last = slack.div_ceil(stride);
                last + i64::from(!witness.at_most(before + input, last * stride))
            }
            _ => witness.truncate(slack, stride) + 1,
        };
        let output = witness.extent(output);
        require!(
            witness.at_most(i64::from(overhang == Overhang::Dropped), output),
            "a window that spans {span} does not fit axis {} of X, whose shape is {:?}",
            axis + 2,
            x.shape
        );
        Ok(WindowAxis { input, kernel, stride, dilation, before, after, output })
    };
    (0..rank).map(window_axis).collect()
}

/// The output's axes: `leading`, and then the spatial ones.
pub fn output_axes(leading: &[Size], window_axes: &[WindowAxis]) -> Axes {
    let spatial = window_axes.iter().map(|window_axis| window_axis.output);
    Axes::new(&leading.iter().copied().chain(spatial).collect::<Vec<_>>())
}

/// Adds a reduction axis for the window's taps along each spatial axis. Returns those axes, and the
/// input positions under the taps.
pub fn bind_taps(axes: &mut Axes, window_axes: &[WindowAxis]) -> (Vec<Var>, Vec<Index>) {
    let outputs = (axes.rank - window_axes.len()..).map(Var);
    let tap = |(window_axis, output): (&WindowAxis, Var)| {
        let tap = axes.bind(window_axis.kernel);
        (tap, window_axis.position(output, tap))
    };
    window_axes.iter().zip(outputs).map(tap).unzip()
}

/// How a convolution's window moves, and how many filters each group has.
pub fn grouped_window_axes(
    call: &mut OpCall,
    x: TensorRef,
    w: TensorRef,
) -> Result<(Vec<WindowAxis>, i64)> {
    let ([filters, depth], kernel) = filter_shape(call, w)?;
    let window_axes = window_axes(call, x, &kernel, Overhang::Dropped)?;
    let groups = call.int("group")?.unwrap_or(1);
    require!(
        groups >= 1
            && call.witness.equal(depth.saturating_mul(groups), x.shape[1])
            && filters % groups == 0,
        "X of shape {:?} and W of shape {:?} do not agree with `group` = {groups}",
        x.shape,
        w.shape
    );
    Ok((window_axes, filters / groups))
}

pub fn convolution(call: &mut OpCall, x: TensorRef, w: TensorRef) -> Result<(Axes, Expr)> {
    let (window_axes, per_group) = grouped_window_axes(call, x, w)?;
    let (mut axes, depth) = (output_axes(&[x.shape[0], w.shape[0]], &window_axes), w.shape[1]);
    let (n, k, c) = (Var(0), Var(1), axes.bind(depth));
    let (taps, positions) = bind_taps(&mut axes, &window_axes);
    let channel = axes.divide(k, per_group).0 * depth + c;
    let zero = Scalar::from_int(x.dtype, 0);
    let pixel = x.at_or([vec![n.into(), channel], positions].concat(), zero, &axes);
    let reduced = [vec![c], taps].concat();
    let term = pixel * w.at([&[k], &reduced[..]].concat());
    Ok((axes, sum(reduced, term)))
}

pub fn conv(call: &mut OpCall) -> Result<OpOutput> {
    let (x, w) = (call.float_operand(0, "X")?, call.float_operand(1, "W")?);
    let (axes, body) = convolution(call, x, w)?;
    biased(call, 2, axes, body)
}

pub fn causal_conv_with_state(call: &mut OpCall) -> Result<OpOutput> {
    let (x, w) = (call.float_operand(0, "X")?, call.float_operand(1, "W")?);
    let (&[batch, channels, length], &[filters, 1, kernel]) =
        (x.shape, &call.witness.fixed_shape(w.shape)[..])
    else {
        refuse!("X and W have shapes {:?} and {:?}, which do not agree", x.shape, w.shape)
    };
    require!(
        call.witness.equal(filters, channels),
        "W has {filters} filters for {channels} channels"
    );
    let dilation = call.int("dilation")?.unwrap_or(1);
    require!(in_range(&[kernel, dilation], 1), "its kernel or its dilation is out of range");
    let history = Size::from((kernel - 1) * dilation);
    let past =
        call.optional(3, |call, at| call.shaped_operand(at, "Past", &[batch, channels, history]))?;
    let parts: Vec<_> =
        past.map(|past| (0.into(), past)).into_iter().chain([(history, x)]).collect();
    let shape = [batch, channels, history + length];
    let all = call.stage_over("All", &shape, |axes| choose_part(&parts, 2, axes))?;

    let bias = call.optional(2, |call, at| call.shaped_operand(at, "B", &[channels]))?;
    let gates = call.choice("activation", &[("none", false), ("silu", true), ("swish", true)])?;
    let id = call.stage_over("Y", x.shape, |axes| {
        let tap = axes.bind(kernel);
        let seen = read(all, axes.point_with(2, Index::from(tap) * dilation + Var(2)));
        let total = sum([tap], seen * w.at([Var(1).into(), Index::from(0), tap.into()]));
        bias.into_iter().fold(total, |total, bias| total + bias.at([Var(1)]))
    })?;
    let y =
        if gates { call.mapped("Gated", TensorRef { id, ..x }, |y| swish(y, 1.0))?.id } else { id };
    let state = call.stage_over("State", &[batch, channels, history], |axes| {
        read(all, axes.point_with(2, Index::from(Var(2)) + length))
    })?;
    Ok(OpOutput::Stages(vec![y, state]))
}
