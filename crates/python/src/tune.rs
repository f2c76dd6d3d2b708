//! Tunes on a separate thread, while the calling thread handles Python's signals.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{panic, thread};

use pyo3::prelude::*;
use tunesmith::{Event, TuneOptions};

use crate::errors::{RefusedError, guarded};
use crate::model::{Model, Settings};
use crate::search::{NameOrFactory, UserError};
use crate::session::SIGNAL_PERIOD;

/// Large enough that the tuner need not switch to a new stack, on which Python could not run a
/// user's searcher.
const STACK_BYTES: usize = 64 << 20;

/// The attributes of `tunesmith._settings.Effort`.
#[derive(FromPyObject)]
pub struct Effort {
    budget: Option<f64>,
    trials: Option<usize>,
    workers: Vec<Vec<OsString>>,
    ranges: BTreeMap<String, (i64, i64)>,
    lists: BTreeMap<String, Vec<i64>>,
    shard: Option<(usize, usize)>,
    search: NameOrFactory,
    cost_model: NameOrFactory,
    transfer: bool,
}

/// The number of trials, and the seconds of one call before and after.
type Outcome = (usize, Option<f64>, Option<f64>);

/// A combination of sizes, with what tuning did for it.
type SizeOutcome = (BTreeMap<String, i64>, Outcome);

/// Returns the outcome of the whole run, and that of each size.
#[pyfunction]
pub fn tune(
    py: Python,
    model: &Model,
    settings: Settings,
    effort: Effort,
    notify: Py<PyAny>,
) -> PyResult<(Outcome, Vec<SizeOutcome>)> {
    let (model, options) = (model.0.clone(), settings.into_options()?);
    if options.database.is_none() {
        return Err(RefusedError::new_err(
            "this user has no data folder for the database; pass db or set TUNESMITH_DB",
        ));
    }
    let mut tuning = TuneOptions::default();
    // A budget too long for a `Duration` means no limit.
    tuning.budget = effort.budget.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    (tuning.trials, tuning.workers, tuning.shard) = (effort.trials, effort.workers, effort.shard);
    tuning.ranges =
        effort.ranges.into_iter().map(|(name, (least, most))| (name, least..=most)).collect();
    tuning.lists = effort.lists;

    let user_error = Arc::<UserError>::default();
    (tuning.search, tuning.transfer) = (effort.search.search(&user_error)?, effort.transfer);
    tuning.cost_model = effort.cost_model.cost_model(&user_error)?;

    let report = py.detach(|| {
        let (stop, (sender, notices)) = (&user_error.stop, mpsc::channel());
        let observe = move |event| {
            if let Event::Notice(notice) = event {
                // Nobody listens after an interruption.
                let _ = sender.send(notice);
            }
        };
        thread::scope(|scope| {
            let work = || guarded(|| tunesmith::tune(model, &options, &tuning, stop, observe));
            let tuner = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work)?;
            let relayed = relay_notices(notices, &notify);
            stop.store(true, Ordering::Relaxed);
            relayed.and(tuner.join().unwrap_or_else(|payload| panic::resume_unwind(payload)))
        })
    });
    let report = user_error.raised.get().map_or(report, |error| Err(error.clone_ref(py)))?;
    let seconds = |time: Option<Duration>| time.map(|time| time.as_secs_f64());
    let sizes = report.sizes.into_iter();
    let sizes =
        sizes.map(|size| (size.dims, (size.trials, seconds(size.before), seconds(size.after))));
    Ok(((report.trials, seconds(report.before), seconds(report.after)), sizes.collect()))
}

/// Passes notices on and runs signal handlers, until tuning ends or one of them raises.
fn relay_notices(notices: Receiver<String>, notify: &Py<PyAny>) -> PyResult<()> {
    loop {
        match notices.recv_timeout(SIGNAL_PERIOD) {
            Ok(notice) => Python::attach(|py| notify.call1(py, (notice,)).map(drop))?,
            Err(RecvTimeoutError::Timeout) => Python::attach(|py| py.check_signals())?,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
    }
}
