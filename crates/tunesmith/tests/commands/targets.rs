//! Other targets than this CPU's own, as far as they need no tool but the C compiler.

use std::fs;
use std::process::Command;

use crate::{Sandbox, assert_says};

const MATMUL: &str = "def f(A: f32[1024, 1024], B: f32[1024, 1024]) -> Y {
    Y[i, j] = sum[k](A[i, k] * B[k, j])
}";

fn cached(sandbox: &Sandbox) -> Vec<std::path::PathBuf> {
    fs::read_dir(sandbox.path("cache")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn c_runs_and_tunes_and_outlives_a_damaged_cache() {
    let sandbox = Sandbox::new();
    assert_says(&sandbox.run_dense("--target c"), &["nothing is tuned"]);
    let [schedule, binary] = &cached(&sandbox)[..] else { panic!("one task makes two files") };
    for file in [schedule, binary] {
        let whole = fs::read(file).unwrap();
        fs::write(file, &whole[..whole.len() / 2]).unwrap();
        sandbox.run_dense("--target c");
        assert_eq!(fs::read(file).unwrap().len(), whole.len());
    }

    let report = sandbox.json("tune dense.te --dim N=5 --target c --trials 4");
    assert_eq!(report["trials"], 4);
    assert!(report["failures"].as_object().unwrap().values().all(|count| count == 0), "{report}");
    assert_eq!(sandbox.run_dense("--target c"), "");
}

#[test]
fn a_missing_compiler_is_named() {
    let sandbox = Sandbox::new();
    let output = sandbox
        .command("run dense.te --dim N=5 --target c")
        .env("CC", "no-such-cc")
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert_says(
        &String::from_utf8_lossy(&output.stderr),
        &["`no-such-cc`", "Install GCC or Clang"],
    );
}

#[test]
fn source_is_shown_without_the_device() {
    let sandbox = Sandbox::new();
    sandbox.write("matmul.te", MATMUL);
    let source = |flags| sandbox.exits(0, &format!("show matmul.te --stage source {flags}")).0;
    assert_says(&source("--target cuda --device sm_90"), &["__global__", "copy16(", "float4"]);
    let older = source("--target cuda --device sm_75");
    assert!(older.contains("__syncthreads") && !older.contains("cp.async"), "{older}");
    assert_says(&source("--target opencl"), &["__kernel"]);
    assert_says(&source("--target c"), &["vector_size"]);
}

/// The instructions of each loop that has no other inside it.
fn inner_loops(listing: &str) -> Vec<Vec<&str>> {
    let lines: Vec<_> =
        listing.lines().filter_map(|line| Some(line.trim_start().split_once("  ")?.1)).collect();
    let back = |line: &str| usize::from_str_radix(line.strip_prefix("b.lt $-0x")?, 16).ok();
    let loops =
        (0..lines.len()).filter_map(|end| Some(lines[end - back(lines[end])? / 4..=end].to_vec()));
    loops.filter(|body| body.iter().filter(|line| back(line).is_some()).count() == 1).collect()
}

#[test]
fn neon_inner_loops_are_mostly_multiply_adds_and_never_spill() {
    let sandbox = Sandbox::new();
    sandbox.write("matmul.te", MATMUL);
    for source in ["matmul.te", "zoo:c6", "zoo:c6 --exact"] {
        let listing =
            sandbox.exits(0, &format!("show {source} --target neon --threads 2 --stage asm")).0;
        let mut loops = inner_loops(&listing);
        // Winograd's transforms multiply by constants, and never by a lane.
        loops
            .retain(|body| body.iter().any(|line| line.starts_with("fmla") && line.ends_with(']')));
        assert!(!loops.is_empty(), "{listing}");
        for body in loops {
            let products = body.iter().filter(|line| line.starts_with("fmla")).count();
            println!("{source}: {products} of {}", body.len());
            assert!(10 * products >= 7 * body.len(), "{source}: {body:#?}");
            assert!(
                !body.iter().any(|line| line.contains("[sp") && line.contains(" q")),
                "{source}: {body:#?}"
            );
        }
    }
}

/// Builds the example against one of the libraries, and runs it on a file.
fn run_example(sandbox: &Sandbox, library: &str, status: i32) -> Vec<u8> {
    let folder = sandbox.path("out");
    let flags = [
        "-std=c11",
        "-Wall",
        "-Wextra",
        "-Werror",
        "example.c",
        library,
        "-lpthread",
        "-lm",
        "-o",
        "example",
    ];
    assert!(Command::new("cc").args(flags).current_dir(&folder).status().unwrap().success());
    let mut example = Command::new(folder.join("example"));
    example
        .args(["3", "5", "in.bin", "out.bin"])
        .env("LD_LIBRARY_PATH", &folder)
        .current_dir(&sandbox.0);
    assert_eq!(example.output().unwrap().status.code(), Some(status));
    fs::read(sandbox.path("out.bin")).unwrap_or_default()
}

#[test]
fn an_exported_library_gives_the_bits_that_run_does() {
    let sandbox = Sandbox::new();
    let x: Vec<_> = (0..4 * 84 * 84).map(|n| (n % 23) as f32 / 11.0 - 1.0).collect();
    sandbox.save("in.npz", &[("input", &[1, 4, 84, 84], &x)]);
    fs::write(sandbox.path("in.bin"), bytemuck::cast_slice::<f32, u8>(&x)).unwrap();
    sandbox.exits(0, "run zoo:dqn --threads 2 --inputs in.npz --outputs out.npz");
    let expected = sandbox.load("out.npz", "output").1;

    let files = sandbox.json("export zoo:dqn --threads 2 --out out --name agent")["files"].clone();
    assert_eq!(
        files,
        serde_json::json!(["out/agent.h", "out/libagent.a", "out/libagent.so", "out/example.c"])
    );
    assert_eq!(fs::read_dir(sandbox.path("out")).unwrap().count(), 4);
    for library in ["libagent.a", "libagent.so"] {
        assert_eq!(run_example(&sandbox, library, 0), bytemuck::cast_slice::<f32, u8>(&expected));
    }
}

#[test]
fn f64_keeps_its_precision_when_tuned_and_exported() {
    let sandbox = Sandbox::new();
    sandbox.write("wide.te", "def wide(X: f64[3, 20]) -> Y { Y[i] = sum[k](X[i, k] * 3) }");
    let x: Vec<_> = (0..60).map(|n| (1i64 << 40) as f64 + f64::from(n)).collect();
    let expected: Vec<f64> = x.chunks(20).map(|row| 3.0 * row.iter().sum::<f64>()).collect();
    sandbox.save("in.npz", &[("X", &[3, 20], &x)]);
    let report = sandbox.json("tune wide.te --inputs in.npz --threads 1 --trials 6");
    assert_eq!(
        (&report["trials"], &report["failures"]),
        (&6.into(), &crate::tuning::failures(0, 0, 0, 0))
    );
    let printed = sandbox.exits(0, "run wide.te --inputs in.npz --threads 1").0;
    assert_says(&printed, &[&format!("f64[3] = {:?}, ", expected[0])]);

    fs::write(sandbox.path("in.bin"), bytemuck::cast_slice::<f64, u8>(&x)).unwrap();
    for target in ["native", "c"] {
        sandbox.exits(0, &format!("export wide.te --threads 1 --target {target} --out out"));
        assert_says(&sandbox.read("out/model.h"), &["double[3][20]"]);
        assert_eq!(
            run_example(&sandbox, "libmodel.a", 0),
            bytemuck::cast_slice::<f64, u8>(&expected)
        );
    }
}

#[test]
fn exported_source_reports_an_index_out_of_range() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "pick.te",
        "def f(I: i32[2], T: const f32[3]) -> Y { Y[i] = T[I[i]] * 0 + f32(I[i]) }",
    );
    sandbox.exits(0, "export pick.te --target c --out out");
    let source = "libmodel.c";
    let mut compiler = Command::new("cc");
    assert!(
        compiler.args(["-c", source]).current_dir(sandbox.path("out")).status().unwrap().success()
    );
    fs::write(sandbox.path("in.bin"), bytemuck::cast_slice::<i32, u8>(&[0, 3])).unwrap();
    assert!(run_example(&sandbox, "libmodel.o", 1).is_empty());
    fs::write(sandbox.path("in.bin"), bytemuck::cast_slice::<i32, u8>(&[2, 1])).unwrap();
    assert_eq!(
        run_example(&sandbox, "libmodel.o", 0),
        bytemuck::cast_slice::<f32, u8>(&[2f32, 1.0])
    );
}

#[test]
fn a_refused_export_writes_nothing() {
    let sandbox = Sandbox::new();
    for (flags, says) in [
        ("--dim N=5 --name 'a b'", "`a b` must be a letter"),
        ("--dim N=5 --target cuda", "cannot be exported"),
        ("--dim N=5 --cc no-such-cc", "`no-such-cc`"),
        ("--layout W=1,0", "--dim N=SIZE"),
    ] {
        assert_says(&sandbox.exits(2, &format!("export dense.te --out out {flags}")).1, &[says]);
        assert!(!sandbox.path("out").exists());
    }
    sandbox.write("broken-cc", "[ \"$1\" = -dumpmachine ] || { echo no room >&2; exit 1; }; cc $1");
    let line = format!(
        "export dense.te --dim N=5 --out out --cc 'sh {}'",
        sandbox.path("broken-cc").display()
    );
    assert_says(&sandbox.exits(1, &line).1, &["no room"]);
    assert_eq!(fs::read_dir(sandbox.path("out")).unwrap().count(), 0);
}
