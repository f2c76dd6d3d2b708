//! `pow(x, y) = exp(y · log x)`, with each intermediate value kept as the sum of two floats.
//!
//! If the type can hold the true result exactly, the error before the last rounding is under a
//! quarter of an ULP, so the computed result is exact.

use std::f64::consts::{LN_2, LOG2_E};

use super::{LN_2_REST, Real, inverse_factorial};

impl Real<'_> {
    /// `exp(self + low)`.
    fn long_exp(self, low: Self) -> Self {
        let limit = f64::from(self.bias() + self.fraction_bits() + 3) * LN_2;
        // If `self` is infinite then `low` is NaN, so clear `low` outside the limit.
        let (x, low) = (self.clamp(-limit, limit), low & self.abs().less(limit));
        let (n, (ln_2, ln_2_low)) = ((x * LOG2_E).round(), self.split(LN_2, LN_2_REST));
        let (r, r_low) = n.mul_add(-ln_2, x).two_sum(n.mul_add(-ln_2_low, low));
        let (linear, linear_low) = self.like(1.0).fast_two_sum(r);
        let series = r.polynomial((2..=self.by_width(8, 13)).map(inverse_factorial));
        let near = linear + (r * r).mul_add(series, r_low.mul_add(linear, linear_low));
        let half = (n * 0.5).round();
        near * half.power_of_two() * (n - half).power_of_two()
    }

    pub fn pow(self, exponent: Self) -> Self {
        let size = self.abs();
        let (log, log_low) = size.long_log();
        let (product, product_low) = log.two_product(exponent);
        let result = product.long_exp(log_low.mul_add(exponent, product_low));
        let result = (size.equals(1.0) | exponent.equals(0.0)).choose(1.0, result);

        // A negative base keeps its sign under an odd exponent, and has no fractional powers.
        let (is_whole, half) = (exponent.round().equals(exponent), exponent * 0.5);
        let sign = half.round().equals(half).choose(0.0, self.sign());
        let is_undefined = self.less(0.0) & size.less(f64::INFINITY);
        is_whole.choose(result ^ sign, result | is_undefined)
    }
}
