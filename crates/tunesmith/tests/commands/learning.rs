//! The choice of cost model, and the comments on cache reuse in a schedule.

use crate::{Sandbox, assert_says};

#[test]
fn every_cost_model_tunes_to_a_right_result() {
    for flags in ["gbt --no-transfer", "treegru", "reuse", "tournament"] {
        let sandbox = Sandbox::new();
        let report =
            sandbox.json(&format!("tune dense.te --dim N=5 --trials 28 --cost-model {flags}"));
        assert_eq!(report["trials"], 28, "{flags}");
        assert!(
            report["failures"].as_object().unwrap().values().all(|count| count == 0),
            "{report}"
        );
        assert_eq!(sandbox.run_dense(""), "");
    }
}

#[test]
fn a_cost_model_that_nothing_uses_is_pointed_out() {
    let line = "tune dense.te --dim N=5 --trials 1 --search random --cost-model reuse";
    assert_says(&Sandbox::new().exits(0, line).1, &["the cost model has no effect"]);
}

#[test]
fn a_schedule_says_which_cache_each_reuse_hits() {
    let sandbox = Sandbox::new();
    sandbox.write("rows.te", "def f(A: f32[N, K], B: f32[K]) -> Y { Y[i, j] = A[i, j] * B[j] }");
    sandbox.write("plain.txt", "Y: reorder i j");
    for (length, says) in [(64, "768 bytes: in L1"), (1 << 28, "3072.0 MiB: in memory")] {
        let flags = format!("--dim N=2 --dim K={length} --schedule plain.txt");
        let (text, _) = sandbox.exits(0, &format!("show rows.te --stage schedule {flags}"));
        assert_says(&text, &[&format!("# Y: i reuses B after {says}")]);
    }
}
