//! Exports trials in T4, the format of Kernel Tuner's results.

use std::path::Path;

use serde_json::{Value, json};
use tunesmith_compile::Result;
use tunesmith_store::{Database, Record, RecordBody};

use crate::output::save_records;

/// Returns the number of results written.
pub fn export(database: &Database, file: &Path) -> Result<usize> {
    let mut count = 0;
    save_records(
        database,
        file,
        [r#"{"schema_version":"1.0.0","results":["#, "\n]}\n"],
        |record| {
            let result = result_of(record)?;
            count += 1;
            Some(format!("{}\n{result}", if count > 1 { "," } else { "" }))
        },
    )?;
    Ok(count)
}

fn result_of(Record { task, device, isa, threads, body, .. }: Record) -> Option<Value> {
    let RecordBody::Trial { schedule, seconds, failure, .. } = body else { return None };
    let invalidity = match failure.as_deref() {
        None => "correct",
        Some(same @ ("compile" | "timeout")) => same,
        Some("wrong_result") => "correctness",
        Some(_) => "runtime",
    };
    let times = Vec::from_iter(seconds.map(|seconds| seconds * 1e3));
    let measurements = times.iter().map(|ms| json!({ "name": "time", "value": ms, "unit": "ms" }));
    Some(json!({
        "configuration": { "task": task, "device": device, "target": isa, "threads": threads, "schedule": schedule },
        "times": { "runtimes": times },
        "invalidity": invalidity,
        "correctness": u8::from(invalidity != "correctness"),
        "measurements": measurements.collect::<Value>(),
        "objectives": ["time"],
    }))
}
