//! Lets threads share a recurrence that has no independent axis. One axis is cut into bands, and the
//! steps into runs. Each band is one round behind the band that it reads, so the bands of a round
//! are independent.
//!
//! ```text
//! for wave:             stagger i 512 32      for round:                         band  0  1  2
//!     for i: f(wave, i)                           for i.0:                    run 0    0  1  2
//!                                                     for wave < 32:          run 1    1  2  3
//!                                                         for i.1 < 512:      run 2    2  3  4
//!                                                             f(32*(round - i.0) + wave, 512*i.0 + i.1)
//! ```

use tunesmith_ir::{Index, TensorId, Var};

use crate::scheduled_func::{LoopGuard, Refusal, ScheduledFunc, Stagger, range_tests, value_of};

/// The most positions in a band, and the most steps in a run.
const MAX_LENGTH: i64 = 1 << 20;

/// Whether the stage's loops are still one for each axis. `wavefront` leaves them so, but adds guards.
fn has_first_loops(scheduled: &ScheduledFunc, stage: TensorId) -> bool {
    let (nest, mut fresh) = (&scheduled.nests[stage.0], scheduled.clone());
    let Some(first) = nest.loops.iter().map(|each| each.var.0).min() else { return true };
    fresh.names.truncate(first);
    fresh.ranges.truncate(first);
    let plain = fresh.default_nest(stage, &scheduled.func.tensor(stage).shape);
    let is_alone = nest.attachment.is_none() && scheduled.attached_to(stage).next().is_none();
    let has_more =
        nest.fold.is_some() || nest.scatter_start.is_some() || !nest.prefetches.is_empty();
    is_alone && !has_more && (&nest.loops, &nest.axes) == (&plain.loops, &plain.axes)
}

pub fn stagger(
    scheduled: &mut ScheduledFunc,
    stage: TensorId,
    name: &str,
    [width, steps]: [i64; 2],
) -> Result<(), Refusal> {
    if !has_first_loops(scheduled, stage) {
        return Err("it must come before `fold`, and before steps on the stage's loops".into());
    }
    let (definition, shape) = (scheduled.stage(stage), &scheduled.func.tensor(stage).shape);
    let recurrence = definition.recurrence().ok_or("the stage is no recurrence")?;
    let carried = recurrence.carried[0];
    let axis = definition.axes[..shape.len()].iter().position(|axis| axis.name == name);
    let axis = axis.filter(|&axis| axis != carried.axis).ok_or_else(|| {
        format!("{name} must be an axis of the output, and not the one that makes the steps")
    })?;
    if ![width, steps].iter().all(|length| (1..=MAX_LENGTH).contains(length)) {
        return Err(format!("the width and the steps must be from 1 to {MAX_LENGTH}"));
    }
    let offsets = recurrence.offsets.iter().map(|offsets| offsets[axis]);
    let offsets = offsets.collect::<Option<Vec<_>>>().unwrap_or_else(|| vec![-1, 1]);
    let is_backwards = offsets.iter().any(|&offset| offset > 0);
    if is_backwards && offsets.iter().any(|&offset| offset < 0) {
        return Err(format!("its reads must all go one way along {name}, by constant distances"));
    }
    let reach = offsets.iter().map(|offset| offset.unsigned_abs()).max().unwrap_or(0);

    let (extents, own) =
        ([shape[carried.axis], shape[axis]], definition.axes[carried.axis].clone());
    let bands = extents[1].div_ceil(width);
    let mut add = |name: String, extent| {
        let name = scheduled.new_name(|_| name);
        scheduled.add_loop(name, extent, false)
    };
    let round = add("round".into(), extents[0].div_ceil(steps) + bands - 1);
    let band = add(format!("{name}.0"), bands);
    let (step, place) = (add(own.name, steps.into()), add(format!("{name}.1"), width.into()));
    // The old loops count in the direction that their axes run, which the new ones must keep.
    let is_reversed = is_backwards && recurrence.carries(axis).is_none();
    let position = value_of(band) * width + value_of(place);
    let values = [
        (value_of(round) - value_of(band)) * steps + value_of(step),
        match is_reversed {
            true => (-value_of(band) + (bands - 1)) * width + value_of(place),
            false => position,
        },
    ];

    let (nest, ranges) = (&mut scheduled.nests[stage.0], &scheduled.ranges);
    let first = nest.loops.iter().map(|each| each.var.0).min().expect("the stage has two axes");
    let old = [carried.axis, axis].map(|axis| Var(first + axis));
    let value = |var| old.iter().position(|&it| it == var).map(|at| &values[at]);
    for index in nest.axes.iter_mut().chain(nest.guards.iter_mut().map(|guard| &mut guard.test)) {
        *index = index.substitute_some(&value, ranges);
    }
    let tests = values.iter().zip(extents).flat_map(|(value, extent)| range_tests(value, extent));
    let open = tests.filter(|test: &Index| test.bounds(ranges).lo < 0);
    nest.guards.extend(open.map(|test| LoopGuard { test, reduces: false }));
    for each in &mut nest.loops {
        *each = old.iter().position(|&var| var == each.var).map_or(*each, |at| [step, place][at]);
    }
    nest.loops.splice(..0, [round, band]);
    let lead = steps.saturating_mul(reach.div_ceil(width as u64) as i64 + 1);
    (nest.stagger, nest.is_changed) =
        (Some(Stagger { round: round.var, band: band.var, lead }), true);
    Ok(())
}
