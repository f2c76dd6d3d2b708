//! Rounding to whole numbers, and to the values of a narrower format.

use tunesmith_ir::HalfFloat;

use super::Real;
use crate::machine::Alu;

impl Real<'_> {
    pub fn floor(self) -> Self {
        let nearest = self.round();
        nearest - (self.less(nearest) & 1.0)
    }

    /// Rounds to a 16-bit format: scales so that the format's spacing is 1, rounds, and scales
    /// back.
    pub fn round_to(self, format: HalfFloat) -> Self {
        let (digits, (least, most)) = (format.fraction_bits(), format.exponents().into_inner());
        let binade = (self & f64::INFINITY).clamp(2f64.powi(least), 2f64.powi(most));
        // `2 / binade`, which is normal even where the reciprocal would not be.
        let inverse = self.like(f64::INFINITY).alu(Alu::IntSub, binade);
        let count = (self * inverse * 2f64.powi(digits - 1)).round();
        // The first product overflows just where the format does.
        let headroom = 2f64.powi(self.bias() - most);
        count * (headroom / 2f64.powi(digits)) * binade * headroom.recip()
    }
}
