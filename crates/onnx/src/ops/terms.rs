//! Short constructors for expressions, so that an operator's definition reads like its formula.

use tunesmith_ir::{BinaryOp, DType, Expr, Index, ReduceOp, Scalar, Size, UnaryOp, Var};

use crate::element::Element;

macro_rules! functions {
    ($($unary:ident $unary_op:ident)*; $($binary:ident $binary_op:ident)*) => {
        $(pub fn $unary(x: Expr) -> Expr {
            Expr::unary(UnaryOp::$unary_op, x)
        })*
        $(pub fn $binary(a: Expr, b: Expr) -> Expr {
            Expr::binary(BinaryOp::$binary_op, a, b)
        })*
    };
}

functions! {
    neg Neg  abs Abs  not Not  sqrt Sqrt  exp Exp  log Log  tanh Tanh  sigmoid Sigmoid  erf Erf
    floor Floor  round Round  sin Sin  cos Cos  asin Asin  acos Acos;
    max Max  min Min  pow Pow  atan2 Atan2  quotient Quotient  lt Lt  le Le  eq Eq  ne Ne  and And  or Or
}

/// A float literal that adopts the type of the operand beside it. Alone in a stage, it is an `f64`.
pub fn float(value: impl Into<f64>) -> Expr {
    Expr::number(DType::F64, value.into())
}

/// A size as a float that adopts the type of the operand beside it, like a [`float`].
pub fn float_size(size: Size) -> Expr {
    size.fixed().map_or_else(|| cast(DType::F64, Expr::size(size)), |number| float(number as f64))
}

/// `size * factor + offset` as such a float. It is one literal if the size is fixed.
pub fn float_affine(size: Size, factor: f64, offset: f64) -> Expr {
    match size.fixed() {
        Some(number) => float(number as f64 * factor + offset),
        None => scaled(float_size(size), factor) + float(offset),
    }
}

/// The largest finite value of a float type, and its least normal one.
pub fn float_limits(dtype: DType) -> (f64, f64) {
    match dtype {
        DType::F64 => (f64::MAX, f64::MIN_POSITIVE),
        _ => (f32::MAX.into(), f32::MIN_POSITIVE.into()),
    }
}

/// The float type that holds an element type's values exactly, or for an `i64` those up to 2^53.
pub fn float_for(element: Element) -> DType {
    if element.bits() <= 16 || element == Element::Float { DType::F32 } else { DType::F64 }
}

/// A whole number or a size as a value of exactly this type.
pub fn literal(dtype: DType, value: impl Into<Size>) -> Expr {
    let size = value.into();
    match size.fixed() {
        Some(number) => Expr::Const(Scalar::from_int(dtype, number)),
        None => convert(DType::I64, dtype, Expr::size(size)),
    }
}

/// An index as an `i64` value.
pub fn index(index: impl Into<Index>) -> Expr {
    let index = index.into();
    index.as_constant().map_or(Expr::Index(index), |value| literal(DType::I64, value))
}

pub fn cast(dtype: DType, x: Expr) -> Expr {
    Expr::Cast(dtype, x.into())
}

/// A cast, unless the types are the same.
pub fn convert(from: DType, to: DType, x: Expr) -> Expr {
    if from == to { x } else { cast(to, x) }
}

/// An index as a float.
pub fn index_as_float(dtype: DType, at: impl Into<Index>) -> Expr {
    cast(dtype, index(at))
}

pub fn select(condition: Expr, yes: Expr, no: Expr) -> Expr {
    Expr::Select(condition.into(), yes.into(), no.into())
}

/// `yes` where all the conditions hold, and `no` elsewhere. With no conditions it is just `yes`.
pub fn select_if_all(conditions: impl IntoIterator<Item = Expr>, yes: Expr, no: Expr) -> Expr {
    match conditions.into_iter().reduce(and) {
        Some(all) => select(all, yes, no),
        None => yes,
    }
}

/// Whether `low <= x <= high`.
pub fn between(x: Expr, low: Expr, high: Expr) -> Expr {
    and(le(low, x.clone()), le(x, high))
}

pub fn clamp(x: Expr, low: Expr, high: Expr) -> Expr {
    min(max(x, low), high)
}

pub fn ceil(x: Expr) -> Expr {
    neg(floor(neg(x)))
}

pub fn square(x: Expr) -> Expr {
    x.clone() * x
}

pub fn scaled(x: Expr, factor: impl Into<f64>) -> Expr {
    let factor = factor.into();
    if factor == 1.0 { x } else { x * float(factor) }
}

/// `x` to a constant power. Common exponents use products or a square root rather than `pow`.
pub fn power(x: Expr, exponent: f64) -> Expr {
    match exponent {
        0.5 => sqrt(x),
        1.0 | 2.0 | 3.0 | 4.0 => (1..exponent as usize).fold(x.clone(), |all, _| all * x.clone()),
        -0.5 | -1.0 | -2.0 => float(1.0) / power(x, -exponent),
        _ => pow(x, float(exponent)),
    }
}

pub fn reduce(op: ReduceOp, vars: impl Into<Vec<Var>>, term: Expr) -> Expr {
    let vars = vars.into();
    if vars.is_empty() { term } else { Expr::Reduce(op, vars, term.into()) }
}

pub fn sum(vars: impl Into<Vec<Var>>, term: Expr) -> Expr {
    reduce(ReduceOp::Sum, vars, term)
}

pub fn lookup(var: Var, position: Expr, body: Expr) -> Expr {
    Expr::Lookup(var, position.into(), body.into())
}

/// Makes a negative position, which counts back from `size`, count from the start.
pub fn from_start(position: Expr, dtype: DType, size: Size) -> Expr {
    if dtype == DType::I32 && !size.is_at_most(i64::from(i32::MAX)) {
        return from_start(cast(DType::I64, position), DType::I64, size);
    }
    select(
        lt(position.clone(), literal(dtype, 0)),
        position.clone() + literal(dtype, size),
        position,
    )
}

/// Wraps a value of the carrier type to a narrow integer's range, by shifting its low bits to the
/// top and back.
pub fn wrapped(x: Expr, element: Element) -> Expr {
    let Some((low, high)) = element.range() else { return x };
    if element.storage().is_narrow() {
        return cast(element.storage(), x);
    }
    let (dtype, period) = (element.carrier(), high - low + 1);
    let shift = literal(dtype, 1 << (8 * dtype.bytes() as u32 - period.ilog2()));
    let middle = literal(dtype, low + period / 2);
    quotient((x - middle.clone()) * shift.clone(), shift) + middle
}

/// Converts a float that is a whole number to an integer type, saturating if the type is narrow.
pub fn saturated(x: Expr, element: Element) -> Expr {
    let clamped = element
        .range()
        .map_or(x.clone(), |(low, high)| clamp(x, float(low as f64), float(high as f64)));
    cast(element.storage(), clamped)
}
