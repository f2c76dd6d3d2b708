//! Takes one direction of a recurrent layer through all of its steps.
//!
//! All three ways return the hidden states as `[steps, 1, batch, hidden]`, and each part of the last
//! state. A part of the first state that is `None` stands for zeros.

use tunesmith_ir::DType::I32;
use tunesmith_ir::{Expr, Index, Read, Scalar, TensorId, Var};

use super::RecurrentLayer;
use super::cells::TimeStep;
use crate::axes::{Axes, read};
use crate::error::Result;
use crate::op_call::OpCall;
use crate::ops::slicing::joined;
use crate::ops::terms::*;

/// States a plain RNN as a recurrence. Beyond the end of a sequence its elements are zero, as they
/// are before the start, so only the initial state needs to know where a sequence begins.
pub(super) fn recur(
    call: &mut OpCall,
    step: TimeStep,
    initial: Option<TensorId>,
    backwards: bool,
) -> Result<(TensorId, Vec<TensorId>)> {
    let RecurrentLayer { x, r, lengths, steps, batch, hidden, .. } = *step.layer;
    let (shape, [t, _, b, j]) = ([steps, 1.into(), batch, hidden.into()], [0, 1, 2, 3].map(Var));
    let (zero, time) = (literal(x.dtype, 0), cast(I32, index(t)));
    let last_time = match lengths {
        Some(lengths) => min(lengths.at([b]), cast(I32, index(steps))) - literal(I32, 1),
        None => cast(I32, index(steps - 1)),
    };
    let mut from_input = read(step.projected, [t, b, j]);
    if let Some(initial) = initial {
        let first_time = if backwards { last_time.clone() } else { literal(I32, 0) };
        let added = read(step.recurrent(call, initial, 0..1)?, [b, j]);
        let body = from_input + select(eq(time.clone(), first_time), added, zero.clone());
        from_input = read(call.stage("Started", Axes::new(&shape), body)?, (0..4).map(Var));
    }

    let mut axes = Axes::new(&shape);
    let k = axes.bind(hidden);
    let before = Index::from(t) + if backwards { 1 } else { -1 };
    let sequence = call.recurrence("Sequence", axes, x.dtype, |tensor| {
        let subscripts = vec![before, Var(1).into(), b.into(), k.into()];
        let earlier = Read { tensor, subscripts, fill: Some(Scalar::from_int(x.dtype, 0)) };
        let term = Expr::Read(earlier) * r.at([step.direction.into(), j.into(), Index::from(k)]);
        // An activation may use its operand several times, and the sum must be there only once.
        let activated = step.activate(0, Expr::Bound(x.dtype));
        let new = Expr::Let((sum([k], term) + from_input).into(), activated.into());
        let live = step.live.map(|live| lt(float(0.0), read(live, [t, b])));
        live.into_iter().fold(new, |new, live| select(live, new, zero.clone()))
    })?;

    let mut axes = step.layer.state_axes();
    let at = |time: Index| read(sequence, [time, 0.into(), b.into(), j.into()]);
    let last = match (backwards, lengths) {
        (true, _) => at(0.into()),
        (false, None) => at((steps - 1).into()),
        (false, Some(_)) => {
            let time = axes.bind(steps);
            lookup(time, max(last_time, literal(I32, 0)), at(time.into()))
        }
    };
    Ok((sequence, vec![call.stage("Final", axes, last)?]))
}

/// Adds stages for each step.
pub(super) fn unroll(
    call: &mut OpCall,
    step: TimeStep,
    mut state: Vec<Option<TensorId>>,
    steps: i64,
    backwards: bool,
) -> Result<(TensorId, Vec<TensorId>)> {
    let mut all = Vec::new();
    for number in 0..steps {
        let time = if backwards { steps - 1 - number } else { number };
        let (output, next) = TimeStep { time, ..step }.take(call, &state)?;
        all.push(output);
        state = next.into_iter().map(Some).collect();
    }
    if backwards {
        all.reverse();
    }
    Ok((joined(call, "Sequence", &all, 0)?, state.into_iter().flatten().collect()))
}

/// Adds a loop around the stages of one step, which sees a sequence of length 1.
pub(super) fn repeat(
    call: &mut OpCall,
    step: TimeStep,
    state: Vec<Option<TensorId>>,
    backwards: bool,
) -> Result<(TensorId, Vec<TensorId>)> {
    let (steps, dtype, axes) = (step.layer.steps, step.layer.x.dtype, step.layer.state_axes());
    let (mut shape, mut initial, mut current) = (axes.shape(), Vec::new(), Vec::new());
    for part in state {
        initial
            .push(part.map_or_else(|| call.stage("Zeros", axes.clone(), literal(dtype, 0)), Ok)?);
        current.push(call.placeholder("Before", dtype, &shape)?);
    }
    let mut this = call.begin_loop(steps, backwards);
    let mut scan = |whole: TensorId| {
        let shape = [&[1.into()], &call.shape_of(whole)[1..]].concat();
        let slice = call.placeholder("Step", call.dtype_of(whole), &shape)?;
        this.scanned.push([whole, slice]);
        Ok(slice)
    };
    let (projected, live) = (scan(step.projected)?, step.live.map(&mut scan).transpose()?);
    let state = Vec::from_iter(current.iter().copied().map(Some));
    let (output, next) = TimeStep { projected, live, ..step }.take(call, &state)?;

    let mut last = Vec::new();
    for (part, next) in next.into_iter().enumerate() {
        last.push(call.placeholder("After", dtype, &shape)?);
        this.carried.push([initial[part], current[part], next, last[part]]);
    }
    shape[0] = steps;
    let sequence = call.placeholder("Sequence", dtype, &shape)?;
    this.stacked.push([sequence, output]);
    call.end_loop(this);
    Ok((sequence, last))
}
