//! Flooring division and remainder, simplified with the ranges of the variables.
//!
//! This keeps divisions out of the addresses of blocked layouts: with `c = 8*co + ci` and `ci < 8`,
//! the address `(c / 8) * 392 + c % 8` simplifies to `392*co + ci`.

use super::{Atom, Index, Interval};
use crate::size::{Size, gcd};

impl Index {
    /// `self / divisor`, rounded down. The divisor must be positive.
    pub fn div_floor(&self, divisor: impl Into<Size>, ranges: &[Interval]) -> Self {
        let divisor = divisor.into();
        match divisor.fixed().filter(|_| !self.is_open()) {
            Some(number) => self.quotient(number, ranges),
            None => self.open_quotient(divisor, ranges),
        }
    }

    /// `self % divisor`, never negative. The divisor must be positive.
    pub fn mod_floor(&self, divisor: impl Into<Size>, ranges: &[Interval]) -> Self {
        let divisor = divisor.into();
        match divisor.fixed().filter(|_| !self.is_open()) {
            Some(number) => self.remainder(number, ranges),
            None => self.open_remainder(divisor, ranges),
        }
    }

    fn quotient(&self, divisor: i64, ranges: &[Interval]) -> Self {
        let (whole, rest) = self.split_multiples(divisor, ranges);
        if Interval::below(divisor).covers(rest.bounds(ranges)) {
            return whole;
        }
        if let Some((factor, coarse, _)) = rest.common_factor(divisor, ranges) {
            return whole + coarse.div_floor(divisor / factor, ranges);
        }
        if let [(Atom::Div(inner, first), 1)] = &rest.terms[..]
            && let Some(both) = first.checked_mul(divisor)
        {
            let shifted = Self::clone(inner) + rest.constant * first;
            return whole + shifted.div_floor(both, ranges);
        }
        whole + Atom::Div(rest.into(), divisor)
    }

    fn remainder(&self, divisor: i64, ranges: &[Interval]) -> Self {
        let (_, rest) = self.split_multiples(divisor, ranges);
        if Interval::below(divisor).covers(rest.bounds(ranges)) {
            return rest;
        }
        if let Some((factor, coarse, fine)) = rest.common_factor(divisor, ranges) {
            return coarse.mod_floor(divisor / factor, ranges) * factor + fine;
        }
        if let [(Atom::Mod(inner, first), 1)] = &rest.terms[..]
            && first % divisor == 0
        {
            return (Self::clone(inner) + rest.constant).mod_floor(divisor, ranges);
        }
        Atom::Mod(rest.into(), divisor).into()
    }

    /// Splits the index into `(whole, rest)`, so that it equals `divisor * whole + rest` and the
    /// lower bound of `rest` is in `0..divisor`.
    fn split_multiples(&self, divisor: i64, ranges: &[Interval]) -> (Self, Self) {
        let (mut whole, mut rest) = (Self::default(), Self::from(self.constant));
        for (atom, factor) in &self.terms {
            if factor % divisor == 0 {
                whole.terms.push((atom.clone(), factor / divisor));
            } else {
                rest.terms.push((atom.clone(), *factor));
            }
        }
        // Under an open range, the lower bound may not be a number.
        let lowest = rest.fixed_bounds(ranges).map(|bounds| bounds.lo);
        let lowest = lowest.or_else(|| rest.span(ranges)[0].fixed());
        whole.constant = lowest.unwrap_or(rest.constant).div_euclid(divisor);
        rest.constant = rest.constant.saturating_sub(whole.constant.saturating_mul(divisor));
        (whole, rest)
    }

    /// Finds `(factor, coarse, fine)` such that the index equals `factor * coarse + fine`, where
    /// `factor` divides `divisor` and `fine` is in `0..factor`. Then `fine` cannot affect the
    /// quotient.
    fn common_factor(&self, divisor: i64, ranges: &[Interval]) -> Option<(i64, Self, Self)> {
        let factors = self.terms.iter().map(|(_, coefficient)| gcd(*coefficient, divisor));
        factors.filter(|factor| *factor > 1).find_map(|factor| {
            let (coarse, fine) = self.split_multiples(factor, ranges);
            Interval::below(factor).covers(fine.bounds(ranges)).then_some((factor, coarse, fine))
        })
    }

    /// Turns each `d * (x / d) + x % d` back into `x`.
    pub(crate) fn rejoin(&mut self, ranges: &[Interval]) {
        if self.is_open() {
            return self.rejoin_open(ranges);
        }
        while let Some(change) = self.terms.iter().find_map(|term| self.rejoin_delta(term, ranges))
        {
            self.add_scaled(&change, 1);
        }
    }

    /// If the term is a multiple of `x % d` and the index has the matching multiple of `x / d`,
    /// returns an index that equals zero and, when added, replaces both terms with `x`.
    fn rejoin_delta(&self, (atom, factor): &(Atom, i64), ranges: &[Interval]) -> Option<Self> {
        let Atom::Mod(inner, divisor) = atom else { return None };
        // Dividing is slow, so first see whether any term has the coefficient.
        let coefficient = factor.checked_mul(*divisor)?;
        self.terms.iter().find(|(_, other)| *other == coefficient)?;
        let quotient = inner.div_floor(*divisor, ranges);
        let [(quotient_atom, 1)] = &quotient.terms[..] else { return None };
        let wanted = (quotient_atom.clone(), coefficient);
        self.terms
            .contains(&wanted)
            .then(|| (Self::clone(inner) - quotient * *divisor - atom.clone()) * *factor)
    }
}

#[cfg(test)]
mod tests {
    use crate::{Index, Interval, Var};

    fn var(number: usize) -> Index {
        Var(number).into()
    }

    #[test]
    fn a_split_that_matches_a_block_leaves_no_division() {
        let ranges = [Interval::below(10), Interval::below(8)];
        let channel = var(0) * 8 + var(1);
        assert_eq!(channel.div_floor(8, &ranges), var(0));
        assert_eq!(channel.mod_floor(8, &ranges), var(1));
        assert_eq!(channel.mod_floor(16, &ranges).stride(Var(1)), Some(1));
        assert!(!channel.div_floor(16, &ranges).uses(Var(1)));
    }

    #[test]
    fn fused_axes_rejoin_in_a_contiguous_address() {
        let ranges = [Interval::below(105)];
        let digits = [
            var(0).div_floor(35, &ranges),
            var(0).div_floor(7, &ranges).mod_floor(5, &ranges),
            var(0).mod_floor(7, &ranges),
        ];
        let address = var(0) * 35 + var(1) * 7 + var(2);
        assert_eq!(address.substitute(&|v| digits[v.0].clone(), &ranges), var(0));
    }

    #[test]
    fn simplified_forms_keep_their_values_and_bounds() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let ranges: Vec<_> = (0..3).map(|_| Interval::below(rng.i64(1..9))).collect();
            let values: Vec<_> = ranges.iter().map(|range| rng.i64(0..=range.hi)).collect();
            let (mut index, mut expected) = (Index::default(), 0);
            for _ in 0..rng.usize(1..7) {
                let (number, factor, divisor) = (rng.usize(..3), rng.i64(-8..17), rng.i64(1..17));
                (index, expected) = match rng.u8(..6) {
                    0 => (index.div_floor(divisor, &ranges), i64::div_euclid(expected, divisor)),
                    1 => (index.mod_floor(divisor, &ranges), i64::rem_euclid(expected, divisor)),
                    2 => (index + factor, expected + factor),
                    3 => (index.min_with(var(number), &ranges), expected.min(values[number])),
                    _ => (index + var(number) * factor, expected + values[number] * factor),
                };
            }
            assert_eq!(index.eval(&values), expected, "{index:?}");
            assert_eq!(index.simplify(&ranges).eval(&values), expected, "{index:?}");
            assert!(index.bounds(&ranges).covers(Interval::point(expected)), "{index:?}");
        }
    }
}
