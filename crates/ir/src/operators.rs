//! The unary, binary and reduction operators that expressions and the loop IR share.

use serde::{Deserialize, Serialize};

use crate::{DType, HalfFloat, Scalar};

/// An operator of one operand. `Neg` and `Abs` take any number, `Not` a bool, and the rest a float.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum UnaryOp {
    Neg,
    Abs,
    Not,
    Sqrt,
    Exp,
    Log,
    Tanh,
    Sigmoid,
    Erf,
    Floor,
    /// Rounds to the nearest whole number, with ties to even.
    Round,
    Sin,
    Cos,
    Asin,
    Acos,
    /// `log(1 + x)` and `exp(x) - 1`, which keep their accuracy near zero.
    Log1p,
    Expm1,
    /// Rounds to the nearest value of the 16-bit format, with ties to even, and to infinity past
    /// its range. The result keeps the operand's type.
    RoundTo(HalfFloat),
}

impl UnaryOp {
    pub(crate) fn accepts(self, dtype: DType) -> bool {
        match self {
            Self::Neg | Self::Abs => dtype != DType::Bool,
            Self::Not => dtype == DType::Bool,
            _ => dtype.is_float(),
        }
    }
}

/// An operator of two operands of the same type: a float for `Div`, `Pow` and `Atan2`, an integer for
/// `Quotient`, `i32` for `Nibble`, bool for `And` and `Or`, any type for `Eq` and `Ne`, and otherwise any number.
/// Integers wrap on overflow. `Max` and `Min` propagate NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    Div,
    Max,
    Min,
    Pow,
    /// The angle of the point whose height is the first operand, from -π to π.
    Atan2,
    Lt,
    Le,
    Eq,
    Ne,
    And,
    Or,
    /// Integer division, rounded toward zero. Division by zero gives 0.
    Quotient,
    /// The four bits of the first operand that start at four times the second, taken modulo 8.
    Nibble,
}

impl BinaryOp {
    pub(crate) fn accepts(self, dtype: DType) -> bool {
        match self {
            Self::Div | Self::Pow | Self::Atan2 => dtype.is_float(),
            Self::Quotient => matches!(dtype, DType::I32 | DType::I64),
            Self::Nibble => dtype == DType::I32,
            Self::And | Self::Or => dtype == DType::Bool,
            Self::Eq | Self::Ne => true,
            _ => dtype != DType::Bool,
        }
    }

    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Lt | Self::Le | Self::Eq | Self::Ne)
    }

    pub fn is_commutative(self) -> bool {
        use BinaryOp::*;
        matches!(self, Add | Mul | Max | Min | Eq | Ne | And | Or)
    }
}

/// A reduction over numbers. Its terms may be combined in any order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ReduceOp {
    Sum,
    Prod,
    Max,
    Min,
}

impl ReduceOp {
    pub fn combiner(self) -> BinaryOp {
        match self {
            Self::Sum => BinaryOp::Add,
            Self::Prod => BinaryOp::Mul,
            Self::Max => BinaryOp::Max,
            Self::Min => BinaryOp::Min,
        }
    }

    /// The result of a reduction over no terms.
    pub fn identity(self, dtype: DType) -> Scalar {
        match (self, dtype.wide()) {
            (Self::Sum, _) | (Self::Max, DType::Bool) => Scalar::from_int(dtype, 0),
            (Self::Prod, _) | (Self::Min, DType::Bool) => Scalar::from_int(dtype, 1),
            (Self::Max, DType::F32 | DType::F64) => Scalar::from_float(dtype, f64::NEG_INFINITY),
            (Self::Max, DType::I64) => Scalar::I64(i64::MIN),
            (Self::Max, _) => Scalar::I32(i32::MIN),
            (Self::Min, DType::F32 | DType::F64) => Scalar::from_float(dtype, f64::INFINITY),
            (Self::Min, DType::I64) => Scalar::I64(i64::MAX),
            (Self::Min, _) => Scalar::I32(i32::MAX),
        }
    }
}
