//! Rotates pairs of a head's elements by an angle that depends on the position.

use tunesmith_ir::DType::I64;
use tunesmith_ir::{Expr, Index, Size, TensorId, Var};

use super::Heads;
use crate::axes::{Axes, broadcast_subscripts, read};
use crate::error::{Result, refuse, require};
use crate::op_call::{OpCall, OpOutput};
use crate::ops::terms::*;

/// Where the steps of a sequence are in the tables of cosines and sines.
pub(super) enum Positions {
    /// The tables are `[batch, length, pairs]`.
    Own,
    /// The steps have the rows from this one on.
    From(Size),
    /// Each step has the row that this gives, in a stage over `[batch, length, ..]`.
    LookedUp(Expr),
}

pub(super) struct Rotation {
    tables: [TensorId; 2],
    /// The row of the first step, unless the tables have a row for each step of each sequence.
    first: Option<Size>,
    pairs: i64,
    is_interleaved: bool,
}

impl Rotation {
    /// The rotation of the first `width` elements of each head, by the tables at input `cos` and
    /// the next.
    pub fn new(
        call: &mut OpCall,
        x: Heads,
        width: i64,
        is_interleaved: bool,
        cos: usize,
        positions: Positions,
    ) -> Result<Self> {
        let ([batch, _, length, whole], pairs) = (x.shape, width / 2);
        let fits = (2..=call.witness.fixed(whole)).contains(&width) && width % 2 == 0;
        require!(fits, "it cannot rotate {width} elements of heads of {whole}");
        let (own, stored) = ([batch, length, pairs.into()], &call.input(cos, "Cos")?.shape);
        let mut table = |position, name| match (&positions, &stored[..]) {
            (Positions::Own, _) => Ok(call.shaped_operand(position, name, &own)?.id),
            (Positions::From(first), &[rows, columns]) if call.witness.at_most(pairs, columns) => {
                let fits = call.witness.at_most(*first + length, rows);
                require!(
                    fits,
                    "its caches have {rows} positions, but it needs {}",
                    *first + length
                );
                Ok(call.shaped_operand(position, name, stored)?.id)
            }
            (Positions::LookedUp(row), &[rows, columns])
                if call.witness.at_most(pairs, columns) =>
            {
                require!(rows != 0, "its caches are empty");
                let table = call.shaped_operand(position, name, stored)?;
                call.stage_over("Picked", &own, |axes| {
                    let picked = axes.bind(rows);
                    lookup(picked, row.clone(), table.at([picked, Var(2)]))
                })
            }
            _ => refuse!("its caches have shape {stored:?}, but need {pairs} columns"),
        };
        let tables = [table(cos, "Cos")?, table(cos + 1, "Sin")?];
        let first = if let Positions::From(first) = positions { Some(first) } else { None };
        Ok(Self { tables, first, pairs, is_interleaved })
    }

    pub fn element(&self, x: Heads, [batch, head, step, column]: [Index; 4], axes: &Axes) -> Expr {
        let &Self { pairs, is_interleaved, .. } = self;
        let at = |column| x.at([batch.clone(), head.clone(), step.clone(), column]);
        let inside = column.clone().min_with((2 * pairs - 1).into(), &axes.ranges());
        let (high, low) = axes.divide(inside, if is_interleaved { 2 } else { pairs });
        let (pair, second) = if is_interleaved { (high, low) } else { (low, high) };
        let first = -second.clone() + 1;
        let other =
            if is_interleaved { pair.clone() * 2 + first } else { first * pairs + pair.clone() };
        let [cos, sin] = self.tables.map(|table| match self.first {
            Some(first) => read(table, [step.clone() + first, pair.clone()]),
            None => read(table, [batch.clone(), step.clone(), pair.clone()]),
        });
        let rotated =
            at(column.clone()) * cos + at(other) * sin * index_as_float(x.x.dtype, second * 2 - 1);
        let is_partial = x.shape[3] != 2 * pairs;
        let is_rotated = is_partial.then(|| lt(index(column.clone()), index(2 * pairs)));
        select_if_all(is_rotated, rotated, at(column))
    }
}

/// The input at `position` as the position of each step.
pub(super) fn position_ids(call: &mut OpCall, position: usize, x: Heads) -> Result<Expr> {
    let ids = call.integers(position, "Positions")?;
    let id = ids.at(broadcast_subscripts(call.witness, ids.shape, &[x.shape[0], x.shape[2]])?);
    Ok(convert(ids.dtype, I64, id))
}

fn rotated(call: &mut OpCall, x: Heads, cos: usize, positions: Positions) -> Result<OpOutput> {
    let width = call.int("rotary_embedding_dim")?.filter(|&size| size != 0);
    let width = width.unwrap_or(call.witness.fixed(x.shape[3]));
    let is_interleaved = call.flag("interleaved", false)?;
    let rotation = Rotation::new(call, x, width, is_interleaved, cos, positions)?;
    x.output_like(call, x.shape[3], |point, axes| rotation.element(x, point, axes))
        .map(OpOutput::Computed)
}

pub fn rotary_embedding(call: &mut OpCall) -> Result<OpOutput> {
    let x = Heads::new(call, 0, "X", "num_heads")?;
    let ids = call.optional(3, |call, at| position_ids(call, at, x))?;
    rotated(call, x, 1, ids.map_or(Positions::Own, Positions::LookedUp))
}

/// ONNX Runtime's form, in which a single position is that of the first step.
pub fn rotary_embedding_from_offset(call: &mut OpCall) -> Result<OpOutput> {
    // Its CPU kernel applies neither of these.
    call.float("scale")?;
    call.int("is_packed_batching")?;
    let (x, tables) = (call.float_operand(0, "X")?, &call.input(2, "Cos")?.shape);
    let last = |shape: &[Size]| shape.last().map_or(0, |&size| call.witness.fixed(size));
    let by_tables = last(x.shape) / (2 * last(tables)).max(1);
    let heads = call.int("num_heads")?.filter(|&heads| heads != 0).unwrap_or(by_tables);
    let x = Heads::of(call, x, Some(heads), "X")?;
    let ids = match call.input(1, "Positions")?.shape.len() {
        2 => position_ids(call, 1, x)?,
        _ => call.number(1, "Positions", I64)? + index(Var(1)),
    };
    rotated(call, x, 2, Positions::LookedUp(ids))
}
