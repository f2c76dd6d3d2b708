//! An open task's tuned programs, each with the sizes at which it was measured to be the fastest.

use serde::{Deserialize, Serialize};
use tunesmith_ir::{Shape, Task};
use tunesmith_store::Key;

use super::bounds::{Bounds, extents};
use super::{Values, fit, with_typical};
use crate::Result;
use crate::records::Records;

/// What tuning has measured of an open task. It is stored as JSON, under the key of the task at its
/// typical sizes. Where none of its programs runs, the task's untuned ones do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Thresholds {
    pub threads: usize,
    /// The sizes at which the programs were compared with the untuned ones.
    pub measured: Vec<Bounds>,
    pub programs: Vec<TunedProgram>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TunedProgram {
    /// The schedule, which is for the task with these `extents`.
    pub schedule: String,
    extents: Vec<i64>,
    /// The values that the symbols had there, in the model that was tuned.
    symbols: Values,
    pub runs: Vec<Bounds>,
}

impl TunedProgram {
    /// A schedule for the typical sizes of an open task.
    pub fn new(task: &Task, schedule: String, runs: Vec<Bounds>) -> Self {
        let symbols = task.func.symbols().into_iter().map(|symbol| (symbol.number, symbol.typical));
        Self { schedule, extents: extents(task).typical(), symbols: symbols.collect(), runs }
    }

    /// The task with the typical sizes that the schedule is for, if it can have them.
    pub(super) fn instance_of(&self, task: &Task) -> Option<Task> {
        let mut symbols = task.func.symbols().into_iter();
        let has_same_symbols = symbols.all(|symbol| {
            self.symbols
                .get(&symbol.number)
                .is_some_and(|n| (symbol.least..=symbol.most).contains(n))
        });
        let same = has_same_symbols.then(|| with_typical(task, &self.symbols));
        same.filter(|task| extents(task).typical() == self.extents)
            .or_else(|| fit::to(task, &self.extents))
    }
}

impl Thresholds {
    /// The thresholds under a key. Those for another number of threads say nothing about this one.
    pub fn stored(records: &Records, key: &Key) -> Result<Option<Self>> {
        let stored = records.layouts(key)?.and_then(|text| serde_json::from_str(&text).ok());
        Ok(stored.filter(|stored: &Self| stored.threads == key.threads))
    }

    pub fn to_text(&self) -> String {
        serde_json::to_string(self).expect("it has only numbers and text")
    }

    /// Leaves the task's calls within `cut` to its untuned programs.
    fn exclude(&mut self, task: &Task, cut: &Bounds) {
        self.programs.iter_mut().for_each(|program| subtract(&mut program.runs, cut, task));
        self.programs.retain(|program| !program.runs.is_empty());
    }

    /// Adds what earlier thresholds say about the sizes that these have not measured.
    pub fn keep_rest_of(&mut self, task: &Task, mut earlier: Self) {
        for cut in &self.measured {
            earlier.exclude(task, cut);
            subtract(&mut earlier.measured, cut, task);
        }
        self.measured.extend(earlier.measured);
        self.programs.extend(earlier.programs);
    }
}

fn subtract(all: &mut Vec<Bounds>, cut: &Bounds, task: &Task) {
    let (extents, parts) = (extents(task), all.drain(..).flat_map(|bounds| bounds.without(cut)));
    *all = parts.filter_map(|part| part.tightened(&extents)).collect();
}
