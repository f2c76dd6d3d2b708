//! `db`: looking after the tuning database, and moving records in and out of it.

mod probes;
mod shape_patterns;
mod winners;

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};
use tunesmith_compile::{Error, Model, Result, records};
use tunesmith_schedule::Schedule;
use tunesmith_store::{Counts, Database, KeySummary, RecordBody, Tally};

use crate::args::{Db, SharedArgs, no_database};
use crate::output::{format_ms, note_all, print, save_records, table};
use crate::t4;

pub fn execute(command: Db, shared: &SharedArgs) -> Result<()> {
    let options = shared.options();
    let path = options.database.as_deref().ok_or_else(no_database)?;
    let (text, json) = match command {
        Db::List => list(&Database::open(path)?)?,
        Db::Check => check(&Database::open(path)?)?,
        Db::Export { file, model, t4 } => {
            if file
                .canonicalize()
                .is_ok_and(|file| path.canonicalize().is_ok_and(|path| path == file))
            {
                return Err(Error::refused("that is the database itself").within(file.display()));
            }
            let database = Database::open(path)?;
            let count = match model {
                Some(model) => {
                    let chosen = winners::of_model(&database, &file, &Model::open(model)?, shared)?;
                    export_all(&chosen, &file)?
                }
                None if t4 => t4::export(&database, &file)?,
                None => export_all(&database, &file)?,
            };
            (format!("wrote {count} records to {}", file.display()), json!({ "records": count }))
        }
        Db::Import { file } => {
            let (tally, faults) = records::import(&Database::open_for_writing(path)?, &file)?;
            note_all(&faults);
            describe_import(&tally)
        }
        Db::Merge { others } => {
            // All are opened first, so that a wrong name changes nothing.
            let others =
                others.iter().map(|other| open_existing(other)).collect::<Result<Vec<_>>>()?;
            let (database, mut total) = (Database::open_for_writing(path)?, Tally::default());
            for other in others {
                let Tally { added, known, .. } = database.merge(&other, |_| true)?;
                (total.added, total.known) = (total.added + added, total.known + known);
            }
            describe_import(&total)
        }
        Db::Prune { keep, dry_run } => {
            open_existing(path)?;
            let counts = Database::open_for_writing(path)?.prune(keep, dry_run)?;
            let (text, json) = describe_counts(counts);
            (format!("{} {text}", if dry_run { "would delete" } else { "deleted" }), json)
        }
    };
    if shared.json { print(json) } else { print(text) }
}

fn open_existing(path: &Path) -> Result<Database> {
    path.metadata().map_err(|error| Error::refused(error).within(path.display()))?;
    let database = Database::open(path)?;
    database.verify()?;
    Ok(database)
}

fn describe_import(Tally { added, known, faults }: &Tally) -> (String, Value) {
    let lines: Vec<_> = faults.iter().map(|(line, _)| *line).collect();
    (
        format!(
            "added {added} records; {known} were there already, and {} were skipped",
            lines.len()
        ),
        json!({ "added": added, "known": known, "skipped_lines": lines }),
    )
}

fn describe_counts(counts: Counts) -> (String, Value) {
    let (Counts { trials, winners, layouts }, records) = (counts, counts.records());
    (
        format!(
            "{records} records ({trials} trials, {winners} winners, {layouts} choices of layouts)"
        ),
        json!({ "records": records, "trials": trials, "winners": winners, "layouts": layouts }),
    )
}

fn list(database: &Database) -> Result<(String, Value)> {
    let (mut rows, mut entries) = (Vec::new(), Vec::new());
    for KeySummary { key, expression, trials, seconds } in database.summaries()? {
        let header = expression.lines().next().unwrap_or_default().trim_start_matches("def f(");
        let arguments = header.split(") ->").next().unwrap_or_default();
        let best = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        rows.push([
            key.task.chars().take(8).collect(),
            String::from_iter(arguments.chars().filter(|c| !c.is_control()).take(72)),
            key.device.replace(char::is_control, " "),
            key.isa.replace(char::is_control, " "),
            key.threads.to_string(),
            trials.to_string(),
            best.map_or(String::new(), format_ms),
        ]);
        entries.push(json!({
            "task": key.task,
            "expression": expression,
            "device": key.device,
            "target": key.isa,
            "threads": key.threads,
            "trials": trials,
            "best_ms": seconds.map(|seconds| seconds * 1e3),
        }));
    }
    let header = ["task", "arguments", "device", "target", "threads", "trials", "best ms"];
    Ok((table(header, 4, rows), entries.into()))
}

fn check(database: &Database) -> Result<(String, Value)> {
    database.verify()?;
    let (mut counts, mut unreadable) = (Counts::default(), 0);
    database.for_each_record(|record| {
        let (table, schedule) = match &record.body {
            RecordBody::Trial { schedule, .. } => (&mut counts.trials, &**schedule),
            RecordBody::Winner { schedule, .. } => (&mut counts.winners, &**schedule),
            RecordBody::Layouts { .. } => (&mut counts.layouts, ""),
        };
        *table += 1;
        unreadable += usize::from(schedule.parse::<Schedule>().is_err());
        Ok::<_, Error>(())
    })?;
    let (mut text, mut json) = describe_counts(counts);
    json["unreadable"] = unreadable.into();
    if unreadable > 0 {
        text += &format!(
            "; {unreadable} have a schedule that this release cannot read, and are skipped"
        );
    }
    let state =
        if database.path().exists() { "is sound, with" } else { "is not made yet, so it has" };
    Ok((format!("{} {state} {text}", database.path().display()), json))
}

fn export_all(database: &Database, file: &Path) -> Result<usize> {
    let mut count = 0;
    save_records(database, file, ["", ""], |record| {
        count += 1;
        Some(record.to_line())
    })?;
    Ok(count)
}
