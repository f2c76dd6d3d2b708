//! Linear attention, unrolled token by token. Each head's state is a matrix `S`:
//!
//! ```text
//! D = exp(decay) * S      u = beta * (v - Dᵀ k)      S = D + k uᵀ      o = scale * Sᵀ q
//! ```

use tunesmith_ir::{Expr, Index, Size, TensorId, Var, sizes};

use super::unrolled_steps;
use crate::axes::{Axes, TensorRef, read};
use crate::chunking::Chunking;
use crate::error::{Result, refuse, require};
use crate::op_call::{OpCall, OpOutput};
use crate::ops::slicing::joined;
use crate::ops::terms::*;

/// Every stage of a step starts with these axes, and the one for time has extent 1.
const LEADING: [Var; 3] = [Var(0), Var(1), Var(2)];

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

    /// Adds a stage for one token, as `[batch, 1, heads, width]`. Heads, and heads of a single
    /// element, are repeated to fill that shape.
    fn token(
        self,
        call: &mut OpCall,
        name: &str,
        time: i64,
        [heads, width]: [i64; 2],
    ) -> Result<TensorId> {
        call.stage_over(
            &format!("{name}{time}"),
            &batched(self.x.shape[0], &[1, heads, width]),
            |axes| {
                let (head, _) = axes.divide(Var(2), heads / self.heads);
                let (_, column) = axes.divide(Var(3), self.width);
                self.x.at([Var(0).into(), time.into(), head * self.width + column])
            },
        )
    }
}

/// A shape whose first axis is the batch.
fn batched(batch: Size, rest: &[i64]) -> Vec<Size> {
    [vec![batch], sizes(rest)].concat()
}

fn at(tensor: TensorId, rest: &[Var]) -> Expr {
    read(tensor, [&LEADING, rest].concat())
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

    let (kept, shape) =
        (batched(batch, &[heads, rows, columns]), batched(batch, &[1, heads, rows, columns]));
    let past = call.optional(3, |call, at| call.shaped_operand(at, "Past", &kept))?;
    let element = call.input(if past.is_some() { 3 } else { 0 }, "Past")?.element;
    let Some(steps) = unrolled_steps(call, steps) else {
        return Ok(OpOutput::Chunking(Chunking::new(steps, 1, &[false], element, kept)));
    };
    (1..3).for_each(|output| call.declare(output, element));
    let first = past.map_or(literal(q.x.dtype, 0), |past| past.at([0, 2, 3, 4].map(Var)));
    let mut state = call.stage("Initial", Axes::new(&shape), first)?;
    let (row, column, mut results, mut states) = (Var(3), Var(4), Vec::new(), Vec::new());
    for time in 0..steps {
        let name = |name: &str| format!("{name}{time}");
        if let Some(decay) = decay {
            let factor = exp(at(decay.token(call, "Decay", time, [heads, rows])?, &[row]));
            state = call.stage(
                &name("Decayed"),
                Axes::new(&shape),
                factor * at(state, &[row, column]),
            )?;
        }
        let key = k.token(call, "Key", time, [heads, rows])?;
        let mut value = v.token(call, "Value", time, [heads, columns])?;
        if let Some(beta) = beta {
            let rate = at(beta.token(call, "Beta", time, [heads, columns])?, &[Var(3)]);
            value =
                call.stage_over(&name("Update"), &batched(batch, &[1, heads, columns]), |axes| {
                    let row = axes.bind(rows);
                    rate * (at(value, &[Var(3)])
                        - sum([row], at(key, &[row]) * at(state, &[row, Var(3)])))
                })?;
        }
        let next = at(state, &[row, column]) + at(key, &[row]) * at(value, &[column]);
        state = call.stage(&name("State"), Axes::new(&shape), next)?;
        states.push(state);
        let query = q.token(call, "Query", time, [readers, rows])?;
        results.push(call.stage_over(
            &name("Result"),
            &batched(batch, &[1, readers, columns]),
            |axes| {
                let (row, (head, _)) = (axes.bind(rows), axes.divide(Var(2), readers / heads));
                let entry =
                    read(state, [Var(0).into(), Index::from(0), head, row.into(), Var(3).into()]);
                scaled(sum([row], at(query, &[row]) * entry), scale)
            },
        )?);
    }

    let mut sequence = |name, parts: &[TensorId], rest: &[i64]| match parts {
        [] => call.stage(
            name,
            Axes::new(&batched(batch, &[&[0], rest].concat())),
            literal(q.x.dtype, 0),
        ),
        _ => joined(call, name, parts, 1),
    };
    let (results, states) = (
        sequence("Results", &results, &[readers, columns])?,
        sequence("States", &states, &[heads, rows, columns])?,
    );
    let y = call.stage_over("Y", &batched(batch, &[steps, readers * columns]), |axes| {
        let (head, column) = axes.divide(Var(2), columns);
        read(results, [Var(0).into(), Var(1).into(), head, column])
    })?;
    let last =
        read(state, [Var(0).into(), Index::from(0), Var(1).into(), Var(2).into(), Var(3).into()]);
    Ok(OpOutput::Stages(vec![y, call.stage("Present", Axes::new(&kept), last)?, states]))
}
