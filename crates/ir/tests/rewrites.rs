//! Tests the result of each rewrite on small functions.

use tunesmith_ir::{Func, InlineError, Layout, Task, language};

fn func(statements: &str) -> Func {
    let parameters = "X: f32[4], A: f32[4, 4], W: const f32[4, 4], I: i64[4]";
    language::parse(&format!("def f({parameters}) -> Y {{ {statements} }}")).unwrap()
}

/// Prints the function's statements, leaving out the extent of 4 that most indices have.
fn shown(func: &Func) -> String {
    func.verify().unwrap();
    let text = func.to_string().replace(" < 4,", ",").replace(" < 4]", "]");
    text.lines().filter_map(|line| line.strip_prefix("    ")).collect::<Vec<_>>().join("; ")
}

fn check(rewrite: fn(&mut Func), cases: &[(&str, &str)]) {
    for (before, after) in cases {
        let mut func = func(before);
        rewrite(&mut func);
        assert_eq!(shown(&func), *after);
    }
}

#[test]
fn pruning_keeps_arguments_and_what_outputs_need() {
    let mut pruned = func("T[i] = X[i]; U[i] = T[i]; V[i] = I[i]; Y[i] = V[i]");
    pruned.prune();
    assert_eq!(pruned, func("V[i] = I[i]; Y[i] = V[i]"));
}

#[test]
fn inlining_guards_reads_that_leave() {
    let cases = [
        (
            "T[i] = sum[k](A[i, k]); Y[k] = T[k] * T[3 - k]",
            "Y[k] = sum[k2](A[k, k2]) * sum[k3](A[-k + 3, k3])",
        ),
        (
            "T[i < 3] = exp(X[i]); Y[i < 4] = T[i + 1] ?? 2",
            "Y[i] = select(i + 1 < 3, exp(X[i + 1] ?? 2.0), 2.0)",
        ),
        ("T[i < 6] = X[i - 1] ?? 0; Y[i < 8] = T[i - 1] ?? 0", "Y[i < 8] = X[i - 2] ?? 0.0"),
        (
            "T[i < 6] = X[i - 1] ?? 1; Y[i < 4] = T[i - 1] ?? 0",
            "Y[i] = select(0 <= i - 1, X[i - 2] ?? 1.0, 0.0)",
        ),
        (
            "T[i < 2] = X[i]; Y[i < 4] = T[i - 1] ?? 0",
            "Y[i] = select(i - 1 < 2, X[i - 1] ?? 0.0, 0.0)",
        ),
    ];
    check(|func| func.inline(func.find("T").unwrap()).unwrap(), &cases);
}

#[test]
fn inlining_says_why_it_cannot() {
    let mut func = func("T[i] = X[I[i]]; Y[i < 4] = T[i + 1] ?? 0");
    let mut inline = |name| func.inline(func.find(name).unwrap()).unwrap_err();
    assert_eq!(inline("X"), InlineError::Argument("X".into()));
    assert_eq!(inline("Y"), InlineError::Output("Y".into()));
    assert_eq!(inline("T"), InlineError::UndefinedOutside("T".into()));
}

#[test]
fn a_long_chain_is_fused_only_up_to_the_depth_limit() {
    let chain: String = (0..600).map(|n| format!("T{}[i] = T{n}[i] + 1; ", n + 1)).collect();
    let mut func = func(&format!("T0[i] = X[i]; {chain} Y[i] = T600[i]"));
    func.fuse_stages();
    assert_eq!((func.verify(), func.stages.len(), func.flops()), (Ok(()), 3, 2400.0));
}

#[test]
fn normalizing_leaves_one_reduction_in_each_stage() {
    let cases = [
        ("Y[] = sum[i](sum[j](A[i, j]))", "Y[] = sum[i, j](A[i, j])"),
        ("Y[] = sum[i](max[j](A[i, j]))", "Y_max[i] = max[j](A[i, j]); Y[] = sum[i](Y_max[i])"),
        (
            "Y[i] = max[k](X[k]) + sum[k](A[i, k]) + min[k](A[k, i])",
            "Y_max[] = max[k](X[k]); Y_min[i] = min[k3](A[k3, i]); \
             Y[i] = Y_max[] + sum[k2](A[i, k2]) + Y_min[i]",
        ),
        ("Y[] = X[max[k](I[k])]", "Y_max[] = max[k](I[k]); Y[] = X[Y_max[]]"),
        ("Y[n < 1, i] = sum[k](A[i, k])", "Y[n < 1, i] = sum[k](A[i, k])"),
    ];
    check(Func::normalize, &cases);
}

#[test]
fn fusing_takes_what_is_free() {
    let cases = [
        (
            "T[i] = sum[k](W[i, k] * X[k]); U[i] = T[i] + X[i]; Y[i] = max(U[i], 0)",
            "Y[i] = max(sum[k](W[i, k] * X[k]) + X[i], 0.0)",
        ),
        ("T[i] = exp(X[i]); Y[] = sum[k](T[k])", "Y[] = sum[k](exp(X[k]))"),
        ("T[i] = f32(I[i]); Y[i, j] = T[i] * T[j]", "Y[i, j] = f32(I[i]) * f32(I[j])"),
        ("T[i < 16] = A[i / 4, i % 4]; Y[i < 4, j < 4] = T[4*i + j]", "Y[i, j] = A[i, j]"),
        (
            "T[i, j < 4] = X[i]; Y[i, j] = sum[k](T[k, j] * A[i, k])",
            "Y_sum[i] = sum[k](X[k] * A[i, k]); Y[i, j] = Y_sum[i]",
        ),
    ];
    check(Func::fuse_stages, &cases);
}

#[test]
fn fusing_repeats_no_work() {
    let kept = [
        "T[i] = exp(X[i]); Y[i] = sum[k](A[i, k] * T[k])",
        "T[i] = exp(X[i]); Y[i] = T[i] * T[i]",
        "T[i, j] = W[i, j] * 2; Y[i, j] = A[i, j] + T[i, j]",
        "T[i] = sum[k](A[i, k]); Y[i, j] = A[i, j] / T[i]",
        "T[i] = sum[k](A[i, k]); Y[i] = T[i] + max[k](A[i, k])",
        "T[i < 2] = X[i]; Y[i < 4] = sum[k < 3](T[i - k] ?? 0)",
    ];
    for statements in kept {
        let mut fused = func(statements);
        fused.fuse_stages();
        assert_eq!(fused, func(statements));
    }
}

#[test]
fn canonical_names_go_by_position() {
    let cases = [(
        "P[b, a] = sum[c](A[b, c] * W[c, a]); Y[a] = P[a, a] + X[a]",
        "T0[i, j] = sum[r](X1[i, r] * W0[r, j]); Y0[i] = T0[i, i] + X0[i]",
    )];
    check(Func::canonicalize, &cases);
}

#[test]
fn every_spelling_gets_one_order() {
    fn order(func: &mut Func) {
        func.stages.iter_mut().for_each(|stage| stage.order(&func.tensors));
    }
    // Task keys in existing databases depend on these orders.
    let cases = [
        (
            "Y[i, j] = max(0, X[j] + sum[k](W[k, j] * A[i, k]))",
            "Y[i, j] = max(sum[k](A[i, k] * W[k, j]) + X[j], 0.0)",
        ),
        ("Y[i, j] = sum[k](A[k, j] * A[i, k])", "Y[i, j] = sum[k](A[i, k] * A[k, j])"),
        ("Y[i] = sum[m, k](W[i, m] * A[k, m])", "Y[i] = sum[k, m](A[k, m] * W[i, m])"),
        ("Y[i] = X[i] + (A[i, i] + 2 * X[i])", "Y[i] = X[i] * 2.0 + A[i, i] + X[i]"),
        ("Y[i] = tanh(X[i]) * exp(X[i])", "Y[i] = exp(X[i]) * tanh(X[i])"),
        ("Y[i] = 1 - 2 / X[i]", "Y[i] = 1.0 - 2.0 / X[i]"),
    ];
    check(order, &cases);
    check(order, &cases.map(|(_, ordered)| (ordered, ordered)));
}

#[test]
fn a_key_ignores_names_and_nothing_else() {
    let task = |text: &str| Task::row_major(language::parse(text).unwrap());
    let text = "def f(X: f32[8]) -> Y { Y[i] = X[i] + 1 }";
    let key = task(text).key();
    assert_eq!(key, "f3008e867a7b338c0ab033f7cd92f25b", "stored records depend on this");
    assert_eq!(task("def g(P: f32[8]) -> Q { Q[z] = P[z] + 1.0 }").key(), key);
    for (old, new) in [("8", "9"), ("1", "2"), ("f32", "const f32"), ("f32", "i32")] {
        assert_ne!(task(&text.replace(old, new)).key(), key);
    }
    let mut blocked = task(text);
    blocked.layouts[1] = Layout::blocked(1, 0, 4);
    assert_ne!(blocked.key(), key);
}

#[test]
fn a_multiply_add_is_two_flops() {
    assert_eq!(func("Y[i, j] = max(sum[k](A[i, k] * W[k, j]), 0)").flops(), 2.0 * 64.0 + 16.0);
}
