//! Linear attention, token by token. Each head's state is a matrix `S`:
//!
//! ```text
//! D = exp(decay) * S      u = beta * (v - Dᵀ k)      S = D + k uᵀ      o = scale * Sᵀ q
//! ```

use tunesmith_ir::{Expr, Index, Size, TensorId, Var, sizes};

use crate::axes::{Axes, TensorRef, read};
use crate::error::{Result, refuse, require};
use crate::op_call::{OpCall, OpOutput};
use crate::ops::slicing::joined;
use crate::ops::terms::*;
use crate::stage_loop::StageLoop;

/// The most steps that are unrolled. Unrolled steps copy no state, but each takes time to load.
const MAX_UNROLLED_STEPS: i64 = 64;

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
    (1..3).for_each(|output| call.declare(output, element));
    let first = past.map_or(literal(q.x.dtype, 0), |past| past.at([0, 2, 3, 4].map(Var)));
    let initial = call.stage("Initial", Axes::new(&shape), first)?;
    let layer = Layer { inputs: [Some(q), Some(k), Some(v), decay, beta], shape, readers, scale };
    let [y, state, states] = match steps.fixed() {
        _ if steps == 0 || kept.contains(&0.into()) => layer.idle(call, initial)?,
        Some(steps @ ..=MAX_UNROLLED_STEPS) => layer.unroll(call, initial, steps)?,
        _ => layer.repeat(call, initial)?,
    };
    let last =
        read(state, [Var(0).into(), Index::from(0), Var(1).into(), Var(2).into(), Var(3).into()]);
    Ok(OpOutput::Stages(vec![y, call.stage("Present", Axes::new(&kept), last)?, states]))
}

struct Layer<'a> {
    /// The queries, keys and values, and then the decay and beta if there are any.
    inputs: [Option<PackedHeads<'a>>; 5],
    /// The shape of the state, with an axis for time.
    shape: Vec<Size>,
    /// The number of heads of the result.
    readers: i64,
    scale: f64,
}

impl<'a> Layer<'a> {
    fn required(&self) -> [PackedHeads<'a>; 3] {
        [0, 1, 2].map(|at| self.inputs[at].expect("every layer has it"))
    }

    /// Adds the stages of one step. Returns the next state, and the result.
    fn step(&self, call: &mut OpCall, mut state: TensorId, time: i64) -> Result<[TensorId; 2]> {
        let ([q, k, v], [.., decay, beta]) = (self.required(), self.inputs);
        let (batch, heads, rows, columns) = (self.shape[0], v.heads, k.width, v.width);
        let (row, column, readers) = (Var(3), Var(4), self.readers);
        let name = |name: &str| format!("{name}{time}");
        if let Some(decay) = decay {
            let factor = exp(at(decay.token(call, "Decay", time, [heads, rows])?, &[row]));
            let decayed = factor * at(state, &[row, column]);
            state = call.stage(&name("Decayed"), Axes::new(&self.shape), decayed)?;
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
        state = call.stage(&name("State"), Axes::new(&self.shape), next)?;
        let query = q.token(call, "Query", time, [readers, rows])?;
        let result =
            call.stage_over(&name("Result"), &batched(batch, &[1, readers, columns]), |axes| {
                let (row, (head, _)) = (axes.bind(rows), axes.divide(Var(2), readers / heads));
                let entry =
                    read(state, [Var(0).into(), Index::from(0), head, row.into(), Var(3).into()]);
                scaled(sum([row], at(query, &[row]) * entry), self.scale)
            })?;
        Ok([state, result])
    }

    /// Adds the output `Y`. The first two subscripts of `results` are `leading`.
    fn output(&self, call: &mut OpCall, results: TensorId, leading: [Var; 2]) -> Result<TensorId> {
        let [q, _, v] = self.required();
        let shape = [q.x.shape[0], q.x.shape[1], (self.readers * v.width).into()];
        call.stage_over("Y", &shape, |axes| {
            let (head, column) = axes.divide(Var(2), v.width);
            read(results, [leading[0].into(), leading[1].into(), head, column])
        })
    }

    /// Like [`Self::unroll`], for a layer with nothing to compute.
    fn idle(&self, call: &mut OpCall, state: TensorId) -> Result<[TensorId; 3]> {
        let [q, k, v] = self.required();
        let mut zeros = |name, rest: &[i64]| {
            let shape = [&q.x.shape[..2], &sizes(rest)].concat();
            call.stage(name, Axes::new(&shape), literal(q.x.dtype, 0))
        };
        let y = zeros("Y", &[self.readers * v.width])?;
        Ok([y, state, zeros("States", &[v.heads, k.width, v.width])?])
    }

    /// Adds stages for each step. Returns `Y`, the last state, and the state after each step.
    fn unroll(&self, call: &mut OpCall, mut state: TensorId, steps: i64) -> Result<[TensorId; 3]> {
        let (mut results, mut states) = (Vec::new(), Vec::new());
        for time in 0..steps {
            let result;
            [state, result] = self.step(call, state, time)?;
            states.push(state);
            results.push(result);
        }
        let results = joined(call, "Results", &results, 1)?;
        let states = joined(call, "States", &states, 1)?;
        Ok([self.output(call, results, [Var(0), Var(1)])?, state, states])
    }

    /// Like [`Self::unroll`], with a loop around one step. The loop needs time as the first axis.
    fn repeat(&self, call: &mut OpCall, initial: TensorId) -> Result<[TensorId; 3]> {
        let [q, _, v] = self.required();
        let (batch, steps, dtype) = (q.x.shape[0], q.x.shape[1], q.x.dtype);
        let shapes = self.inputs.map(|input| input.map(|it| [batch, 1.into(), it.x.shape[2]]));
        let (mut inputs, mut scanned) = (self.inputs, Vec::new());
        for (input, shape) in inputs.iter_mut().flatten().zip(shapes.iter().flatten()) {
            let axes = Axes::new(&[steps, batch, shape[2]]);
            let whole = call.stage("Tokens", axes, input.x.at([1, 0, 2].map(Var)))?;
            input.x = TensorRef {
                id: call.placeholder("Token", input.x.dtype, shape)?,
                shape,
                ..input.x
            };
            scanned.push([whole, input.x.id]);
        }
        let mut this = StageLoop { scanned, ..call.begin_loop(steps) };
        let current = call.placeholder("Before", call.dtype_of(initial), &self.shape)?;
        let last = call.placeholder("After", call.dtype_of(initial), &self.shape)?;
        let [next, result] =
            Layer { inputs, shape: self.shape.clone(), ..*self }.step(call, current, 0)?;
        this.carried.push([initial, current, next, last]);
        let results = call.placeholder(
            "Results",
            dtype,
            &[steps, batch, self.readers.into(), v.width.into()],
        )?;
        this.stacked.push([results, result]);

        let (mut shape, mut states) = (self.shape.clone(), None);
        shape[..2].copy_from_slice(&[steps, batch]);
        if call.wants(2) {
            states = Some(call.placeholder("Stacked", dtype, &shape)?);
            this.stacked.extend(states.map(|states| [states, next]));
        }
        call.end_loop(this);
        shape.swap(0, 1);
        let states = states.map(|states| read(states, [1, 0, 2, 3, 4].map(Var)));
        let y = self.output(call, results, [Var(1), Var(0)])?;
        // An output that nothing reads may be any tensor.
        Ok([y, last, states.map_or(Ok(y), |body| call.stage("States", Axes::new(&shape), body))?])
    }
}
