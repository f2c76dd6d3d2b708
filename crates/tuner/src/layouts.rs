//! Chooses the layouts between nodes from measured times, before any task is tuned.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use tunesmith_compile::{FusedModel, Options, layout_choice};
use tunesmith_graph::{LayoutChoice, cheapest_layouts};
use tunesmith_schedule::Space;

use crate::compare;
use crate::context::Context;
use crate::deadline::{Deadline, Halt};
use crate::protocol::{Reply, Subject};
use crate::worker_pool::Selection;

/// Layouts are measured only if that should take at most 1/8 of the time left. The work is
/// abandoned once it has taken twice that.
const SHARE: u32 = 8;
/// About what it takes to find a task's default schedule and to time it.
const TIME_PER_TASK: Duration = Duration::from_millis(120);
const TIMEOUT: Duration = Duration::from_secs(10);

/// Whole calls under the old and the new layouts are compared for this long.
const MEASURING: Duration = Duration::from_millis(400);

/// Replaces the default layouts if others measure faster, and stores the choice. A choice that is
/// already stored is kept.
pub fn choose(
    fused: &mut FusedModel,
    options: &Options,
    context: &mut Context,
) -> Result<(), Halt> {
    if fused.layout_choices.is_some()
        || !fused.is_whole
        || options.schedules.is_some()
        || !options.layouts.is_empty()
    {
        return Ok(());
    }
    let (graph, mut tasks) = (&fused.optimized.graph, HashSet::new());
    // A dry run of the solver, which only collects the tasks that would need timing.
    cheapest_layouts(graph, |_, task| f64::from(tasks.insert(task.clone())));
    let allowed = context.deadline.time_left() / SHARE;
    let has_time = context.deadline.at.is_some() && TIME_PER_TASK * tasks.len() as u32 <= allowed;
    if tasks.is_empty() || !has_time {
        return Ok(());
    }

    let deadline = Deadline { at: Some(Instant::now() + 2 * allowed), ..context.deadline };
    let (mut times, mut halt) = (HashMap::new(), None);
    let mut chosen = cheapest_layouts(graph, |_, task| {
        *times.entry(task.clone()).or_insert_with(|| {
            let subject = Subject { task: task.clone(), target: fused.context.target };
            let timed = deadline.check().and_then(|()| time_default(subject, context));
            timed.map_err(|why| halt = Some(why)).ok().flatten().unwrap_or(f64::INFINITY)
        })
    });
    halt.map_or(Ok(()), Err)?;

    if chosen.iter().any(|&choice| choice != LayoutChoice::default()) {
        let changed = FusedModel { layout_choices: Some(chosen.clone()), ..fused.clone() };
        // Earlier winners would favour the default layouts, which they were tuned for.
        let untuned = options.without_records();
        let plans = [fused.clone().compile(&untuned)?, changed.compile(&untuned)?];
        if !compare::second_wins(plans, options, MEASURING, deadline)? {
            chosen.fill(LayoutChoice::default());
        }
    }
    if let Some(database) = &context.writer.database {
        database.add_layouts(&fused.key(), &layout_choice::to_text(&chosen))?;
    }
    fused.layout_choices = Some(chosen);
    Ok(())
}

/// The time of a task's default schedule, unless that fails.
fn time_default(subject: Subject, context: &mut Context) -> Result<Option<f64>, Halt> {
    let reference = Space::new(&subject.task, &subject.target).default_schedule().to_string();
    Ok(match context.ask(Selection { subject, reference }.into(), None, TIMEOUT)? {
        Ok(Reply::Selected { seconds }) => Some(seconds),
        _ => None,
    })
}
