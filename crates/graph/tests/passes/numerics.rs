//! Which nodes may use inexact rewrites.

use std::sync::Arc;

use tunesmith_graph::optimize;
use tunesmith_ir::Numerics::{self, Direct, Exact, Guarded};
use tunesmith_ir::{Data, Graph, Shape, Tensor};

use crate::{TARGET, graph, one_node, run_nodes};

/// A convolution by the tensor named `weights`, which is `V` or is computed from it in `before`.
fn source(before: &str, weights: &str, after: &str) -> String {
    format!(
        "def f(X: f32[4, 6, 6], V: const f32[8, 4, 3, 3], B: const f32[8]) -> Y {{
            {before}
            C[k, h < 4, w < 4] = sum[c, r, s](X[c, h + r, w + s] * {weights}[k, c, r, s])
            {after}
        }}"
    )
}

/// The numerics of the convolution's node, and whether anything was folded into its weights.
fn numerics_of(before: Graph) -> (Numerics, bool) {
    let after = optimize(before, &TARGET).graph;
    let is_folded = after.nodes.iter().any(|node| node.name.ends_with(".weights"));
    (run_nodes(&after)[0].func.numerics, is_folded)
}

#[test]
fn a_sum_is_exact_where_a_step_or_a_pole_would_show_its_rounding() {
    for (last, numerics) in [
        ("max(T, 0)", Guarded),
        ("select(T < 0, 0.1 * T, T)", Guarded),
        ("select(T < 0, exp(T) - 1, T)", Guarded),
        ("T * tanh(log(1 + exp(T)))", Guarded),
        ("T / (1 + abs(T))", Guarded),
        ("pow(T, 3)", Guarded),
        ("sqrt(T * T + 1e-5)", Guarded),
        ("select(T != T, 0, T)", Guarded),
        ("sqrt(T)", Exact),
        ("sqrt(T * T + 1e-12)", Exact),
        ("log(max(T, 1e-40))", Exact),
        ("1 / T", Exact),
        ("pow(T, 0.5)", Exact),
        ("floor(T)", Exact),
        ("f32(i32(T))", Exact),
        ("f32(sigmoid(T) > 0.5)", Exact),
        ("select(T < 0, T - 1, T + 1)", Exact),
        ("select(T > 1, T, 0)", Exact),
    ] {
        let after = format!(
            "T[k, h, w] = C[k, h, w] / 3\nY[k, h, w] = {}",
            last.replace('T', "T[k, h, w]")
        );
        for build in [graph, one_node] {
            let found = numerics_of(build(&source("", "V", &after)));
            assert_eq!(found, (numerics, numerics > Exact), "{last}");
        }
    }
}

#[test]
fn a_norm_across_channels_rules_out_only_winograd() {
    let normalized = |epsilon: &str| {
        let after = format!(
            "N[h, w] = sum[k](C[k, h, w] * C[k, h, w])
             Y[k, h, w] = C[k, h, w] / sqrt(N[h, w] + {epsilon})"
        );
        numerics_of(graph(&source("", "V", &after))).0
    };
    assert_eq!(["1e-10", "1e-5"].map(normalized), [Direct, Guarded]);
}

#[test]
fn weights_of_one_sign_or_whole_are_exact_even_if_they_are_computed() {
    for (weight, numerics) in [
        ("V[k, c, r, s] * B[k]", Guarded),
        ("V[k, c, r, s] * V[k, c, r, s]", Exact),
        ("-exp(V[k, c, r, s])", Exact),
        ("round(9 * V[k, c, r, s]) / 16", Exact),
        ("round(99 * V[k, c, r, s]) * 0.013", Guarded),
    ] {
        let before = format!("W[k, c, r, s] = {weight}");
        let source = source(&before, "W", "Y[k, h, w] = C[k, h, w] / 9");
        for build in [graph, one_node] {
            assert_eq!(numerics_of(build(&source)), (numerics, numerics > Exact), "{weight}");
        }
    }
}

#[test]
fn one_untrained_filter_in_a_bank_rules_out_winograd() {
    for (weight, numerics) in [(1.0, Direct), (0.0, Guarded)] {
        let mut bank = graph(&source("", "V", "Y[k, h, w] = C[k, h, w] + B[k]"));
        let value = bank.values.iter_mut().find(|value| value.name == "V").unwrap();
        let Data::F32(mut weights) = value.data.as_ref().unwrap().data().clone() else { panic!() };
        weights.to_mut()[5 * 36..6 * 36].fill(weight);
        value.data = Tensor::new(value.shape.typical(), Data::F32(weights)).map(Arc::new);
        assert_eq!(numerics_of(bank).0, numerics);
    }
}

#[test]
fn the_strictest_node_binds_all_and_an_extreme_scale_stays_put() {
    let scaled =
        |scale: &str| graph(&source("", "V", &format!("Y[k, h, w] = C[k, h, w] * {scale}")));
    let mut exact = scaled("0.3");
    exact.nodes[1].func.numerics = Exact;
    assert_eq!(numerics_of(exact), (Exact, false));
    for (scale, is_folded) in [("1e-30", false), ("1e-3", true), ("20", true), ("1000", false)] {
        assert_eq!(numerics_of(scaled(scale)), (Guarded, is_folded), "{scale}");
    }
}
