//! Why a tuning did less than its budget suggests, and what would help.

use std::time::Duration;

use crate::task_tuner::{TaskStatus, TaskTuner};

/// A budget is worth suggesting if it gives each layer this many trials.
const WORTHWHILE_TRIALS: f64 = 8.0;

/// A layer that got no trial is not mentioned if it takes less than this share of the model's time.
const NEGLIGIBLE: f64 = 0.1;

/// A suggested budget is at least this many times the one that fell short, whatever the estimate.
const MIN_INCREASE: f64 = 2.0;

/// How the tuning of one size fell short.
pub struct Shortfall {
    why: String,
    /// The seconds that would do for this size, or `None` if more time would not help.
    needed: Option<f64>,
}

impl Shortfall {
    /// The shortfall of a run that was neither stopped nor out of trials. `task_tuners` is `None`
    /// if the time ran out before each layer had been timed. `setup_time` is the time spent before
    /// the search.
    pub fn of(task_tuners: Option<&[TaskTuner]>, setup_time: Duration) -> Option<Self> {
        let setup_time = setup_time.as_secs_f64();
        let Some(task_tuners) = task_tuners else {
            let why = format!(
                "the budget ran out after {setup_time:.1} s, before each layer had been compiled \
                 and timed once"
            );
            return Some(Self { why, needed: Some(10.0 * setup_time) });
        };
        let Some(task_tuner) = starved(task_tuners) else {
            let why = match task_tuners {
                [] => "there is no layer to tune",
                _ => "the search ended early, since it found no schedule that has not been tried",
            };
            let is_exhausted = |task_tuner: &TaskTuner| task_tuner.status == TaskStatus::Exhausted;
            return task_tuners
                .iter()
                .all(is_exhausted)
                .then(|| Self { why: why.into(), needed: None });
        };
        let cause = match task_tuner.is_slow() {
            true => format!("{}: one run takes {:.3} s", task_tuner.layer.name, task_tuner.seconds),
            false => format!("compiling and timing the layers took {setup_time:.2} s"),
        };
        let missed = match task_tuner.status {
            TaskStatus::InRace => "to confirm its fastest trial, which the next `tune` starts with",
            _ => "for a trial",
        };
        let searching: f64 =
            task_tuners.iter().map(|task_tuner| task_tuner.time_for(WORTHWHILE_TRIALS)).sum();
        Some(Self {
            why: format!("{cause}, and the budget left no time {missed}"),
            needed: Some(2.0 * setup_time + searching),
        })
    }
}

/// The heaviest task that lacked time, if that is worth a notice.
fn starved<'a>(task_tuners: &'a [TaskTuner]) -> Option<&'a TaskTuner<'a>> {
    let weight = |task_tuner: &TaskTuner| task_tuner.seconds * task_tuner.layer.count as f64;
    let total: f64 = task_tuners.iter().map(weight).sum();
    let is_starved = |task_tuner: &&TaskTuner| match task_tuner.status {
        TaskStatus::Exhausted | TaskStatus::Untunable => false,
        TaskStatus::InRace => task_tuner.is_slow(),
        TaskStatus::Searching => task_tuner.trials == 0,
    };
    let heaviest =
        task_tuners.iter().filter(is_starved).max_by(|a, b| weight(a).total_cmp(&weight(b)))?;
    // Rounds go where they promise most, so among many layers some always wait.
    let has_no_trial = task_tuners.iter().all(|task_tuner| task_tuner.trials == 0);
    let matters = heaviest.is_slow() && weight(heaviest) >= NEGLIGIBLE * total;
    (has_no_trial || matters).then_some(heaviest)
}

/// One notice for a whole tuning, given the label and the shortfall of each size that shared
/// `budget`.
pub fn notice(sizes: &[(String, Option<Shortfall>)], budget: Option<Duration>) -> Option<String> {
    let short = sizes.iter().filter_map(|(label, shortfall)| {
        let Shortfall { why, needed } = shortfall.as_ref()?;
        Some((label, why, (*needed)?))
    });
    let Some((label, why, needed)) = short.clone().max_by(|(.., a), (.., b)| a.total_cmp(b)) else {
        // Time that a size leaves goes to the later ones, so only the last can end the run early.
        return sizes.last()?.1.as_ref().map(|shortfall| shortfall.why.clone());
    };
    // The shares are equal, so each must do for the size that needs most.
    let least = MIN_INCREASE * budget.unwrap_or_default().as_secs_f64();
    let advice = format!("try `--budget {}`", rounded_up(least.max(needed * sizes.len() as f64)));
    Some(match sizes.len() {
        1 => format!("{why}; {advice}"),
        all => format!(
            "{all} sizes share the budget, and it was too short for {} of them. At {label}, \
             {why}; {advice}",
            short.count()
        ),
    })
}

/// Rounds a time up, and writes it in the form that `--budget` takes.
fn rounded_up(seconds: f64) -> String {
    match seconds {
        ..=50.0 => format!("{}s", (seconds / 10.0).ceil().max(1.0) * 10.0),
        _ => format!("{}m", (seconds / 60.0).ceil()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advice_covers_every_size_and_exceeds_the_budget_that_was_given() {
        let size = |label: &str, needed: Option<f64>| {
            (label.to_owned(), needed.map(|_| Shortfall { why: "no time".into(), needed }))
        };
        let budget = Some(Duration::from_secs(10));
        assert_eq!(notice(&[size("", Some(3.0))], budget).unwrap(), "no time; try `--budget 20s`");
        assert_eq!(
            notice(&[size("n=1", None), size("n=2", Some(12.0)), size("n=4", Some(5.0))], budget)
                .unwrap(),
            "3 sizes share the budget, and it was too short for 2 of them. At n=2, no time; \
             try `--budget 40s`"
        );
        assert_eq!(notice(&[size("n=1", None), size("n=2", None)], budget), None);
    }
}
