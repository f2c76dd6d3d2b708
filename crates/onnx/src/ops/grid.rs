//! Operators that sample an image at coordinates which another tensor gives.

use tunesmith_ir::{DType, Expr, Index, Size, Var};

use super::sampling::{BorderMode, Filter, Interpolator, interpolated};
use super::terms::*;
use super::window::{biased, filter_shape, grouped_window_axes};
use crate::axes::{Axes, flat, read};
use crate::error::{Result, refuse, require};
use crate::op_call::{OpCall, OpOutput};

pub fn grid_sample(call: &mut OpCall) -> Result<OpOutput> {
    let (mut x, grid) = (call.operand(0, "X")?, call.float_operand(1, "Grid")?);
    let &[_, channels, ref sizes @ ..] = x.shape else {
        refuse!("X has shape {:?}, with no channels", x.shape)
    };
    let (rank, input) = (sizes.len(), call.input(0, "X")?);
    if !x.dtype.is_float() {
        x = call.mapped("Real", x, |x| cast(float_for(input.element), x))?;
    }
    require!(
        grid.rank() == x.rank()
            && call.witness.equal(grid.shape[0], x.shape[0])
            && call.witness.equal(grid.shape[rank + 1], rank as i64),
        "a grid of shape {:?} does not fit X of shape {:?}",
        grid.shape,
        x.shape
    );
    let margin = if call.flag("align_corners", false)? { 0.0 } else { 0.5 };
    // Accept the old and the new names, which changed at opset 20, since converters mix them up.
    let filters = [
        ("linear", Filter::Linear),
        ("bilinear", Filter::Linear),
        ("nearest", Filter::Nearest(round)),
        ("cubic", Filter::Cubic(-0.75)),
        ("bicubic", Filter::Cubic(-0.75)),
    ];
    let borders = [
        ("zeros", BorderMode::Zeros),
        ("border", BorderMode::Edge),
        ("reflection", BorderMode::Mirror(margin)),
    ];
    let (filter, border) = (call.choice("mode", &filters)?, call.choice("padding_mode", &borders)?);

    let (points, mut tables) = (&grid.shape[..=rank], Vec::new());
    let interpolator = Interpolator {
        filter,
        border,
        shrink: 1.0,
        coordinate_type: grid.dtype,
        element_type: x.dtype,
    };
    for (axis, &size) in sizes.iter().enumerate() {
        // The grid gives the last axis's coordinate first, and each runs from -1 to 1.
        let part = Index::from((rank - 1 - axis) as i64);
        let given = grid.at(Axes::new(points).point().into_iter().chain([part]));
        let half = float_affine(size - 1, 0.5, margin);
        let mut coordinate = (given + float(1.0)) * half - float(margin);
        if border == BorderMode::Edge {
            // Beyond these bounds every tap reads the edge, so clamping changes nothing but makes
            // an infinite coordinate finite.
            coordinate = clamp(coordinate, float(-2.0), float_size(size + 1));
        }
        tables.push(interpolator.taps(call, points, coordinate, size)?);
    }
    let mut axes = Axes::new(&[&[points[0], channels], &points[1..]].concat());
    let (point, leading) = (axes.point_without(1), [Var(0), Var(1)].map(Index::from));
    let body = interpolated(&mut axes, &tables, &point, |at| x.at([&leading[..], &at].concat()));
    let body = match input.dtype {
        DType::I32 | DType::I64 => saturated(body, input.element),
        dtype => convert(x.dtype, dtype, body),
    };
    call.result(axes, body)
}

pub fn affine_grid(call: &mut OpCall) -> Result<OpOutput> {
    let (size, aligned) = (call.known_extents(1, "size")?, call.flag("align_corners", false)?);
    let &[batch, _, ref sizes @ ..] = &size[..] else { refuse!("its size {size:?} is too short") };
    let (rank, parts) = (sizes.len(), Size::from(sizes.len() as i64));
    let theta = call.shaped_operand(0, "Theta", &[batch, parts, parts + 1])?;
    let axes = Axes::checked(call.witness, &[&[batch], sizes, &[parts]].concat())?;
    let entry =
        |column: usize| theta.at([Var(0).into(), Var(rank + 1).into(), Index::from(column as i64)]);
    let term = |(axis, &size): (usize, &Size)| {
        let step = Index::from(Var(axis + 1)) * 2;
        let place = match aligned {
            true => index_as_float(theta.dtype, step) / float_size((size - 1).max(1)),
            false => index_as_float(theta.dtype, step + 1) / float_size(size),
        };
        entry(rank - 1 - axis) * (place - float(1.0))
    };
    call.result(axes, sizes.iter().enumerate().map(term).fold(entry(rank), |a, b| a + b))
}

/// First samples the input under every tap, as `[batch, channel, tap, outputs..]`, and then
/// multiplies those samples by the weights.
pub fn deform_conv(call: &mut OpCall) -> Result<OpOutput> {
    let ((x, channels), w) = (call.input_with_channels()?, call.float_operand(1, "W")?);
    let ([filters, depth], kernel) = filter_shape(call, w)?;
    let (kernel, channels) = (&kernel[..], call.witness.fixed(channels));
    let (window_axes, per_group) = grouped_window_axes(call, x, w)?;
    let sets = call.int("offset_group")?.unwrap_or(1);
    let fits = (1..=channels).contains(&sets) && channels % sets == 0;
    require!(fits, "{channels} channels are not {sets} offset groups");
    let (batch, taps, rank) = (x.shape[0], kernel.iter().product::<i64>(), kernel.len() as i64);
    let outputs: Vec<_> = window_axes.iter().map(|window_axis| window_axis.output).collect();
    let shape = |leading: &[i64]| [&[batch], &tunesmith_ir::sizes(leading)[..], &outputs].concat();
    let points = Axes::checked(call.witness, &shape(&[sets, taps]))?;
    let offsets = call.shaped_operand(2, "Offsets", &shape(&[sets * taps * rank]))?;
    let mask =
        call.optional(4, |call, at| call.shaped_operand(at, "Mask", &shape(&[sets * taps])))?;

    let at = |channel: Index| [&[Var(0).into(), channel], &points.point()[3..]].concat();
    let (flat_tap, mut tables) = (flat(&[sets, taps], &points.point()[1..3]), Vec::new());
    let (filter, border) = (Filter::Linear, BorderMode::Zeros);
    let interpolator = Interpolator {
        filter,
        border,
        shrink: 1.0,
        coordinate_type: x.dtype,
        element_type: x.dtype,
    };
    for (axis, (window_axis, tap)) in
        window_axes.iter().zip(points.unflatten(Var(2), kernel)).enumerate()
    {
        let offset = offsets.at(at(flat_tap.clone() * rank + axis as i64));
        let coordinate = index_as_float(x.dtype, window_axis.position(Var(axis + 3), tap)) + offset;
        tables.push(interpolator.taps(call, &points.shape(), coordinate, window_axis.input)?);
    }
    let seen = call.stage_over("Seen", &shape(&[channels, taps]), |axes| {
        let (set, _) = axes.divide(Var(1), channels / sets);
        let (point, leading) = (axes.point_with(1, set.clone()), [Var(0), Var(1)].map(Index::from));
        let value = interpolated(axes, &tables, &point, |at| x.at([&leading[..], &at].concat()));
        mask.into_iter().fold(value, |value, mask| value * mask.at(at(set.clone() * taps + Var(2))))
    })?;

    let mut axes = Axes::new(&shape(&[filters]));
    let vars: Vec<Var> = [&[depth], kernel].concat().into_iter().map(|n| axes.bind(n)).collect();
    let inner: Vec<Index> = vars.iter().map(|&var| var.into()).collect();
    let channel = axes.divide(Var(1), per_group).0 * depth + vars[0];
    let place = [&[Var(0).into(), channel, flat(kernel, &inner[1..])], &axes.point()[2..]].concat();
    let term: Expr = read(seen, place) * w.at([&[Var(1).into()], &inner[..]].concat());
    biased(call, 3, axes, sum(vars, term))
}
