//! A float that a back end is computing. Arithmetic on it emits that back end's code.

use std::ops;

use tunesmith_ir::{DType, Scalar};

use crate::machine::Alu;

/// An operation on floats of one width, or on their bits. Comments list the operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Alu(Alu),
    /// `c`, `a`, `b`: `a * b + c`, rounded once.
    MulAdd,
    /// The mask, the value where it is false, and the value where it is true.
    Blend,
    Sqrt,
    /// To the nearest whole number, and halves to the even one.
    Round,
    ShiftLeft(u8),
    /// Fills with zeros.
    ShiftRight(u8),
}

/// Emits operations, and numbers their results. None may be fused with another, or reordered.
pub trait Arithmetic {
    fn constant(&self, value: Scalar) -> usize;
    fn apply(&self, dtype: DType, operation: Operation, operands: &[usize]) -> usize;
}

/// It may also be a mask, of all ones or all zeros, or an integer of the float's width.
#[derive(Clone, Copy)]
pub struct Real<'a> {
    arithmetic: &'a dyn Arithmetic,
    dtype: DType,
    pub value: usize,
}

/// A [`Real`], or a constant: an `f64` to be rounded to its type, or a `u64` of its bits.
pub trait Operand: Copy {
    fn beside(self, other: Real) -> usize;
}

impl Operand for Real<'_> {
    fn beside(self, _: Real) -> usize {
        self.value
    }
}

impl Operand for f64 {
    fn beside(self, other: Real) -> usize {
        other.arithmetic.constant(Scalar::from_float(other.dtype, self))
    }
}

impl Operand for u64 {
    fn beside(self, other: Real) -> usize {
        other.arithmetic.constant(Scalar::from((other.dtype, self)))
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $op:ident),*) => {$(
        impl<T: Operand> ops::$name<T> for Real<'_> {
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
    pub fn like(self, operand: impl Operand) -> Self {
        Self { value: operand.beside(self), ..self }
    }

    pub(super) fn by_width<T>(self, single: T, double: T) -> T {
        if self.dtype == DType::F32 { single } else { double }
    }

    /// The stored bits of the significand.
    pub(super) fn fraction_bits(self) -> i32 {
        self.by_width(23, 52)
    }

    /// What the exponent field holds for 1.
    pub(super) fn bias(self) -> i32 {
        self.by_width(127, 1023)
    }

    /// The bits of a float with this exponent field and no fraction.
    pub(super) fn field(self, exponent: i32) -> u64 {
        (exponent as u64) << self.fraction_bits()
    }

    /// Adding this rounds a small number to a whole `n`, and leaves `n + offset` in the low bits.
    pub(super) fn shifter(self, offset: i32) -> f64 {
        1.5 * 2f64.powi(self.fraction_bits()) + f64::from(offset)
    }

    /// A constant, given as the sum of two `f64`, as the sum of two floats of this type.
    pub(super) fn split(self, high: f64, low: f64) -> (f64, f64) {
        let rounded = self.by_width(f64::from(high as f32), high);
        (rounded, high - rounded + low)
    }

    fn apply(self, operation: Operation, operands: &[usize]) -> Self {
        Self { value: self.arithmetic.apply(self.dtype, operation, operands), ..self }
    }

    pub fn alu(self, op: Alu, other: impl Operand) -> Self {
        self.apply(Operation::Alu(op), &[self.value, other.beside(self)])
    }

    pub fn mul_add(self, factor: impl Operand, addend: impl Operand) -> Self {
        self.apply(Operation::MulAdd, &[addend.beside(self), self.value, factor.beside(self)])
    }

    pub fn sqrt(self) -> Self {
        self.apply(Operation::Sqrt, &[self.value])
    }

    pub fn round(self) -> Self {
        self.apply(Operation::Round, &[self.value])
    }

    pub fn abs(self) -> Self {
        self & self.by_width(u64::from(u32::MAX >> 1), u64::MAX >> 1)
    }

    /// The sign bit alone.
    pub(super) fn sign(self) -> Self {
        self & -0.0
    }

    pub(super) fn less(self, other: impl Operand) -> Self {
        self.alu(Alu::Less, other)
    }

    pub fn equals(self, other: impl Operand) -> Self {
        self.alu(Alu::Equal, other)
    }

    /// Of a mask.
    pub fn choose(self, yes: impl Operand, no: impl Operand) -> Self {
        self.apply(Operation::Blend, &[self.value, no.beside(self), yes.beside(self)])
    }

    /// NaN passes through, as it does through `at_most` and `clamp`.
    pub(super) fn at_least(self, least: impl Operand) -> Self {
        self.like(least).alu(Alu::Max, self)
    }

    pub(super) fn at_most(self, greatest: impl Operand) -> Self {
        self.like(greatest).alu(Alu::Min, self)
    }

    pub(super) fn clamp(self, least: f64, greatest: f64) -> Self {
        self.at_least(least).at_most(greatest)
    }

    pub(super) fn shift_left(self, bits: i32) -> Self {
        self.apply(Operation::ShiftLeft(bits as u8), &[self.value])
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
        let field = self.apply(Operation::ShiftRight(self.fraction_bits() as u8), &[self.value]);
        (field | self.shifter(0)) - self.shifter(self.bias())
    }

    /// Coefficients from the constant term upward.
    pub(super) fn polynomial(
        self,
        coefficients: impl IntoIterator<Item = f64, IntoIter: DoubleEndedIterator>,
    ) -> Self {
        let mut terms = coefficients.into_iter().rev();
        let highest = self.like(terms.next().unwrap_or_default());
        terms.fold(highest, |sum, coefficient| sum.mul_add(self, coefficient))
    }

    /// The rounded product, and exactly what it lacks.
    pub(super) fn two_product(self, other: impl Operand) -> (Self, Self) {
        let product = self * other;
        (product, self.mul_add(other, -product))
    }

    /// The rounded sum, and exactly what it lacks.
    pub(super) fn two_sum(self, other: Self) -> (Self, Self) {
        let sum = self + other;
        let added = sum - self;
        (sum, (self - (sum - added)) + (other - added))
    }

    /// The same, where `other` is no larger or `self` is zero.
    pub(super) fn fast_two_sum(self, other: Self) -> (Self, Self) {
        let sum = self + other;
        (sum, other - (sum - self))
    }
}
