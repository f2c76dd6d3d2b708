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

#[test]
fn random_graphs_keep_their_results() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..400 {
        let (mut names, mut lines) = (vec!["W".to_owned(), "X".to_owned()], String::new());
        for number in 0..rng.usize(1..12) {
            let mut body = rng.choice(OPERATORS).unwrap().to_string();
            while body.contains('#') {
                // Prefer the latest tensor, which builds chains that can fuse.
                let at = if rng.u8(..3) > 0 { names.len() - 1 } else { rng.usize(..names.len()) };
                body = body.replacen('#', &names[at], 1);
            }
            lines += &format!("T{number}[k < 8, h < 4] = {body}\n");
            names.push(format!("T{number}"));
        }
        let last = names.pop().unwrap();
        let others = names.drain(2..).filter(|_| rng.u8(..6) == 0);
        let outputs = [last].into_iter().chain(others).collect::<Vec<_>>().join(", ");
        let source = format!(
            "def f(X: f32[8, 4], W: const f32[8, 4], V: const f32[8, 8], B: const f32[8],
                   I: i64[4]) -> {outputs} {{\n{lines}}}"
        );
        println!("{source}");
        optimized(graph(&source));
        optimized(one_node(&source));
    }
}
