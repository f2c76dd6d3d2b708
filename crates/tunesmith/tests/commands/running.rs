//! `run`, `bench`, `show`, `zoo`, `doctor` and `worker`.

use serde_json::Value;

use crate::{Sandbox, assert_says};

#[test]
fn run_takes_shapes_and_constants_from_its_inputs_and_makes_no_database() {
    let sandbox = Sandbox::new();
    assert_says(&sandbox.run_dense("--threads 3"), &["nothing is tuned"]);
    assert!(!sandbox.path("test.db").exists());
}

#[test]
fn random_inputs_follow_the_seed_and_are_valid_indices() {
    let sandbox = Sandbox::new();
    sandbox.write("embed.te", "def embed(I: i64[500], T: f32[3, 9]) -> Y { Y[i, j] = T[I[i], j] }");
    let run = |seed: u32| sandbox.exits(0, &format!("run embed.te --seed {seed}")).0;
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}

#[test]
fn bench_gives_the_documented_keys_and_a_profile() {
    let result = Sandbox::new().json("bench dense.te --shape X=5x24 --runs 7 --profile");
    let [min, median, p90, load] =
        ["min_ms", "median_ms", "p90_ms", "load_ms"].map(|key| result[key].as_f64().unwrap());
    assert!(0.0 < min && min <= median && median <= p90 && load > 0.0);
    assert_eq!(result["runs"], 7);
    assert_eq!(result["profile"][0]["schedule"], "default");
}

#[test]
fn every_stage_shows_even_for_a_target_that_the_cpu_may_lack() {
    let sandbox = Sandbox::new();
    for (stage, part) in [
        ("graph", "f32[5, 40]"),
        ("expr", "sum["),
        ("schedule", "vectorize"),
        ("loops", "for "),
        ("asm", "zmm"),
    ] {
        let (text, _) =
            sandbox.exits(0, &format!("show dense.te --dim N=5 --target avx512 --stage {stage}"));
        assert_says(&text, &[part]);
    }
    assert_says(
        &sandbox.exits(0, "show dense.te --dim N=5 --stage expr --kernel dense").0,
        &["# dense"],
    );
}

#[test]
fn a_saved_zoo_model_is_the_built_in_one_whatever_the_seed() {
    let sandbox = Sandbox::new();
    assert_says(&sandbox.exits(0, "zoo list").0, &["resnet18", "c12"]);
    sandbox.exits(0, "zoo save c11 c11.onnx --seed 1");
    sandbox.exits(0, "run c11.onnx --outputs file.npz --seed 2");
    sandbox.exits(0, "run zoo:c11 --outputs zoo.npz --seed 2");
    assert_eq!(sandbox.load("file.npz", "output"), sandbox.load("zoo.npz", "output"));
}

#[test]
fn the_worker_greets_with_the_device_that_the_doctor_names() {
    let sandbox = Sandbox::new();
    let (doctor, greeting) = (sandbox.json("doctor"), sandbox.exits(0, "worker").0);
    assert_eq!(doctor["problems"], Value::Array(Vec::new()));
    assert_eq!(serde_json::from_str::<Value>(&greeting).unwrap()["device"], doctor["device"]);
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let sandbox = Sandbox::new();
    let mut command = sandbox.command("run dense.te --dim N=5");
    assert!(command.stderr(writer.try_clone().unwrap()).stdout(writer).status().unwrap().success());
}

#[test]
fn a_printed_gradient_runs() {
    let sandbox = Sandbox::new();
    sandbox.write("decay.te", "def decay(X: f32[3]) -> Y { Y[t] = Y[t - 1] ?? 0 / 2 + X[t] }");
    sandbox.write("back.te", &sandbox.exits(0, "grad decay.te --wrt X").0);
    sandbox.save("in.npz", &[("X", &[3], &[0f32; 3]), ("dY", &[3], &[1.0, 2.0, 4.0])]);
    sandbox.exits(0, "run back.te --inputs in.npz --outputs out.npz");
    assert_eq!(sandbox.load("out.npz", "dX").1, [3.0, 4.0, 4.0]);
    sandbox.exits(2, "grad decay.te --wrt Y");
}
