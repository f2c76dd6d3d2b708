//! Serves an open task with the winners of fixed sizes that no thresholds cover.
//!
//! A winner for 16 rows may be slow at 20, and nothing has measured that. So it runs at its own
//! size, and around it only as far as the cost model expects it to keep its speed.

use tunesmith_ir::{Target, Task};
use tunesmith_schedule::{Schedule, estimate};

use super::bounds::{Bounds, sample_within};
use super::{Sample, Values, VariantSource, fit, with_typical};
use crate::Result;
use crate::context::CompileContext;
use crate::records::Records;

/// A winner is rated next to its size, and then at these multiples of it, in each direction.
const STEPS: [[f64; 3]; 2] = [[1.0, 0.85, 0.7], [1.0, 1.2, 1.42]];
/// The most that its predicted cycles for each operation may grow there.
const MAX_SLOWDOWN: f64 = 1.05;

/// Up to `most` winners. `forms` are the task with its open axes merged, and as it was.
pub fn of(
    forms: [&Task; 2],
    measured: &[&Bounds],
    most: usize,
    records: &Records,
    context: &CompileContext,
) -> Result<Vec<(Task, VariantSource, Sample)>> {
    let (typical, target) = (forms[1].at_typical_sizes(), &context.target);
    let shapes = records.tuned_shapes(&context.key(typical.key()), &typical, target.isa)?;
    // A record for a batch has a loop over it, which merging would remove.
    let fitting = shapes.into_iter().filter_map(|shapes| {
        let extents = Vec::from_iter(shapes.into_values().flatten());
        forms.into_iter().find_map(|form| fit::to(form, &extents))
    });
    let is_measured = |task: &Task| {
        let own = Bounds::spanning([task, task]);
        measured.iter().any(|bounds| bounds.overlaps(&own))
    };
    let mut tuned = Vec::from_iter(fitting.filter(|task| !is_measured(task)));
    tuned.sort_by(|a, b| a.func.work().total_cmp(&b.func.work()));
    let (stride, mut samples) = (tuned.len().div_ceil(most).max(1), Vec::new());
    for task in tuned.into_iter().rev().step_by(stride) {
        let fixed = task.at_typical_sizes();
        let winners = records.winners(&context.key(fixed.key()), &fixed, target.isa)?;
        let Some(winner) = winners.into_iter().find(|winner| winner.is_trusted) else { continue };
        let [least, most] = STEPS.map(|steps| {
            let schedule = winner.schedule.parse().ok()?;
            farthest(&task, &schedule, steps, target).filter(|end| !is_measured(end))
        });
        let bounds = Bounds::spanning([&least, &most].map(|end| end.as_ref().unwrap_or(&task)));
        let source = VariantSource::Stored(winner.schedule, winner.origin);
        samples.extend(sample_within(&task, &[bounds]).map(|sample| (task, source, sample)));
    }
    Ok(samples)
}

/// The task at the last of the steps along its longest symbol up to which the schedule keeps its
/// speed. Each step is to an odd size, since that leaves a partial tile.
fn farthest(task: &Task, schedule: &Schedule, steps: [f64; 3], target: &Target) -> Option<Task> {
    let cost = |task: &Task| {
        Some(estimate(&task.at_typical_sizes(), schedule, target)? / task.func.work())
    };
    let symbol = task.func.symbols().into_iter().max_by_key(|symbol| symbol.typical)?;
    let (limit, direction) = (MAX_SLOWDOWN * cost(task)?, if steps[1] < 1.0 { -1 } else { 1 });
    let sizes = steps.map(|step| {
        let size = (symbol.typical as f64 * step) as i64 + direction;
        if step == 1.0 { size } else { size | 1 }
    });
    let allowed = sizes.into_iter().filter(|size| (symbol.least..=symbol.most).contains(size));
    let tasks = allowed.map(|size| with_typical(task, &Values::from([(symbol.number, size)])));
    let keeps_speed = |task: &Task| cost(task).is_some_and(|cost| cost <= limit);
    tasks.take_while(|task| task.func.verify().is_ok() && keeps_speed(task)).last()
}
