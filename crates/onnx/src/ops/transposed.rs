//! The transposed convolution, stated as what each output gathers. With stride 2:
//!
//! ```text
//! Y[n, k, h] = sum[c, r](select((h + p - r) % 2 == 0, X[n, c, (h + p - r) / 2] ?? 0, 0) * W[c, k, r])
//! ```

use tunesmith_ir::DType::F32;
use tunesmith_ir::{BinaryOp, Expr, Index, ReduceOp, Scalar, Var};

use super::window::{AutoPad, Window, biased, filter_shape, parameters};
use crate::axes::{Axes, Operand};
use crate::call::{Call, Outcome};
use crate::error::{Result, refuse, require};
use crate::tensors::check_shape;

/// Keeps the sums of an axis's sizes from overflowing.
const MAX_REACH: i64 = 1 << 48;

pub fn conv_transpose(call: &mut Call) -> Result<Outcome> {
    let (x, w) = (call.typed(0, "X", F32)?, call.typed(1, "W", F32)?);
    let ([channels, filters], kernel) = filter_shape(call, w)?;
    let window = Window::read(call, x, kernel)?;
    let groups = call.int("group")?.unwrap_or(1);
    require!(
        channels == x.shape[1] && groups >= 1 && channels % groups == 0,
        "X of shape {:?} and W of shape {:?} do not agree with `group` = {groups}",
        x.shape,
        w.shape
    );
    let (crops, sizes): (Vec<_>, Vec<_>) = crops(call, x, kernel, &window)?.into_iter().unzip();
    let shape = [vec![x.shape[0], filters * groups], sizes].concat();
    check_shape(&shape)?;

    let (mut axes, depth) = (Axes::new(&shape), channels / groups);
    let (n, k, c) = (Var(0), Index::from(Var(1)), axes.bind(depth));
    let taps: Vec<Var> = kernel.iter().map(|&extent| axes.bind(extent)).collect();
    let ranges = axes.ranges();
    let channel = k.div_floor(filters, &ranges) * depth + c;
    let (mut subscripts, mut conditions) = (vec![n.into(), channel.clone()], Vec::new());
    for (axis, (&tap, crop)) in taps.iter().zip(crops).enumerate() {
        let position =
            Index::from(Var(axis + 2)) + crop - Index::from(tap) * window.dilations[axis];
        let stride = window.strides[axis];
        subscripts.push(position.div_floor(stride, &ranges));
        if stride > 1 {
            let phase = Expr::Index(position.mod_floor(stride, &ranges));
            conditions.push(Expr::binary(BinaryOp::Eq, phase, Expr::Const(Scalar::I64(0))));
        }
    }
    let mut pixel = x.at_or(subscripts, Scalar::F32(0.0), &axes);
    if let Some(hit) = conditions.into_iter().reduce(|a, b| Expr::binary(BinaryOp::And, a, b)) {
        pixel = Expr::Select(hit.into(), pixel.into(), Expr::float(0.0).into());
    }
    let filter = [channel, k.mod_floor(filters, &ranges)];
    let weight = w.at(filter.into_iter().chain(taps.iter().map(|&tap| tap.into())));
    let sum = Expr::Reduce(ReduceOp::Sum, [vec![c], taps].concat(), (pixel * weight).into());
    biased(call, axes, sum)
}

/// For each spatial axis, how much is cut from the start of the full result, and the size kept.
fn crops(call: &mut Call, x: Operand, kernel: &[i64], window: &Window) -> Result<Vec<(i64, i64)>> {
    let rank = kernel.len();
    let extra = parameters(call, "output_padding", rank, 0)?;
    let stated = match call.ints("output_shape")? {
        None => None,
        // Some exporters include the batch and the channels.
        Some(shape) if shape.len() == rank + 2 => Some(&shape[2..]),
        Some(shape) if shape.len() == rank => Some(shape),
        Some(shape) => refuse!("attribute `output_shape` is {shape:?}, but must be {rank} sizes"),
    };
    stated.map(check_shape).transpose().map_err(|error| error.within("`output_shape`"))?;

    let crop = |axis: usize| {
        let (stride, dilation) = (window.strides[axis], window.dilations[axis]);
        require!(
            extra[axis] < stride.max(dilation),
            "attribute `output_padding` is {extra:?}, but must be less than the stride or the dilation"
        );
        let same = x.shape[axis + 2].saturating_mul(stride);
        let span = (kernel[axis] - 1) * dilation + 1;
        require!(same.max(span) <= MAX_REACH, "axis {} of the result is too long", axis + 2);
        let full = same - stride + span + extra[axis];
        let size = match (stated, window.auto_pad) {
            (Some(shape), _) => shape[axis],
            (None, AutoPad::SameUpper | AutoPad::SameLower) => same.min(full),
            (None, AutoPad::NotSet | AutoPad::Valid) => {
                let size = full - window.pads[axis] - window.pads[axis + rank];
                require!(size > 0, "the pads leave nothing of axis {} of the result", axis + 2);
                return Ok((window.pads[axis], size));
            }
        };
        let cut = (full - size).max(0);
        Ok((if window.auto_pad == AutoPad::SameUpper { cut / 2 } else { cut - cut / 2 }, size))
    };
    (0..rank).map(crop).collect()
}
