//! `--schedule`, and the names under which `show` prints a task.

use crate::{Sandbox, assert_says};

/// Legal on every target, and far from the default.
pub const PLAIN: &str = "Y: pack W\nY: split i 2\nY: parallel i.0\n";

#[test]
fn what_show_prints_can_be_given_back() {
    let sandbox = Sandbox::new();
    // Its names are the canonical ones in other roles, and those of loops.
    sandbox.write(
        "clash.te",
        "def clash(Y0: f32[20, 20], r: const f32[20, 20]) -> X0 {
            i[a, b] = sum[c](Y0[a, c] * r[c, b])
            X0[a, b] = sum[c](i[a, c] * i[b, c])
        }",
    );
    for source in ["dense.te --dim N=5", "clash.te", "zoo:c11"] {
        let show = |flags: &str| sandbox.exits(0, &format!("show {source} --stage {flags}")).0;
        sandbox.write("mine.txt", &show("schedule"));
        let expected = show("loops").replace("(default)", "(hand-written)");
        assert_eq!(show("loops --schedule mine.txt"), expected);
    }
}

#[test]
fn a_hand_written_schedule_is_the_one_that_runs() {
    let sandbox = Sandbox::new();
    sandbox.write("mine.txt", PLAIN);
    assert_eq!(sandbox.run_dense("--schedule mine.txt --threads 2"), "");
    let flags = "dense.te --dim N=5 --schedule mine.txt";
    let (loops, _) = sandbox.exits(0, &format!("show {flags} --stage loops"));
    assert_says(&loops, &["packed W.packed:", "kernel Y", "parallel i.0 < 3"]);
    let row = &sandbox.json(&format!("bench {flags} --runs 1 --profile"))["profile"][0];
    assert_eq!(row["schedule"], "hand-written");
    assert_eq!(row["kernels"][0]["name"], "Y");
    assert_eq!(row["conversion"], false);
}

#[test]
fn every_stage_has_the_users_names() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "norm.te",
        "def norm(Data: f32[8, 32], Gain: const f32[32]) -> Out {
            Mean[i] = sum[j](Data[i, j]) / 32
            Out[i, j] = (Data[i, j] - Mean[i]) * Gain[j] / max[k](Data[i, k])
        }",
    );
    for (stage, parts) in [
        ("expr", &["def norm(", "Data: f32[8, 32]", "Gain: const", "Mean[", " Out_max["][..]),
        ("schedule", &["[norm]\n", "\nOut: "]),
        ("loops", &["argument Data:", "output Out:", "Mean["]),
        ("asm", &["\nOut:\n"]),
    ] {
        let (text, _) = sandbox.exits(0, &format!("show norm.te --stage {stage}"));
        assert_says(&text, parts);
        assert!(!["X0", "W0", "T0", "Y0"].iter().any(|name| text.contains(name)), "{text}");
    }
}

#[test]
fn a_section_schedules_one_task_of_a_model_under_any_of_its_nodes_names() {
    let sandbox = Sandbox::new();
    let show =
        |flags: &str| sandbox.exits(0, &format!("show zoo:resnet18 --stage schedule{flags}")).0;
    let section = show(" --kernel layer1.1.conv1");
    assert_says(&section, &["[layer1.1.conv1]\n# layer1.0.conv1, layer1.1.conv1 (default)"]);
    assert_says(&section, &["\nlayer1_1_relu1: "]);

    sandbox.write("mine.txt", "[layer1.1.conv1]\nlayer1_1_relu1: parallel j\n");
    let all = show(" --schedule mine.txt");
    let all: String = all.split_inclusive('\n').filter(|line| !line.contains(" reuses ")).collect();
    assert_says(&all, &["layer1.1.conv1 (hand-written)\nlayer1_0_relu1: parallel j\n\n"]);
    assert_eq!(all.matches("hand-written").count(), 1);

    sandbox.write("mine.txt", "output: parallel j\n");
    let (_, errors) = sandbox.exits(2, "run zoo:resnet18 --schedule mine.txt");
    assert_says(&errors, &["mine.txt:1: ", "needs a heading", "[conv1+maxpool]", "[fc]"]);
}

#[test]
fn the_documented_schedule_compiles() {
    let (sandbox, docs) = (Sandbox::new(), include_str!("../../../../docs/commands.md"));
    sandbox.write("fc.txt", docs.split("```\n").find(|block| block.starts_with("[fc]")).unwrap());
    let (loops, _) =
        sandbox.exits(0, "show zoo:resnet18 --stage loops --kernel fc --schedule fc.txt");
    assert_says(&loops, &["# fc (hand-written)", "for j.0 in 0 .. 125:"]);
}

#[test]
fn a_faulty_schedule_is_refused_at_its_line() {
    let sandbox = Sandbox::new();
    for (text, parts) in [
        ("# mine\n\nY: twist i", &["mine.txt:3: ", "no primitive `twist`"][..]),
        ("Y: split i 2\nY: split i 2\nY: unroll j", &["mine.txt:2: ", "`Y: split i 2` is illegal"]),
        ("Y: pack W\nZ: split i 2", &["mine.txt:2: ", "`Z: split i 2`"]),
        ("Y: split i 9223372036854775807 4", &["mine.txt:1: "]),
        ("\nY: vectorize i", &["mine.txt:2: ", "stage Y cannot run"]),
        ("\n[other]", &["mine.txt:2: ", "`other`", "[dense]"]),
        ("[dense]\n\n[dense]", &["mine.txt:3: ", "line 1"]),
        ("Y: pack W\n[dense]", &["mine.txt:1: ", "before the first heading"]),
        ("[dense", &["mine.txt:1: ", "expected a heading"]),
        ("\nY: winograd 2 2", &["mine.txt:2: ", "`--exact`"]),
    ] {
        sandbox.write("mine.txt", text);
        let (out, errors) = sandbox.exits(2, "run dense.te --dim N=5 --exact --schedule mine.txt");
        assert_says(&errors, parts);
        assert!(out.is_empty() && !errors.contains("Y0"), "{errors}");
    }
    assert_says(&sandbox.exits(2, "run dense.te --dim N=5 --schedule no.txt").1, &["no.txt"]);
}
