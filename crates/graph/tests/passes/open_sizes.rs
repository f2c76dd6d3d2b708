//! Graphs with the open sizes `B` and `S`, which [`optimized`] runs at several values.

use tunesmith_graph::optimize;
use tunesmith_ir::{Graph, Numerics, Role};

use crate::{CALLS, TARGET, fixed, graph, keys, optimized, run_nodes, stored};

/// Checks that the graph gets the tasks that it gets when it is first fixed to its typical sizes.
fn optimized_as_if_fixed(source: &str) -> Graph {
    let before = graph(source);
    let (open, fixed) = (optimized(before.clone()), optimized(fixed(&before, CALLS[0])));
    assert_eq!(keys(&open), keys(&fixed), "{open}\n{fixed}");
    let levels = |graph| Vec::from_iter(run_nodes(graph).iter().map(|node| node.func.numerics));
    assert_eq!(levels(&open), levels(&fixed));
    open
}

#[test]
fn a_transformer_layer_has_the_tasks_of_its_typical_sizes() {
    let after = optimized_as_if_fixed(
        "def f(X: f32[B, S, 8], Mask: f32[B, 1, 1, S], Wq: const f32[8, 8], Wk: const f32[8, 8],
               Wo: const f32[8, 8], G: const f32[8], C: const f32[]) -> Y {
            Q[b, i, j] = sum[k](X[b, i, k] * Wq[k, j])
            K[b, i, j] = sum[k](X[b, i, k] * Wk[k, j])
            Qh[b, i, h < 2, d < 4] = Q[b, i, 4*h + d]
            Qt[b, h, i, d] = Qh[b, i, h, d] * C[]
            Kh[b, i, h < 2, d < 4] = K[b, i, 4*h + d]
            Kt[b, h, d, i] = Kh[b, i, h, d]
            A[b, h, i, j] = sum[d](Qt[b, h, i, d] * Kt[b, h, d, j])
            L[b, h, i, j] = A[b, h, i, j] + Mask[b, 0, 0, j]
            M[b, h, i] = max[j](L[b, h, i, j])
            E[b, h, i, j] = exp(L[b, h, i, j] - M[b, h, i])
            Z[b, h, i] = sum[j](E[b, h, i, j])
            P[b, h, i, j] = E[b, h, i, j] / Z[b, h, i]
            O[b, h, i, d] = sum[j](P[b, h, i, j] * Kh[b, j, h, d])
            Ot[b, i, h, d] = O[b, h, i, d]
            J[b, i, c < 8] = Ot[b, i, c / 4, c % 4]
            U[b, i, j] = sum[k](J[b, i, k] * Wo[k, j])
            R[b, i, j] = U[b, i, j] + G[j] + X[b, i, j]
            Mean[b, i, u < 1] = sum[k](R[b, i, k]) / 8
            D[b, i, j] = R[b, i, j] - Mean[b, i, 0]
            Variance[b, i, u < 1] = sum[k](D[b, i, k] * D[b, i, k]) / 8
            Y[b, i, j] = D[b, i, j] / sqrt(Variance[b, i, 0] + 0.01) * G[j]
        }",
    );
    assert_eq!(stored(&after), "Q K Ot J R Y");
}

#[test]
fn a_convolutional_network_has_the_tasks_of_its_typical_sizes() {
    let after = optimized_as_if_fixed(
        "def f(X: f32[B, 2, S, S], W: const f32[8, 2, 3, 3], V: const f32[8, 8], G: const f32[8],
               Bias: const f32[1, 8, 1, 1]) -> Y {
            A[n, k, h < S, w < S] = sum[c, r, s](X[n, c, h + r - 1, w + s - 1] ?? 0 * W[k, c, r, s])
            N[n, k, h, w] = A[n, k, h, w] * G[k] + 0.5
            R[n, k, h, w] = max(N[n, k, h, w], 0)
            P[n, k, h < (S + 1) / 2, w < (S + 1) / 2] =
                max[r < 3, s < 3](R[n, k, 2*h + r - 1, 2*w + s - 1] ?? -inf)
            T[n, k, h, w] = P[n, k, h, w] + Bias[0, k, 0, 0]
            Mean[n, k, u < 1, v < 1] = sum[h, w](T[n, k, h, w]) / (S * S)
            F[n, k] = Mean[n, k, 0, 0]
            Y[n, j] = sum[k](F[n, k] * V[k, j])
        }",
    );
    let blocked = after.value(run_nodes(&after)[0].outputs[0]);
    assert_eq!(blocked.layout.to_string(), "0 1/8 2 3 1");
}

#[test]
fn a_product_reads_through_a_reshape_of_the_batch() {
    let after = optimized_as_if_fixed(
        "def f(X: f32[B, S, 8], W: const f32[8, 8]) -> Y {
            F[r < B*S, k] = X[r / S, r % S, k]
            Y[r, j] = sum[k](F[r, k] * W[k, j])
        }",
    );
    assert_eq!(stored(&after), "Y");
}

#[test]
fn slices_of_weights_ranges_and_shapes_are_inlined() {
    let after = optimized(graph(
        "def f(X: f32[B, S], W: const f32[8, 8]) -> Y, Z {
            Rows[i < S, j] = W[i, j]
            Range[i < S] = i + 1
            Shape[i < 2] = select(i < 1, i64(B), i64(S))
            Ones[b < B, i < S] = 1
            Y[b, j] = sum[i](X[b, i] * Rows[i, j]) * f32(Shape[1]) + f32(Range[0]) * Ones[b, 0]
            Z[b, i] = X[b, i] * f32(Range[i] + Shape[0]) + Ones[b, i] + Rows[i, 0]
        }",
    ));
    assert_eq!((stored(&after).as_str(), after.nodes.len()), ("Y Z", 2));
    assert!(after.nodes[0].func.tensors.iter().any(|tensor| tensor.role == Role::Constant));
}

#[test]
fn an_open_axis_is_not_blocked() {
    let after = optimized(graph(
        "def f(X: f32[S, 4], W: const f32[16, 4]) -> Y {
            T[k < 2*S, i] = sum[c](X[i, c] * W[k, c])
            Y[k, j] = sum[i](T[k, i] * X[i, j])
        }",
    ));
    assert!(after.values.iter().all(|value| value.layout.is_row_major()), "{after}");
}

#[test]
fn a_variance_over_an_open_count_is_clear_of_zero() {
    let before = graph(
        "def f(X: f32[S, 8], W: const f32[8, 8]) -> Y {
            T[i, j] = sum[k](X[i, k] * W[k, j])
            Variance[j] = sum[i](T[i, j] * T[i, j]) / S
            Y[i, j] = T[i, j] / sqrt(Variance[j] + 0.01)
        }",
    );
    let after = optimize(before, &TARGET).graph;
    assert!(after.nodes.iter().all(|node| node.func.numerics == Numerics::Guarded));
}
