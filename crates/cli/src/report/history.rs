//! Reads each layer's tuning history from the records. Its clock counts seconds of tuning, and
//! leaves out the pauses between runs.

use std::collections::{BTreeMap, HashMap};

use tunesmith_compile::{Compiled, Records, Result};
use tunesmith_schedule::estimate;
use tunesmith_store::{Key, RecordBody};

/// Records further apart than this many seconds are from different runs.
const LONGEST_PAUSE: i64 = 10;
/// About the most trials that the whole page plots.
const MAX_TRIALS: usize = 3000;

#[derive(Clone, Default)]
pub struct TuningHistory {
    pub trials: usize,
    /// An evenly spaced sample of the trials that succeeded.
    pub sample: Vec<TimedTrial>,
    /// When each winner was found, and its seconds.
    pub winners: Vec<[f64; 2]>,
}

#[derive(Clone)]
pub struct TimedTrial {
    pub clock: f64,
    pub seconds: f64,
    /// The cycles that the cost model predicted before any trial.
    pub cycles: Option<f64>,
}

/// Returns each layer's history, and the total seconds of tuning.
pub fn read(compiled: &Compiled, records: &Records) -> Result<(Vec<TuningHistory>, f64)> {
    // Layers that differ only in their numerics have one key.
    let mut bodies: HashMap<Key, Vec<_>> =
        compiled.layers.iter().map(|layer| (layer.key.clone(), Vec::new())).collect();
    let mut clock = BTreeMap::new();
    records.for_each(|record| {
        let key = Key {
            task: record.task,
            device: record.device,
            isa: record.isa,
            threads: record.threads as usize,
        };
        if let Some(task_bodies) = bodies.get_mut(&key) {
            clock.insert(record.time, 0.0);
            task_bodies.push((record.time, record.body));
        }
    })?;
    let (mut total, mut previous) = (0.0, i64::MIN);
    for (&time, reading) in &mut clock {
        total += Some(time.saturating_sub(previous))
            .filter(|&gap| gap <= LONGEST_PAUSE)
            .unwrap_or(1) as f64;
        (*reading, previous) = (total, time);
    }

    let stride = bodies.values().map(Vec::len).sum::<usize>().div_ceil(MAX_TRIALS).max(1);
    let histories = compiled.layers.iter().map(|layer| {
        let mut bodies = bodies[&layer.key].clone();
        bodies.sort_by_key(|&(time, _)| time);
        let mut history = TuningHistory::default();
        let exact_only = layer.task.func.numerics.keeps_terms();
        for (time, body) in bodies {
            match body {
                RecordBody::Trial { schedule, seconds, .. } => {
                    if let Some(seconds) = seconds.filter(|_| history.trials % stride == 0) {
                        let cycles = schedule.parse().ok().and_then(|schedule| {
                            estimate(&layer.task, &schedule, &compiled.target)
                        });
                        history.sample.push(TimedTrial { clock: clock[&time], seconds, cycles });
                    }
                    history.trials += 1;
                }
                RecordBody::Winner { seconds, exact: is_exact, overall, .. }
                    if (exact_only && is_exact) || (!exact_only && overall) =>
                {
                    history.winners.push([clock[&time], seconds]);
                }
                _ => {}
            }
        }
        history
    });
    Ok((histories.collect(), total))
}
