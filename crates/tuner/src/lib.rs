//! Spends a budget on finding faster schedules. `rounds.rs` has the steps of a run in order.
//!
//! Internal to Tunesmith: only what the `tunesmith` crate exports is stable.

mod api;
mod compare;
mod context;
mod deadline;
mod explorer;
mod failure;
mod final_check;
mod layouts;
mod method;
pub mod noise;
pub mod open;
mod precision;
pub mod protocol;
mod rounds;
pub mod search;
mod shard;
mod shortfall;
pub mod sizes;
mod task_tuner;
mod worker;
mod worker_pool;

use std::sync::atomic::{AtomicBool, Ordering};

use tunesmith_compile::{Decoder, Model, Options, Precision, Result, stack};

pub use self::api::{
    CostModel, Event, LayerReport, Progress, Search, SizeReport, TuneOptions, TuneReport,
};
pub use self::explorer::{Candidate, Explorer};
pub use self::failure::FailureCause;
pub use self::method::STARTING_POINTS;
pub use self::worker::{Worker, serve};

/// Searches for faster schedules for a model's layers, and stores each winner in the
/// [database](Options::database) as soon as it has been checked. It resumes from what is there.
///
/// `observe` is called with each [`Event`]. Setting `stop` ends tuning promptly, with a report of
/// what was found.
pub fn tune(
    model: Model,
    options: &Options,
    tuning: &TuneOptions,
    stop: &AtomicBool,
    mut observe: impl FnMut(Event),
) -> Result<TuneReport> {
    let options = &mut options.clone();
    options.require_database = true;
    let rounded = (options.precision != Precision::F32).then(|| model.clone());
    let report = stack::deep(|| {
        let has_sizes = !tuning.ranges.is_empty() || !tuning.lists.is_empty();
        if !has_sizes && let Some(decoder) = Decoder::of(&model, options) {
            let calls = sizes::prompt_and_step(&decoder)?;
            return sizes::tune_each_size(&model, calls, tuning, stop, &mut observe);
        }
        if let Some(report) = open::tune(&model, options, tuning, stop, &mut observe)? {
            return Ok(report);
        }
        if has_sizes {
            let calls = sizes::with_options(options, tuning)?;
            return sizes::tune_each_size(&model, calls, tuning, stop, &mut observe);
        }
        let (report, shortfall) =
            rounds::tune_one_size(model, options, tuning, stop, &mut observe)?;
        if let Some(notice) = shortfall::notice(&[(String::new(), shortfall)], tuning.budget) {
            observe(Event::Notice(notice));
        }
        Ok(report)
    })?;
    if let Some(model) = rounded.filter(|_| !stop.load(Ordering::Relaxed)) {
        let unmeasured = |error| format!("the error of rounding was not measured: {error}");
        observe(Event::Notice(precision::notice(model, options).unwrap_or_else(unmeasured)));
    }
    Ok(report)
}
