//! ConvTranspose and Col2Im, defined by what each output gathers. With stride 2:
//!
//! ```text
//! Y[n, k, h] = sum[c, r](select((h + p - r) % 2 == 0, X[n, c, (h + p - r) / 2] ?? 0, 0) * W[c, k, r])
//! ```
//!
//! That multiplies zeros by weights, which is correct only for finite weights. Unless the weights
//! are known to be finite, the products are computed first, and each output gathers its share of
//! them:
//!
//! ```text
//! Shares[n, k, r, i] = sum[c](X[n, c, i] * W[c, k, r])
//! Y[n, k, h] = sum[r](select((h + p - r) % 2 == 0, Shares[n, k, r, (h + p - r) / 2] ?? 0, 0))
//! ```

use tunesmith_ir::{Data, Expr, Index, Scalar, Size, Tensor, Var, sizes};

use super::terms::*;
use super::window::{AutoPad, Overhang, Window, biased, filter_shape, parameters, window_axes};
use crate::axes::{Axes, TensorRef, flat};
use crate::error::{Result, refuse, require};
use crate::op_call::{OpCall, OpOutput};
use crate::tensors::count;

/// Keeps the sums of an axis's sizes from overflowing.
const MAX_REACH: i64 = 1 << 48;

pub fn conv_transpose(call: &mut OpCall) -> Result<OpOutput> {
    let (x, w) = (call.float_operand(0, "X")?, call.float_operand(1, "W")?);
    let ([channels, filters], kernel) = filter_shape(call, w)?;
    let kernel = &kernel[..];
    let window = Window::read(call, x, kernel)?;
    let groups = call.int("group")?.unwrap_or(1);
    require!(
        call.witness.equal(channels, x.shape[1]) && groups >= 1 && channels % groups == 0,
        "X of shape {:?} and W of shape {:?} do not agree with `group` = {groups}",
        x.shape,
        w.shape
    );
    let (crops, sizes): (Vec<_>, Vec<_>) = crops(call, x, kernel, &window)?.into_iter().unzip();
    let shape = [vec![x.shape[0], filters.saturating_mul(groups).into()], sizes].concat();

    let (mut axes, depth) = (Axes::checked(call.witness, &shape)?, channels / groups);
    let zero = Scalar::from_int(x.dtype, 0);
    if !call.constant(1).is_some_and(|weights| is_finite(&weights)) {
        let (area, rank) = (count(kernel)?, kernel.len());
        let spread = [&shape[..2], &[area.into()], &x.shape[2..]].concat();
        let id = call.stage_over("Shares", &spread, |axes| {
            let (c, (group, filter)) = (axes.bind(depth), axes.divide(Var(1), filters));
            let channel = group * depth + c;
            let pixel = [&[Var(0).into(), channel.clone()], &axes.point()[3..][..rank]].concat();
            let weight = [vec![channel, filter], axes.unflatten(Var(2), kernel)].concat();
            sum([c], x.at(pixel) * w.at(weight))
        })?;
        let taps: Vec<Var> = kernel.iter().map(|&extent| axes.bind(extent)).collect();
        let (positions, hits) = sources(&axes, &taps, &crops, &window);
        let tap = flat(kernel, &Vec::from_iter(taps.iter().map(|&tap| tap.into())));
        let place = [vec![Var(0).into(), Var(1).into(), tap], positions].concat();
        let share = TensorRef { id, shape: &spread, ..x }.at_or(place, zero, &axes);
        return biased(call, 2, axes, sum(taps, select_if_all(hits, share, float(0.0))));
    }
    let (n, k, c) = (Var(0), Index::from(Var(1)), axes.bind(depth));
    let taps: Vec<Var> = kernel.iter().map(|&extent| axes.bind(extent)).collect();
    let (group, filter) = axes.divide(k, filters);
    let channel = group * depth + c;
    let (positions, hits) = sources(&axes, &taps, &crops, &window);
    let pixel = x.at_or([vec![n.into(), channel.clone()], positions].concat(), zero, &axes);
    let weight = w.at([channel, filter].into_iter().chain(taps.iter().map(|&tap| tap.into())));
    let term = select_if_all(hits, pixel, float(0.0)) * weight;
    biased(call, 2, axes, sum([vec![c], taps].concat(), term))
}

fn is_finite(weights: &Tensor) -> bool {
    match weights.data() {
        Data::F32(values) => values.iter().all(|value| value.is_finite()),
        Data::F64(values) => values.iter().all(|value| value.is_finite()),
        _ => true,
    }
}

/// For each spatial axis, the input position that contributes to the output through a tap. Also
/// returns the conditions for those positions to exist, which under a stride only some do.
fn sources(axes: &Axes, taps: &[Var], crops: &[Size], window: &Window) -> (Vec<Index>, Vec<Expr>) {
    let (mut positions, mut hits) = (Vec::new(), Vec::new());
    for (axis, (&tap, &crop)) in taps.iter().zip(crops).enumerate() {
        let start = Index::from(Var(axis + 2)) + crop - Index::from(tap) * window.dilations[axis];
        let (position, phase) = axes.divide(start, window.strides[axis]);
        positions.push(position);
        hits.extend((window.strides[axis] > 1).then(|| eq(Expr::Index(phase), index(0))));
    }
    (positions, hits)
}

pub fn col2im(call: &mut OpCall) -> Result<OpOutput> {
    let (x, image) = (call.operand(0, "X")?, call.known_extents(1, "image_shape")?);
    let kernel = call.known_ints(2, "block_shape")?;
    let (&[batch, rows, columns], area @ 1..) = (x.shape, count(&kernel)?) else {
        refuse!("X of shape {:?} does not hold blocks of {kernel:?}", x.shape)
    };
    let rows = call.witness.fixed(rows);
    let shape = [&[batch, (rows / area).into()], &image[..]].concat();
    let (mut axes, y) = (Axes::checked(call.witness, &shape)?, TensorRef { shape: &shape, ..x });
    let (window, window_axes) =
        (Window::read(call, y, &kernel)?, window_axes(call, y, &kernel, Overhang::Dropped)?);
    let blocks: Vec<_> = window_axes.iter().map(|window_axis| window_axis.output).collect();
    let fits = rows % area == 0 && call.witness.equal(call.witness.count(&blocks)?, columns);
    require!(fits, "X of shape {:?} does not hold {blocks:?} blocks of {kernel:?}", x.shape);

    let taps: Vec<Var> = kernel.iter().map(|&extent| axes.bind(extent)).collect();
    let (positions, mut hits) = sources(&axes, &taps, &sizes(&window.pads), &window);
    let inside =
        |(at, &size): (&Index, &Size)| between(index(at.clone()), index(0), index(size - 1));
    hits.extend(positions.iter().zip(&blocks).map(inside));
    let within: Vec<Index> = taps.iter().map(|&tap| tap.into()).collect();
    let row = Index::from(Var(1)) * area + flat(&kernel, &within);
    let (zero, element) = (Scalar::from_int(x.dtype, 0), call.input(0, "X")?.element);
    let term = x.at_or(vec![Var(0).into(), row, flat(&blocks, &positions)], zero, &axes);
    call.result(axes, wrapped(sum(taps, select_if_all(hits, term, Expr::Const(zero))), element))
}

/// For each spatial axis, how much is cut from the start of the full result, and the size kept.
fn crops(
    call: &mut OpCall,
    x: TensorRef,
    kernel: &[i64],
    window: &Window,
) -> Result<Vec<(Size, Size)>> {
    let rank = kernel.len();
    let extra = parameters(call, "output_padding", rank, 0)?;
    let stated = match call.list("output_shape")? {
        None => None,
        // Some exporters include the batch and the channels.
        Some(shape) if shape.len() == rank + 2 => Some(&shape[2..]),
        Some(shape) if shape.len() == rank => Some(shape),
        Some(shape) => refuse!("attribute `output_shape` is {shape:?}, but must be {rank} sizes"),
    };
    stated.map(count).transpose().map_err(|error| error.within("`output_shape`"))?;

    let crop = |axis: usize| {
        let (stride, dilation) = (window.strides[axis], window.dilations[axis]);
        require!(
            extra[axis] < stride.max(dilation),
            "attribute `output_padding` is {extra:?}, but must be less than the stride or the dilation"
        );
        let same = x.shape[axis + 2] * stride;
        let span = (kernel[axis] - 1) * dilation + 1;
        require!(
            span <= MAX_REACH && call.witness.at_most(same, MAX_REACH),
            "axis {} of the result is longer than 2^48",
            axis + 2
        );
        let full = same - stride + span + extra[axis];
        let size = match (stated, window.auto_pad) {
            (Some(shape), _) => shape[axis].into(),
            (None, AutoPad::SameUpper | AutoPad::SameLower) => same.min(full),
            (None, AutoPad::NotSet | AutoPad::Valid) => {
                let size = full - window.pads[axis] - window.pads[axis + rank];
                let is_left = call.witness.at_most(1, size);
                require!(is_left, "the pads leave nothing of axis {} of the result", axis + 2);
                return Ok((window.pads[axis].into(), size));
            }
        };
        let cut = (full - size).max(0);
        let half = cut.div_floor(2);
        Ok((if window.auto_pad == AutoPad::SameUpper { half } else { cut - half }, size))
    };
    (0..rank).map(crop).collect()
}
