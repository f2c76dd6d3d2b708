//! Why a tuning did less than its budget suggests, and what would help.

use std::time::Duration;

use crate::task_tuner::{TaskStatus, TaskTuner};

/// A budget is worth suggesting if it gives each layer this many trials.
const WORTHWHILE_TRIALS: f64 = 8.0;

/// A layer that got no trial is not mentioned if it takes less than this share of the model's time.
const NEGLIGIBLE: f64 = 0.1;

/// A notice for a run that was neither stopped nor out of trials. `task_tuners` is `None` if the
/// time ran out before each layer had been timed. `setup_time` is the time spent before the search.
pub fn explain(task_tuners: Option<&[TaskTuner]>, setup_time: Duration) -> Option<String> {
    let setup_time = setup_time.as_secs_f64();
    let Some(task_tuners) = task_tuners else {
        return Some(format!(
            "the budget ran out after {setup_time:.1} s, before each layer had been compiled and \
             timed once; try `--budget {}`",
            rounded_up(10.0 * setup_time)
        ));
    };
    let weight = |task_tuner: &TaskTuner| task_tuner.seconds * task_tuner.layer.count as f64;
    let total: f64 = task_tuners.iter().map(weight).sum();
    let is_starved = |task_tuner: &&TaskTuner| match task_tuner.status {
        TaskStatus::Exhausted | TaskStatus::Untunable => false,
        TaskStatus::InRace => task_tuner.is_slow(),
        TaskStatus::Searching => task_tuner.trials == 0,
    };
    let starved: Vec<_> = task_tuners.iter().filter(is_starved).collect();
    let heaviest = starved.iter().copied().max_by(|a, b| weight(a).total_cmp(&weight(b)));
    // Rounds go where they promise most, so among many layers some always wait.
    let has_no_trial = task_tuners.iter().all(|task_tuner| task_tuner.trials == 0);
    let matters =
        |task_tuner: &&TaskTuner| task_tuner.is_slow() && weight(task_tuner) >= NEGLIGIBLE * total;
    match heaviest.filter(|task_tuner| has_no_trial || matters(task_tuner)) {
        Some(task_tuner) => {
            let missed = match task_tuner.status {
                TaskStatus::InRace => {
                    "to confirm its fastest trial, which the next `tune` starts with"
                }
                _ => "for a trial",
            };
            let needed: f64 =
                task_tuners.iter().map(|task_tuner| task_tuner.time_for(WORTHWHILE_TRIALS)).sum();
            Some(format!(
                "{}: one run takes {:.3} s, and the budget left no time {missed}; try `--budget {}`",
                task_tuner.layer.name,
                task_tuner.seconds,
                rounded_up(2.0 * setup_time + needed)
            ))
        }
        None if task_tuners.is_empty() => Some("there is no layer to tune".into()),
        None => task_tuners
            .iter()
            .all(|task_tuner| task_tuner.status == TaskStatus::Exhausted)
            .then(|| {
                "the search ended early, since it found no schedule that has not been tried".into()
            }),
    }
}

/// Rounds a time up, and writes it in the form that `--budget` takes.
fn rounded_up(seconds: f64) -> String {
    match seconds {
        ..=50.0 => format!("{}s", (seconds / 10.0).ceil().max(1.0) * 10.0),
        _ => format!("{}m", (seconds / 60.0).ceil()),
    }
}
