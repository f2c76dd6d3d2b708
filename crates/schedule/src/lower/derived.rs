//! The functions that are built from other operations, so that every back end has them.

use std::f64::consts::{FRAC_PI_2, FRAC_PI_6, PI};

use tunesmith_ir::BinaryOp::{Add, Div, Eq, Lt, Max, Min, Mul, Or, Sub};
use tunesmith_ir::loops::{Op, Value};
use tunesmith_ir::{DType, Scalar, UnaryOp};

use super::builder::BlockBuilder;

impl BlockBuilder {
    pub fn unary(&mut self, op: UnaryOp, x: Value) -> Value {
        match op {
            UnaryOp::Asin | UnaryOp::Acos => {
                let one = self.real(x, 1.0);
                let [below, above] = [Sub, Add].map(|op| self.binary(op, one, x));
                let square = self.binary(Mul, below, above);
                let other = self.unary(UnaryOp::Sqrt, square);
                if op == UnaryOp::Asin { self.atan2(x, other) } else { self.atan2(other, x) }
            }
            UnaryOp::Log1p => self.log1p(x),
            UnaryOp::Expm1 => self.expm1(x),
            _ => self.pure(Op::Unary(op, x), self.dtype(x)),
        }
    }

    /// A constant of the same type as `like`.
    fn real(&mut self, like: Value, number: f64) -> Value {
        self.constant(Scalar::from_float(self.dtype(like), number))
    }

    /// The polynomial with these coefficients, the lowest first.
    fn polynomial(
        &mut self,
        x: Value,
        coefficients: impl DoubleEndedIterator<Item = f64>,
    ) -> Value {
        let terms = Vec::from_iter(coefficients.rev().map(|number| self.real(x, number)));
        let step = |sum, next| self.pure(Op::MulAdd(sum, x, next), self.dtype(x));
        terms.into_iter().reduce(step).expect("there is a coefficient")
    }

    /// `log(u) * x / (u - 1)`, where `u = 1 + x`. The quotient undoes the rounding of that sum.
    fn log1p(&mut self, x: Value) -> Value {
        let [one, infinity] = [1.0, f64::INFINITY].map(|number| self.real(x, number));
        let sum = self.pure(Op::Binary(Add, one, x), self.dtype(x));
        let (logarithm, rounded) = (self.unary(UnaryOp::Log, sum), self.binary(Sub, sum, one));
        let correction = self.binary(Div, x, rounded);
        let corrected = self.binary(Mul, logarithm, correction);
        let [is_tiny, is_infinite] = [one, infinity].map(|limit| self.binary(Eq, sum, limit));
        let is_itself = self.binary(Or, is_tiny, is_infinite);
        self.select(is_itself, x, corrected)
    }

    /// Taylor's series where the subtraction would cancel.
    fn expm1(&mut self, x: Value) -> Value {
        let terms = if self.dtype(x) == DType::F64 { 15 } else { 8 };
        let inverse_factorial = |n: u32| (1..=n).map(f64::from).product::<f64>().recip();
        let series = self.polynomial(x, (1..=terms).map(inverse_factorial));
        let [one, half] = [1.0, 0.5].map(|number| self.real(x, number));
        let [power, size] = [UnaryOp::Exp, UnaryOp::Abs].map(|op| self.unary(op, x));
        let (near, far) = (self.binary(Mul, x, series), self.binary(Sub, power, one));
        let is_near = self.binary(Lt, size, half);
        self.select(is_near, near, far)
    }

    /// Folds the point into the first octant, and turns it back by 30° if it lies beyond 15°. There
    /// Gregory's series gains nearly four bits with each term.
    pub(super) fn atan2(&mut self, y: Value, x: Value) -> Value {
        let root = 3f64.sqrt();
        let [zero, one, tan_15, root_3] =
            [0.0, 1.0, 2.0 - root, root].map(|number| self.real(x, number));
        let [height, width] = [y, x].map(|value| self.unary(UnaryOp::Abs, value));
        let [short, long] = [Min, Max].map(|op| self.binary(op, height, width));
        // Two zeros or two infinities have no quotient.
        let (is_square, is_origin) = (self.binary(Eq, short, long), self.binary(Eq, long, zero));
        let (of_square, quotient) =
            (self.select(is_origin, zero, one), self.binary(Div, short, long));
        let tangent = self.select(is_square, of_square, quotient);

        let minus_one = self.real(x, -1.0);
        let above = self.pure(Op::MulAdd(tangent, root_3, minus_one), self.dtype(x));
        let below = self.pure(Op::Binary(Add, tangent, root_3), self.dtype(x));
        let (is_turned, turned) =
            (self.binary(Lt, tan_15, tangent), self.binary(Div, above, below));
        let small = self.select(is_turned, turned, tangent);
        let (terms, square) =
            (if self.dtype(x) == DType::F64 { 14 } else { 6 }, self.binary(Mul, small, small));
        let series =
            self.polynomial(square, (0..terms).map(|n| (-1f64).powi(n) / f64::from(2 * n + 1)));
        let turn = self.real(x, FRAC_PI_6);
        let start = self.select(is_turned, turn, zero);
        let mut angle = self.pure(Op::MulAdd(small, series, start), self.dtype(x));

        let (is_steep, is_left) = (self.binary(Lt, width, height), self.has_sign(x));
        for (is_mirrored, axis) in [(is_steep, FRAC_PI_2), (is_left, PI)] {
            let axis = self.real(x, axis);
            let mirrored = self.binary(Sub, axis, angle);
            angle = self.select(is_mirrored, mirrored, angle);
        }
        let (is_below, negated) = (self.has_sign(y), self.unary(UnaryOp::Neg, angle));
        self.select(is_below, negated, angle)
    }

    /// Whether a value is negative, or is the negative zero.
    fn has_sign(&mut self, x: Value) -> Value {
        let [zero, one] = [0.0, 1.0].map(|number| self.real(x, number));
        let inverse = self.binary(Div, one, x);
        let [own, of_inverse] = [x, inverse].map(|value| self.binary(Lt, value, zero));
        self.binary(Or, own, of_inverse)
    }
}
