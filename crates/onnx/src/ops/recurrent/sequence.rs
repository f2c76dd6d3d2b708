//! Takes one direction of a recurrent layer through all of its steps.
//!
//! Both ways return the hidden states as `[steps, 1, batch, hidden]`, and each part of the last
//! state. A part of the first state that is `None` stands for zeros.

use tunesmith_ir::TensorId;

use super::cells::TimeStep;
use crate::error::Result;
use crate::op_call::OpCall;
use crate::ops::slicing::joined;
use crate::ops::terms::literal;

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
