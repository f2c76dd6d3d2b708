//! Merging the open batch `B` of a task into its next axis.

use tunesmith_graph::merge_open_axes;
use tunesmith_ir::{Graph, Role, Task};

use crate::{CALLS, fixed, one_node, results};

/// Merges the axes of a task, checks that its results and its key stay, and returns the shapes of
/// its inputs and outputs. `layout` is that of `X`.
fn merged(layout: &str, lines: &str) -> String {
    let before = one_node(&format!(
        "def f(X: f32[B, S, 8], Z: f32[B, 3, 8], W: const f32[8, 8]) -> Y {{ {lines} }}"
    ));
    let mut task = Task::row_major(before.nodes[0].func.clone());
    task.layouts[0] = layout.parse().unwrap();
    let key = task.at_typical_sizes().key();
    merge_open_axes(&mut task);
    assert_eq!(task.at_typical_sizes().key(), key, "{}", task.func);

    let weights = before.values.iter().filter_map(|value| value.data.clone()).collect();
    let after = Graph::from_func(task.func.clone(), weights);
    for call in CALLS {
        assert_eq!(results(&fixed(&before, call)), results(&fixed(&after, call)), "{lines}");
    }
    let tensors = task.func.tensors.iter().filter(|tensor| tensor.role != Role::Constant);
    tensors.map(|tensor| format!("{}{:?} ", tensor.name, tensor.shape)).collect()
}

#[test]
fn a_product_and_its_normalization_get_all_rows_in_one_axis() {
    let lines = "T[b, s, j] = sum[k](X[b, s, k] * W[k, j]) + W[0, j]
                 Mean[b, s] = sum[k](T[b, s, k]) / 8
                 Y[b, s, j] = T[b, s, j] - Mean[b, s]";
    for layout in ["0 1 2", "2/4 0 1 2"] {
        let shapes = merged(layout, lines);
        assert!(shapes.starts_with("X[1, $0*$1, 8]"), "{shapes}");
        assert!(shapes.ends_with("T[1, $0*$1, 8] Mean[1, $0*$1] Y[1, $0*$1, 8] "), "{shapes}");
    }
    for layout in ["1 0 2", "0 2/4 1 2", "0 1/2 1 2"] {
        assert!(merged(layout, lines).starts_with("X[$0, $1, 8]"), "{layout}");
    }
    assert!(
        merged("0 1 2", "Y[b, s, j] = sum[k](Z[b, s, k] * W[k, j])").ends_with("Y[1, 3*$0, 8] ")
    );
}

#[test]
fn operands_may_be_read_through_reshapes() {
    for lines in [
        "Y[b, s, h < 2, j] = sum[d < 4](X[b, s, 4*h + d] * W[d, j])",
        "Y[r < B*S, j] = sum[k](X[r / S, r % S, k] * W[k, j])",
        "F[r < B*S, k] = X[r / S, r % S, k]\nY[b < B, s < S, j] = sum[k](F[b*S + s, k] * W[k, j])",
        "Y[b, s, j] = X[b, s, j] + f32(S*b + s)",
    ] {
        assert!(merged("0 1 2", lines).starts_with("X[1, $0*$1, 8]"), "{lines}");
    }
}

#[test]
fn axes_that_are_used_apart_are_left_alone() {
    for lines in [
        "Y[b, s, t] = sum[k](X[b, s, k] * X[b, t, k])",
        "Y[b, s < S, j] = X[b, s, j] + W[s, j]",
        "Y[b, s, j] = X[b, s, j] + Z[b, 0, j]",
        "Y[b, s, j] = X[b, s, j] + f32(s)",
        "Y[b, s < S, j] = X[b, s + 1, j] ?? 0",
        "Y[b < B, s, j] = X[0, s, j]",
        "Y[s, b, j] = X[b, s, j]",
        "Y[b, j] = sum[s](X[b, s, j])",
    ] {
        assert!(merged("0 1 2", lines).starts_with("X[$0, $1, 8]"), "{lines}");
    }
}
