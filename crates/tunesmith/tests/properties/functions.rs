//! Tests that the elementary functions have, for each element, the accuracy that `docs/targets.md`
//! states.

use fastrand::Rng;
use tunesmith_ir::interpret::{Number, evaluate_all};
use tunesmith_ir::{DType, Data, Scalar, Target, Task, Tensor, language};
use tunesmith_schedule::{Space, lower};

use crate::execute::{Executor, execute};

/// Each function of `x` and `p` in the type `T`, with three limits on its error in ULP: for `f32`
/// machine code, for `f64` machine code, and for source. For `f64` the limits allow for the
/// interpreter's own error.
const FUNCTIONS: [(&str, [f64; 3]); 30] = [
    ("exp(x)", [2.0, 2.0, 3.0]),
    ("log(x)", [1.0, 1.0, 3.0]),
    ("sigmoid(x)", [3.0, 4.0, 6.0]),
    ("tanh(x)", [6.0, 4.0, 5.0]),
    ("erf(x)", [7.0, 3.0, 16.0]),
    ("sin(x)", [2.0, 3.0, 4.0]),
    ("cos(x)", [2.0, 3.0, 4.0]),
    ("asin(x)", [4.0, 4.0, 5.0]),
    ("acos(x)", [4.0, 4.0, 5.0]),
    ("atan2(x, p)", [4.0, 4.0, 5.0]),
    ("log1p(x)", [3.0, 3.0, 5.0]),
    ("expm1(x)", [4.0, 4.0, 8.0]),
    ("pow(x, p)", [1.0; 3]),
    ("pow(x, 3)", [2.0; 3]),
    ("pow(x, 2)", [1.0; 3]),
    ("pow(x, 0.5)", [1.0; 3]),
    ("pow(x, -1)", [1.0; 3]),
    ("pow(x, 0) + pow(p, 1)", EXACT),
    ("x / p", [0.0, 0.0, 1.0]),
    ("sqrt(x)", [0.0, 0.0, 1.0]),
    ("floor(x)", EXACT),
    ("round(x)", EXACT),
    ("round_f16(x)", EXACT),
    ("round_bf16(x)", EXACT),
    ("select(x < p, -x, abs(x))", EXACT),
    ("T(f32(x))", EXACT),
    ("T(i32(select(abs(x) < 2e9, x, 0)))", EXACT),
    ("T(i64(select(abs(x) < 9e18, x, 0)))", EXACT),
    ("T(quotient(-9223372036854775807 - i64(i % 2), i64(i % 7 - 3)))", EXACT),
    ("T(quotient(i32(-2147483647) - i32(i % 2), i32(i % 7 - 3)))", EXACT),
];
const EXACT: [f64; 3] = [0.0; 3];

/// Every pair of these is tried, with each sign.
const SPECIAL: [f64; 11] =
    [0.0, 1.0, 2.0, 3.0, 0.5, 1e-40, 1e-310, 1e30, 1e300, f64::INFINITY, f64::NAN];

/// Arguments at which results overflow, become subnormal or vanish, or tie in a 16-bit format.
const EDGES: [f64; 20] = [
    87.4, 88.72, 88.73, 103.2, 103.9, 104.7, 176.0, 708.5, 709.78, 709.79, 744.4, 745.2, 1e4,
    2049.0, 2051.0, 65504.0, 65519.996, 65520.0, 3.39e38, 3.397e38,
];

const RANDOM: usize = 400;

/// The least exponent of a normal number, the greatest, and the stored bits of the significand.
fn format_of(dtype: DType) -> (i32, i32, i32) {
    if dtype == DType::F32 { (-126, 127, 23) } else { (-1022, 1023, 52) }
}

fn rounded(dtype: DType, value: f64) -> f64 {
    Number::from(Scalar::from_float(dtype, value)).as_f64()
}

fn power_of_two(exponent: i32) -> f64 {
    2f64.powi(exponent / 2) * 2f64.powi(exponent - exponent / 2)
}

/// Bases and exponents whose power the type holds exactly.
fn exact_powers(dtype: DType) -> Vec<(f64, f64)> {
    let (least, most, digits) = format_of(dtype);
    let mut pairs = Vec::new();
    for base in (3..40).chain([255, 1001]).map(f64::from) {
        let fits = |&n: &f64| base.powf(n) < power_of_two(digits + 1);
        for n in (1..).map(f64::from).take_while(fits) {
            pairs.extend([(base, n), (-base / 16.0, n), (base * base, n / 2.0)]);
        }
    }
    let exponents = (least - digits..=most).step_by(if dtype == DType::F32 { 1 } else { 7 });
    pairs.extend(exponents.map(|n| (2.0, f64::from(n))));
    pairs
}

fn arguments(dtype: DType, rng: &mut Rng) -> Vec<(f64, f64)> {
    let (least, most, digits) = format_of(dtype);
    let signed = |all: &[f64]| all.iter().flat_map(|&x| [x, -x]).collect::<Vec<_>>();
    let special = signed(&SPECIAL);
    let mut pairs: Vec<_> =
        special.iter().flat_map(|&x| special.iter().map(move |&p| (x, p))).collect();
    // These `f32` lie within 5e-9 of a multiple of π/2.
    let nearest = [16_367_173.0 * power_of_two(72), 21_999_384_576.0, 252.898_208_618_164_06];
    let ties = [-25, -134].into_iter().flat_map(|n| [1.0, 3.0].map(|odd| odd * power_of_two(n)));
    let singles: Vec<_> = EDGES.into_iter().chain(nearest).chain(ties).collect();
    pairs.extend(signed(&singles).into_iter().map(|x| (x, 1.0)));
    for _ in 0..RANDOM {
        let mut draw = |exponents| {
            (1.0 + rng.f64())
                * power_of_two(rng.i32(exponents))
                * if rng.bool() { 1.0 } else { -1.0 }
        };
        pairs.extend([(draw(-12..4), draw(-3..3)), (draw(least - digits..most + 1), draw(-8..0))]);
        // A power of any size, from a base near 1.
        let (base, size) = (1.0 + draw(-12..-1), draw(3..if dtype == DType::F32 { 7 } else { 10 }));
        pairs.extend([(base, size / base.ln()), (size, draw(0..3).round())]);
        pairs.push((draw(0..20).round() * std::f64::consts::FRAC_PI_2, 1.0));
    }
    pairs
}

pub fn are_accurate(rng: &mut Rng, target: &Target, executor: Executor) -> Result<(), String> {
    // Only machine code ever flushes subnormals.
    let modes: &[bool] = if target.isa.is_source() { &[false] } else { &[false, true] };
    for dtype in [DType::F32, DType::F64] {
        modes.iter().try_for_each(|&flushes| check(dtype, flushes, rng, target, executor))?;
    }
    Ok(())
}

fn check(
    dtype: DType,
    flushes: bool,
    rng: &mut Rng,
    target: &Target,
    executor: Executor,
) -> Result<(), String> {
    let is_flushed = |dtype, value: f64| {
        flushes && value != 0.0 && value.abs() < power_of_two(format_of(dtype).0)
    };
    let mut pairs = exact_powers(dtype);
    let exact = pairs.len();
    pairs.extend(arguments(dtype, rng));
    let kept = |value| {
        Some(rounded(dtype, value)).filter(|&value| !is_flushed(dtype, value)).unwrap_or(0.0)
    };
    let (x, p): (Vec<_>, Vec<_>) = pairs.iter().map(|&(x, p)| (kept(x), kept(p))).unzip();
    let arguments = [&x, &p].map(|all| {
        let data = match dtype {
            DType::F32 => Data::F32(all.iter().map(|&value| value as f32).collect()),
            _ => Data::F64(all.clone()),
        };
        Tensor::new(vec![all.len() as i64], data).unwrap()
    });

    let task = Task::row_major(language::parse(&formula(dtype, x.len())).unwrap());
    let schedule = Space::new(&task, target).default_schedule();
    let mut lowered = lower(&task, &schedule, target).unwrap();
    lowered.kernels.iter_mut().for_each(|kernel| kernel.may_flush = flushes);
    if target.isa.is_source() {
        // A device without `f64` can run the `f32` kernels, and must refuse the others.
        let source = tunesmith_codegen::render(&lowered, target.isa, "kernel");
        assert_eq!([source.needs_f64, source.kernels.contains("double")], [dtype == DType::F64; 2]);
    }
    let outputs = execute(&task, &lowered, target, &arguments, executor)?;
    let expected = evaluate_all(&task.func, &[&arguments[0], &arguments[1]]).unwrap();

    let column = if target.isa.is_source() { 2 } else { usize::from(dtype == DType::F64) };
    for ((&(function, limits), output), expected) in FUNCTIONS.iter().zip(outputs).zip(expected) {
        let narrowest = if function.contains("f32") { DType::F32 } else { dtype };
        for (at, wanted) in expected.into_iter().map(Number::as_f64).enumerate() {
            let (x, p, actual) = (x[at], p[at], Number::from(output.get(at)).as_f64());
            let is_exact =
                must_be_exact(function, x, wanted) || (at < exact && function == "pow(x, p)");
            let limit = if is_exact { 0.0 } else { limits[column] };
            let is_dropped = actual == 0.0 && is_flushed(narrowest, wanted);
            if !is_within(limit, dtype, actual, wanted) && !is_dropped {
                return Err(format!(
                    "{dtype} {function} at {x:e}, {p:e} is {actual:e}, not {wanted:e}"
                ));
            }
        }
    }
    Ok(())
}

/// Whether the result must be exact: at zero, where the function has saturated, and where the
/// result is zero without underflow.
fn must_be_exact(function: &str, x: f64, wanted: f64) -> bool {
    let decays = matches!(function, "exp(x)" | "sigmoid(x)");
    let levels = decays || matches!(function, "tanh(x)" | "erf(x)");
    x == 0.0 || (levels && x.abs() >= 1e4) || (wanted == 0.0 && !decays)
}

/// Whether the error is within `ulps`. The correctly rounded value always passes, if a zero has the
/// right sign. If that value is infinite, nothing else passes.
fn is_within(ulps: f64, dtype: DType, actual: f64, wanted: f64) -> bool {
    let (nearest, (least, _, digits)) = (rounded(dtype, wanted), format_of(dtype));
    if actual.to_bits() == nearest.to_bits() || (actual.is_nan() && wanted.is_nan()) {
        return true;
    }
    let unit = || power_of_two((nearest.abs().log2().floor() as i32).max(least) - digits);
    ulps > 0.0 && nearest.is_finite() && (actual - wanted).abs() <= ulps * unit()
}

/// A formula with one output for each function, so that an external compiler runs only once.
fn formula(dtype: DType, count: usize) -> String {
    let (mut outputs, mut statements) = (Vec::new(), String::new());
    for (number, (function, _)) in FUNCTIONS.iter().enumerate() {
        let words = function.split_inclusive(|c: char| !c.is_alphanumeric());
        let spelled =
            words.map(|word| match word.trim_end_matches(|c: char| !c.is_alphanumeric()) {
                "x" => word.replace('x', "X[i]"),
                "p" => word.replace('p', "P[i]"),
                "T" => word.replace('T', &dtype.to_string()),
                _ => word.into(),
            });
        statements += &format!("Y{number}[i < {count}] = {}\n", spelled.collect::<String>());
        outputs.push(format!("Y{number}"));
    }
    let outputs = outputs.join(", ");
    format!("def f(X: {dtype}[{count}], P: {dtype}[{count}]) -> {outputs} {{\n{statements}}}")
}
