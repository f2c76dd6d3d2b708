//! Which values are blocked.

use tunesmith_graph::{optimize, task_of};
use tunesmith_ir::{Graph, Isa, Target};

use crate::{TARGET, graph, optimized, run_nodes};

fn layouts(graph: &Graph) -> Vec<String> {
    let values = run_nodes(graph).into_iter().map(|node| graph.value(node.outputs[0]));
    values.map(|value| format!("{}: {}", value.name, value.layout)).collect()
}

const NETWORK: &str = "
    def f(X: f32[3, 8], W: const f32[8, 3], D: const f32[8, 3], V: const f32[12, 8]) -> Y, Z {
        A[k, h] = sum[c](X[c, h] * W[k, c])
        Pool[k, h < 4] = max[r < 2](A[k, 2*h + r])
        Swish[k, h] = Pool[k, h] * sigmoid(Pool[k, h])
        Y[k, h < 2] = sum[r](Swish[k, h + r] * D[k, r])
        Odd[k, h] = sum[c](Swish[c, h] * V[k, c])
        Mean[k] = sum[h](A[k, h])
        Z[k] = sum[c, h](Odd[c, h] * Mean[k])
    }";

#[test]
fn channels_are_blocked_and_stay_so_through_pooling_and_arithmetic() {
    let after = optimized(graph(NETWORK));
    let blocked = ["A: 0/8 1 0", "Pool: 0/8 1 0", "Swish: 0/8 1 0"];
    assert_eq!(
        layouts(&after),
        [&blocked[..], &["Y: 0 1", "Odd: 0 1", "Mean: 0", "Z: 0"]].concat()
    );
    let task = task_of(&after, &after.nodes[3]);
    let printed: Vec<_> = task.layouts.iter().map(ToString::to_string).collect();
    assert_eq!(printed, ["0/8 1 0", "0 1", "0 1"]);
}

#[test]
fn too_few_channels_for_a_vector_stay_row_major() {
    let after = optimize(graph(NETWORK), &Target { isa: Isa::Avx512, ..TARGET }).graph;
    assert!(after.values.iter().all(|value| value.layout.is_row_major()));
}

#[test]
fn the_constant_operand_names_the_axis() {
    let after = optimized(graph(
        "def f(X: f32[8, 8], W: const f32[8, 8], U: f32[8, 8]) -> Y {
            Depthwise[k, h < 8] = sum[r](X[k, h + r] ?? 0 * W[k, r])
            Innermost[i, j] = sum[c](Depthwise[c, i] * W[c, j])
            NoConstant[i, j] = sum[c](X[i, c] * U[c, j])
            Y[] = sum[i, j](Innermost[i, j] * NoConstant[i, j])
        }",
    ));
    assert_eq!(layouts(&after)[..3], ["Depthwise: 0/8 1 0", "Innermost: 0 1", "NoConstant: 0 1"]);
}
