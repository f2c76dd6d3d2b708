//! Picks one model's winners out of the database, for `db export --model`.

use std::collections::HashSet;
use std::path::Path;

use tunesmith_compile::{Error, Model, Options, Purpose, Result, targets};
use tunesmith_engine::{LoopLimit, whole_model};
use tunesmith_store::{Database, Record, RecordBody};
use tunesmith_tuner::open::record_keys;

use super::probes;
use super::shape_patterns::ShapePatterns;
use crate::args::SharedArgs;
use crate::open_sizes::is_open;
use crate::output::{note_all, print_stderr};

/// A database in memory with the model's current winners and layouts, for every device and thread
/// count. `name` is its name in messages.
pub fn of_model(
    database: &Database,
    name: &Path,
    model: &Model,
    shared: &SharedArgs,
) -> Result<Database> {
    let sizes = Vec::from_iter(shared.points()?.into_iter().map(|point| {
        let mut options = shared.options();
        options.dims.extend(point);
        options
    }));
    let chosen = Database::in_memory(name)?;
    let why_none = match is_open(model, &sizes[0])? {
        true => copy_for_any_size(database, &chosen, model, &shared.options())?,
        false => {
            let open_keys = record_keys(model, &shared.options(), shared.points()?)?;
            copy_for_sizes(database, &chosen, model, &sizes, open_keys)?
        }
    };
    chosen.prune(0, false)?;
    if !chosen.has_winners()? {
        return Err(Error::refused(format!("nothing is tuned for {} {why_none}", model.name())));
    }
    Ok(chosen)
}

/// Copies the records of the model's very tasks, and those under the keys of its open form.
/// Returns what to say if there are none.
fn copy_for_sizes(
    database: &Database,
    chosen: &Database,
    model: &Model,
    sizes: &[Options],
    open_keys: Vec<String>,
) -> Result<String> {
    let (mut wanted, mut why) = (HashSet::<_>::from_iter(open_keys), None);
    for options in sizes {
        let (host, limit) = (targets::host(options, Purpose::Read)?, LoopLimit::for_tracing());
        let fused = whole_model::fuse(model.clone(), options, &host, Purpose::Read, limit)?;
        wanted.insert(fused.key().task);
        let compiled = fused.compile(options)?;
        note_all(&compiled.skipped);
        wanted.extend(compiled.layers.into_iter().map(|layer| layer.key.task));
        why = why.or(compiled.why_untuned);
    }
    chosen.merge(database, |record| {
        wanted.contains(&record.task) && !matches!(record.body, RecordBody::Trial { .. })
    })?;
    let why = why.map_or(String::new(), |why| format!(": {why}"));
    Ok(format!("with these shapes and this target{why}"))
}

/// Copies every winner but those that are plainly another model's. Returns what to say if there are
/// none.
fn copy_for_any_size(
    database: &Database,
    chosen: &Database,
    model: &Model,
    options: &Options,
) -> Result<String> {
    let patterns = probes::fuse_at_several_sizes(model, options)?.map(ShapePatterns::new);
    if patterns.is_none() && database.has_winners()? {
        print_stderr(format_args!(
            "note: the layers of {} cannot be found without its sizes, so every model's winners \
             are exported; give them with `--dim` or `--shape` for only its own",
            model.name()
        ));
    }
    chosen.merge(database, |record| {
        matches!(record.body, RecordBody::Winner { .. })
            && patterns.as_ref().is_none_or(|patterns| patterns.may_have(&record.expression))
    })?;

    // A choice of layouts is filed under a hash of the graph at one size, which does not show whose
    // it is. The winners are of no use without theirs, so all those of their devices go along.
    // The thresholds of open tasks are records of the same kind.
    let keys = chosen.summaries()?.into_iter().map(|summary| summary.key);
    let devices: HashSet<_> = keys.map(|key| (key.device, key.isa)).collect();
    chosen.merge(database, |Record { body, device, isa, .. }| {
        matches!(body, RecordBody::Layouts { .. })
            && devices.contains(&(device.clone(), isa.clone()))
    })?;
    Ok("at any size".into())
}
