//! `db`, and how tuning copes with a shared database, a full disk and being killed.

use std::fs;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::tuning::{ALWAYS_FASTER, TUNE};
use crate::{PROGRAM, Sandbox, assert_says};

impl Sandbox {
    /// A sandbox whose database has twelve trials and several winners.
    fn tuned() -> Self {
        let sandbox = Self::new();
        sandbox.write_worker_proxy("", ALWAYS_FASTER);
        sandbox.json(&format!("{TUNE} --trials 12 --worker ./worker"));
        sandbox
    }

    fn records(&self, database: &str) -> u64 {
        self.json(&format!("db check --db {database}"))["records"].as_u64().unwrap()
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }
}

#[test]
fn an_export_restores_every_record_and_a_second_import_adds_nothing() {
    let sandbox = Sandbox::tuned();
    let records = sandbox.records("test.db");
    assert_eq!(sandbox.json("db export all.jsonl")["records"], records);
    assert_eq!(sandbox.read("all.jsonl").lines().count() as u64, records);
    for added in [records, 0] {
        let tally = json!({ "added": added, "known": records - added, "skipped_lines": [] });
        assert_eq!(sandbox.json("db import all.jsonl --db new.db"), tally);
    }
    sandbox.exits(0, "db export again.jsonl --db new.db");
    assert_eq!(sandbox.read("again.jsonl"), sandbox.read("all.jsonl"));
    assert_eq!(sandbox.json("db list"), sandbox.json("db list --db new.db"));
    assert_says(&sandbox.exits(0, "db list").0, &["f32[5, 24]", "12"]);
    assert_says(&sandbox.exits(2, "db export test.db").1, &["the database itself"]);
}

#[test]
fn bad_lines_are_reported_by_number_and_the_rest_is_read() {
    let sandbox = Sandbox::tuned();
    sandbox.exits(0, "db export all.jsonl");
    let mut lines: Vec<_> = sandbox.read("all.jsonl").lines().map(str::to_owned).collect();
    lines[1].truncate(40);
    lines[3] = lines[3].replace(r#""threads":1"#, r#""threads":0"#);
    sandbox.write("torn.jsonl", &format!("\u{feff}{}\r\n\r\n", lines.join("\r\n")));
    let (_, notes) = sandbox.exits(0, "db import torn.jsonl --db new.db");
    assert_says(&notes, &["torn.jsonl: line 2", "cut short", "line 4", "impossible"]);
    assert_eq!(sandbox.records("new.db"), lines.len() as u64 - 2);

    sandbox.write("newer.jsonl", &format!("{}\n{{\"format\": 99}}", lines[0]));
    sandbox.write("empty.jsonl", "");
    sandbox.write("blank.jsonl", "\u{feff}\r\n \n");
    for (file, words) in [
        ("newer.jsonl", "format 99"),
        ("dense.te", "none of its lines"),
        ("gone", "gone"),
        ("empty.jsonl", "holds no record"),
        ("blank.jsonl", "holds no record"),
    ] {
        assert_says(&sandbox.exits(2, &format!("db import {file} --db other.db")).1, &[words]);
    }
    assert_eq!(sandbox.records("other.db"), 0);
}

#[test]
fn one_models_winners_serve_without_a_database() {
    let sandbox = Sandbox::tuned();
    sandbox.json("tune dense.te --dim N=50 --threads 1 --trials 2");
    assert_eq!(sandbox.json("db export mine.jsonl --model dense.te --dim N=5")["records"], 1);
    assert_says(
        &sandbox.exits(2, "db export no.jsonl --model dense.te --dim N=999").1,
        &["nothing is tuned"],
    );
    let show = "show dense.te --dim N=5 --threads 1 --stage schedule";
    assert_eq!(
        sandbox.exits(0, &format!("{show} --db none.db --records mine.jsonl")),
        sandbox.exits(0, show)
    );
    assert_eq!(sandbox.run_dense("--threads 1 --db none.db --records mine.jsonl"), "");
    assert!(!sandbox.path("none.db").exists());

    // A record is data: this one would leave rows unwritten if it were obeyed.
    let mut record: Value = serde_json::from_str(&sandbox.read("mine.jsonl")).unwrap();
    record["schedule"] = "Y0: parallel r".into();
    sandbox.write("bad.jsonl", &record.to_string());
    assert_says(
        &sandbox.run_dense("--threads 1 --db none.db --records bad.jsonl"),
        &["is skipped"],
    );
}

#[test]
fn merging_keeps_the_later_winner_whatever_the_order() {
    let sandbox = Sandbox::tuned();
    sandbox.exits(0, "db export mine.jsonl --model dense.te --dim N=5");
    let (schedule, records) = (sandbox.schedule(), sandbox.records("test.db"));
    let mut record: Value = serde_json::from_str(&sandbox.read("mine.jsonl")).unwrap();
    (record["schedule"], record["time"]) = ("".into(), 1.into());
    sandbox.write("old.jsonl", &record.to_string());
    sandbox.exits(0, "db import old.jsonl --db old.db");
    assert_says(&sandbox.exits(2, "db merge old.db gone.db").1, &["gone.db"]);
    assert_eq!(sandbox.json("db merge old.db test.db old.db")["added"], 1);
    assert_eq!((sandbox.schedule(), sandbox.records("test.db")), (schedule, records + 1));
}

#[test]
fn pruning_keeps_the_winner_and_the_fastest_trials() {
    let sandbox = Sandbox::tuned();
    let (schedule, records) = (sandbox.schedule(), sandbox.records("test.db"));
    let dry_run = sandbox.json("db prune --keep 3 --dry-run");
    assert_eq!((&dry_run["trials"], sandbox.records("test.db")), (&json!(9), records));
    assert_eq!(sandbox.json("db prune --keep 3"), dry_run);
    assert_eq!((sandbox.schedule(), sandbox.records("test.db")), (schedule, 4));
}

#[test]
fn trials_export_as_t4() {
    let sandbox = Sandbox::tuned();
    sandbox.exits(0, "db export results.json --t4");
    let file: Value = serde_json::from_str(&sandbox.read("results.json")).unwrap();
    let results = file["results"].as_array().unwrap();
    assert_eq!((results.len(), &results[0]["invalidity"]), (12, &json!("correct")));
    assert_eq!(results[0]["measurements"][0]["value"], results[0]["times"]["runtimes"][0]);
}

#[test]
fn a_damaged_file_is_named_and_left_alone() {
    let sandbox = Sandbox::tuned();
    let mut bytes = fs::read(sandbox.path("test.db")).unwrap();
    bytes[4096..3 * 4096].fill(0xa5);
    fs::write(sandbox.path("test.db"), &bytes).unwrap();
    for line in
        ["db check", "db prune", "db export out.jsonl", "db merge test.db --db new.db", TUNE]
    {
        assert_says(&sandbox.exits(2, line).1, &["test.db", "damaged"]);
    }
    assert!(fs::read(sandbox.path("test.db")).unwrap() == bytes);
}

#[test]
fn tuners_side_by_side_lose_nothing_though_one_is_killed() {
    let sandbox = Sandbox::new();
    let mut victim = sandbox
        .command("tune dense.te --dim N=96 --threads 1 --budget 10m")
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let victims =
        "SELECT count(*) FROM trials JOIN tasks ON key = task WHERE instr(expression, '96')";
    while sandbox.count(victims) == 0 {
        assert_eq!(victim.try_wait().unwrap(), None);
        thread::sleep(Duration::from_millis(20));
    }
    thread::scope(|scope| {
        for seed in 0..3 {
            let sandbox = &sandbox;
            scope.spawn(move || sandbox.json(&format!("{TUNE} --trials 20 --seed {seed}")));
        }
        victim.kill().and_then(|()| victim.wait()).unwrap();
    });
    let trials = sandbox.json("db check")["trials"].as_i64().unwrap();
    assert!(sandbox.count(victims) > 0);
    assert_eq!(trials - sandbox.count(victims), 60);
}

#[test]
fn a_full_disk_ends_tuning_and_keeps_what_was_saved() {
    let sandbox = Sandbox::tuned();
    let (schedule, records) = (sandbox.schedule(), sandbox.records("test.db"));
    // A limit on the size of files fails a write as a full disk does, and needs no privileges.
    let blocks = fs::metadata(sandbox.path("test.db")).unwrap().len() / 512 + 32;
    let script = format!(
        "trap '' XFSZ; ulimit -f {blocks}; exec '{PROGRAM}' tune dense.te --dim N=96 --threads 1 --trials 5000 --db test.db"
    );
    let output =
        Command::new("sh").args(["-c", &script]).current_dir(sandbox.path("")).output().unwrap();
    assert_says(&String::from_utf8_lossy(&output.stderr), &["test.db", "the disk is full"]);
    assert_eq!(output.status.code(), Some(1));
    assert!(sandbox.records("test.db") >= records);
    assert_eq!(sandbox.schedule(), schedule);
}

/// Each fixture is a short tuning of `zoo:dqn` under `--target avx2`, as its release wrote it.
#[test]
fn every_format_opens_whole_and_its_keys_still_name_the_same_tasks() {
    let fixtures = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures")).unwrap();
    let fixtures: Vec<_> = fixtures.map(|entry| entry.unwrap().path()).collect();
    assert!(!fixtures.is_empty());
    for fixture in fixtures {
        let sandbox = Sandbox::new();
        fs::copy(&fixture, sandbox.path("test.db")).unwrap();
        let rows = ["trials", "winners", "layouts"]
            .map(|table| sandbox.count(&format!("SELECT count(*) FROM {table}")));
        let check = sandbox.json("db check");
        assert_eq!(
            (&check["records"], &check["unreadable"]),
            (&json!(rows.iter().sum::<i64>()), &json!(0))
        );
        let used = sandbox.json("db export used.jsonl --model zoo:dqn --target avx2");
        assert_eq!(used["records"], rows[1] + rows[2], "{}", fixture.display());
    }
}
