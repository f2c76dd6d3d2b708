//! Attention, normalizations, activations and masks, as exporters spell them out.

use tunesmith_graph::{optimize, pack_panels, task_of};

use crate::{TARGET, graph, optimized, results, run_nodes, stored};

#[test]
fn attention_is_one_node_that_reads_the_projections_in_place() {
    let after = optimized(graph(
        "def f(X: f32[5, 8], Wq: const f32[8, 8], Wk: const f32[8, 8], C: const f32[]) -> Y {
            Q[i, j] = sum[k](X[i, k] * Wq[k, j])
            K[i, j] = sum[k](X[i, k] * Wk[k, j])
            Qh[h < 2, i, d < 4] = Q[i, 4*h + d]
            Qs[h, i, d] = Qh[h, i, d] * C[]
            Kh[i, h < 2, d < 4] = K[i, 4*h + d]
            Kt[h, d, i] = Kh[i, h, d]
            S[h, i, j] = sum[d](Qs[h, i, d] * Kt[h, d, j])
            M[h, i] = max[j](S[h, i, j])
            E[h, i, j] = exp(S[h, i, j] - M[h, i])
            Z[h, i] = sum[j](E[h, i, j])
            P[h, i, j] = E[h, i, j] / Z[h, i]
            O[h, i, d] = sum[j](P[h, i, j] * Kh[j, h, d])
            Y[i, h, d] = O[h, i, d]
        }",
    ));
    assert_eq!(stored(&after), "Q K Y");
    let keys = crate::keys(&after);
    assert_eq!(keys[0], keys[1]);
}

#[test]
fn a_spelled_out_normalization_is_one_node() {
    let after = optimized(graph(
        "def f(X: f32[5, 8], G: const f32[8]) -> Y {
            Mean[i] = sum[k](X[i, k]) / 8
            D[i, j] = X[i, j] - Mean[i]
            Square[i, j] = D[i, j] * D[i, j]
            Variance[i] = sum[k](Square[i, k]) / 8
            Y[i, j] = D[i, j] / sqrt(Variance[i] + 0.01) * G[j]
        }",
    ));
    assert_eq!(stored(&after), "Y");
}

#[test]
fn an_activation_that_reads_its_input_twice_is_an_epilogue() {
    let source = |second: &str| {
        format!(
            "def f(X: f32[4, 4], W: const f32[4, 4]) -> Y {{
                T[i, j] = sum[k](X[i, k] * W[k, j])
                Gate[i, j] = erf({second} / 1.414) + 1
                Y[i, j] = T[i, j] * Gate[i, j] * 0.5
            }}"
        )
    };
    assert_eq!(stored(&optimized(graph(&source("T[i, j]")))), "Y");
    assert_eq!(stored(&optimized(graph(&source("T[j, i]")))), "T Y");
}

#[test]
fn a_mask_is_widened_outside_the_product_that_it_would_make_scalar() {
    let after = optimized(graph(
        "def f(X: f32[3, 4, 4], CachePolicy: i64[4]) -> Y {
            Y[h, i, j] = select(CachePolicy[j] == 1, sum[k](X[h, i, k] * X[h, j, k]), -9)
        }",
    ));
    let product = &run_nodes(&after)[1].func;
    assert!(product.tensors.iter().all(|tensor| tensor.dtype.bytes() == 4), "{product}");
}

#[test]
fn a_large_matrix_gets_the_same_panels_whatever_multiplies_it() {
    for (rows, subscripts, layout) in
        [(1, "k, j", "1/16 0 1"), (7, "k, j", "1/16 0 1"), (7, "j, k", "0/16 1 0")]
    {
        let before = graph(&format!(
            "def f(X: f32[{rows}, 130], W: const f32[130, 130]) -> Y {{
                Y[i, j] = sum[k](X[i, k] * W[{subscripts}])
            }}"
        ));
        let mut after = optimize(before.clone(), &TARGET);
        pack_panels(&mut after, &TARGET);
        let after = after.graph;
        after.verify().unwrap();
        assert_eq!(task_of(&after, &after.nodes[1]).layouts[1].to_string(), layout);
        assert_eq!(results(&before), results(&after));
    }
}
