//! Linear attention, as a recurrence over tokens. Each head's state is a matrix `S`:
//!
//! ```text
//! D = exp(decay) * S      u = beta * (v - Dᵀ k)      S = D + k uᵀ      o = scale * Sᵀ q
//! ```

use tunesmith_ir::{DType, Expr, Index, Read, Scalar, Size, TensorId, Var};

use crate::axes::{Axes, TensorRef, read};
use crate::error::{Result, refuse, require};
use crate::op_call::{OpCall, OpOutput};
use crate::ops::terms::*;

/// The axes of the recurrence.
const TIME: Var = Var(0);
const BATCH: Var = Var(1);
const HEAD: Var = Var(2);
const ROW: Var = Var(3);
const COLUMN: Var = Var(4);

/// An input of `[batch, time, heads * width]`.
#[derive(Clone, Copy)]
struct PackedHeads<'a> {
    x: TensorRef<'a>,
    heads: i64,
    width: i64,
}

impl<'a> PackedHeads<'a> {
    fn new(call: &mut OpCall<'a>, position: usize, name: &str, heads: i64) -> Result<Self> {
        let (first, x) = (call.input(0, "Q")?, call.float_operand(position, name)?);
        let all = if let [_, _, all] = *x.shape { call.witness.fixed(all) } else { 0 };
        let fits = heads > 0 && all > 0 && all % heads == 0;
        require!(
            fits && call.witness.same_shape(&x.shape[..2], &first.shape[..2]),
            "{name} has shape {:?}, which is not {heads} heads for each query",
            x.shape
        );
        Ok(Self { x, heads, width: all / heads })
    }

    /// Adds a stage that maps the input to `[time, batch, heads, width]`. Heads, and heads of a single
    /// element, are repeated to fill that shape.
    fn by_head(
        self,
        call: &mut OpCall,
        name: &str,
        [heads, width]: [i64; 2],
        map: impl Fn(Expr) -> Expr,
    ) -> Result<TensorId> {
        let shape = [self.x.shape[1], self.x.shape[0], heads.into(), width.into()];
        call.stage_over(name, &shape, |axes| {
            let (head, _) = axes.divide(HEAD, heads / self.heads);
            let (_, column) = axes.divide(Var(3), self.width);
            map(self.x.at([BATCH.into(), TIME.into(), head * self.width + column]))
        })
    }
}

fn of_head(tensor: TensorId, position: impl Into<Index>) -> Expr {
    read(tensor, [TIME.into(), BATCH.into(), HEAD.into(), position.into()])
}

pub fn linear_attention(call: &mut OpCall) -> Result<OpOutput> {
    let (queries, keys) = (call.required_int("q_num_heads")?, call.required_int("kv_num_heads")?);
    let heads = call.int("v_num_heads")?.filter(|&count| count != 0).unwrap_or(keys);
    let (q, k) = (PackedHeads::new(call, 0, "Q", queries)?, PackedHeads::new(call, 1, "K", keys)?);
    let (v, readers) = (PackedHeads::new(call, 2, "V", heads)?, queries.max(heads));
    let (batch, steps, rows, columns) = (q.x.shape[0], q.x.shape[1], k.width, v.width);
    let agree = queries.min(heads) == keys && readers % keys == 0 && q.width == rows;
    require!(agree, "its query, key and value heads do not agree");
    let [decays, corrects] = call.choice(
        "update_rule",
        &[
            ("gated_delta", [true; 2]),
            ("linear", [false; 2]),
            ("gated", [true, false]),
            ("delta", [false, true]),
        ],
    )?;
    let decay = decays.then(|| PackedHeads::new(call, 4, "Decay", heads)).transpose()?;
    let witness = call.witness;
    let is_one = |size: &Size| witness.equal(*size, 1);
    let is_shared = corrects && call.input(5, "Beta")?.shape.last().is_some_and(is_one);
    let rates = if is_shared { 1 } else { heads };
    let beta = corrects.then(|| PackedHeads::new(call, 5, "Beta", rates)).transpose()?;
    if decay.is_some_and(|decay| ![1, rows].contains(&decay.width))
        || beta.is_some_and(|beta| beta.width != 1)
    {
        refuse!("its decay or its beta does not fit {heads} heads");
    }
    call.int("chunk_size")?; // It is only a hint.
    let scale = call
        .float("scale")?
        .filter(|&scale| scale != 0.0)
        .map_or((rows as f64).sqrt().recip(), f64::from);

    let kept = [batch, heads.into(), rows.into(), columns.into()];
    let past = call.optional(3, |call, at| call.shaped_operand(at, "Past", &kept))?;
    let element = call.input(if past.is_some() { 3 } else { 0 }, "Past")?.element;
    (1..3).for_each(|output| call.declare(output, element));
    let y_shape = [batch, steps, (readers * columns).into()];
    let states_shape = [&[batch, steps][..], &kept[1..]].concat();
    let (dtype, zero) = (q.x.dtype, literal(q.x.dtype, 0));
    if steps == 0 || kept.contains(&0.into()) {
        let first = past.map_or(zero.clone(), TensorRef::here);
        return Ok(OpOutput::Stages(vec![
            call.stage("Y", Axes::new(&y_shape), zero.clone())?,
            call.stage("Present", Axes::new(&kept), first)?,
            call.stage("States", Axes::new(&states_shape), zero)?,
        ]));
    }

    let query = q.by_head(call, "Query", [readers, rows], |x| x)?;
    let step = Step {
        past,
        key: k.by_head(call, "Key", [heads, rows], |x| x)?,
        value: v.by_head(call, "Value", [heads, columns], |x| x)?,
        decay: decay.map(|it| it.by_head(call, "Factor", [heads, rows], exp)).transpose()?,
        beta: beta.map(|it| it.by_head(call, "Rate", [heads, 1], |x| x)).transpose()?,
    };
    let mut axes = Axes::new(&[&[steps][..], &kept].concat());
    let summed = corrects.then(|| axes.bind(rows));
    let state =
        call.recurrence("State", axes, dtype, |state| step.element(state, dtype, summed))?;

    let results =
        call.stage_over("Result", &[steps, batch, readers.into(), columns.into()], |axes| {
            let (row, (head, _)) = (axes.bind(rows), axes.divide(HEAD, readers / heads));
            let entry = read(state, [TIME.into(), BATCH.into(), head, row.into(), Var(3).into()]);
            scaled(sum([row], of_head(query, row) * entry), scale)
        })?;
    let y = call.stage_over("Y", &y_shape, |axes| {
        let (head, column) = axes.divide(Var(2), columns);
        read(results, [Var(1).into(), Var(0).into(), head, column])
    })?;
    let axes = Axes::new(&kept);
    let last = read(state, [vec![(steps - 1).into()], axes.point()].concat());
    let states = read(state, [1, 0, 2, 3, 4].map(Var));
    Ok(OpOutput::Stages(vec![
        y,
        call.stage("Present", axes, last)?,
        call.stage("States", Axes::new(&states_shape), states)?,
    ]))
}

/// The operands of the recurrence. All but the initial state come from [`PackedHeads::by_head`].
struct Step<'a> {
    past: Option<TensorRef<'a>>,
    key: TensorId,
    value: TensorId,
    decay: Option<TensorId>,
    beta: Option<TensorId>,
}

impl Step<'_> {
    /// An element of the state. The delta rule sums over the rows with `summed`.
    fn element(&self, state: TensorId, dtype: DType, summed: Option<Var>) -> Expr {
        let decayed = |row: Var| {
            let place = [BATCH, HEAD, row, COLUMN].map(Index::from);
            let subscripts = [&[Index::from(TIME) - 1][..], &place].concat();
            let fill = Some(Scalar::from_int(dtype, 0));
            let mut before = Expr::Read(Read { tensor: state, subscripts, fill });
            if let Some(past) = self.past {
                before = select(eq(index(TIME), index(0)), past.at(place), before);
            }
            self.decay.into_iter().fold(before, |before, factor| of_head(factor, row) * before)
        };
        let mut update = of_head(self.value, COLUMN);
        if let Some((beta, row)) = self.beta.zip(summed) {
            let known = sum([row], of_head(self.key, row) * decayed(row));
            update = of_head(beta, 0) * (update - known);
        }
        decayed(ROW) + of_head(self.key, ROW) * update
    }
}
