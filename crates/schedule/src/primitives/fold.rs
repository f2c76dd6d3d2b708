//! Keeps only the steps of a recurrence that are still to be read.
//!
//! ```text
//! D[t, i] = f(D[t - 1, i])    Y[i] = D[99, i]    =>    D[t % 2, i] = f(D[(t - 1) % 2, i])    Y[i] = D[1, i]
//! ```

use tunesmith_ir::{Index, TensorId};

use crate::scheduled_func::{Fold, Refusal, ScheduledFunc};

pub fn fold(scheduled: &mut ScheduledFunc, stage: TensorId) -> Result<(), Refusal> {
    let nest = &scheduled.nests[stage.0];
    let recurrence = scheduled.stage(stage).recurrence().filter(|_| nest.scatter_start.is_none());
    let recurrence = recurrence.ok_or("the stage is no recurrence")?;
    let lead = nest.stagger.map_or(1, |stagger| stagger.lead);
    let (carried, length) = (recurrence.carried[0], recurrence.history().saturating_add(lead));
    let extent = scheduled.func.tensor(stage).shape[carried.axis];
    if scheduled.func.outputs.contains(&stage) {
        return Err(format!("{} is an output, so all of it must be kept", scheduled.name(stage)));
    }
    if nest.fold.is_some() || extent.most() <= length {
        return Err("it keeps no more steps than it reads".into());
    }
    for reader in scheduled.readers(stage).map(|reader| scheduled.stage(reader)) {
        let is_late = |at: &Index| {
            let from_end =
                if carried.is_backwards { at.clone() } else { -at.clone() + (extent - 1) };
            from_end.is_below(length, &reader.ranges())
        };
        let mut reads = reader.body.reads().into_iter().filter(|read| read.tensor == stage);
        if !reads.all(|read| is_late(&read.subscripts[carried.axis])) {
            return Err(format!(
                "{} reads more than its last {length} steps",
                scheduled.name(reader.output)
            ));
        }
    }
    let mut shape = scheduled.stored_shape(stage).to_vec();
    shape[carried.axis] = length.into();
    let nest = &mut scheduled.nests[stage.0];
    (nest.fold, nest.is_changed) = (Some(Fold { axis: carried.axis, shape, slides: false }), true);
    Ok(())
}
