//! Gradients agree with finite differences in f64.

use std::collections::BTreeMap;

use fastrand::Rng;
use tunesmith_ir::language::{Definition, Dim};
use tunesmith_ir::{DType, Data, Func, Shape, Tensor, interpret};

const STEP: f64 = 1e-6;

fn floats(tensor: &Tensor) -> Vec<f64> {
    bytemuck::pod_collect_to_vec(tensor.bytes())
}

fn tensor(shape: &[i64], values: Vec<f64>) -> Tensor {
    Tensor::new(shape.to_vec(), Data::F64(values)).unwrap()
}

fn run(func: &Func, arguments: &[Tensor]) -> Vec<Tensor> {
    interpret::run(func, &Vec::from_iter(arguments)).unwrap()
}

/// Compares the gradients by `X` and `W` with central differences along random directions.
fn check(statements: &str, rng: &mut Rng) {
    let text =
        format!("def f(X: f64[M, N], W: const f64[M, 3], I: i32[N]) -> Y {{ {statements} }}");
    let definition = Definition::parse(&text).unwrap();
    let written = definition.gradient(&["X", "W"]).unwrap_or_else(|why| panic!("{text}\n{why}"));
    let mut dims = BTreeMap::from([("M".into(), rng.i64(2..5)), ("N".into(), rng.i64(5..10))]);
    let func = definition.instantiate(&dims).unwrap();
    let mut random = |shape: &[i64]| {
        tensor(shape, (0..shape.iter().product()).map(|_| 2.0 * rng.f64() - 1.0).collect())
    };
    let arguments = Vec::from_iter(func.arguments().map(|id| {
        let shape = func.tensor(id).shape.typical();
        match func.tensor(id).dtype {
            DType::I32 => {
                let positions = (0..shape[0] as i32).map(|at| at * at % 5).collect();
                Tensor::new(shape, Data::I32(positions)).unwrap()
            }
            _ => random(&shape),
        }
    }));
    let seed = random(&func.tensor(func.outputs[0]).shape.typical());

    let backward = Definition::parse(&written).unwrap_or_else(|why| panic!("{written}\n{why}"));
    for (dim, &size) in backward.parameters()[3].shape.iter().zip(seed.shape()) {
        if let Dim::Named(name) = dim {
            dims.insert(name.clone(), size);
        }
    }
    let backward = backward.instantiate(&dims).unwrap_or_else(|why| panic!("{written}\n{why}"));
    let gradients = run(&backward, &[&arguments[..], std::slice::from_ref(&seed)].concat());
    let dot =
        |a: &Tensor, b: &Tensor| floats(a).iter().zip(floats(b)).map(|(a, b)| a * b).sum::<f64>();
    for (at, gradient) in gradients.iter().enumerate() {
        let direction = random(gradient.shape());
        let loss = |step: f64| {
            let mut moved = arguments.clone();
            let values = floats(&moved[at]).into_iter().zip(floats(&direction));
            moved[at] = tensor(direction.shape(), values.map(|(x, d)| x + step * d).collect());
            dot(&run(&func, &moved)[0], &seed)
        };
        let (found, expected) =
            (dot(gradient, &direction), (loss(STEP) - loss(-STEP)) / STEP / 2.0);
        let is_close = (found - expected).abs() <= 1e-5 * (1.0 + expected.abs());
        assert!(is_close, "{text}\n{written}\nargument {at}: {found}, not {expected}");
    }
}

#[test]
fn windows_lookups_and_reductions() {
    let rng = &mut Rng::with_seed(0);
    for statements in [
        "Y[j, k] = sum[i](X[i, j] * W[i, k])",
        "Y[h < (N + 1) / 2] = sum[c, r](X[c, 2*h + r - 1] ?? 0 * W[c, r])",
        "Y[h < N - 4] = sum[c, r < 3](X[c, h + 2*r] * W[c, 2 - r])",
        "Y[c, h < N / 2] = max[r < 3](X[c, 2*h + r - 1] ?? -inf)",
        "Y[c, j] = X[c, I[j]] * X[c, j] + W[c, I[j]] ?? 2",
        "Y[c, h < N - 2] = sum[r](X[c, I[h + r]] * X[c, h + r] * W[c, r])",
        "Y[r < M * N] = X[r / N, r % N] * f64(N % 4)",
        "Y[i < M, j < N] = X[i, (j + 1) % N] * X[i, max(j - 1, 0)] / N",
        "Y[i < 2] = X[i, i] * W[i, i + 1]",
        "E[i, j] = exp(X[i, j] - max[k](X[i, k]))\nY[i, j] = E[i, j] / sum[k](E[i, k])",
        "Y[i] = prod[j](select(j == 1, X[i, j] - X[i, 1] + W[i, 0] * 0, X[i, j])) + prod[k](W[i, k])",
        "Y[j, k] = max[i](X[i, j] + W[i, k])",
        "Y[i, j] = select(X[i, j] > 0, sqrt(X[i, j]), 0) + pow(W[i, 0] + 2, X[i, j])",
        "dX[i, N] = X[i, N] * 2\nY[] = sum[i, j](dX[i, j] * sum[k](W[i, k] * dX[i, j]))",
    ] {
        (0..4).for_each(|_| check(statements, rng));
    }
}

#[test]
fn recurrences_scatters_and_triangles() {
    let rng = &mut Rng::with_seed(0);
    for statements in [
        "Y[i, t] = W[i, 0] * Y[i, t - 1] ?? 1 + X[i, t]",
        "Y[i, t] = tanh(X[i, t] * Y[i, t + 1] ?? 0 - W[i, 1] * Y[i, t + 2] ?? 0.5)",
        "H[i, t, n] = exp(X[i, t] * W[i, n]) * H[i, t - 1, n] ?? 0 + X[i, t]\nY[i, t] = sum[n](H[i, t, n] * W[i, n])",
        "Y[t < N, s < M] = X[s, t] + max[r < M](Y[t - 1, r] ?? 0 + W[r, s % 3] * X[s, 0])",
        "Y[t < N, s < M] = X[s, t] + log(sum[r](exp(Y[t - 1, r] ?? 0 + W[r, s % 3]))) - max[r](Y[t - 1, r] ?? 0)",
        "D[i, j] = X[i, j] * W[i, 0] + min(D[i - 1, j] ?? 0, D[i, j - 1] ?? 0.25)\nY[] = D[M - 1, N - 1]",
        "Y[s < 4, i] = sum[j](select(I[j] == s, X[i, j] * W[i, 0], 0))",
        "Y[s < 2] = max[i, j](select(I[j] == s, X[i, j] + W[i, 1], -9))",
        "Y[i, t < N] = sum[j < t + 1](X[i, t - j] * X[i, j]) * W[i, 2]",
        "Y[i, j] = asin(X[i, j] / 2) * acos(W[i, 0] / 2) + atan2(X[i, j], W[i, 1] + 2) * log1p(expm1(X[i, j]) / pi)",
    ] {
        (0..4).for_each(|_| check(statements, rng));
    }
}

#[test]
fn the_gradients_of_scatters_and_lookups_take_time_in_proportion_to_their_terms() {
    let dims = BTreeMap::from([("N".into(), 1000), ("S".into(), 1000)]);
    for (statement, wrt) in
        [("Y[s < S] = sum[i](select(I[i] == s, X[i], 0))", "X"), ("Y[i] = T[I[i]]", "T")]
    {
        let text = format!("def f(X: f32[N], T: f32[S], I: i64[N]) -> Y {{ {statement} }}");
        let written = Definition::parse(&text).unwrap().gradient(&[wrt]).unwrap();
        let flops = Definition::parse(&written).unwrap().instantiate(&dims).unwrap().flops();
        assert!(flops < 20_000.0, "{written}");
    }
}

/// An expression over these indices, whose derivatives stay moderate.
fn expression(indices: &[&str], depth: usize, rng: &mut Rng) -> String {
    let subscript = |rng: &mut Rng| {
        let [a, b] = [(); 2].map(|()| indices[rng.usize(..indices.len())]);
        match rng.u8(..7) {
            0 => format!("2*{a} + {b} - 1"),
            1 => format!("3 - {a}"),
            2 => format!("{a} / 2 + {b} % 2"),
            3 => format!("I[{a}] ?? 1"),
            _ => a.into(),
        }
    };
    if depth == 0 {
        let (tensor, fill) = (["X", "W"][rng.usize(..2)], ["0", "0.5"][rng.usize(..2)]);
        return format!("{tensor}[{}, {}] ?? {fill}", subscript(rng), subscript(rng));
    }
    let [a, b] = [(); 2].map(|()| expression(indices, rng.usize(..depth), rng));
    let (name, pick) = (["", "p", "q", "r"][depth], |rng: &mut Rng, all: &[&'static str]| {
        all[rng.usize(..all.len())]
    });
    match rng.u8(..6) {
        0 => format!("({a} {} {b})", pick(rng, &["+", "-", "*"])),
        1 => format!("({a} / (2 + sin({b})))"),
        2 => format!("{}({a})", pick(rng, &["tanh", "sigmoid", "erf", "cos", "abs", "-"])),
        3 => format!("{}({a}, {b})", pick(rng, &["max", "min"])),
        4 => format!("select({} < 1, log(2 + tanh({a})), {b})", indices[0]),
        _ => {
            let term = expression(&[indices, &[name]].concat(), depth - 1, rng);
            format!("{}[{name} < 3]({term})", pick(rng, &["sum", "sum", "max", "min", "prod"]))
        }
    }
}

#[test]
fn random_formulas() {
    for seed in 0..400 {
        let rng = &mut Rng::with_seed(seed);
        let body = expression(&["i", "j"], 3, rng);
        check(&format!("Y[i < M, j < N - 1] = {body}"), rng);
    }
}

#[test]
fn random_recurrences() {
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let [first, second] = [(); 2].map(|()| expression(&["i", "j"], 2, rng));
        let (step, other) =
            (["j - 1", "j + 1", "j - 2"][rng.usize(..3)], ["i", "i + 1", "0"][rng.usize(..3)]);
        let earlier = match rng.u8(..3) {
            0 => format!("sum[k < M](Y[k, {step}] ?? 0 * W[k, 1]) / 2"),
            1 => format!("max(Y[i - 1, j] ?? 0.3, Y[i, {step}] ?? -0.2)"),
            _ => format!("Y[{other}, {step}] ?? 0.5"),
        };
        check(&format!("Y[i < M, j < N] = tanh({first} * {earlier}) + {second}"), rng);
    }
}

#[test]
fn a_convolutions_gradients_are_plain_sums_of_products() {
    let text = "def conv(X: f32[8, N], W: const f32[4, 8, 3]) -> Y {
        Y[k, h < N] = sum[c, r](X[c, h + r - 1] ?? 0 * W[k, c, r])
    }";
    let definition = Definition::parse(text).unwrap();
    let written = definition.gradient(&["W", "X"]).unwrap();
    assert!(
        written.contains("dY: f32[4, N]) -> dW, dX") && !written.contains("select"),
        "{written}"
    );
    for (wrt, reason) in [(&["Y"][..], "X, W"), (&["X", "X"], "once"), (&[], "at least one")] {
        assert!(definition.gradient(wrt).unwrap_err().to_string().contains(reason));
    }
}
