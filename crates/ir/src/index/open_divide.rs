//! Division and remainder where the dividend or the divisor has an open size. The rules are those
//! for numbers, with polynomials as coefficients: if `j < n`, then `(n*i + j) / n` is `i`.

use super::{Atom, Index, Interval};
use crate::Size;

impl Index {
    pub(super) fn open_quotient(&self, divisor: Size, ranges: &[Interval]) -> Self {
        let (whole, rest) = self.split_open_multiples(divisor, ranges);
        if rest.is_below(divisor, ranges) {
            return whole;
        }
        if let Some(size) = rest.as_size() {
            return whole + size.div_floor(divisor);
        }
        if let Some((times, coarse, _)) = rest.common_open_factor(divisor, ranges) {
            return whole + coarse.div_floor(times.1, ranges);
        }
        if let (&[(atom, factor)], constant) = (&rest.grouped().0[..], rest.grouped().1)
            && let (Some((inner, first)), true) = (atom.as_quotient(), factor == 1)
        {
            return whole + (inner.clone() + constant * first).div_floor(first * divisor, ranges);
        }
        whole
            + match divisor.open() {
                Some(divisor) => Atom::OpenDiv(rest.into(), divisor),
                None => Atom::Div(rest.into(), divisor.typical()),
            }
    }

    pub(super) fn open_remainder(&self, divisor: Size, ranges: &[Interval]) -> Self {
        let (_, rest) = self.split_open_multiples(divisor, ranges);
        if rest.is_below(divisor, ranges) {
            return rest;
        }
        if let Some(size) = rest.as_size() {
            return size.mod_floor(divisor).into();
        }
        if let Some(((factor, left), coarse, fine)) = rest.common_open_factor(divisor, ranges) {
            return coarse.mod_floor(left, ranges) * factor + fine;
        }
        if let (&[(atom, factor)], constant) = (&rest.grouped().0[..], rest.grouped().1)
            && let (Some((inner, first)), true) = (atom.as_remainder(), factor == 1)
            && first.div_exact(divisor).is_some()
        {
            return (inner.clone() + constant).mod_floor(divisor, ranges);
        }
        match divisor.open() {
            Some(divisor) => Atom::OpenMod(rest.into(), divisor).into(),
            None => Atom::Mod(rest.into(), divisor.typical()).into(),
        }
    }

    /// Splits the index into `(whole, rest)`, so that it equals `divisor * whole + rest`.
    fn split_open_multiples(&self, divisor: Size, ranges: &[Interval]) -> (Self, Self) {
        let ((terms, constant), mut whole, mut rest) =
            (self.grouped(), Self::default(), Self::default());
        for (atom, factor) in terms {
            match factor.div_exact(divisor) {
                Some(times) => whole.add_product(Some(atom), times),
                None => rest.add_product(Some(atom), factor),
            }
        }
        // The constant moves as far as the lower bound is a plain multiple of the divisor.
        let [lowest, _] = rest.span(ranges).map(|end| end + constant);
        let times = lowest.div_floor(divisor);
        let is_plain = !times.is_open() || lowest.mod_floor(divisor).fixed().is_some();
        let times = if is_plain { times } else { 0.into() };
        (whole + times, rest + (constant - times * divisor))
    }

    /// Finds `((factor, left), coarse, fine)` such that the index equals `factor * coarse + fine`,
    /// where the divisor is `factor * left`, and `fine` is in `0..factor`.
    fn common_open_factor(
        &self,
        divisor: Size,
        ranges: &[Interval],
    ) -> Option<((Size, Size), Self, Self)> {
        let coefficients = self.grouped().0.into_iter().map(|(_, coefficient)| coefficient);
        let factors = coefficients.flat_map(|size| [size, common_factor(size, divisor)]);
        factors.filter(|&factor| factor != 1 && factor.least() >= 1).find_map(|factor| {
            let left = divisor.div_exact(factor).filter(|&left| left != 1)?;
            let (coarse, fine) = self.split_open_multiples(factor, ranges);
            fine.is_below(factor, ranges).then_some(((factor, left), coarse, fine))
        })
    }

    /// Turns each `d * (x / d) + x % d` back into `x`.
    pub(super) fn rejoin_open(&mut self, ranges: &[Interval]) {
        let change = |index: &Self| {
            let terms = index.grouped().0;
            terms.iter().find_map(|&(atom, factor)| {
                let (inner, divisor) = atom.as_remainder()?;
                let coefficient = factor * divisor;
                terms.iter().find(|(_, other)| *other == coefficient)?;
                let quotient = inner.div_floor(divisor, ranges);
                let [(quotient_atom, 1)] = &quotient.terms[..] else { return None };
                (terms.contains(&(quotient_atom, coefficient)))
                    .then(|| (inner.clone() - quotient * divisor - atom.clone()) * factor)
            })
        };
        while let Some(zero) = change(self) {
            self.add_scaled(&zero, 1);
        }
    }
}

impl Atom {
    /// The dividend and the divisor, if the atom is a quotient.
    pub fn as_quotient(&self) -> Option<(&Index, Size)> {
        match self {
            Self::Div(inner, divisor) => Some((inner, (*divisor).into())),
            Self::OpenDiv(inner, divisor) => Some((inner, (*divisor).into())),
            _ => None,
        }
    }

    /// The dividend and the divisor, if the atom is a remainder.
    pub fn as_remainder(&self) -> Option<(&Index, Size)> {
        match self {
            Self::Mod(inner, divisor) => Some((inner, (*divisor).into())),
            Self::OpenMod(inner, divisor) => Some((inner, (*divisor).into())),
            _ => None,
        }
    }
}

/// The largest product that divides every term of both sizes.
fn common_factor(a: Size, b: Size) -> Size {
    let terms = [a.terms(), b.terms()].concat();
    let number = terms.iter().fold(0, |number, (_, times)| super::gcd(number, *times));
    let factors = terms.first().into_iter().flat_map(|(factors, _)| factors);
    factors.fold(number.into(), |common: Size, &factor| match common * factor {
        larger if a.div_exact(larger).is_some() && b.div_exact(larger).is_some() => larger,
        _ => common,
    })
}
