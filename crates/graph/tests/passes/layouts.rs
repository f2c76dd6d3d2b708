//! Which values are blocked.

use tunesmith_graph::{apply_layouts, cheapest_layouts, optimize, task_of};
use tunesmith_ir::{Graph, Isa, Target};

use crate::{TARGET, graph, optimized, results, run_nodes};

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
    let blocked = ["A: 0/8 1 0", "Swish: 0/8 1 0"];
    assert_eq!(
        layouts(&after),
        [&blocked[..], &["Y: 0 1", "Odd: 0 1", "Mean: 0", "Z: 0"]].concat()
    );
    let task = task_of(&after, &after.nodes[2]);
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

const RESIDUAL: &str = "
    def f(X: f32[8, 5], W: const f32[8, 8], V: const f32[16, 8], U: const f32[8, 16]) -> Y {
        A[k, h] = sum[c](X[c, h] * W[k, c])
        B[k, h] = sum[c](A[c, h] * V[k, c])
        C[k, h] = sum[c](B[c, h] * U[k, c]) + A[k, h]
        Y[k, h] = sum[c](C[c, h] * V[k, c])
    }";

/// The graph with the cheapest layouts. `kernel` gives a node's cost from its name and from whether
/// its first input and its output are row-major. Every conversion costs `conversion`.
fn solved(conversion: f64, kernel: impl Fn(&str, [bool; 2]) -> f64) -> Graph {
    let before = graph(RESIDUAL);
    let mut after = optimize(before.clone(), &TARGET);
    let choices =
        cheapest_layouts(&after.graph, |node, task| match task.func.stages[0].body.reduction() {
            None => conversion,
            Some(_) => {
                let are_plain =
                    [0, task.func.outputs[0].0].map(|id| task.layouts[id].is_row_major());
                kernel(&after.graph.nodes[node].name, are_plain)
            }
        });
    apply_layouts(&mut after, &choices);
    after.graph.verify().unwrap();
    assert_eq!(results(&after.graph), results(&before));
    after.graph
}

#[test]
fn costs_decide_the_layouts_and_where_conversions_go() {
    let unchanged = ["A: 0/8 1 0", "B: 0/8 1 0", "C: 0/8 1 0", "Y: 0 1"];
    assert_eq!(layouts(&solved(1.0, |_, _| 10.0)), unchanged);

    // B is far faster on a row-major input, but that input's writer and its other reader are not.
    let kernel = |name: &str, [input, output]: [bool; 2]| match name {
        "B" => 10.0 + if input { 0.0 } else { 50.0 },
        _ => 10.0 + if output { 5.0 } else { 0.0 },
    };
    let converted = ["A: 0/8 1 0", "A.converted: 0 1", "B: 0/8 1 0", "C: 0/8 1 0", "Y: 0 1"];
    assert_eq!(layouts(&solved(1.0, kernel)), converted);
    assert_eq!(layouts(&solved(30.0, kernel)), ["A: 0 1", "B: 0/8 1 0", "C: 0 1", "Y: 0 1"]);
}
