//! How tuning reaches a session whose dimensions are open.

use serde_json::{Value, json};

use crate::{Sandbox, assert_says};

const BATCHED: &str = "def f(X: f32[B, N, 24], W: const f32[24, 40]) -> Y {
    Y[b, i, j] = sum[k](X[b, i, k] * W[k, j])
}";

impl Sandbox {
    /// The database's records of one kind.
    fn records_of_kind(&self, kind: &str) -> Vec<Value> {
        self.exits(0, "db export all.jsonl");
        let text = self.read("all.jsonl");
        let records = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        records.filter(|record| record["kind"] == kind).collect()
    }

    /// Where the schedule comes from that an open session of `dense.te` runs at each size.
    fn open_origins(&self, sizes: &str, flags: &str) -> Value {
        let line = format!("bench dense.te --dim N={sizes} --runs 1 --profile {flags}");
        let report = self.json(&line);
        let sizes = report["sizes"].as_array().unwrap().iter();
        sizes.map(|size| size["profile"][0]["schedule"].clone()).collect()
    }
}

fn thresholds_in(record: &Value) -> Value {
    serde_json::from_str(record["sides"].as_str().unwrap()).unwrap()
}

/// Bounds on the extents of `dense.te`'s tensors: the weights, the input and the output.
fn rows(least: i64, most: i64) -> Value {
    json!([[24, 24], [40, 40], [least, most], [24, 24], [least, most], [40, 40]])
}

#[test]
fn a_range_is_measured_whole_and_a_later_one_keeps_the_rest() {
    let sandbox = Sandbox::new();
    let measured = |range: &str| {
        let report = sandbox.json(&format!("tune dense.te --dim N={range} --threads 1 --trials 6"));
        assert_eq!(report["whole_model"], true);
        assert!(report["failures"].as_object().unwrap().values().all(|count| count == 0));
        // The range is cut where whole calls did not confirm a gain, which depends on their timing.
        let parts = &thresholds_in(sandbox.records_of_kind("layouts").last().unwrap())["measured"];
        let mut sizes = Vec::from_iter(parts.as_array().unwrap().iter().flat_map(|part| {
            let [least, most] = [0, 1].map(|end| part[2][end].as_i64().unwrap());
            assert_eq!(*part, rows(least, most));
            least..=most
        }));
        sizes.sort_unstable();
        sizes
    };
    assert_eq!(measured("4..16"), Vec::from_iter(4..=16));
    assert_eq!(measured("10..20"), Vec::from_iter(4..=20));
}

#[test]
fn a_file_of_records_brings_its_thresholds_to_a_session() {
    let sandbox = Sandbox::new();
    sandbox.json("tune dense.te --dim N=4..16 --threads 1 --trials 3");
    let mut record = sandbox.records_of_kind("layouts").remove(0);
    let mut thresholds = thresholds_in(&record);
    let with = |schedule: &str| {
        let extents = [24, 40, 8, 24, 8, 40];
        json!([{ "schedule": schedule, "extents": extents, "symbols": {}, "runs": [rows(5, 9)] }])
    };
    let mut write = |schedule: &str| {
        thresholds["programs"] = with(schedule);
        record["sides"] = thresholds.to_string().into();
        sandbox.write("one.jsonl", &record.to_string());
    };
    let flags = "--threads 1 --db none.db --records one.jsonl";
    write("Y0: split nothing 5");
    let notes = sandbox.exits(0, &format!("bench dense.te --dim N=5,6 --runs 1 {flags}")).1;
    assert_says(&notes, &["a stored schedule is skipped"]);

    write("Y0: split j 5");
    let shown = sandbox.exits(0, &format!("show dense.te --stage schedule {flags}")).0;
    assert_says(&shown, &["(tuned, scheduled for 8x40)\nY: split j 5"]);
    // Thresholds are for one number of threads.
    let origins = sandbox.open_origins("5,99", "--threads 2 --db none.db --records one.jsonl");
    assert_eq!(origins, json!(["default", "default"]));
}

#[test]
fn a_winner_without_thresholds_serves_its_own_size_and_not_far_ones() {
    let sandbox = Sandbox::new();
    sandbox.json("tune dense.te --dim N=16 --threads 1 --trials 2");
    assert!(sandbox.records_of_kind("layouts").is_empty());
    let origins = sandbox.open_origins("7,16,31", "--threads 1");
    assert_eq!(origins, json!(["default", "tuned", "default"]));
}

#[test]
fn a_batch_of_one_serves_sessions_that_fix_it_and_sessions_that_do_not() {
    let sandbox = Sandbox::new();
    sandbox.write("dense.te", BATCHED);
    sandbox.json("tune dense.te --dim B=1 --dim N=8..16 --threads 1 --trials 4");
    let shown =
        |flags| sandbox.exits(0, &format!("show dense.te --stage schedule --threads 1 {flags}")).0;
    assert!(!shown("").contains("(default"), "{}", shown(""));
    assert_says(&shown("--dim B=1"), &["(tuned, scheduled for 1x16x40)"]);
}

#[test]
fn sample_inputs_are_tuned_with_their_dimensions_open() {
    let sandbox = Sandbox::new();
    sandbox.run_dense("");
    let report = sandbox.json("tune dense.te --inputs in.npz --threads 1 --trials 4");
    assert_eq!((&report["sizes"], &report["layers"][0]["name"]), (&json!([]), &json!("dense")));
    let thresholds = thresholds_in(&sandbox.records_of_kind("layouts")[0]);
    assert_eq!(thresholds["measured"], json!([rows(5, 5)]));
    assert_eq!(sandbox.run_dense("--threads 1"), "");
}

#[test]
fn open_dimensions_are_shown_as_symbols() {
    let shown = |stage| Sandbox::new().exits(0, &format!("show dense.te --stage {stage}")).0;
    assert_eq!(shown("graph").matches("Y: f32[$0, 40] = dense(X, W)").count(), 1);
    assert_says(&shown("loops"), &["argument X: f32[24*$0]", "(default, scheduled for 1x40)"]);
}
