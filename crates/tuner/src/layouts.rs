//! Chooses the layouts between nodes from measured times, before any task is tuned.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use tunesmith_compile::{FusedModel, Options, layout_choice, parallel_map};
use tunesmith_graph::{LayoutChoice, cheapest_layouts, task_of};
use tunesmith_ir::{Graph, Task};
use tunesmith_schedule::{Schedule, Space, estimate};

use crate::compare;
use crate::context::Context;
use crate::deadline::{Deadline, Halt};
use crate::protocol::{Reply, Subject};
use crate::worker_pool::Selection;

/// Layouts are chosen only if finding the tasks' default schedules should take at most 1/5 of the
/// time left. The work is abandoned once it has taken twice that.
const SHARE: u32 = 5;
/// About what it takes to find the default schedule of a task with a reduction. Others take far less.
const TIME_PER_TASK: Duration = Duration::from_millis(15);
/// A node's other layouts are timed only if they would be chosen with their estimates scaled by this.
const OPTIMISM: f64 = 0.85;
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
    let (tasks, target) = (Vec::from_iter(tasks), fused.context.target);
    let reduces = |task: &&Task| task.func.stages.iter().any(|it| it.body.reduction().is_some());
    let needed =
        TIME_PER_TASK * tasks.iter().filter(reduces).count().div_ceil(target.threads) as u32;
    let has_time = context.deadline.at.is_some() && needed <= allowed;
    if tasks.is_empty() || !has_time {
        return Ok(());
    }

    let deadline = Deadline { at: Some(Instant::now() + 2 * allowed), ..context.deadline };
    let defaults = parallel_map(&tasks, target.threads, |task| {
        deadline.check().ok()?;
        let schedule = Space::new(task, &target).default_schedule();
        Some((estimate(task, &schedule, &target).unwrap_or(f64::INFINITY), schedule))
    });
    deadline.check()?;
    let defaults: HashMap<_, _> = tasks.iter().zip(defaults.into_iter().flatten()).collect();
    let is_in_doubt = nodes_in_doubt(graph, |task| defaults[task].0);

    let (mut times, mut halt) = (HashMap::new(), None);
    let mut chosen = cheapest_layouts(graph, |node, task| {
        if !is_in_doubt[node] {
            return if is_default(graph, node, task) { 0.0 } else { f64::INFINITY };
        }
        *times.entry(task.clone()).or_insert_with(|| {
            let (subject, (_, schedule)) =
                (Subject { task: task.clone(), target }, &defaults[task]);
            let timed = deadline.check().and_then(|()| time(subject, schedule, context));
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

fn is_default(graph: &Graph, node: usize, task: &Task) -> bool {
    *task == task_of(graph, &graph.nodes[node])
}

/// For each node, whether estimates suggest other layouts for it or for a node that it reads from.
fn nodes_in_doubt(graph: &Graph, cycles: impl Fn(&Task) -> f64) -> Vec<bool> {
    let hoped = cheapest_layouts(graph, |node, task| {
        cycles(task) * if is_default(graph, node, task) { 1.0 } else { OPTIMISM }
    });
    let is_changed = |node: usize| hoped[node] != LayoutChoice::default();
    let changed = (0..hoped.len()).filter(|&node| is_changed(node));
    let written: HashSet<_> = changed.flat_map(|node| &graph.nodes[node].outputs).collect();
    let reads_one = |node: usize| graph.nodes[node].inputs.iter().any(|id| written.contains(id));
    (0..hoped.len()).map(|node| is_changed(node) || reads_one(node)).collect()
}

/// The time of a schedule, unless it fails.
fn time(subject: Subject, schedule: &Schedule, context: &mut Context) -> Result<Option<f64>, Halt> {
    let reference = schedule.to_string();
    Ok(match context.ask(Selection { subject, reference }.into(), None, TIMEOUT)? {
        Ok(Reply::Selected { seconds }) => Some(seconds),
        _ => None,
    })
}
