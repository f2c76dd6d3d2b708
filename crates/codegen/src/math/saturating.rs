//! `tanh` and `erf`, which are odd and level off at ±1.

use std::f64::consts::FRAC_2_SQRT_PI;

use super::{Real, alternating, inverse_factorial};

/// `erfc(x) · exp(x²)` from 1 to 6, in powers of `(x - 2) / (x + 2)`.
const SCALED_ERFC: [f64; 12] = [
    0.255_395_676_310_507_1,
    -0.427_185_847_413_942_83,
    0.241_658_194_241_044_43,
    -0.078_978_581_036_747_21,
    0.003_732_892_504_634_338_5,
    0.006_997_464_538_353_25,
    -0.000_847_135_230_866_544_7,
    -0.000_982_055_885_200_582,
    4.304_384_848_311_189e-5,
    0.000_174_088_269_672_249_76,
    3.276_418_317_138_799e-5,
    -1.191_406_235_900_530_4e-5,
];

impl Real<'_> {
    /// The approximation for `f32`: `x` times a ratio of polynomials in `x²`. It reaches 1 by
    /// `limit`.
    fn rational<const N: usize>(
        self,
        limit: f64,
        numerator: [f64; N],
        denominator: [f64; N],
    ) -> Self {
        let x = self.clamp(-limit, limit);
        let square = x * x;
        (square.polynomial(numerator) * x / square.polynomial(denominator)).clamp(-1.0, 1.0)
    }

    pub fn tanh(self) -> Self {
        if self.by_width(true, false) {
            let numerator = [1.0, 0.133_677_21, 0.003_479_686_3, 2.034_381_2e-5, 1.298_113_9e-8];
            let denominator = [1.0, 0.467_010_4, 0.025_816_74, 0.000_325_946_9, 7.624_896_6e-7];
            return self.rational(9.25, numerator, denominator);
        }
        let decay = (self.abs().at_most(20.0) * -2.0).exp_minus_one();
        (decay / (decay + 2.0)).abs() | self.sign()
    }

    pub fn erf(self) -> Self {
        if self.by_width(true, false) {
            let numerator = [
                FRAC_2_SQRT_PI,
                0.192_935_35,
                0.053_019_483,
                0.003_856_418_7,
                0.000_283_824_2,
                1.989_879_6e-6,
            ];
            let denominator =
                [1.0, 0.504_317_34, 0.115_096_27, 0.015_153_937, 0.001_178_759_5, 3.741_304_7e-5];
            return self.rational(4.0, numerator, denominator);
        }
        let x = self.abs().at_most(6.0);
        let square = x * x;
        let term = |n| alternating(n, FRAC_2_SQRT_PI * inverse_factorial(n) / f64::from(2 * n + 1));
        let near = square.polynomial((0..=18).map(term)) * x;
        let scaled = ((x - 2.0) / (x + 2.0)).polynomial(SCALED_ERFC);
        let far = (-scaled).mul_add((-square).exp(), 1.0);
        x.less(1.0).choose(near, far) | self.sign()
    }
}
