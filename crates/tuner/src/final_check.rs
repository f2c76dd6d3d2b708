//! The last step of tuning: compares whole calls of the untuned and the tuned model, and goes back
//! to the default schedules if tuning made the model slower or changed its outputs.

use std::time::Duration;

use tunesmith_compile::{Compiled, Options, Result};
use tunesmith_schedule::Schedule;
use tunesmith_store::Database;

use crate::TuneReport;
use crate::compare::{self, Latencies, Regression};
use crate::deadline::{Deadline, until_deadline};
use crate::task_tuner::{Rollback, TaskTuner};

pub struct FinalCheck {
    /// The default schedules and then the tuned ones, each with the position of its layer.
    schedules: [Vec<(usize, Schedule)>; 2],
    /// One for each layer whose schedule is no longer the default.
    rollbacks: Vec<Rollback>,
    /// How long to measure for, or `None` if there is no time for the comparison.
    measuring: Option<Duration>,
}

impl FinalCheck {
    pub fn new(task_tuners: Vec<TaskTuner>, measuring: Option<Duration>) -> Self {
        let rollbacks = task_tuners.iter().filter_map(TaskTuner::rollback).collect();
        let (defaults, tuned) = task_tuners
            .into_iter()
            .map(|task_tuner| {
                (
                    (task_tuner.position, task_tuner.default),
                    (task_tuner.position, task_tuner.incumbent),
                )
            })
            .unzip();
        Self { schedules: [defaults, tuned], rollbacks, measuring }
    }

    /// Replaces the report's times by those of whole calls. Returns any notice for the user.
    pub fn run(
        self,
        compiled: Compiled,
        options: &Options,
        deadline: Deadline,
        database: Option<&Database>,
        report: &mut TuneReport,
    ) -> Result<Option<String>> {
        let Self { schedules, rollbacks, measuring } = self;
        let compared = match measuring {
            Some(measuring) => until_deadline(compare::compare(
                compiled, &schedules, options, measuring, deadline,
            ))?,
            None => None,
        };
        let Some((latencies, regression)) = compared else {
            let notice = "there was no time to check the whole model on the given inputs";
            return Ok((!options.inputs.is_empty() && !rollbacks.is_empty()).then(|| notice.into()));
        };
        if let Some(Latencies { whole: [before, after], layers }) = latencies {
            (report.before, report.after, report.whole_model) = (Some(before), Some(after), true);
            let pairs = schedules[0].iter().zip(&schedules[1]);
            for (layer, ((position, default), (_, tuned))) in report.layers.iter_mut().zip(pairs) {
                [layer.before, layer.after] = layers[*position];
                // Two times for one schedule would differ only by noise.
                if tuned == default {
                    layer.before = layer.after;
                }
            }
        }

        // Hand-written schedules may be slow if their author wants them so.
        let regression = regression
            .filter(|why| options.schedules.is_none() || !matches!(why, Regression::Slower(_)));
        if regression.is_some() {
            if let Some(database) = database {
                for Rollback { key, text, winner, exact_only } in &rollbacks {
                    database.add_winner(key, text, winner, *exact_only)?;
                }
            }
            report.after = report.before;
            report.layers.iter_mut().for_each(|layer| layer.after = layer.before);
        }
        Ok(regression.map(|why| format!("the tuned schedules are not kept: {why}")))
    }
}
