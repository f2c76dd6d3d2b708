//! `exp`, and the functions that share its range reduction: `x = n · ln 2 + r`, with `n` whole.

use std::f64::consts::{LN_2, LOG2_E};

use super::{LN_2_REST, Real, inverse_factorial};

/// Fits of `exp` for `f32`: the wide one within `±ln 2`, and the narrow one within half of that.
const WIDE_FIT: [f64; 8] = [
    1.0,
    1.0,
    0.500_000_36,
    0.166_666_14,
    0.041_661_26,
    0.008_336_109,
    0.001_410_468_7,
    0.000_196_113_63,
];
const NARROW_FIT: [f64; 7] =
    [1.0, 1.0, 0.499_999_94, 0.166_665_21, 0.041_668_39, 0.008_368_736, 0.001_381_456];

fn series(degree: u32) -> Vec<f64> {
    (0..=degree).map(inverse_factorial).collect()
}

impl Real<'_> {
    /// Writes `self` as `n · steps · ln 2 + r`. Returns `r`, and the float whose exponent field is
    /// `n + offset`.
    fn reduce(self, steps: f64, offset: i32) -> (Self, Self) {
        let (shifter, (high, low)) = (self.shifter(offset), self.split(LN_2, LN_2_REST));
        let shifted = self.mul_add(LOG2_E / steps, shifter);
        let n = shifted - shifter;
        (n.mul_add(-steps * low, n.mul_add(-steps * high, self)), shifted.low_bits_as_exponent())
    }

    /// Computes `exp(r) · 2ⁿ · 2ⁿ`, since one power of two cannot span from subnormals to overflow.
    ///
    /// At the lower limit the power's exponent field is 0. So a masked attention score gives zero
    /// through a product with zero, and not through an underflow, which some processors handle
    /// slowly, in microcode.
    pub fn exp(self) -> Self {
        let bias = f64::from(self.bias());
        let (r, power) =
            self.clamp(-2.0 * bias * LN_2, (bias + 2.0) * LN_2).reduce(2.0, self.bias());
        r.polynomial(self.by_width(WIDE_FIT.into(), series(16))) * power * power
    }

    /// Computes `s / (s + s · exp(-x))`, where `s` is so small that the divisor is finite for every
    /// result but zero. At the lower limit the power's exponent field is that of infinity.
    pub fn sigmoid(self) -> Self {
        let (digits, bias) = (self.fraction_bits(), self.bias());
        let x = self.clamp(-f64::from(bias + digits + 1) * LN_2, 40.0);
        let (r, power) = x.reduce(-1.0, bias - digits);
        let coefficients = (0..).zip(self.by_width(NARROW_FIT.into(), series(13)));
        let of_negated: Vec<_> =
            coefficients.map(|(n, term)| super::alternating(n, term)).collect();
        let scale = self.like(2f64.powi(-digits));
        scale / r.polynomial(of_negated).mul_add(power, scale)
    }

    /// `exp(x) - 1` for an `f64` whose `exp` is normal.
    pub(super) fn exp_minus_one(self) -> Self {
        let (r, power) = self.reduce(1.0, self.bias());
        let small = (r * r).mul_add(r.polynomial((2..=13).map(inverse_factorial)), r);
        small.mul_add(power, power - 1.0)
    }
}
