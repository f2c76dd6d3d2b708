//! Searches for schedules of an open model's tasks at one size, as for any tasks of fixed sizes.

use std::time::Instant;

use tunesmith_compile::{CompileContext, Result, compile_tasks};
use tunesmith_ir::Task;

use super::form::ModelTask;
use crate::LayerReport;
use crate::context::Context;
use crate::deadline::until_deadline;
use crate::method::Method;
use crate::protocol::OpenProgram;
use crate::rounds;
use crate::shortfall::Shortfall;

/// What the search at one size found.
#[derive(Default)]
pub struct Found {
    /// For each task that was timed, its best schedule and its times as a kernel of fixed sizes.
    pub winners: Vec<Option<(OpenProgram, LayerReport)>>,
    pub shortfall: Option<Shortfall>,
}

/// Searches until the context's deadline, or until it has counted the method's trials.
pub fn at(
    symbols: &[i64],
    label: &str,
    tasks: &[ModelTask],
    model: &CompileContext,
    method: Method,
    context: &mut Context,
) -> Result<Found> {
    let start = Instant::now();
    let open = Vec::from_iter(tasks.iter().map(|task| task.at(symbols)));
    let names = Vec::from_iter(tasks.iter().map(|task| task.name_at(label)));
    let fixed = open.iter().map(Task::at_typical_sizes).zip(tasks).zip(&names);
    let fixed = fixed.map(|((fixed, task), name)| (name.as_str(), fixed, task.count));
    let has_time = context.deadline.check().is_ok();
    let layers = compile_tasks(fixed.filter(|_| has_time).collect(), model, method.options)?;

    (context.progress.before, context.progress.best) = Default::default();
    let mut task_tuners = Vec::new();
    let baselines = layers.iter().zip(tasks).enumerate().try_for_each(|(at, (layer, task))| {
        let timed = rounds::time_baseline(layer, at, &model.target, task.cold, method, context);
        timed.map(|task_tuner| task_tuners.extend(task_tuner))
    });
    let has_baselines = until_deadline(baselines)?.is_some() && has_time;
    let setup_time = start.elapsed();
    let searched = until_deadline(rounds::search(&mut task_tuners, method.tuning, context));
    context.writer.write().and(searched)?;

    let timed = has_baselines.then_some(&task_tuners[..]);
    let shortfall = rounds::shortfall(timed, setup_time, method.tuning, context);
    let mut winners = vec![None; tasks.len()];
    for task_tuner in &task_tuners {
        let (task, schedule) =
            (open[task_tuner.position].clone(), task_tuner.incumbent.to_string());
        winners[task_tuner.position] =
            Some((OpenProgram { task, schedule }, rounds::layer_report(task_tuner)));
    }
    Ok(Found { winners, shortfall })
}
