//! The elementary functions keep the accuracy that the code generator states for them.

use fastrand::Rng;
use tunesmith_ir::interpret::evaluate_all;
use tunesmith_ir::{Data, Target, Task, Tensor, language};
use tunesmith_schedule::{Space, lower};

use crate::execute::{Machine, execute};

const SPECIAL: [f32; 12] =
    [0.0, -0.0, 1.0, -1.0, 2.0, -3.0, 0.5, -0.5, 1e30, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
const RANDOM: usize = 4000;

/// Each function, with its error in units of the last place.
const FUNCTIONS: [(&str, f64); 14] = [
    ("exp(X[i])", 4.0),
    ("log(X[i])", 4.0),
    ("sigmoid(X[i])", 4.0),
    ("tanh(X[i])", 10.0),
    ("erf(X[i])", 10.0),
    ("pow(X[i], P[i])", 4.0),
    ("floor(X[i])", 0.0),
    ("round(X[i] * 4)", 0.0),
    ("sin(X[i])", 0.0),
    ("cos(X[i])", 0.0),
    ("sin(X[i] * 8192)", 0.0),
    ("cos(X[i] * 8388608)", 0.0),
    ("f32(quotient(i32(-2147483647) - i32(i % 2), i32(i % 7 - 3)))", 0.0),
    ("f32(quotient(-9223372036854775807 - i64(i % 2), i64(i % 7 - 3)))", 0.0),
];

/// The absolute error of a sine or cosine; 0 for other functions.
fn periodic_error(function: &str, x: f32) -> f64 {
    if !function.starts_with("sin") && !function.starts_with("cos") {
        return 0.0;
    }
    let factor = function.trim_end_matches(')').rsplit(' ').next().and_then(|n| n.parse().ok());
    (f64::from(x.abs()) * factor.unwrap_or(1.0) * 1e-13).clamp(4e-7, 2.001)
}

pub fn are_accurate(rng: &mut Rng, target: &Target, machine: Machine) -> Result<(), String> {
    let (mut x, mut p): (Vec<_>, Vec<_>) =
        SPECIAL.iter().flat_map(|&x| SPECIAL.map(|p| (x, p))).unzip();
    x.extend((0..RANDOM).map(|_| (rng.f32() * 2.0 - 1.0) * 2f32.powi(rng.i32(-12..8))));
    p.extend((0..RANDOM).map(|_| rng.i32(-16..16) as f32 / 4.0));
    let count = x.len() as i64;
    let arguments = [&x, &p].map(|all| Tensor::new(vec![count], Data::F32(all.clone())).unwrap());

    for (function, ulps) in FUNCTIONS {
        let source = format!(
            "def f(X: f32[{count}], P: f32[{count}]) -> Y {{ Y[i < {count}] = {function} }}"
        );
        let task = Task::row_major(language::parse(&source).unwrap());
        let routine =
            lower(&task, &Space::new(&task, target, true).default_schedule(), target).unwrap();
        let Data::F32(actual) =
            execute(&task, &routine, target, &arguments, machine)?.remove(0).into_data()
        else {
            unreachable!("the formula gives floats")
        };
        let expected = evaluate_all(&task.func, &[&arguments[0], &arguments[1]]).unwrap().remove(0);
        for (at, (actual, expected)) in actual.into_iter().zip(expected).enumerate() {
            let (exact, rounded) = (expected.as_f64(), expected.as_f64() as f32);
            let growth =
                if function.starts_with("pow") { 3.0 * exact.abs().ln().abs() } else { 0.0 };
            let unit = f64::from(rounded.abs().next_up() - rounded.abs());
            // Results below the normal range are flushed to zero.
            let allowed = ((ulps + growth) * unit).max(2.0 * f64::from(f32::MIN_POSITIVE));
            let allowed = allowed.max(periodic_error(function, x[at]));
            let is_same = actual == rounded || (actual.is_nan() && rounded.is_nan());
            let is_close = rounded.is_finite() && (f64::from(actual) - exact).abs() <= allowed;
            if !is_same && !is_close {
                return Err(format!("{function} at {}, {} is {actual}, not {exact}", x[at], p[at]));
            }
        }
    }
    Ok(())
}
