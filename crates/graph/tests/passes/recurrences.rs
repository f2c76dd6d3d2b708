//! Splitting a recurrence into its states, and repeating their step.

use std::collections::HashSet;

use tunesmith_graph::{find_views, optimize, task_of};
use tunesmith_ir::Shape;
use tunesmith_ir::region::RegionKind;

use crate::{TARGET, one_node, optimized, run_nodes};

/// Two gates, and then a cell state and a hidden state.
fn gated(steps: &str, results: &str) -> String {
    format!(
        "def f(X: f32[{steps}, 3], W: const f32[8, 3], R: const f32[8, 4], Start: f32[4]) -> Y {{
            P[t, g] = sum[c](X[t, c] * W[g, c])
            H[t < {steps}, p < 4, j < 4] = select(p < 2,
                P[t, 4 * p + j] ?? 0
                    + sum[k](select(t == 0, Start[k], H[t - 1, 3, k] ?? 0) * R[4 * p + j, k] ?? 0),
                select(p == 2,
                    H[t - 1, p, j] ?? 0 * sigmoid(H[t, p - 2, j] ?? 0),
                    tanh(H[t, p - 1, j] ?? 0 + H[t, p - 2, j] ?? 0)))
            {results}
        }}"
    )
}

#[test]
fn a_loop_has_one_product_for_all_gates_and_keeps_only_what_is_read() {
    let source = gated("S", "Y[t, j] = H[t, 3, j] + H[S - 1, 2, j]");
    let graph = optimize(one_node(&source), &TARGET).graph;
    graph.verify().unwrap();
    let RegionKind::Loop(steps) = &graph.regions[0].kind else { panic!("{graph}") };
    assert_eq!([steps.carried.len(), steps.scanned.len(), steps.stacked.len()], [2, 1, 1]);
    let stages = run_nodes(&graph).into_iter().flat_map(|node| &node.func.stages);
    let products = stages.filter_map(|stage| stage.body.reduction());
    // One is the projection of the inputs.
    assert_eq!(products.count(), 2, "{graph}");
    assert!(graph.to_string().contains("f32[1, 1, 8]"), "{graph}");
}

#[test]
fn a_few_steps_are_unrolled_and_share_their_tasks() {
    let tasks = |steps| {
        let graph = optimized(one_node(&gated(steps, "Y[t, j] = H[t, 3, j]")));
        assert!(graph.regions.is_empty());
        let nodes = graph.nodes.iter().zip(find_views(&graph, 1).needs_no_kernel);
        let kernels = nodes.filter(|(_, is_view)| !is_view);
        HashSet::<_>::from_iter(kernels.map(|(node, _)| task_of(&graph, node).key())).len()
    };
    assert_eq!(tasks("40"), tasks("60"));
}

#[test]
fn the_states_are_joined_again_for_a_reader_of_all() {
    for steps in ["1", "5"] {
        assert!(optimized(one_node(&gated(steps, "Y[t, p, j] = H[t, p, j]"))).regions.is_empty());
    }
}

#[test]
fn a_reader_that_reduces_each_step_runs_within_the_loop() {
    let steps = [
        "0.5 * H[t - 1, r, c] ?? 0 + K[t, r] * V[t, c]",
        "H[t - 1, r, c] ?? 0 + K[t, r] * (V[t, c] - sum[q](K[t, q] * H[t - 1, q, c] ?? 0))",
    ];
    for step in steps {
        let source = |length| {
            format!(
                "def f(K: f32[{length}, 128], V: f32[{length}, 128]) -> Y, Last {{
                    H[t, r < 128, c < 128] = {step}
                    Y[t, c] = sum[r](K[t, r] * H[t, r, c])
                    Last[r, c] = H[{length} - 1, r, c]
                }}"
            )
        };
        optimized(one_node(&source(3)));
        let graph = optimize(one_node(&source(1000)), &TARGET).graph;
        graph.verify().unwrap();
        assert!(graph.values.iter().all(|it| it.shape.elements().typical() <= 128_000), "{graph}");
    }
}
