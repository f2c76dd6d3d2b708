//! Random graphs keep their results.

use crate::{graph, one_node, optimized};

/// Definitions of an 8 by 4 tensor. `#` stands for any earlier tensor or argument.
const OPERATORS: &[&str] = &[
    "sum[c](#[c, h] * V[k, c]) * 0.25",
    "sum[r < 3](#[k, h + r - 1] ?? 0 * W[k, r])",
    "sum[c](#[c, h] * #[c, 0] * B[k])",
    "max[r < 2](#[k, h + r] ?? -2)",
    "#[k, h] - sum[j](#[k, j]) / 4",
    "#[k, h] * B[k] + W[k, 1]",
    "#[k, h] / (2 + B[k]) - 1",
    "#[k, h] + #[k, h]",
    "tanh(#[k, h] * #[k, h])",
    "max(#[k, h], 0)",
    "#[k, h]",
    "#[7 - k, h]",
    "#[k, 0]",
    "#[k, h - 1] ?? 0",
    "#[k + 1, h] ?? 1",
    "#[(k + 8*h) / 4, (k + 8*h) % 4]",
    "#[k, I[h]]",
    "select(h < k, #[k, h], 0.5)",
    "0.5",
];

/// Definitions of a tensor of shape `[B, S, 4]`.
const OPEN_OPERATORS: &[&str] = &[
    "sum[c](#[b, s, c] * V[c, k]) * 0.25",
    "sum[c](#[b, s, c] * V[c, k]) / S",
    "sum[c](#[b, s, c] * V[c, k]) * P[s, 0] + C[k]",
    "sum[t < S](#[b, t, k] * P[t, s]) * C[k] / 2",
    "sum[r < 3](#[b, s + r - 1, k] ?? 0 * V[r, k])",
    "sum[t < S](#[b, t, k] * #[b, s, 0]) / S",
    "max[r < 2](#[b, s + r, k] ?? -2)",
    "#[b, s, k] - sum[a < B](#[a, s, k]) / B",
    "sum[c < 4](#[0, s, c]) * 0.25",
    "#[b, s, k] * C[k] + V[k, 1]",
    "#[b, s, k] + P[s, k] * C[k]",
    "#[b, s, k] * (C[k] / (B + S))",
    "#[b, s, k] + #[b, s, k]",
    "tanh(#[b, s, k] * #[b, s, k])",
    "#[b, s, k]",
    "#[B - 1 - b, S - 1 - s, k]",
    "#[0, s, k]",
    "#[b + 1, s - 1, k] ?? 1",
    "#[(b + B*s) / S, (b + B*s) % S, k] ?? 0",
    "#[b, (s + S*k) / 4, (s + S*k) % 4] ?? 0",
    "#[b, s, I[k]]",
    "select(s < S / 2, #[b, s, k], 0.5)",
    "select(I[k] < 1, #[b, s, k], 0.5)",
    "P[s, k]",
    "P[8 - S + s, k]",
    "exp(C[k])",
    "f32(s + S)",
    "0.5",
];

#[test]
fn random_graphs_keep_their_results() {
    let parameters =
        "X: f32[8, 4], W: const f32[8, 4], V: const f32[8, 8], B: const f32[8], I: i64[4]";
    check_random_graphs(parameters, "k < 8, h < 4", OPERATORS);
}

#[test]
fn random_open_graphs_keep_their_results_at_every_size() {
    let parameters = "W: f32[B, S, 4], X: f32[B, S, 4], V: const f32[4, 4], P: const f32[8, 8],
                      C: const f32[4], I: i64[4]";
    check_random_graphs(parameters, "b < B, s < S, k < 4", OPEN_OPERATORS);
}

/// Each tensor has `axes`, and is one of `operators` on earlier ones or the parameters `W` and `X`.
fn check_random_graphs(parameters: &str, axes: &str, operators: &[&str]) {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..400 {
        let (mut names, mut lines) = (vec!["W".to_owned(), "X".to_owned()], String::new());
        for number in 0..rng.usize(1..12) {
            let mut body = rng.choice(operators).unwrap().to_string();
            while body.contains('#') {
                // Prefer the latest tensor, which builds chains that can fuse.
                let at = if rng.u8(..3) > 0 { names.len() - 1 } else { rng.usize(..names.len()) };
                body = body.replacen('#', &names[at], 1);
            }
            lines += &format!("T{number}[{axes}] = {body}\n");
            names.push(format!("T{number}"));
        }
        let last = names.pop().unwrap();
        let others = names.drain(2..).filter(|_| rng.u8(..6) == 0);
        let outputs = [last].into_iter().chain(others).collect::<Vec<_>>().join(", ");
        let source = format!("def f({parameters}) -> {outputs} {{\n{lines}}}");
        println!("{source}");
        optimized(graph(&source));
        optimized(one_node(&source));
    }
}
