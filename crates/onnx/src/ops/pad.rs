//! Padding, and cropping, which is negative padding.

use tunesmith_ir::{Expr, Index, Interval, Scalar, Size, Var, sizes};

use super::terms::*;
use crate::axes::{Axes, TensorRef, axis_list};
use crate::error::{Result, refuse, require};
use crate::op_call::{OpCall, OpOutput};

/// Keeps the sums of sizes and pads from overflowing.
const MAX_PAD: i64 = 1 << 40;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Constant,
    Edge,
    Reflect,
    Wrap,
}

pub fn pad(call: &mut OpCall) -> Result<OpOutput> {
    use Mode::*;
    let x = call.operand(0, "X")?;
    let modes = [("constant", Constant), ("edge", Edge), ("reflect", Reflect), ("wrap", Wrap)];
    let mode = call.choice("mode", &modes)?;
    let (amounts, fill) = if call.opset < 11 {
        let Some(amounts) = call.ints("pads")? else { refuse!("attribute `pads` is missing") };
        (sizes(amounts), Some(Expr::number(x.dtype, call.float_or("value", 0.0)?)))
    } else {
        let fill = call.optional(2, |call, at| call.number(at, "Value", x.dtype))?;
        (call.known_sizes(1, "pads")?, fill)
    };
    let listed = call.optional(3, |call, at| call.known_ints(at, "axes"))?;
    let listed = listed.filter(|axes| !axes.is_empty() || amounts.is_empty());
    let listed = axis_list(listed.as_deref(), x.rank())?;
    let count = listed.len();
    require!(
        amounts.len() == 2 * count,
        "its pads {amounts:?} are not two for each of {count} axes"
    );
    let mut pads = vec![[Size::new(0); 2]; x.rank()];
    for (at, axis) in listed.into_iter().enumerate() {
        pads[axis] = [amounts[at], amounts[at + count]];
    }
    padded(call, x, &pads, mode, fill.unwrap_or(literal(x.dtype, 0)))
}

pub fn center_crop_pad(call: &mut OpCall) -> Result<OpOutput> {
    let (x, sizes) = (call.operand(0, "X")?, call.known_sizes(1, "shape")?);
    let listed = axis_list(
        call.ints("axes")?.filter(|axes| !axes.is_empty() || sizes.is_empty()),
        x.rank(),
    )?;
    require!(sizes.len() == listed.len(), "its shape {sizes:?} is not for {} axes", listed.len());
    let mut pads = vec![[Size::new(0); 2]; x.rank()];
    for (axis, size) in listed.into_iter().zip(sizes) {
        let growth = size - x.shape[axis];
        let before = call.witness.truncate(growth, 2);
        pads[axis] = [before, growth - before];
    }
    padded(call, x, &pads, Mode::Constant, literal(x.dtype, 0))
}

fn padded(
    call: &mut OpCall,
    x: TensorRef,
    pads: &[[Size; 2]],
    mode: Mode,
    fill: Expr,
) -> Result<OpOutput> {
    let witness = call.witness;
    let sane = pads.iter().flatten().all(|&pad| witness.between(pad, -MAX_PAD, MAX_PAD));
    require!(sane, "its pads {pads:?} are too large; the limit is 2^40");
    let shape: Vec<_> = x.shape.iter().zip(pads).map(|(&size, &[a, b])| size + a + b).collect();
    let axes = Axes::checked(call.witness, &shape)?;
    let ranges = axes.ranges();
    let (mut subscripts, mut inside) = (Vec::new(), Vec::new());
    for (axis, (&size, &[before, after])) in x.shape.iter().zip(pads).enumerate() {
        let position = Index::from(Var(axis)) - before;
        if before.is_at_most(0) && after.is_at_most(0) {
            subscripts.push(position);
        } else if mode == Mode::Constant {
            inside.push(between(index(position.clone()), index(0), index(size - 1)));
            subscripts.push(position);
        } else {
            // Crop first, so that the padding repeats only the elements that remain.
            let [cropped, lost] = [before, after].map(|pad| -witness.min(pad, 0));
            let (position, kept) = (position - cropped, size - cropped - lost);
            require!(witness.at_most(1, kept), "axis {axis} has no elements to repeat");
            let reflects_once = mode == Mode::Reflect
                && kept.is_open()
                && [before, after].iter().all(|&pad| witness.at_most(pad + 1, kept));
            let inside = match reflects_once {
                true => reflected_once(position, kept, &ranges),
                false => repeated(position, kept, mode, &ranges),
            };
            subscripts.push(inside + cropped);
        }
    }
    let body = match fill {
        Expr::Const(fill) => x.at_or(subscripts, fill, &axes),
        _ => select_if_all(inside, x.at_or(subscripts, Scalar::from_int(x.dtype, 0), &axes), fill),
    };
    call.result(axes, body)
}

/// Like [`repeated`] for a reflection, if each pad is shorter than the axis. It spares every
/// element a division by an open size.
fn reflected_once(position: Index, size: Size, ranges: &[Interval]) -> Index {
    let distance = position.clone().max_with(-position, ranges);
    distance.clone().min_with(-distance + (size * 2 - 2), ranges).max_with(0.into(), ranges)
}

/// Maps a position that may lie in the padding to the one in `0..size` whose element it repeats.
fn repeated(position: Index, size: Size, mode: Mode, ranges: &[Interval]) -> Index {
    let position = match mode {
        Mode::Wrap => position.mod_floor(size, ranges),
        Mode::Reflect if size != 1 => {
            let period = (size * 2 - 2).max(1);
            let phase = position.mod_floor(period, ranges);
            phase.clone().min_with(-phase + period, ranges)
        }
        _ => position.max_with(0.into(), ranges),
    };
    position.min_with((size - 1).into(), ranges)
}
