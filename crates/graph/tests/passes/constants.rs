//! Hoisting constants, and folding scales into weights.

use crate::{graph, keys, one_node, optimized, run_nodes, stored};

const CONV: &str = "sum[c, r](X[n, c, h + r - 1] ?? 0 * W[k, c, r])";

fn convolution_then(epilogue: &str) -> String {
    format!(
        "def f(X: f32[1, 3, 5], W: const f32[4, 3, 3], B: const f32[4], G: const f32[4],
               M: const f32[4], Wide: const f32[1, 4, 1], P: const f32[5], R: f32[1, 4, 5]) -> Y {{
            C[n, k, h < 5] = {CONV}
            {epilogue}
        }}"
    )
}

#[test]
fn every_spelling_of_a_batch_norm_becomes_the_plain_convolution() {
    let plain =
        keys(&optimized(graph(&convolution_then("Y[n, k, h] = max(C[n, k, h] + B[k], 0)"))));
    for epilogue in [
        "A[n, k, h] = C[n, k, h] + B[k]
         S[k] = G[k] / sqrt(M[k] * M[k] + 0.1)
         T[k] = B[k] - M[k] * S[k]
         N[n, k, h] = A[n, k, h] * S[k] + T[k]
         Y[n, k, h] = max(N[n, k, h], 0)",
        "Y[n, k, h] = max((C[n, k, h] - M[k]) / sqrt(abs(B[k]) + 1) * G[k] + B[k], 0)",
        "Y[n, k, h] = max(Wide[n, k, 0] + Wide[0, k, 0] * C[n, k, h], 0)",
        "Y[n, k, h] = max(0.5 * (B[k] + C[n, k, h]), 0)",
    ] {
        let source = convolution_then(epilogue);
        assert_eq!(keys(&optimized(graph(&source))), plain, "{epilogue}");
        assert_eq!(keys(&optimized(one_node(&source))), plain, "{epilogue}");
    }
}

#[test]
fn other_factors_leave_the_weights_alone() {
    for value in [
        "C[n, k, h] * P[h]",
        "C[n, k, h] * R[n, k, 0]",
        "(C[n, k, h] + R[n, k, h]) * G[k]",
        "max(C[n, k, h], 0) * G[k]",
        "G[k] / (C[n, k, h] + 20)",
        "G[k] - C[n, k, h]",
    ] {
        let after = optimized(graph(&convolution_then(&format!("Y[n, k, h] = {value}"))));
        assert_eq!(after.nodes.len(), 1, "{value}");
    }
}

#[test]
fn shared_weights_are_scaled_for_each_reader() {
    let after = optimized(graph(
        "def f(X: f32[2, 3], W: const f32[3, 4], G: const f32[4], H: const f32[4]) -> A, B, C {
            A[i, j] = sum[k](X[i, k] * W[k, j]) * G[j]
            B[i, j] = sum[k](W[k, j] * X[i, k]) * H[j]
            C[i, j] = sum[k](X[i, k] * W[k, j])
        }",
    ));
    assert_eq!(after.nodes.len(), 5);
    assert!(run_nodes(&after).iter().all(|node| node.inputs.len() == 2));
}

#[test]
fn arithmetic_on_constants_runs_at_load_unless_it_multiplies_their_size() {
    let after = optimized(one_node(
        "def f(X: f32[4, 4], A: const f32[4], B: const f32[4]) -> Y {
            S[] = sum[i](A[i])
            Y[i, j] = X[i, j] * exp(A[j] + S[]) + A[i] * B[j]
        }",
    ));
    let text = run_nodes(&after)[0].func.to_string();
    assert!(text.contains("= X0[i, j] * W0[j] + W1[i] * W2[j]"), "{text}");
}

#[test]
fn a_broadcast_constant_is_never_stored() {
    let after = optimized(graph(
        "def f(X: f32[4, 4], A: const f32[4]) -> Y {
            Rows[i < 4, j] = A[j]
            Ones[i < 4, j < 4] = 1.0
            Y[i, j] = X[i, j] * Rows[i, j] + Ones[i, j]
        }",
    ));
    assert_eq!(after.nodes.len(), 1);
}

#[test]
fn outputs_that_depend_on_no_input_are_still_written_by_every_run() {
    let after = optimized(graph(
        "def f(Unused: f32[2], W: const f32[4], Dead: const f32[4]) -> Z, Y {
            Y[i] = W[i]
            D[i] = Dead[i] + Y[i]
            T[i] = Y[i] * 2
            Z[i] = T[i] + 1
        }",
    ));
    assert_eq!(stored(&after), "Y Z");
    assert!(after.values.iter().all(|value| value.name != "Dead"));
}

#[test]
fn a_sum_of_products_is_not_divided_unless_a_step_follows() {
    let divides = |value: &str| {
        let after = optimized(graph(&format!(
            "def f(A: f32[4, 6], B: f32[6, 4], C: const f32[]) -> Y {{
                S[i, j] = sum[k](A[i, k] * B[k, j]) / C[]
                Y[i, j] = {value}
            }}"
        )));
        run_nodes(&after).iter().any(|node| node.func.to_string().contains(" / "))
    };
    assert!(!divides("tanh(S[i, j])"));
    assert!(divides("floor(S[i, j])"));
}

#[test]
fn a_sum_of_weights_beside_an_input_is_made_at_load() {
    let source = "def f(X: f32[4], W: const f32[4, 9]) -> Y { Y[i] = X[i] + sum[k](W[i, k]) }";
    let graph = optimized(graph(source));
    assert!(run_nodes(&graph)[0].func.stages[0].body.reduction().is_none(), "{graph}");
}
