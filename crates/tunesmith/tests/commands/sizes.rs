//! Ranges and lists of sizes, and exporting the winners of all sizes.

use serde_json::{Value, json};

use crate::{DENSE, Sandbox, assert_says};

/// Each entry's `dims`.
fn dims_of(entries: &Value) -> Value {
    entries.as_array().unwrap().iter().map(|entry| entry["dims"].clone()).collect()
}

#[test]
fn tuning_several_sizes_gives_a_line_for_each_and_a_total() {
    let sandbox = Sandbox::new();
    let tune = "tune dense.te --dim N=32,1,8,8 --threads 1 --trials 6";
    let (text, _) = sandbox.exits(0, tune);
    let firsts: Vec<_> = text.lines().map(|line| line.split(' ').next().unwrap()).collect();
    assert_eq!(firsts, ["size", "N=1", "N=8", "N=32", "total", "", "6"], "{text}");

    let report = sandbox.json(tune);
    let expected = json!([{ "N": 1 }, { "N": 8 }, { "N": 32 }]);
    assert_eq!(
        (dims_of(&report["sizes"]), dims_of(&report["layers"])),
        (expected.clone(), expected)
    );
    for key in ["trials", "before_ms", "after_ms"] {
        let sizes = report["sizes"].as_array().unwrap().iter();
        let sum: f64 = sizes.map(|size| size[key].as_f64().unwrap()).sum();
        assert!((sum - report[key].as_f64().unwrap()).abs() < 1e-9, "{report}");
    }
}

#[test]
fn a_shared_budget_that_is_too_short_gets_one_note() {
    let (text, notes) =
        Sandbox::new().exits(0, "tune dense.te --dim N=1..8 --threads 1 --budget 0s");
    assert_says(&text, &["N=4", "not every layer", "total"]);
    assert_says(&notes, &["3 sizes share the budget", "too short for 3 of them", "try `--budget"]);
    assert_eq!(notes.matches("note:").count(), 1, "{notes}");
}

#[test]
fn sizes_that_make_no_sense_are_refused() {
    let sandbox = Sandbox::new();
    let many = Vec::from_iter((1..=65).map(|size| size.to_string())).join(",");
    for (line, words) in [
        ("run dense.te --dim N=1,2", "`N` needs one size"),
        ("bench dense.te --dim N=1,,2", "is not a size"),
        ("bench dense.te --dim N=1,2..8", "not both"),
        ("bench dense.te --dim N=8..2", "must go upward"),
        ("bench dense.te --dim M=1,2", "`M`"),
        ("bench dense.te --dim N=0,2", "N=0: "),
        ("bench dense.te --dim N=2,3 --shape X=3x24", "[N=2, 24]"),
        (&format!("tune dense.te --dim N={many}"), "over 64 sizes"),
    ] {
        assert_says(&sandbox.exits(2, line).1, &[words]);
    }
    sandbox.exits(0, "run dense.te --dim N=3,3");
}

#[test]
fn bench_gives_a_line_for_each_size() {
    let sandbox = Sandbox::new();
    let (text, notes) = sandbox.exits(0, "bench dense.te --dim N=4..12 --threads 1 --runs 1");
    let starts: Vec<_> = text.lines().map(|line| &line[..12]).collect();
    assert_eq!(starts, ["N=4   median", "N=8   median", "N=12  median"]);
    assert_eq!(notes.matches("nothing is tuned").count(), 1, "{notes}");

    // Random indices must fit each size of the table, and only the weights have the size `M`.
    let lookup = "def f(T: f32[N], I: i64[40], W: const f32[M]) -> Y { Y[i, j] = T[I[i]] * W[j] }";
    sandbox.write("lookup.te", lookup);
    let report =
        sandbox.json("bench lookup.te --dim N=2,9 --dim M=3,5 --threads 1 --runs 2 --profile");
    let sizes = report["sizes"].as_array().unwrap().iter();
    let sizes =
        sizes.map(|size| json!([size["dims"]["N"], size["profile"][0]["shape"], size["runs"]]));
    let expected = json!([[2, [40, 3], 2], [9, [40, 3], 2], [2, [40, 5], 2], [9, [40, 5], 2]]);
    assert_eq!(sizes.collect::<Value>(), expected);
}

#[test]
fn one_page_reports_every_size() {
    let sandbox = Sandbox::new();
    sandbox.exits(0, "report dense.te --dim N=2,64 --threads 1 --out page.html");
    let page = sandbox.read("page.html");
    assert_says(&page, &["<td>N=2</td>", "<summary>N=64</summary>", "2x40", "64x40", "total"]);
    assert_eq!((page.matches("<h1>").count(), page.matches("<h2>Layers").count()), (1, 2));
    // Nothing is tuned, so any other figure would be noise.
    assert_eq!(page.matches("1.00× as fast").count(), 2);
}

#[test]
fn with_no_sizes_the_winners_of_every_size_are_exported() {
    let sandbox = Sandbox::new();
    // The first layer has no weights, the second has, and a size of 1 changes the text of both.
    let model = "def f(X: f32[B, N, 24], W: const f32[24, 40]) -> Y, Z {
        Y[b, i, j] = sum[k](X[b, i, k] * W[k, j])
        Z[b, k] = max[i](X[b, i, k])
    }";
    sandbox.write("model.te", model);
    sandbox.write("wider.te", &DENSE.replace("40", "400"));
    sandbox.write("other.te", "def other(A: f32[9]) -> Y { Y[i] = exp(A[i]) }");
    sandbox.json("tune wider.te --dim N=5 --threads 1 --trials 1");
    sandbox.json("tune other.te --threads 1 --trials 1");
    let export = |flags: &str| format!("db export out.jsonl --model model.te {flags}");
    assert_says(&sandbox.exits(2, &export("")).1, &["nothing is tuned for model.te at any size"]);

    let sizes = "--dim B=1,5 --dim N=1,77";
    sandbox.json(&format!("tune model.te {sizes} --threads 1 --trials 80"));
    let exported = |flags: &str| {
        sandbox.exits(0, &export(flags));
        sandbox.read("out.jsonl")
    };
    let all = exported(sizes);
    assert!(all.lines().count() >= 4, "{all}");
    assert_eq!(exported(""), all);
    // One size that is given narrows the export, and the other stays open.
    let some = exported("--dim B=5");
    assert!(exported("--dim B=5 --dim N=1,77").lines().all(|line| some.contains(line)));
}

#[test]
fn a_size_that_only_weights_have_may_be_left_open_too() {
    let sandbox = Sandbox::new();
    sandbox.write("open.te", &DENSE.replace("[N,", "[5,").replace("40", "M"));
    sandbox.json("tune open.te --dim M=7,300 --threads 1 --trials 2");
    let sized = sandbox.json("db export out.jsonl --model open.te --dim M=7,300");
    assert_eq!(sandbox.json("db export out.jsonl --model open.te"), sized);
}

#[test]
fn every_winner_is_exported_if_no_guess_suits_the_model() {
    let sandbox = Sandbox::new();
    sandbox.write("far.te", "def far(A: f32[N]) -> Y { Y[i < 4] = A[i + 1000] }");
    sandbox.json("tune far.te --dim N=2000 --threads 1 --trials 1");
    let (text, notes) = sandbox.exits(0, "db export out.jsonl --model far.te");
    assert_says(&(text + &notes), &["wrote 1 records", "every model's winners"]);
}
