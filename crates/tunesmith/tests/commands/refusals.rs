//! Bad input exits with 2 and says what is wrong; other failures exit with 1.

use crate::{Sandbox, assert_says};

#[test]
fn bad_sources_and_flags_are_refused_by_name() {
    let sandbox = Sandbox::new();
    sandbox.write("typo.te", "def f(A: f32[4]) -> Y {\n    Y[i] = B[i]\n}");
    sandbox.write("text.onnx", "not a model");
    sandbox.write("notes.txt", "not a database, and not to be overwritten");
    for (line, parts) in [
        ("run missing.onnx", &["missing.onnx"][..]),
        ("run missing.te", &["missing.te"]),
        ("run text.onnx", &["text.onnx", "not an ONNX model"]),
        ("run typo.te", &["typo.te:2:", "`B`"]),
        ("run zoo:c13", &["c13", "resnet18"]),
        ("run dense.te", &["dense.te", "`--dim N=SIZE`"]),
        ("run dense.te --dim M=5", &["`M`", "it has: N"]),
        ("run dense.te --dim N=-1", &["`-1`"]),
        ("run dense.te --dim N=2 --shape X=3x24", &["[N=2, 24]", "[3, 24]"]),
        ("run dense.te --dim N=5 --threads 0", &["0 threads"]),
        ("run dense.te --dim N=5 --target tpu", &["`tpu` is unknown"]),
        ("run dense.te --dim N=5 --device 1", &["only the targets cuda and opencl"]),
        ("run dense.te --dim N=5 --inputs text.onnx", &["text.onnx", ".npz"]),
        ("tune dense.te --dim N=5 --cost-model forest", &["forest", "treegru"]),
        ("tune dense.te --dim N=5 --budget soon", &["soon", "30s"]),
        ("tune dense.te --dim N=5 --db notes.txt", &["notes.txt", "not a Tunesmith database"]),
        ("show dense.te --dim N=5 --stage source", &["has no source"]),
        ("show dense.te --dim N=5 --stage asm --kernel other", &["`other`", "dense"]),
    ] {
        let (out, errors) = sandbox.exits(2, line);
        assert_says(&errors, parts);
        assert_eq!(out, "");
    }
}

#[test]
fn a_target_is_refused_exactly_when_the_cpu_lacks_it() {
    let sandbox = Sandbox::new();
    let has_it = sandbox.json("doctor")["targets"].as_array().unwrap().contains(&"avx512".into());
    sandbox.exits(if has_it { 0 } else { 2 }, "run dense.te --dim N=5 --target avx512");
}

#[test]
fn wrong_arrays_are_refused_with_what_was_expected_and_what_came() {
    let sandbox = Sandbox::new();
    sandbox.write("add.te", "def add(A: f32[2], B: const f32[2]) -> Y { Y[i] = A[i] + B[i] }");
    let refusal = || sandbox.exits(2, "run add.te --inputs in.npz --outputs out.npz").1;
    let two = [1f32; 2];
    sandbox.save("in.npz", &[("A", &[2], &two), ("C", &[2], &two)]);
    assert_says(&refusal(), &["`C`", "A, B"]);
    sandbox.save("in.npz", &[("A", &[2], &two)]);
    assert_says(&refusal(), &["`B`", "f32[2]", "no array"]);
    sandbox.save("in.npz", &[("A", &[1, 2], &two), ("B", &[2], &two)]);
    assert_says(&refusal(), &["`A`", "[2]", "[1, 2]"]);
    sandbox.save("in.npz", &[("A", &[2], &[1i64; 2]), ("B", &[2], &[1; 2])]);
    assert_says(&refusal(), &["expected f32[2], got i64[2]"]);
    sandbox.save("in.npz", &[("A", &[2], &[1e300; 2])]);
    assert_says(&refusal(), &["in.npz", "`A`", "1e300 is too large for float32"]);
    assert!(!sandbox.path("out.npz").exists());
}

#[test]
fn an_index_out_of_range_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("pick.te", "def pick(I: i32[2], T: i32[3]) -> Y { Y[i] = T[I[i]] }");
    sandbox.save("in.npz", &[("I", &[2], &[0, 3]), ("T", &[3], &[7, 8, 9])]);
    assert_says(&sandbox.exits(2, "run pick.te --inputs in.npz").1, &["pick", "out of range"]);
}

#[test]
fn failures_of_the_system_exit_with_one() {
    let sandbox = Sandbox::new();
    assert_says(
        &sandbox.exits(1, "run dense.te --dim N=5 --outputs no/out.npz").1,
        &["no/out.npz"],
    );
    assert_says(&sandbox.exits(1, "tune dense.te --dim N=5 --worker ./absent").1, &["./absent"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_tensor_that_cannot_fit_in_memory_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("outer.te", "def outer(A: f32[900000]) -> Y { Y[i, j] = A[i] * A[j] }");
    for command in ["run", "bench", "tune"] {
        let errors = sandbox.exits(2, &format!("{command} outer.te")).1;
        assert_says(&errors, &["`Y` f32[900000, 900000]", "3017.5 GiB", "memory"]);
    }
    sandbox.exits(0, "show outer.te --stage loops");
}
