//! Division of sizes. Quotients are brought to a normal form, so that the same size is recognised
//! however it was reached: `((n - 1) / 2 + 1 - 1) / 2 + 1` and `(n + 3) / 4` are one form.

use super::{Factor, Operation, Polynomial, Size, remembered};

pub(crate) fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.saturating_abs() } else { gcd(b, a.wrapping_rem(b)) }
}

impl Size {
    /// `self / divisor`, rounded down. The divisor must be positive in every call that runs.
    pub fn div_floor(self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        match (self.fixed(), divisor.fixed()) {
            (Some(a), Some(b)) => a.div_euclid(b.max(1)).into(),
            (_, number) => remembered(Operation::Div, self, divisor, || match number {
                Some(number) => self.divided_by_number(number.max(1)),
                None => self.divided_by_open(divisor),
            }),
        }
    }

    /// `self / divisor`, rounded up.
    pub fn div_ceil(self, divisor: impl Into<Self>) -> Self {
        (self - 1).div_floor(divisor) + 1
    }

    /// `self % divisor`, never negative.
    pub fn mod_floor(self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        self - self.div_floor(divisor) * divisor
    }

    /// `self / divisor`, if the form of the two shows that nothing remains.
    pub fn div_exact(self, divisor: impl Into<Self>) -> Option<Self> {
        let divisor = divisor.into();
        if let (Some(a), Some(b)) = (self.fixed(), divisor.fixed()) {
            return (a.checked_rem(b)? == 0).then(|| (a / b).into());
        }
        let (whole, rest) = self.polynomial().divide(&divisor.polynomial());
        (rest.as_constant() == Some(0) && divisor != 0).then(|| whole.intern())
    }

    fn divided_by_open(self, divisor: Self) -> Self {
        let (whole, rest) = self.polynomial().divide(&divisor.polynomial());
        let (whole, rest) = (whole.intern(), rest.intern());
        match rest.least() {
            0.. if (rest + 1).is_at_most(divisor.max(1)) => whole,
            0.. => whole + Factor::Quotient(rest, divisor),
            _ if rest == -1 => whole - 1,
            _ => Factor::Quotient(self, divisor).into(),
        }
    }

    fn divided_by_number(self, divisor: i64) -> Self {
        let (mut whole, mut rest) = (Polynomial::default(), Polynomial::default());
        for (factors, times) in self.polynomial().terms() {
            // Only whole multiples leave the quotient, which keeps `(3 * n - m) / 2` as it is.
            let multiple = match factors.is_empty() || times % divisor == 0 {
                true => times.div_euclid(divisor),
                false => 0,
            };
            whole.add_term(factors, multiple);
            rest.add_term(factors, times.saturating_sub(multiple.saturating_mul(divisor)));
        }
        let (whole, constant) = (whole.intern(), rest.constant());
        let varying = rest.clone().sub(&constant.into());
        let common = varying.terms().fold(divisor, |common, (_, times)| gcd(common, times));
        if common == divisor {
            return whole;
        }
        if common > 1 {
            let (reduced, _) = varying.divide(&common.into());
            return whole + (reduced.intern() + constant / common).div_floor(divisor / common);
        }
        if let Some(Factor::Quotient(inner, first)) = varying.as_factor()
            && first.fixed().is_some_and(|first| first.checked_mul(divisor).is_some())
        {
            return whole + (inner + first * constant).div_floor(first * divisor);
        }
        let rest = rest.intern();
        match [rest.least(), rest.most()].map(|bound| bound.div_euclid(divisor)) {
            [least, most] if least == most && rest.most() < Self::LIMIT => whole + least,
            _ => whole + Factor::Quotient(rest, divisor.into()),
        }
    }
}
