//! `tune` uses its budget, or says why not and what would do.

use crate::tuning::TUNE;
use crate::{Sandbox, assert_says};

/// Rewrites replies so that one run of the layer seems to take `seconds`, and every candidate
/// longer.
fn slow(seconds: u32) -> String {
    format!(
        r#"'{{"selected"'*) line='{{"selected":{{"seconds":{seconds}}}}}' ;;
        '{{"timed"'*) line='{{"timed":{{"ratio":1.5,"compile_seconds":0.001}}}}' ;;"#
    )
}

#[test]
fn a_slow_layer_gets_trials_though_two_races_would_not_fit() {
    let sandbox = Sandbox::new();
    sandbox.write_worker_proxy("", &slow(6));
    let (out, notes) =
        sandbox.exits(0, &format!("{TUNE} --budget 60s --trials 6 --worker ./worker"));
    assert_says(&out, &["6 trials"]);
    assert!(!notes.contains("note:"), "{notes}");
}

/// A read that makes a task's trials run whole.
const UNSAMPLED: &str = "W[k, j] * W[i32(X[i, k]), j] ?? 0";

#[test]
fn a_slow_layer_gets_trials_on_a_sample_of_its_blocks() {
    let sandbox = Sandbox::new();
    sandbox.write_worker_proxy("", &slow(100));
    assert_eq!(
        sandbox.json(&format!("{TUNE} --trials 2 --worker ./worker --budget 60s"))["trials"],
        2
    );
}

#[test]
fn a_layer_too_slow_for_one_trial_is_named_with_a_budget_that_would_do() {
    let sandbox = Sandbox::new();
    sandbox.write("dense.te", &crate::DENSE.replace("W[k, j]", UNSAMPLED));
    sandbox.write_worker_proxy("", &slow(100));
    let tune = format!("{TUNE} --trials 2 --worker ./worker");
    let (out, notes) = sandbox.exits(0, &format!("{tune} --budget 60s"));
    assert_says(&out, &["0 trials"]);
    assert_says(&notes, &["dense: one run takes 100.000 s", "no time for a trial"]);
    let advice = notes.split('`').find(|part| part.starts_with("--budget")).unwrap();
    assert_eq!(sandbox.json(&format!("{tune} {advice}"))["trials"], 2);
}

#[test]
fn the_budget_that_is_suggested_for_several_sizes_does_for_each() {
    let sandbox = Sandbox::new();
    sandbox.write("dense.te", &crate::DENSE.replace("W[k, j]", UNSAMPLED));
    sandbox.write_worker_proxy("", &slow(100));
    let tune = "tune dense.te --dim N=5,50,500 --threads 1 --trials 6 --worker ./worker";
    let notes = sandbox.exits(0, &format!("{tune} --budget 60s")).1;
    assert_eq!(notes.matches("no time for a trial").count(), 1, "{notes}");
    let advice = notes.split('`').find(|part| part.starts_with("--budget")).unwrap();
    let report = sandbox.json(&format!("{tune} {advice}"));
    assert!(report["sizes"].as_array().unwrap().iter().all(|size| size["trials"] == 2), "{report}");
}

#[test]
fn a_budget_that_ends_before_the_first_timing_says_so() {
    let notes = Sandbox::new().exits(0, &format!("{TUNE} --budget 0s --json")).1;
    assert_says(&notes, &["the budget ran out", "try `--budget"]);
}

#[test]
fn a_search_that_has_tried_everything_says_so() {
    let sandbox = Sandbox::new();
    sandbox.write("one.te", "def one(A: f32[1]) -> Y { Y[i] = A[i] + 1 }");
    assert_says(&sandbox.exits(0, "tune one.te --threads 1 --budget 10m").1, &["ended early"]);
}
