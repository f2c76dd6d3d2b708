//! Experimental image operators that ONNX dropped at opset 10, but that converters of the time
//! wrote.

use tunesmith_ir::{Expr, Index, Var};

use super::terms::*;
use crate::axes::Axes;
use crate::error::{Result, refuse, require};
use crate::op_call::{OpCall, OpOutput};

/// `X * scale + bias[channel]`.
pub fn image_scaler(call: &mut OpCall) -> Result<OpOutput> {
    let ((x, channels), scale) = (call.input_with_channels()?, call.float_or("scale", 1.0)?);
    let (mut body, biases) = (scaled(x.here(), scale), call.floats("bias")?.unwrap_or_default());
    if !biases.is_empty() {
        require!(
            call.witness.equal(biases.len() as i64, channels),
            "it has {} biases for {channels} channels",
            biases.len()
        );
        body = body + by_channel(biases, 0);
    }
    call.result(Axes::new(x.shape), body)
}

/// Selects the current channel's value by binary search. `values[0]` is for channel `first`.
fn by_channel(values: &[f32], first: usize) -> Expr {
    if let [only] = values {
        return float(*only);
    }
    let (low, high) = values.split_at(values.len() / 2);
    let middle = first + low.len();
    select(
        lt(index(Var(1)), index(middle as i64)),
        by_channel(low, first),
        by_channel(high, middle),
    )
}

/// The attribute `border` gives how much to cut from the left, top, right and bottom. `scale`, if
/// given, is the size of the result.
pub fn crop(call: &mut OpCall) -> Result<OpOutput> {
    let (x, border) = (call.operand(0, "X")?, call.ints("border")?.unwrap_or_default());
    let (&[batch, channels, height, width], &[left, top, right, bottom]) = (x.shape, border) else {
        refuse!("it needs an image and four borders, not {:?} and {border:?}", x.shape)
    };
    require!(border.iter().all(|&side| side >= 0), "attribute `border` is {border:?}");
    let available = [height - top, width - left];
    let [rows, columns] = match call.list("scale")? {
        None => [available[0] - bottom, available[1] - right],
        Some(&[rows, columns]) => [rows.into(), columns.into()],
        Some(other) => refuse!("attribute `scale` is {other:?}, but must be two sizes"),
    };
    let fits = call.witness.between(rows, 0, available[0])
        && call.witness.between(columns, 0, available[1]);
    require!(fits, "its crop does not fit an image of {height} by {width}");
    let [n, c, row, column] = [0, 1, 2, 3].map(|axis| Index::from(Var(axis)));
    call.result(
        Axes::new(&[batch, channels, rows, columns]),
        x.at([n, c, row + top, column + left]),
    )
}
