//! `--layout`.

use crate::{Sandbox, assert_says};

impl Sandbox {
    /// Like `exits`, with a `--layout` for each of `layouts`. Returns all that was printed.
    fn with_layouts(&self, status: i32, line: &str, layouts: &[&str]) -> String {
        let flags = layouts.iter().flat_map(|layout| ["--layout", layout]);
        let output = self.command(line).args(flags).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(status), "{layouts:?}\n{text}");
        text
    }
}

#[test]
fn candidates_reach_their_tensors_and_leave_the_results_alone() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "twice.te",
        "def twice(Y0: i32[8, 8], T0: i32[8, 8]) -> X1 {
            X0[i, j] = sum[k](T0[i, k] * Y0[k, j])
            X1[i, j] = sum[k](X0[i, k] * X0[j, k])
        }",
    );
    let layouts = ["Y0=1 0 | 0 1/4 1", "X0=0/2 1 0", "X1=1 0", "Y0=1 0, 0 1"];
    assert_says(
        &sandbox.with_layouts(0, "show twice.te --stage expr", &layouts),
        &[
            "Y0 [0 1]",
            "X1 [0 1]",
            "for Y0: [1 0], [0 1/4 1], [0 1]\n",
            "for X0: [0/2 1 0]\n",
            "for X1: [1 0]\n",
        ],
    );
    sandbox.with_layouts(0, "run twice.te --outputs laid.npz", &layouts);
    sandbox.with_layouts(0, "run twice.te --outputs plain.npz", &[]);
    let read = |name| std::fs::read(sandbox.path(name)).unwrap();
    assert_eq!(read("laid.npz"), read("plain.npz"));
}

#[test]
fn a_value_between_nodes_is_stored_in_its_first_layout() {
    let layouts = ["maxpool=0 2 3 1 | 0 1 2 3"];
    let graph = Sandbox::new().with_layouts(0, "show zoo:resnet18 --stage graph", &layouts);
    assert_says(&graph, &["maxpool: f32[1, 64, 56, 56] layout(0 2 3 1) ="]);
}

#[test]
fn layouts_that_cannot_be_used_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "fused.te",
        "def fused(X: f32[4, 6], W: const f32[6]) -> Y {
            T[i, j] = X[i, j] * W[j]
            Y[i, j] = T[i, j] + 1
        }",
    );
    for (layout, parts) in [
        ("0 1", &["NAME=LAYOUT"][..]),
        ("Z=0 1", &["`Z`", "no tensor has that name", "X, Y"]),
        ("W=0", &["`W`", "constant"]),
        ("T=1 0", &["`T`", "fused away"]),
        ("X=0", &["fused.te", "`X` [4, 6]", "axis 1 must appear"]),
        ("X=0 1|", &["axis 0 must appear"]),
        ("X=0 1 2", &["none is numbered 2"]),
        ("X=nchw", &["`nchw` is not an axis"]),
        ("X=0 1/2000000000 1", &["at most 64"]),
    ] {
        assert_says(&sandbox.with_layouts(2, "run fused.te", &[layout]), parts);
    }
}
