//! [`Real`] is a symbolic float: arithmetic on it makes a back end emit the code for that
//! arithmetic.

use std::ops;

use tunesmith_ir::{DType, Scalar};

use crate::machine::Alu;

/// An operation on floats of one width, or on their bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RealOp {
    Alu(Alu),
    /// `c`, `a`, `b`: `a * b + c`, rounded once.
    MulAdd,
    /// `mask`, `no`, `yes`: takes `yes` where the mask is true, and `no` elsewhere.
    Blend,
    Sqrt,
    /// Rounds to the nearest whole number, with ties to even.
    Round,
    ShiftLeft(u8),
    /// A logical shift, which fills with zeros.
    ShiftRight(u8),
}

/// A back end that emits operations, and returns a number for each result. It must not fuse or
/// reorder them.
pub trait Arithmetic {
    fn constant(&self, value: Scalar) -> usize;
    fn apply(&self, dtype: DType, operation: RealOp, operands: &[usize]) -> usize;
}

/// A float in generated code. Its bits may also be used as a mask of all ones or all zeros, or as
/// an integer of the same width.
#[derive(Clone, Copy)]
pub struct Real<'a> {
    arithmetic: &'a dyn Arithmetic,
    dtype: DType,
    pub value: usize,
}

/// A [`Real`], or a constant: an `f64` to be rounded to its type, or a `u64` of its bits.
pub trait RealOperand: Copy {
    fn value_like(self, other: Real) -> usize;
}

impl RealOperand for Real<'_> {
    fn value_like(self, _: Real) -> usize {
        self.value
    }
}

impl RealOperand for f64 {
    fn value_like(self, other: Real) -> usize {
        other.arithmetic.constant(Scalar::from_float(other.dtype, self))
    }
}

impl RealOperand for u64 {
    fn value_like(self, other: Real) -> usize {
        other.arithmetic.constant(Scalar::from((other.dtype, self)))
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $op:ident),*) => {$(
        impl<T: RealOperand> ops::$name<T> for Real<'_> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.alu(Alu::$op, other)
            }
        }
    )*};
}
operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div);
operators!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor);

impl ops::Neg for Real<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.alu(Alu::Xor, -0.0)
    }
}

impl<'a> Real<'a> {
    pub fn new(arithmetic: &'a dyn Arithmetic, dtype: DType, value: usize) -> Self {
        Self { arithmetic, dtype, value }
    }

    /// Another value of the same type.
    pub fn like(self, operand: impl RealOperand) -> Self {
        Self { value: operand.value_like(self), ..self }
    }

    /// Returns `single` for an `f32`, and `double` for an `f64`.
    pub(super) fn by_width<T>(self, single: T, double: T) -> T {
        if self.dtype == DType::F32 { single } else { double }
    }

    /// How many bits of the significand are stored.
    pub(super) fn fraction_bits(self) -> i32 {
        self.by_width(23, 52)
    }

    /// The exponent bias: what the exponent field holds for 1.0.
    pub(super) fn bias(self) -> i32 {
        self.by_width(127, 1023)
    }

    /// The bits of a float with this exponent field and no fraction.
    pub(super) fn field(self, exponent: i32) -> u64 {
        (exponent as u64) << self.fraction_bits()
    }

    /// A constant whose addition rounds a small number to a whole `n`, and leaves `n + offset` in
    /// the low bits.
    pub(super) fn shifter(self, offset: i32) -> f64 {
        1.5 * 2f64.powi(self.fraction_bits()) + f64::from(offset)
    }

    /// Re-splits the constant `high + low` into the sum of two floats of this type.
    pub(super) fn split(self, high: f64, low: f64) -> (f64, f64) {
        let rounded = self.by_width(f64::from(high as f32), high);
        (rounded, high - rounded + low)
    }

    fn apply(self, operation: RealOp, operands: &[usize]) -> Self {
        Self { value: self.arithmetic.apply(self.dtype, operation, operands), ..self }
    }

    pub fn alu(self, op: Alu, other: impl RealOperand) -> Self {
        self.apply(RealOp::Alu(op), &[self.value, other.value_like(self)])
    }

    pub fn mul_add(self, factor: impl RealOperand, addend: impl RealOperand) -> Self {
        self.apply(RealOp::MulAdd, &[addend.value_like(self), self.value, factor.value_like(self)])
    }

    pub fn sqrt(self) -> Self {
        self.apply(RealOp::Sqrt, &[self.value])
    }

    pub fn round(self) -> Self {
        self.apply(RealOp::Round, &[self.value])
    }

    pub fn abs(self) -> Self {
        self & self.by_width(u64::from(u32::MAX >> 1), u64::MAX >> 1)
    }

    /// The sign bit alone.
    pub(super) fn sign(self) -> Self {
        self & -0.0
    }

    pub(super) fn less(self, other: impl RealOperand) -> Self {
        self.alu(Alu::Less, other)
    }

    pub fn equals(self, other: impl RealOperand) -> Self {
        self.alu(Alu::Equal, other)
    }

    /// With `self` as the mask, takes `yes` where it is true and `no` elsewhere.
    pub fn choose(self, yes: impl RealOperand, no: impl RealOperand) -> Self {
        self.apply(RealOp::Blend, &[self.value, no.value_like(self), yes.value_like(self)])
    }

    /// The maximum. NaN passes through, as it does through `at_most` and `clamp`.
    pub(super) fn at_least(self, least: impl RealOperand) -> Self {
        self.like(least).alu(Alu::Max, self)
    }

    pub(super) fn at_most(self, greatest: impl RealOperand) -> Self {
        self.like(greatest).alu(Alu::Min, self)
    }

    pub(super) fn clamp(self, least: f64, greatest: f64) -> Self {
        self.at_least(least).at_most(greatest)
    }

    pub(super) fn shift_left(self, bits: i32) -> Self {
        self.apply(RealOp::ShiftLeft(bits as u8), &[self.value])
    }

    /// Moves the low bits into the exponent field.
    pub(super) fn low_bits_as_exponent(self) -> Self {
        self.shift_left(self.fraction_bits())
    }

    /// 2 to the power of this whole number, which must give a normal float.
    pub(super) fn power_of_two(self) -> Self {
        (self + self.shifter(self.bias())).low_bits_as_exponent()
    }

    /// The exponent of a positive normal number, as a float.
    pub(super) fn exponent(self) -> Self {
        let field = self.apply(RealOp::ShiftRight(self.fraction_bits() as u8), &[self.value]);
        (field | self.shifter(0)) - self.shifter(self.bias())
    }

    /// Evaluates a polynomial by Horner's rule. The coefficients go from the constant term upward.
    pub(super) fn polynomial(
        self,
        coefficients: impl IntoIterator<Item = f64, IntoIter: DoubleEndedIterator>,
    ) -> Self {
        let mut terms = coefficients.into_iter().rev();
        let highest = self.like(terms.next().unwrap_or_default());
        terms.fold(highest, |sum, coefficient| sum.mul_add(self, coefficient))
    }

    /// The rounded product, and its exact rounding error.
    pub(super) fn two_product(self, other: impl RealOperand) -> (Self, Self) {
        let product = self * other;
        (product, self.mul_add(other, -product))
    }

    /// The rounded sum, and its exact rounding error.
    pub(super) fn two_sum(self, other: Self) -> (Self, Self) {
        let sum = self + other;
        let added = sum - self;
        (sum, (self - (sum - added)) + (other - added))
    }

    /// Like `two_sum`, but `other` must be no larger in magnitude, unless `self` is zero.
    pub(super) fn fast_two_sum(self, other: Self) -> (Self, Self) {
        let sum = self + other;
        (sum, other - (sum - self))
    }
}
