//! The language's functions, comparisons and reductions.

use super::value::{Index, Precedence, Value};
use crate::DType;

fn call<const N: usize>(function: Value, arguments: [Value; N]) -> Value {
    function.then(Value::list(["(", ")"], arguments))
}

macro_rules! functions {
    ($($(#[$doc:meta])* $name:ident($($argument:ident),*))*) => {$(
        $(#[$doc])*
        pub fn $name($($argument: impl Into<Value>),*) -> Value {
            call(Value::text(stringify!($name)), [$($argument.into()),*])
        }
    )*};
}

functions! {
    /// The magnitude of a number.
    abs(x)
    /// The square root.
    sqrt(x)
    /// e to the power `x`.
    exp(x)
    /// The natural logarithm.
    log(x)
    /// The hyperbolic tangent.
    tanh(x)
    /// `1 / (1 + exp(-x))`.
    sigmoid(x)
    /// The error function.
    erf(x)
    /// The greatest whole number that is not above `x`.
    floor(x)
    /// The nearest whole number; halves go to the even one.
    round(x)
    /// The nearest value that a 16-bit float holds, in the type of `x`.
    round_f16(x)
    /// The nearest value that a bfloat16 holds, in the type of `x`.
    round_bf16(x)
    /// The sine.
    sin(x)
    /// The cosine.
    cos(x)
    /// `a / b` for integers, rounded toward zero; 0 if `b` is.
    quotient(a, b)
    /// `a` to the power `b`.
    pow(a, b)
    /// The larger of two numbers, or NaN if either is.
    max(a, b)
    /// The smaller of two numbers, or NaN if either is.
    min(a, b)
    /// `a` where the condition holds, else `b`. Both are evaluated.
    select(condition, a, b)
}

/// Converts to another type: `f32(x)`, `f64(x)`, `i32(x)`, `i64(x)` or `bool(x)`.
pub fn cast(dtype: DType, x: impl Into<Value>) -> Value {
    call(Value::text(dtype.to_string()), [x.into()])
}

macro_rules! comparisons {
    ($($name:ident $symbol:literal)*) => {$(
        #[doc = concat!("`a", $symbol, "b`.")]
        pub fn $name(a: impl Into<Value>, b: impl Into<Value>) -> Value {
            a.into().infix($symbol, Precedence::Comparison, b.into())
        }
    )*};
}

comparisons! { lt " < " le " <= " gt " > " ge " >= " eq " == " ne " != " }

macro_rules! reductions {
    ($($name:ident $word:literal)*) => {$(
        #[doc = concat!("The reduction `", $word, "[indices](term)`.")]
        pub fn $name(indices: impl IntoIterator<Item = Index>, term: impl Into<Value>) -> Value {
            call(Value::text($word).then(Value::binders(indices)), [term.into()])
        }
    )*};
}

reductions! { sum "sum" prod "prod" max_over "max" min_over "min" }
