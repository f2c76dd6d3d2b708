//! Operators that rearrange elements without arithmetic on them.

use tunesmith_ir::{Expr, Index, Shape, Size, Tensor, Var, sizes};

use super::host::resized;
use crate::axes::{
    Axes, TensorRef, axis_mask, axis_position, axis_set, broadcast_shape, flat, positive,
};
use crate::error::{Result, refuse, require};
use crate::op_call::{OpCall, OpOutput};

/// The element of `x` with the same row-major position as the point of `axes`, as in a reshape.
pub fn rearranged(x: TensorRef, axes: &Axes) -> Expr {
    let position = flat(&axes.shape(), &axes.point()).simplify(&axes.ranges());
    x.at(axes.unflatten(position, x.shape))
}

fn reshaped(call: &mut OpCall, x: TensorRef, shape: &[Size]) -> Result<OpOutput> {
    let axes = Axes::checked(call.witness, shape)?;
    // A kernel would widen a narrow weight, which can keep its bytes as they are.
    let stored = call.narrow_weight(0).zip(shape.fixed());
    if let Some(view) = stored.and_then(|(weight, shape)| Tensor::new(shape, weight.data().clone()))
    {
        return Ok(OpOutput::Known(view));
    }
    let body = rearranged(x, &axes);
    call.result(axes, body)
}

pub fn reshape(call: &mut OpCall) -> Result<OpOutput> {
    let x = call.operand(0, "X")?;
    let wanted = match call.opset {
        ..5 => sizes(call.ints("shape")?.unwrap_or_default()),
        _ => call.known_extents(1, "shape")?,
    };
    let (witness, zero_copies) = (call.witness, !call.flag("allowzero", false)?);
    let size = |(axis, &size): (usize, &Size)| match size == 0 && zero_copies {
        true => x.shape.get(axis).copied().unwrap_or(size),
        false => size,
    };
    let mut shape: Vec<_> = wanted.iter().enumerate().map(size).collect();
    let elements = witness.count(x.shape)?;
    if let Some(inferred) = shape.iter().position(|&size| size == -1) {
        shape[inferred] = 1.into();
        let others = positive(witness.count(&shape)?);
        shape[inferred] = witness.divide(elements, others).unwrap_or(elements.div_floor(others));
    }
    let fits = witness.equal(witness.count(&shape)?, elements);
    require!(fits, "shape {:?} cannot become {wanted:?}", x.shape);
    reshaped(call, x, &shape)
}

pub fn flatten(call: &mut OpCall) -> Result<OpOutput> {
    let x = call.operand(0, "X")?;
    let (outer, inner) = match call.int("axis")?.unwrap_or(1) {
        axis if axis == x.rank() as i64 => x.shape.split_at(x.rank()),
        axis => x.shape.split_at(axis_position(axis, x.rank())?),
    };
    reshaped(call, x, &[outer.elements(), inner.elements()])
}

pub fn squeeze(call: &mut OpCall) -> Result<OpOutput> {
    let x = call.operand(0, "X")?;
    let dropped = match &call.axes(13)?[..] {
        [] => x.shape.iter().map(|&size| call.witness.equal(size, 1)).collect(),
        axes => axis_set(axes, x.rank())?,
    };
    let mut shape = Vec::new();
    for (axis, (&size, dropped)) in x.shape.iter().zip(dropped).enumerate() {
        let fits = !dropped || call.witness.equal(size, 1);
        require!(fits, "axis {axis} of shape {:?} is not 1", x.shape);
        shape.extend((!dropped).then_some(size));
    }
    reshaped(call, x, &shape)
}

pub fn unsqueeze(call: &mut OpCall) -> Result<OpOutput> {
    let x = call.operand(0, "X")?;
    let is_given = if call.opset < 13 { call.ints("axes")?.is_some() } else { call.has_input(1) };
    require!(is_given, "its axes are missing");
    let axes = call.axes(13)?;
    let mut sizes = x.shape.iter().copied();
    let added = axis_mask(&axes, x.rank() + axes.len())?.into_iter();
    let shape: Vec<_> =
        added.filter_map(|new| if new { Some(1.into()) } else { sizes.next() }).collect();
    reshaped(call, x, &shape)
}

pub fn expand(call: &mut OpCall) -> Result<OpOutput> {
    let (x, wanted) = (call.operand(0, "X")?, call.known_extents(1, "shape")?);
    call.witness.count(&wanted)?;
    let axes = Axes::new(&broadcast_shape(call.witness, x.shape, &wanted)?);
    let body = x.broadcast(call.witness, &axes)?;
    call.result(axes, body)
}

pub fn transpose(call: &mut OpCall) -> Result<OpOutput> {
    let x = call.operand(0, "X")?;
    let reversed: Vec<_> = (0..x.rank() as i64).rev().collect();
    let order = call.ints("perm")?.unwrap_or(&reversed);
    let places = (0..x.rank() as i64).map(|axis| order.iter().position(|&from| from == axis));
    let Some(places) = places.collect::<Option<Vec<_>>>().filter(|_| order.len() == x.rank())
    else {
        refuse!("attribute `perm` is {order:?}, which is no permutation of {} axes", x.rank())
    };
    let shape: Vec<_> = order.iter().map(|&from| x.shape[from as usize]).collect();
    call.result(Axes::new(&shape), x.at(places.into_iter().map(Var)))
}

pub fn tile(call: &mut OpCall) -> Result<OpOutput> {
    let x = call.operand(0, "X")?;
    let repeats = if call.opset < 6 && call.has_input(2) {
        let axis = axis_position(call.known_int(2, "axis")?, x.rank())?;
        resized(&vec![1.into(); x.rank()], axis, call.known_size(1, "tiles")?)
    } else {
        call.known_extents(1, "repeats")?
    };
    require!(repeats.len() == x.rank(), "its repeats {repeats:?} do not fit shape {:?}", x.shape);
    let shape: Vec<_> = x.shape.iter().zip(repeats).map(|(&size, n)| size * n).collect();
    let axes = Axes::checked(call.witness, &shape)?;
    let body = x.at(x.shape.iter().enumerate().map(|(axis, &size)| axes.divide(Var(axis), size).1));
    call.result(axes, body)
}

/// Reads the arguments of DepthToSpace or SpaceToDepth: the image, its shape, the side of a block,
/// and whether the mode is CRD, in which the elements of one block are adjacent channels.
fn blocks<'a>(call: &mut OpCall<'a>) -> Result<(TensorRef<'a>, [Size; 4], i64, bool)> {
    let (x, side) = (call.operand(0, "X")?, call.required_int("blocksize")?);
    let Ok(shape) = x.shape.try_into() else { refuse!("X has shape {:?}, not four axes", x.shape) };
    require!((1..1 << 11).contains(&side), "attribute `blocksize` is {side}");
    Ok((x, shape, side, call.choice("mode", &[("DCR", false), ("CRD", true)])?))
}

pub fn depth_to_space(call: &mut OpCall) -> Result<OpOutput> {
    let (x, [batch, depth, height, width], side, adjacent) = blocks(call)?;
    let (area, channel) = (side * side, Index::from(Var(1)));
    let Some(channels) = call.witness.divide(depth, area) else {
        refuse!("{depth} channels are not blocks of {side} by {side}")
    };
    let axes = Axes::new(&[batch, channels, height * side, width * side]);
    let [(row, down), (column, across)] = [2, 3].map(|axis| axes.divide(Var(axis), side));
    let within = down * side + across;
    let deep = if adjacent { channel * area + within } else { within * channels + channel };
    call.result(axes, x.at([Var(0).into(), deep, row, column]))
}

pub fn space_to_depth(call: &mut OpCall) -> Result<OpOutput> {
    let (x, [batch, channels, height, width], side, adjacent) = blocks(call)?;
    let [Some(rows), Some(columns)] = [height, width].map(|size| call.witness.divide(size, side))
    else {
        refuse!("blocks of {side} do not tile {:?}", x.shape)
    };
    let axes = Axes::new(&[batch, channels * side * side, rows, columns]);
    let (high, low) = axes.divide(Var(1), if adjacent { (side * side).into() } else { channels });
    let (channel, within) = if adjacent { (high, low) } else { (low, high) };
    let (down, across) = axes.divide(within, side);
    let [row, column] = [2, 3].map(|axis| Index::from(Var(axis)) * side);
    call.result(axes, x.at([Var(0).into(), channel, row + down, column + across]))
}
