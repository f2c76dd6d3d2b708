//! Why a tuning did less than its budget suggests, and what would help.

use std::time::Duration;

use crate::task_tuner::{Ending, TaskTuner};

/// A budget is worth suggesting if it gives each layer this many trials.
const WORTHWHILE_TRIALS: f64 = 8.0;

/// A layer without a trial is not worth a word while it takes less than this share of the time.
const NEGLIGIBLE: f64 = 0.1;

/// A sentence for a run that was neither stopped nor out of trials. It has no `tuners` if the time
/// ran out before each layer had been timed. `preparing` is what it took to get that far.
pub fn explain(tuners: Option<Vec<&TaskTuner>>, preparing: Duration) -> Option<String> {
    let preparing = preparing.as_secs_f64();
    let Some(tuners) = tuners else {
        return Some(format!(
            "the budget ran out after {preparing:.1} s, before each layer had been compiled and \
             timed once; try `--budget {}`",
            rounded_up(10.0 * preparing)
        ));
    };
    let weight = |tuner: &TaskTuner| tuner.seconds * tuner.layer.count as f64;
    let total: f64 = tuners.iter().copied().map(weight).sum();
    let is_starved = |tuner: &&TaskTuner| match tuner.ending {
        Ending::Exhausted | Ending::Unfit => false,
        Ending::InRace => tuner.is_slow(),
        Ending::Open => tuner.trials == 0,
    };
    let starved: Vec<_> = tuners.iter().copied().filter(is_starved).collect();
    let heaviest = starved.iter().copied().max_by(|a, b| weight(a).total_cmp(&weight(b)));
    // Rounds go where they promise most, so among many layers some always wait.
    let has_no_trial = tuners.iter().all(|tuner| tuner.trials == 0);
    match heaviest.filter(|own| has_no_trial || own.is_slow() && weight(own) >= NEGLIGIBLE * total)
    {
        Some(tuner) => {
            let missed = match tuner.ending {
                Ending::InRace => "to confirm its fastest trial, which the next `tune` starts with",
                _ => "for a trial",
            };
            let needed: f64 = tuners.iter().map(|own| own.time_for(WORTHWHILE_TRIALS)).sum();
            Some(format!(
                "{}: one run takes {:.3} s, and the budget left no time {missed}; try `--budget {}`",
                tuner.layer.name,
                tuner.seconds,
                rounded_up(2.0 * preparing + needed)
            ))
        }
        None if tuners.is_empty() => Some("there is no layer to tune".into()),
        None => tuners.iter().all(|own| own.ending == Ending::Exhausted).then(|| {
            "the search ended early, since it found no schedule that has not been tried".into()
        }),
    }
}

/// As `--budget` takes it.
fn rounded_up(seconds: f64) -> String {
    match seconds {
        ..=50.0 => format!("{}s", (seconds / 10.0).ceil().max(1.0) * 10.0),
        _ => format!("{}m", (seconds / 60.0).ceil()),
    }
}
