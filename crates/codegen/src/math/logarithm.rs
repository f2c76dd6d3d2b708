//! `log x = e · ln 2 + 2 atanh(f / (2 + f))`, where `x = 2ᵉ · (1 + f)` and `√½ <= 1 + f < √2`.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2};

use super::{LN_2_REST, Real};
use crate::machine::Alu;

/// The coefficient of `s²ⁿ⁺¹` in `2 atanh s`.
fn atanh_coefficient(n: u32) -> f64 {
    2.0 / f64::from(2 * n + 1)
}

impl Real<'_> {
    /// Returns the `e` and `f` of the formula above, for a positive finite number.
    fn decompose(self) -> (Self, Self) {
        let (digits, one) = (self.fraction_bits(), self.field(self.bias()));
        let is_subnormal = self.less(self.field(1));
        let x = is_subnormal.choose(self * 2f64.powi(digits), self);
        // This carries into the exponent where the significand is √2 or more.
        let root = self.by_width((FRAC_1_SQRT_2 as f32).to_bits().into(), FRAC_1_SQRT_2.to_bits());
        let raised = x.alu(Alu::IntAdd, one - root);
        let significand = (raised & (self.field(1) - 1)).alu(Alu::IntAdd, root);
        (raised.exponent() - (is_subnormal & f64::from(digits)), significand - 1.0)
    }

    /// Returns `ordinary`, unless `self` is zero, infinity or NaN, whose logarithms are special.
    fn log_or_limit(self, ordinary: Self) -> Self {
        let unless_zero = self.less(f64::INFINITY).choose(ordinary, self);
        self.equals(0.0).choose(f64::NEG_INFINITY, unless_zero)
    }

    pub fn log(self) -> Self {
        let ((e, f), (high, low)) = (self.decompose(), self.split(LN_2, LN_2_REST));
        let s = f / (f + 2.0);
        let square = s * s;
        let series = square.polynomial((1..=self.by_width(4, 10)).map(atanh_coefficient));
        // With h = -f²/2, 2s = f + h - s·h. That keeps the rounding of `s` out of the large terms.
        let h = f * f * -0.5;
        let small = s.mul_add(square.mul_add(series, -h), e.mul_add(low, h));
        self.log_or_limit(e.mul_add(high, f + small)) | self.less(0.0)
    }

    /// The logarithm of a number that is not negative, as the sum of two floats. The sum is about
    /// 12 bits more precise than a single float.
    pub(super) fn long_log(self) -> (Self, Self) {
        let (e, f) = self.decompose();
        let (divisor, divisor_low) = self.like(2.0).fast_two_sum(f);
        let s = f / divisor;
        let negated = -s;
        let s_low = negated.mul_add(divisor_low, negated.mul_add(divisor, f)) / divisor;

        let (square, square_low) = s.two_product(s);
        let (cube, cube_low) = square.two_product(s);
        let cube_low = square_low.mul_add(s, cube_low);
        let (third, third_low) = self.split(2.0 / 3.0, f64::EPSILON / 6.0);
        let rest = square.polynomial((2..=self.by_width(6, 12)).map(atanh_coefficient));
        let (series, series_low) = self.like(third).fast_two_sum(square.mul_add(rest, third_low));
        let (tail, low) = cube.two_product(series);
        let low = cube.mul_add(series_low, cube_low.mul_add(series, low));
        // The derivative of 2 atanh s is 2 / (1 - s²).
        let low = s_low.mul_add(square.polynomial([2.0; 3]), low);
        let (near, near_low) = (s + s).fast_two_sum(tail);

        let (ln_2, ln_2_low) = self.split(LN_2, LN_2_REST);
        let (whole, whole_low) = e.two_product(ln_2);
        let (high, sum_low) = whole.fast_two_sum(near);
        (self.log_or_limit(high), e.mul_add(ln_2_low, whole_low) + sum_low + (near_low + low))
    }
}
