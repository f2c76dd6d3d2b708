//! Records of other devices and other sizes.

use serde_json::{Value, json};

use crate::tuning::TUNE;
use crate::{DENSE, Sandbox, assert_says};

impl Sandbox {
    /// The default schedule of `dense.te`, with the names that a record has.
    fn default_schedule(&self, size: i64) -> String {
        let shown =
            self.exits(0, &format!("show dense.te --dim N={size} --threads 1 --stage schedule")).0;
        let steps = shown.lines().filter(|line| line.contains(": "));
        steps
            .map(|line| line.replace('Y', "Y0").replace('W', "W0").replace('X', "X0") + "\n")
            .collect()
    }

    fn origin(&self, flags: &str) -> Value {
        self.json(&format!("bench dense.te --threads 1 --runs 1 --profile {flags}"))["profile"][0]["schedule"].clone()
    }
}

/// A sandbox with no database, and a winner of `dense.te` that was found on this device.
fn with_winner() -> (Sandbox, Value) {
    let sandbox = Sandbox::new();
    sandbox.json(&format!("{TUNE} --trials 1 --db first.db"));
    sandbox.exits(0, "db export one.jsonl --model dense.te --dim N=5 --db first.db");
    let record = serde_json::from_str(&sandbox.read("one.jsonl")).unwrap();
    (sandbox, record)
}

#[test]
fn look_up_goes_from_the_device_outward_and_the_profile_says_so() {
    let (sandbox, mut record) = with_winner();
    let this_device = record["device"].as_str().unwrap().to_owned();
    let vendor = this_device.split('-').next().unwrap();
    record["schedule"] = sandbox.default_schedule(5).into();
    for (device, origin) in [
        ("Abacus-1-1".to_owned(), "tuned on another vendor's processor"),
        (format!("{vendor}-99-99"), "tuned on this vendor's processor"),
        (format!("{this_device}0"), "tuned on this architecture"),
        (this_device.clone(), "tuned"),
    ] {
        record["device"] = device.into();
        sandbox.write("next.jsonl", &record.to_string());
        sandbox.exits(0, "db import next.jsonl");
        assert_eq!(sandbox.origin("--dim N=5"), origin);
        assert_eq!(
            sandbox.run_dense("--threads 1").contains("another's records"),
            origin != "tuned"
        );
    }
}

#[test]
fn an_architecture_takes_the_schedule_that_is_best_across_its_devices() {
    let (sandbox, record) = with_winner();
    let line = |cache: u32, kind: &str, factor: u32, seconds: f64| {
        let mut line = record.clone();
        line["device"] = format!("{}{cache}", record["device"].as_str().unwrap()).into();
        (line["kind"], line["schedule"], line["seconds"]) =
            (kind.into(), format!("Y0: split j {factor}").into(), json!(seconds));
        line.to_string()
    };
    // The first device's winner is far worse on the second, and the second's is nearly as good on
    // the first.
    let lines = [
        line(1, "winner", 2, 1.0),
        line(1, "trial", 4, 1.05),
        line(2, "winner", 4, 3.0),
        line(2, "trial", 2, 6.0),
    ];
    sandbox.write("two.jsonl", &lines.join("\n"));
    sandbox.exits(0, "db import two.jsonl");
    assert_eq!(sandbox.schedule(), "[dense]Y: split j 4");
}

#[test]
fn a_record_for_other_threads_or_a_nearby_shape_is_used_only_if_it_matches_the_default() {
    let (sandbox, record) = with_winner();
    for (threads, size, origin) in
        [(2, 5, "tuned for --threads 2"), (1, 6, "tuned for a nearby shape")]
    {
        let mut record = record.clone();
        (record["threads"], record["schedule"]) =
            (threads.into(), sandbox.default_schedule(size).into());
        sandbox.write("good.jsonl", &record.to_string());
        record["schedule"] = "".into();
        sandbox.write("plain.jsonl", &record.to_string());
        assert_eq!(sandbox.origin(&format!("--dim N={size} --records good.jsonl")), origin);
        assert_eq!(sandbox.origin(&format!("--dim N={size} --records plain.jsonl")), "default");
        if threads == 2 {
            let notes = |file| sandbox.run_dense(&format!("--threads 1 --records {file}.jsonl"));
            let other_count = "another thread count (2, not 1)";
            assert_says(&notes("good"), &[other_count, "they are used"]);
            assert_says(&notes("plain"), &[other_count, "no faster than the default"]);
        }
    }
}

#[test]
fn a_distant_record_that_looks_slow_is_passed_over() {
    let (sandbox, mut record) = with_winner();
    (record["device"], record["schedule"]) = ("Abacus-1-1".into(), "".into());
    sandbox.write("plain.jsonl", &record.to_string());
    assert_eq!(sandbox.origin("--dim N=5 --records plain.jsonl"), "default");
}

#[test]
fn the_winners_of_a_range_serve_fixed_shapes_too() {
    let sandbox = Sandbox::new();
    let report = sandbox.json("tune dense.te --dim N=4..12 --threads 1 --trials 9");
    let names: Vec<_> =
        report["layers"].as_array().unwrap().iter().map(|layer| &layer["name"]).collect();
    assert_eq!(names, ["dense N=4", "dense N=8", "dense N=12"]);
    assert_eq!(report["trials"], 9);
    let origins = [8, 25].map(|size| sandbox.origin(&format!("--dim N={size}")));
    assert_eq!(origins, ["tuned", "default"]);
    assert_eq!(sandbox.json("db export all.jsonl --model dense.te --dim N=4..12")["records"], 4);
    assert_says(&sandbox.exits(2, "run dense.te --dim N=4..12").1, &["`N` needs one size"]);
    assert_says(&sandbox.exits(2, "tune dense.te --dim N=9..4").1, &["must go upward"]);
}

#[test]
fn a_winner_outlives_other_spellings_and_other_epilogues() {
    let sandbox = Sandbox::new();
    sandbox.json(&format!("{TUNE} --trials 1"));
    for (body, origin) in [
        ("max(0, sum[c](W[c, j] * X[i, c]))", "tuned"),
        ("tanh(sum[k](X[i, k] * W[k, j])) + W[0, j]", "tuned for the same loops"),
        ("max(sum[k](X[i, k] * W[23 - k, j]), 0)", "default"),
    ] {
        sandbox.write("dense.te", &DENSE.replace("max(sum[k](X[i, k] * W[k, j]), 0)", body));
        assert_eq!(sandbox.origin("--dim N=5"), origin, "{body}");
    }
}

#[test]
fn a_stored_winner_with_strassens_algorithm_needs_its_flag() {
    let (sandbox, record) = with_winner();
    let line = |schedule: &str, is_exact: bool, later: i64| {
        let mut line = record.clone();
        line["time"] = (record["time"].as_i64().unwrap() + later).into();
        (line["schedule"], line["exact"]) = (schedule.into(), is_exact.into());
        line.to_string()
    };
    let lines = [line("Y0: split j 5\n", true, 1), line("Y0: strassen 1\n", false, 2)];
    sandbox.write("two.jsonl", &lines.join("\n"));
    sandbox.exits(0, "db import two.jsonl");
    let shown = |flags| {
        sandbox.exits(0, &format!("show dense.te --dim N=5 --threads 1 --stage schedule {flags}")).0
    };
    assert_says(&shown(""), &["split j 5"]);
    assert_says(&shown("--strassen"), &["strassen 1"]);
    sandbox.exits(0, "db export kept.jsonl");
    assert_says(&sandbox.read("kept.jsonl"), &["strassen 1"]);
}
