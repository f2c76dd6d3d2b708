//! What is fused, and what must not be.

use crate::{graph, keys, one_node, optimized, run_nodes, stored};

fn source(outputs: &str, lines: &str) -> String {
    format!(
        "def f(X: f32[4, 6], W: const f32[4, 4, 3], V: const f32[4, 4], I: i64[6]) -> {outputs} {{
            C[k, h < 6] = sum[c, r](X[c, h + r - 1] ?? 0 * W[k, c, r])
            {lines}
        }}"
    )
}

/// The values still stored after a convolution `C` and then `lines`.
fn stored_after(outputs: &str, lines: &str) -> String {
    stored(&optimized(graph(&source(outputs, lines))))
}

#[test]
fn a_residual_block_is_a_single_stage_for_each_convolution() {
    let after = optimized(graph(&source(
        "Y",
        "R[k, h] = max(C[k, h], 0)
         D[k, h < 6] = sum[c, r](R[c, h + r - 1] ?? 0 * W[k, c, r])
         Shortcut[k, h] = sum[c](X[c, h] * V[k, c])
         A[k, h] = Shortcut[k, h] + D[k, h]
         Y[k, h] = max(A[k, h], 0)",
    )));
    assert_eq!(stored(&after), "R Shortcut Y");
    let names: Vec<_> = after.nodes.iter().map(|node| node.name.as_str()).collect();
    assert_eq!(names, ["C", "Shortcut", "D"]);
    assert!(after.nodes.iter().all(|node| node.func.stages.len() == 1));
}

#[test]
fn identical_layers_share_a_key_however_they_are_cut_into_nodes() {
    let keys = keys(&optimized(graph(&source(
        "Y",
        "R[k, h] = max(C[k, h] + X[k, h], 0)
         D[o, x < 6] = sum[i, t](R[i, x + t - 1] ?? 0 * W[o, i, t])
         A[o, x] = D[o, x] + R[o, x]
         Y[o, x] = max(A[o, x], 0)",
    ))));
    assert_eq!(keys.len(), 2);
    assert_eq!(keys[0], keys[1]);
}

#[test]
fn values_with_other_readers_stay() {
    assert_eq!(stored_after("Y, C", "Y[k, h] = max(C[k, h], 0)"), "C Y");
    assert_eq!(stored_after("Y, Z", "Y[k, h] = C[k, h] + 1\nZ[k, h] = C[k, h] * 2"), "C Y Z");
    assert_eq!(stored_after("Y", "Dead[k, h] = C[k, h] + 1\nY[k, h] = C[k, h] * 2"), "Y");
}

#[test]
fn no_reduction_is_computed_twice() {
    for lines in [
        "Y[k, h] = C[k, h] * C[k, 5 - h]",
        "Y[k, h, copy < 2] = C[k, h]",
        "Y[k, h < 6] = C[k, 0] + X[k, h]",
        "Y[k, h < 12] = C[k, h / 2]",
        "Y[k, h] = C[k, I[h]]",
        "Y[k, h < 3] = max[r < 2](C[k, 2*h + r])",
    ] {
        assert_eq!(stored_after("Y", lines), "C Y", "{lines}");
    }
}

#[test]
fn an_epilogue_may_use_its_reduction_twice() {
    for lines in
        ["Y[k, h] = C[k, h] * C[k, h]", "S[k, h] = sigmoid(C[k, h])\nY[k, h] = C[k, h] * S[k, h]"]
    {
        let after = optimized(graph(&source("Y", lines)));
        assert_eq!(stored(&after), "Y", "{lines}");
        assert_eq!(after.nodes[0].func.to_string().matches("sum[").count(), 1, "{lines}");
    }
}

#[test]
fn arithmetic_enters_a_reduction_only_if_it_runs_once_for_each_element() {
    let after = |reader| stored_after("Y", &format!("E[k, h] = exp(X[k, h])\n{reader}"));
    assert_eq!(after("Y[k] = sum[h](E[k, h])"), "Y");
    assert_eq!(after("Y[k, h] = sum[c](E[c, h] * V[k, c])"), "E Y");
}

#[test]
fn index_maps_fold_into_either_neighbour() {
    let reshaped = "T[h, k] = C[k, h]\nY[h, a < 2, b < 2] = T[h, 2*a + b]";
    assert_eq!(stored_after("Y", reshaped), "Y");
    let shared = "T[h, k] = X[k, h]
                  Y[h, k] = sum[c](T[h, c] * V[k, c])
                  Z[h < 6, k] = sum[r < 3](T[h + r - 1, k] ?? 0)";
    assert_eq!(stored_after("Y, Z", shared), "Y Z");
    let padded = "P[k, h < 8] = X[k, h - 1] ?? 0
                  Y[k, h < 6] = sum[c, r](P[c, h + r] * W[k, c, r])";
    assert_eq!(stored_after("Y", padded), "Y");
}

#[test]
fn index_maps_that_would_slow_a_reduction_stay_copies() {
    let flattened = "F[i < 24] = C[i / 6, i % 6]\nY[k] = sum[i](F[i] * V[k, 0])";
    assert_eq!(stored_after("Y", flattened), "C F Y");
    let padded_twice = "P[k, h < 8] = X[k, h - 1] ?? 0
                        Y[k, h < 8] = max[r < 3](P[k, h + r - 1] ?? -inf)";
    assert_eq!(stored_after("Y", padded_twice), "P Y");
}

#[test]
fn a_lookup_takes_an_epilogue() {
    assert_eq!(stored_after("Y", "G[k, h] = X[k, I[h]]\nY[k, h] = G[k, h] + X[k, h]"), "Y");
}

#[test]
fn a_node_of_several_stages_keeps_them_and_its_outputs() {
    let softmax = "E[k, h] = exp(C[k, h] - max[j](C[k, j]))\nY[k, h] = E[k, h] / sum[j](E[k, j])";
    let after = optimized(one_node(&source("Y, C", softmax)));
    assert_eq!((after.nodes.len(), stored(&after).as_str()), (1, "C Y"));
    let scaled = format!("{softmax}\nZ[k, h] = Y[k, h] * X[k, h]");
    assert_eq!(stored_after("Z", &scaled), "C Z");
}

#[test]
fn long_chains_are_cut_into_expressions_of_bounded_size() {
    for step in
        ["tanh(#[k, h]) + 0.1", "#[k, h] * #[k, h] - 0.5", "#[(k + 4*h) / 6, (k + 4*h) % 6]"]
    {
        let line =
            |n| format!("T{}[k < 4, h < 6] = {}\n", n + 1, step.replace('#', &format!("T{n}")));
        let lines: String = (0..300).map(line).collect();
        let after =
            optimized(graph(&source("T300", &format!("T0[k, h] = X[k, h] * 0.5\n{lines}"))));
        assert!((2..=150).contains(&run_nodes(&after).len()), "{step}");
        assert!(after.nodes.iter().all(|node| node.func.to_string().len() < 4000), "{step}");
    }
}

#[test]
fn a_short_window_shares_a_node_with_its_neighbour_if_what_lies_between_is_large() {
    let stored_after = |length: i64, lines: &str| {
        let arguments = format!("X: f32[2, {length}], D: const f32[2, 2], W: const f32[1, 2]");
        stored(&optimized(graph(&format!("def f({arguments}) -> Y {{ {lines} }}"))))
    };
    let depthwise = |length| format!("T[c, i < {length}] = sum[r](X[c, i + r] ?? 0 * D[c, r])\n");
    let (pointwise, large) = ("Y[k, i] = sum[c](T[c, i] * W[k, c])", 1 << 15);
    assert_eq!(stored_after(large, &(depthwise(large) + pointwise)), "Y");
    assert_eq!(stored_after(100, &(depthwise(100) + pointwise)), "T Y");
    let pooling = "Y[c, i < 99] = max[r < 3](T[c, 2*i + r])";
    assert_eq!(stored_after(large, &(depthwise(large) + pooling)), "Y");
    let another_window = "Y[c, i < 99] = sum[r](T[c, i + r] * D[c, r])";
    assert_eq!(stored_after(large, &(depthwise(large) + another_window)), "T Y");
}

#[test]
fn layers_with_few_weights_form_a_chain_if_what_lies_between_is_huge() {
    let block = "[c, i] = sum[k](X[k, i] * E[c, k])
        U[c, i < LENGTH] = sum[r](T[c, i + r] ?? 0 * D[c, r])
        Y[k, i] = sum[c](U[c, i] * W[k, c])";
    let nodes = |length: i64| {
        let weights = "E: const f32[64, 50], D: const f32[64, 3], W: const f32[50, 64]";
        let source = format!("def f(X: f32[50, LENGTH], {weights}) -> Y {{ T{block} }}");
        stored(&optimized(graph(&source.replace("LENGTH", &length.to_string()))))
    };
    assert_eq!([nodes(100), nodes(1 << 10), nodes(1 << 14)], ["T U Y", "T Y", "Y"]);
}
