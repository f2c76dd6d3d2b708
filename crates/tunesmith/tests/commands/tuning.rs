//! `tune`, with an honest worker and with ones that die, hang and lie.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use rusqlite::{Connection, OpenFlags};
use serde_json::{Value, json};

use crate::schedules::PLAIN;
use crate::{PROGRAM, Sandbox, assert_says};

pub const TUNE: &str = "tune dense.te --dim N=5 --threads 1";

/// Makes every candidate seem twice as fast as the incumbent.
pub const ALWAYS_FASTER: &str = r#"
    '{"timed"'*) line='{"timed":{"ratio":0.5,"compile_seconds":0.001}}' ;;
    '{"raced"'*) line='{"raced":{"ratios":[0.5,0.5,0.5]}}' ;;"#;

/// Makes every candidate lose its race.
const ALWAYS_LOSES: &str = r#"'{"raced"'*) line='{"raced":{"ratios":[2,2,2]}}' ;;"#;

impl Sandbox {
    /// A number from the database; zero while there is none.
    pub fn count(&self, query: &str) -> i64 {
        Connection::open_with_flags(self.path("test.db"), OpenFlags::SQLITE_OPEN_READ_ONLY)
            .and_then(|database| database.query_row(query, [], |row| row.get(0)))
            .unwrap_or(0)
    }

    /// Writes `./worker`: the real one, with shell `case` branches over its requests and replies.
    pub fn write_worker_proxy(&self, requests: &str, replies: &str) {
        let filter = |branches: &str| {
            format!(
                r#"while IFS= read -r line; do case "$line" in {branches} esac; printf '%s\n' "$line"; done"#
            )
        };
        self.write(
            "worker",
            &format!(
                "#!/bin/sh\n{} | '{PROGRAM}' worker | {}\n",
                filter(requests),
                filter(replies)
            ),
        );
        fs::set_permissions(self.path("worker"), Permissions::from_mode(0o755)).unwrap();
    }

    /// The schedule that `run` would use, without the line that says where it came from.
    pub fn schedule(&self) -> String {
        let (text, _) = self.exits(0, "show dense.te --dim N=5 --threads 1 --stage schedule");
        text.lines().filter(|line| !line.starts_with('#')).collect()
    }
}

pub fn failures(compile: u32, crash: u32, timeout: u32, wrong_result: u32) -> Value {
    json!({ "compile": compile, "crash": crash, "timeout": timeout, "wrong_result": wrong_result })
}

#[test]
fn tuning_resumes_and_never_measures_a_schedule_twice() {
    let sandbox = Sandbox::new();
    for (round, search) in (1..).zip(["anneal", "anneal", "genetic", "random", "random"]) {
        let report = sandbox.json(&format!("{TUNE} --trials 19 --search {search}"));
        assert_eq!((&report["trials"], &report["failures"]), (&json!(19), &failures(0, 0, 0, 0)));
        for key in ["seconds", "before_ms", "after_ms", "median_compile_ms"] {
            assert!(report[key].as_f64().unwrap() > 0.0);
        }
        assert_eq!(sandbox.count("SELECT count(*) FROM trials"), 19 * round);
        assert_eq!(sandbox.count("SELECT count(DISTINCT schedule) FROM trials"), 19 * round);
    }
    assert_eq!(sandbox.run_dense("--threads 1"), "");
}

#[test]
fn a_report_names_the_layers_and_counts_the_trials() {
    let report = Sandbox::new().exits(0, &format!("{TUNE} --trials 4")).0;
    assert_says(&report, &["dense", "GFLOP/s", "4 trials"]);
}

#[test]
fn a_record_that_does_not_parse_is_skipped_and_then_replaced() {
    let sandbox = Sandbox::new();
    sandbox.json(&format!("{TUNE} --trials 4"));
    let database = Connection::open(sandbox.path("test.db")).unwrap();
    database.execute("UPDATE winners SET schedule = 'nonsense'", []).unwrap();
    assert_says(&sandbox.run_dense("--threads 1"), &["a stored schedule is skipped"]);
    sandbox.json(&format!("{TUNE} --trials 4"));
    assert_eq!(sandbox.run_dense("--threads 1"), "");
}

#[test]
fn a_budget_of_nothing_and_a_space_of_nearly_nothing_end_cleanly() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.json(&format!("{TUNE} --budget 0s"))["trials"], 0);
    sandbox.write("one.te", "def one(A: f32[1]) -> Y { Y[i] = A[i] + 1 }");
    assert!(
        sandbox.json("tune one.te --threads 1 --trials 1000000")["trials"].as_u64() < Some(1000000)
    );
}

#[test]
fn an_interrupt_keeps_what_was_found_and_reports_it() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command("tune dense.te --dim N=96 --threads 1 --budget 10m --json");
    let mut tuner = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    while sandbox.count("SELECT count(*) FROM winners") == 0 {
        assert_eq!(tuner.try_wait().unwrap(), None);
        thread::sleep(Duration::from_millis(20));
    }
    Command::new("sh").args(["-c", &format!("kill -INT {}", tuner.id())]).status().unwrap();
    let output = tuner.wait_with_output().unwrap();
    assert!(output.status.success());
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(
        (&report["interrupted"], &report["failures"]),
        (&json!(true), &failures(0, 0, 0, 0))
    );
    assert_eq!(report["trials"], sandbox.count("SELECT count(*) FROM trials"));
    assert_eq!(sandbox.exits(0, "run dense.te --dim N=96 --threads 1").1, "");
}

#[test]
fn a_worker_that_dies_or_hangs_costs_one_trial() {
    let sandbox = Sandbox::new();
    sandbox.write_worker_proxy(r#"'{"time"'*) mkdir died && break; mkdir hung && continue ;;"#, "");
    let report = sandbox.json(&format!("{TUNE} --trials 8 --worker ./worker"));
    assert_eq!((&report["trials"], &report["failures"]), (&json!(8), &failures(0, 1, 1, 0)));
    assert_eq!(sandbox.count("SELECT count(seconds) FROM trials"), 6);
    assert_eq!(sandbox.run_dense("--threads 1"), "");
}

#[test]
fn a_winner_is_stored_only_if_it_passes_its_check() {
    let sandbox = Sandbox::new();
    let (default, tune) = (sandbox.schedule(), format!("{TUNE} --trials 8 --worker ./worker"));
    // Only the first check, which is the default's, passes.
    let fail_later_checks = r#"'"correct"') mkdir checked || line='{"failed":{"cause":"wrong_result","message":""}}' ;;"#;
    sandbox.write_worker_proxy("", &format!("{ALWAYS_FASTER} {fail_later_checks}"));
    assert!(sandbox.json(&tune)["failures"]["wrong_result"].as_u64() > Some(0));
    assert_eq!(sandbox.count("SELECT count(*) FROM winners"), 1);
    assert_eq!(sandbox.schedule(), default);

    sandbox.write_worker_proxy("", ALWAYS_FASTER);
    assert_eq!(sandbox.json(&tune)["failures"], failures(0, 0, 0, 0));
    assert!(sandbox.count("SELECT count(*) FROM winners") > 1);
    let failed = "SELECT schedule FROM trials WHERE failure = 'wrong_result'";
    assert_eq!(
        sandbox.count(&format!("SELECT count(*) FROM winners WHERE schedule IN ({failed})")),
        0
    );
    sandbox.run_dense("--threads 1");
}

#[test]
fn a_hand_written_schedule_is_the_first_incumbent() {
    let sandbox = Sandbox::new();
    sandbox.write("mine.txt", PLAIN);
    sandbox.write_worker_proxy("", ALWAYS_LOSES);
    sandbox.json(&format!("{TUNE} --trials 4 --schedule mine.txt --worker ./worker"));
    assert_eq!(sandbox.schedule(), format!("[dense]{}", PLAIN.replace('\n', "")));
    assert_eq!(sandbox.run_dense("--threads 1"), "");

    // The stored winner, which was never a trial, races before another one can replace it.
    sandbox.write("other.txt", "Y: split j 4");
    sandbox.write_worker_proxy(r#"'{"race"'*) printf '%s\n' "$line" >> races ;;"#, ALWAYS_LOSES);
    sandbox.json(&format!("{TUNE} --trials 4 --schedule other.txt --worker ./worker"));
    assert_says(&fs::read_to_string(sandbox.path("races")).unwrap(), &[r"Y0: parallel i.0\n"]);
}

#[test]
fn a_layer_that_keeps_its_schedule_has_one_time_for_before_and_after() {
    let sandbox = Sandbox::new();
    // Of the model's many layers, only the one that is written by hand differs from its default.
    sandbox.write("mine.txt", "[fc]\noutput: split j 4");
    sandbox.write_worker_proxy("", ALWAYS_LOSES);
    let flags = "--threads 1 --trials 1 --schedule mine.txt --worker ./worker";
    let report = sandbox.json(&format!("tune zoo:resnet18 {flags}"));
    let layers = report["layers"].as_array().unwrap();
    let changed = layers.iter().filter(|layer| layer["before_ms"] != layer["after_ms"]);
    assert!(layers.len() > 10);
    assert!(changed.into_iter().all(|layer| layer["name"] == "fc"), "{report}");
}

#[test]
fn a_gain_over_the_default_is_reported_only_if_repeated_timings_agree() {
    let sandbox = Sandbox::new();
    sandbox.write("mine.txt", PLAIN);
    // A shard reports the worker's times, since it never calls the whole model.
    let tune = format!("{TUNE} --trials 0 --shard 1/1 --schedule mine.txt --worker ./worker");
    for (ratios, gain) in
        [("19.9", 1.0), ("19.9,0.9,4.6,0.9,5,1.1,7", 1.0), ("2,2,19.9,2,0.9,2,2", 2.0)]
    {
        let replies = format!(
            r#"'{{"timed"'*) line='{{"timed":{{"ratio":19.9,"compile_seconds":0.001}}}}' ;;
            '{{"raced"'*) line='{{"raced":{{"ratios":[{ratios}]}}}}' ;;"#
        );
        sandbox.write_worker_proxy("", &replies);
        let report = sandbox.json(&tune);
        for times in [&report, &report["layers"][0]] {
            let [before, after] = ["before_ms", "after_ms"].map(|key| times[key].as_f64().unwrap());
            assert!((before / after - gain).abs() < 0.05, "{ratios}: {report}");
        }
    }
}

#[test]
fn a_worker_of_another_release_is_not_used() {
    let sandbox = Sandbox::new();
    sandbox.write_worker_proxy(
        "",
        r#"'{"tunesmith"'*) line='{"tunesmith":"0.0.0","device":"abacus"}' ;;"#,
    );
    assert_says(
        &sandbox.exits(1, &format!("{TUNE} --worker ./worker")).1,
        &["release 0.0.0 on abacus"],
    );
}

#[test]
fn the_layouts_between_nodes_are_measured_once_and_then_used() {
    let sandbox = Sandbox::new();
    let tune = "tune zoo:dqn --threads 1 --budget 10m --trials 1";
    let outputs = || sandbox.exits(0, "run zoo:dqn --threads 1").0;
    let before = outputs();
    for _ in 0..2 {
        sandbox.json(tune);
        assert_eq!(sandbox.count("SELECT count(*) FROM layouts"), 1);
    }

    let database = Connection::open(sandbox.path("test.db")).unwrap();
    database.execute("UPDATE layouts SET sides = 'bp bb bb bb bb bb'", []).unwrap();
    let (graph, _) = sandbox.exits(0, "show zoo:dqn --threads 1 --stage graph");
    assert_says(&graph, &["relu1: f32[1, 32, 20, 20] = conv1", "= convert.relu1(relu1)"]);
    let first = |text: &str| -> f32 {
        text.split(['=', ',']).nth(2).and_then(|number| number.trim().parse().ok()).unwrap()
    };
    assert!((first(&outputs()) - first(&before)).abs() < 1e-4);
    let profile = sandbox.json("bench zoo:dqn --threads 1 --runs 1 --profile");
    assert_eq!(profile["profile"][1]["conversion"], true);
}
