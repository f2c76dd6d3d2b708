//! What to write for the functions and reductions that other languages have and this one lacks.

/// Names that people try, each with how to say it here.
const SPELLINGS: [(&[&str], &str); 24] = [
    (&["tan"], "sin(x) / cos(x)"),
    (&["atan", "arctan"], "atan2(x, 1)"),
    (&["arctan2"], "atan2(y, x)"),
    (&["arcsin"], "asin(x)"),
    (&["arccos"], "acos(x)"),
    (&["sinh"], "(expm1(x) - expm1(-x)) / 2"),
    (&["cosh"], "(exp(x) + exp(-x)) / 2"),
    (&["asinh", "arcsinh"], "log(x + sqrt(x * x + 1))"),
    (&["acosh", "arccosh"], "log(x + sqrt(x * x - 1))"),
    (&["atanh", "arctanh"], "(log1p(x) - log1p(-x)) / 2"),
    (&["log2"], "log(x) / log(2)"),
    (&["log10"], "log(x) / log(10)"),
    (&["exp2"], "pow(2, x)"),
    (&["erfc"], "1 - erf(x)"),
    (&["rsqrt"], "1 / sqrt(x)"),
    (&["ceil"], "-floor(-x)"),
    (&["sign"], "f32(x > 0) - f32(x < 0)"),
    (&["relu"], "max(x, 0)"),
    (&["softplus"], "max(x, 0) + log1p(exp(-abs(x)))"),
    (&["clip", "clamp"], "min(max(x, low), high)"),
    (&["where", "if"], "select(test, a, b)"),
    (&["isnan"], "x != x"),
    (&["mean"], "sum[k](..) / N"),
    (&["cumsum", "scan"], "Y[t] = Y[t - 1] ?? 0 + X[t]"),
];

pub(super) fn spelling(name: &str) -> Option<String> {
    let found = SPELLINGS.iter().find(|(names, _)| names.contains(&name));
    found.map(|(_, spelling)| format!("write `{spelling}`"))
}
