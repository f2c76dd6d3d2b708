//! Which nodes need no kernel.

use tunesmith_graph::find_views;
use tunesmith_ir::Graph;

use crate::{graph, keys, optimized};

fn parts(graph: &Graph) -> Vec<String> {
    let parts = graph.values.iter().zip(find_views(graph, 1).parts);
    let described = parts.filter_map(|(value, part)| {
        part.map(|part| {
            format!("{} = {} + {}", value.name, graph.value(part.whole).name, part.start)
        })
    });
    described.collect()
}

#[test]
fn the_steps_over_a_tensors_rows_read_them_in_place_and_share_a_task() {
    let after = optimized(graph(
        "def f(X: f32[4, 6], S: f32[6], W: const f32[6, 6]) -> D {
            T[t, j] = sum[k](X[t, k] * W[k, j])
            R0[j] = T[0, j]
            R1[j] = T[1, j]
            R2[j] = T[2, j]
            R3[j] = T[3, j]
            A[j] = sum[k](S[k] * W[k, j]) + R0[j]
            B[j] = sum[k](A[k] * W[k, j]) + R1[j]
            C[j] = sum[k](B[k] * W[k, j]) + R2[j]
            D[j] = sum[k](C[k] * W[k, j]) + R3[j]
        }",
    ));
    assert_eq!(parts(&after), ["R0 = T + 0", "R1 = T + 6", "R2 = T + 12", "R3 = T + 18"]);
    let keys = keys(&after);
    assert!(keys[5..].iter().all(|key| *key == keys[5]), "{after}");
}

#[test]
fn open_ranges_are_views_only_if_they_are_contiguous_in_every_call() {
    let after = |line: &str| {
        graph(&format!(
            "def f(X: f32[S, 6], Z: f32[B, 6]) -> Y {{
                A[i, j] = exp(X[i, j])
                C[i, j] = -Z[i, j]
                D[i, j] = Z[i, j] + 1
                {line}
                Y[] = sum[i, j](V[i, j])
            }}"
        ))
    };
    let joined = after("V[i < S + B, j] = select(i < S, A[i, j] ?? 0, C[i - S, j] ?? 0)");
    assert_eq!(parts(&joined), ["A = V + 0", "C = V + 6*$1"]);
    // The typical start, 24, is a multiple of 4, but that of other calls is not.
    assert!(find_views(&joined, 4).parts.iter().all(Option::is_none));
    assert_eq!(parts(&after("V[i < 1, j] = A[S - 1, j]")), ["V = A + 6*$1 - 6"]);
    // These are contiguous only while the batch is 1.
    for copied in
        ["V[i, j < 3] = C[i, j]", "V[i, j < 12] = select(j < 6, C[i, j] ?? 0, D[i, j - 6] ?? 0)"]
    {
        assert!(parts(&after(copied)).is_empty(), "{copied}");
    }
}

#[test]
fn only_contiguous_ranges_inside_the_graph_are_views() {
    let parts_after = |lines: &str| {
        parts(&graph(&format!(
            "def f(X: f32[2, 3]) -> Y {{
                A[i, j] = exp(X[i, j])
                B[i, j] = -X[i, j]
                {lines}
                Y[] = sum[i, j](V[i, j])
            }}"
        )))
    };
    let joined = "V[i < 4, j] = select(i < 2, A[i, j] ?? 0, B[i - 2, j] ?? 0)";
    assert_eq!(parts_after(joined), ["A = V + 0", "B = V + 6"]);
    assert_eq!(parts_after("V[i < 1, j < 2] = A[1, j + 1]"), ["V = A + 4"]);
    for copied in [
        "V[i, j < 2] = A[i, j]",
        "V[i < 1, j] = X[1, j]",
        "V[i < 2, j] = A[i + 1, j] ?? 0",
        "V[i < 4, j] = select(i < 2, A[i, j] ?? 0, A[i - 2, j] ?? 0)",
        "V[i < 4, j] = select(i < 2, A[i, j] ?? 0, X[i - 2, j] ?? 0)",
        "V[i < 3, j] = select(i < 1, A[i, j] ?? 0, B[i - 1, j] ?? 0)",
        "V[i, j < 6] = select(j < 3, A[i, j] ?? 0, B[i, j - 3] ?? 0)",
    ] {
        assert!(parts_after(copied).is_empty(), "{copied}");
    }
}
