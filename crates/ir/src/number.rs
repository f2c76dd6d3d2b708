//! The interpreter's scalar arithmetic.

use crate::{BinaryOp, DType, HalfFloat, Scalar, UnaryOp};

/// A reference value: a float carried in double precision, or an exact integer or bool.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Number {
    Float(f64),
    I32(i32),
    I64(i64),
    Bool(bool),
}

impl From<Scalar> for Number {
    fn from(scalar: Scalar) -> Self {
        match scalar {
            Scalar::F32(value) => Self::Float(value.into()),
            Scalar::F64(value) => Self::Float(value),
            Scalar::I32(value) => Self::I32(value),
            Scalar::I64(value) => Self::I64(value),
            Scalar::Bool(value) => Self::Bool(value),
        }
    }
}

impl Number {
    pub fn as_f64(self) -> f64 {
        match self {
            Self::Float(value) => value,
            _ => self.as_i64() as f64,
        }
    }

    pub fn as_i64(self) -> i64 {
        match self {
            Self::Float(value) => value as i64,
            Self::I32(value) => value.into(),
            Self::I64(value) => value,
            Self::Bool(value) => value.into(),
        }
    }

    pub(crate) fn is_true(self) -> bool {
        self.as_f64() != 0.0
    }

    pub fn cast(self, from: DType, to: DType) -> Self {
        match (self, to) {
            _ if from == to => self,
            (_, DType::F16 | DType::Bf16) => {
                // A float is rounded once, and an integer passes through `f32`.
                let wide = if from.is_float() { self } else { self.cast(from, DType::F32) };
                to.half().map_or(wide, |format| wide.unary(UnaryOp::RoundTo(format)))
            }
            _ if to.is_narrow() => Self::I32(to.wrap(self.as_i64()) as i32),
            // The cast is between `f32` and `f64`, so either way the value fits in an `f32`.
            (Self::Float(value), DType::F32 | DType::F64) => Scalar::F32(value as f32).into(),
            (_, DType::Bool) => Self::Bool(self.is_true()),
            _ => Scalar::from_int(to, self.as_i64()).into(),
        }
    }

    /// Wraps `value` to the type of `self`, which is an integer or a bool.
    fn with_integer(self, value: i64) -> Self {
        match self {
            Self::I32(_) => Self::I32(value as i32),
            Self::Bool(_) => Self::Bool(value != 0),
            _ => Self::I64(value),
        }
    }

    pub fn unary(self, op: UnaryOp) -> Self {
        let x = self.as_f64();
        Self::Float(match (op, self) {
            (UnaryOp::Not, _) => return Self::Bool(!self.is_true()),
            (UnaryOp::Neg, Self::Float(_)) => -x,
            (UnaryOp::Abs, Self::Float(_)) => x.abs(),
            (UnaryOp::Neg, _) => return self.with_integer(self.as_i64().wrapping_neg()),
            (UnaryOp::Abs, _) => return self.with_integer(self.as_i64().wrapping_abs()),
            (UnaryOp::Sqrt, _) => x.sqrt(),
            (UnaryOp::Exp, _) => x.exp(),
            (UnaryOp::Log, _) => x.ln(),
            (UnaryOp::Tanh, _) => x.tanh(),
            (UnaryOp::Sigmoid, _) if x < 0.0 => x.exp() / (1.0 + x.exp()),
            (UnaryOp::Sigmoid, _) => 1.0 / (1.0 + (-x).exp()),
            (UnaryOp::Erf, _) => libm::erf(x),
            (UnaryOp::Floor, _) => x.floor(),
            (UnaryOp::Round, _) => x.round_ties_even(),
            // MinGW reduces large angles with too few digits.
            (UnaryOp::Sin, _) => libm::sin(x),
            (UnaryOp::Cos, _) => libm::cos(x),
            (UnaryOp::Asin, _) => x.asin(),
            (UnaryOp::Acos, _) => x.acos(),
            (UnaryOp::Log1p, _) => x.ln_1p(),
            (UnaryOp::Expm1, _) => x.exp_m1(),
            (UnaryOp::RoundTo(format), _) => round_to(format, x),
        })
    }

    #[inline]
    pub fn binary(self, op: BinaryOp, other: Self) -> Self {
        let arithmetic =
            |float: fn(f64, f64) -> f64, integer: fn(i64, i64) -> i64| match (self, other) {
                (Self::Float(a), Self::Float(b)) => Self::Float(float(a, b)),
                _ => self.with_integer(integer(self.as_i64(), other.as_i64())),
            };
        match op {
            BinaryOp::Add => arithmetic(|a, b| a + b, i64::wrapping_add),
            BinaryOp::Sub => arithmetic(|a, b| a - b, i64::wrapping_sub),
            BinaryOp::Mul => arithmetic(|a, b| a * b, i64::wrapping_mul),
            BinaryOp::Max => arithmetic(|a, b| if a > b || a.is_nan() { a } else { b }, i64::max),
            BinaryOp::Min => arithmetic(|a, b| if a < b || a.is_nan() { a } else { b }, i64::min),
            BinaryOp::Div => Self::Float(self.as_f64() / other.as_f64()),
            BinaryOp::Pow => Self::Float(self.as_f64().powf(other.as_f64())),
            BinaryOp::Atan2 => Self::Float(self.as_f64().atan2(other.as_f64())),
            BinaryOp::Quotient => self.with_integer(match other.as_i64() {
                0 => 0,
                divisor => self.as_i64().wrapping_div(divisor),
            }),
            BinaryOp::Nibble => self.with_integer(self.as_i64() >> (4 * (other.as_i64() & 7)) & 15),
            BinaryOp::Lt => Self::Bool(self < other),
            BinaryOp::Le => Self::Bool(self <= other),
            BinaryOp::Eq => Self::Bool(self == other),
            BinaryOp::Ne => Self::Bool(self != other),
            BinaryOp::And => Self::Bool(self.is_true() && other.is_true()),
            BinaryOp::Or => Self::Bool(self.is_true() || other.is_true()),
        }
    }
}

fn round_to(format: HalfFloat, x: f64) -> f64 {
    let exponent = libm::ilogb(x).clamp(*format.exponents().start(), *format.exponents().end());
    let spacing = 2f64.powi(exponent - format.fraction_bits());
    let rounded = (x / spacing).round_ties_even() * spacing;
    if rounded.abs() > format.largest() { rounded * f64::INFINITY } else { rounded }
}
