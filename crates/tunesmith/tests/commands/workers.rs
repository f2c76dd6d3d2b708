//! Several workers, workers on other devices, and shards.

use serde_json::json;

use crate::tuning::{TUNE, failures};
use crate::{PROGRAM, Sandbox, assert_says};

/// Makes the worker seem to be on another processor.
const OTHER_PROCESSOR: &str = r#"'{"tunesmith"'*) line=$(printf '%s' "$line" | sed 's/"model":"[^"]*"/"model":"Abacus-1-1"/') ;;"#;

fn real_worker() -> String {
    format!(r#"--worker "'{PROGRAM}' worker""#)
}

#[test]
fn a_worker_that_goes_for_good_loses_no_trial() {
    let sandbox = Sandbox::new();
    // At its third candidate the worker dies and deletes its own script, so it cannot restart.
    sandbox.write_worker_proxy(
        r#"'{"time"'*) mkdir first || mkdir second || { rm worker; break; } ;;"#,
        "",
    );
    let (report, notes) =
        sandbox.exits(0, &format!("{TUNE} --trials 60 --worker ./worker {} --json", real_worker()));
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    assert_eq!((&report["trials"], &report["failures"]), (&json!(60), &failures(0, 0, 0, 0)));
    assert_says(&notes, &["cannot use the worker `./worker`"]);
    assert_eq!(sandbox.count("SELECT count(DISTINCT schedule) FROM trials WHERE seconds > 0"), 60);
}

#[test]
fn the_only_worker_is_waited_for_while_its_machine_reboots() {
    let sandbox = Sandbox::new();
    sandbox.write_worker_proxy(r#"'{"time"'*) mkdir died && mkdir rebooting && break ;;"#, "");
    sandbox.write(
        "board",
        "rmdir rebooting 2>/dev/null && { echo no route to board >&2; exit 255; }; exec ./worker",
    );
    let (table, notes) = sandbox.exits(0, &format!("{TUNE} --trials 6 --worker 'sh board'"));
    assert_says(&notes, &["`sh board`", "no route to board"]);
    assert_says(&table, &["6 trials"]);
}

#[test]
fn records_are_filed_under_the_workers_device_and_unlike_workers_are_left_out() {
    let sandbox = Sandbox::new();
    sandbox.write_worker_proxy("", OTHER_PROCESSOR);
    let (report, notes) = sandbox
        .exits(0, &format!("{TUNE} --trials 100 --worker ./worker {} --json", real_worker()));
    assert_says(&notes, &["would not compare with those of Abacus-1-1"]);
    assert_says(&report, &[r#""whole_model":false"#]);
    assert_eq!(sandbox.count("SELECT count(*) FROM trials WHERE device LIKE 'Abacus-1-1-%'"), 100);
}

#[test]
fn a_command_that_is_no_worker_is_named_with_its_own_words() {
    let sandbox = Sandbox::new();
    for (command, words) in [
        ("./missing", "./missing"),
        ("echo Welcome", "greets with `Welcome`"),
        (r#"sh -c "echo Permission denied >&2""#, "): Permission denied"),
    ] {
        assert_says(&sandbox.exits(1, &format!("{TUNE} --worker '{command}'")).1, &[words]);
    }
}

#[test]
fn shards_cover_each_layer_once_and_merge() {
    let sandbox = Sandbox::new();
    let mut names = Vec::new();
    for part in 1..=2 {
        let report = sandbox
            .json(&format!("tune zoo:dqn --threads 1 --trials 12 --shard {part}/2 --db {part}.db"));
        names.extend(
            report["layers"].as_array().unwrap().iter().map(|layer| layer["name"].to_string()),
        );
    }
    let whole = sandbox.json("tune zoo:dqn --threads 1 --trials 0 --db whole.db");
    let mut expected: Vec<_> =
        whole["layers"].as_array().unwrap().iter().map(|layer| layer["name"].to_string()).collect();
    expected.sort();
    names.sort();
    assert_eq!(names, expected);
    sandbox.exits(0, "db merge 1.db 2.db");
    assert_eq!(sandbox.json("db check")["trials"], 24);
    assert_says(&sandbox.exits(2, "tune zoo:dqn --shard 3/2").1, &["I/N"]);
}
