//! Proves lower bounds on polynomials, by eliminating one factor at a time.
//!
//! Interval arithmetic alone would lose the relation between `n` and `n / 4`. So a quotient is
//! replaced by the linear bound on the side that makes the whole smaller:
//!
//! ```text
//! n - 4 * (n / 4)   >=   n - n   =   0
//! ```

use super::{Factor, Polynomial, Size};

/// The most polynomials that one proof looks at. A weaker bound only makes code more cautious.
const MAX_STEPS: u32 = 200;
/// Beyond this, a coefficient may have saturated, and so proves nothing.
const MAX_COEFFICIENT: u64 = 1 << 56;

/// A lower bound on the polynomial, within [`Size::LIMIT`].
pub(super) fn least(polynomial: &Polynomial) -> i64 {
    let limit = i128::from(Size::LIMIT);
    Prover { steps: 0 }.least(polynomial).clamp(-limit, limit) as i64
}

/// Stands for a lower bound that is unknown. Sums and products of bounds saturate far beyond it.
const UNBOUNDED: i128 = -(1 << 100);

struct Prover {
    steps: u32,
}

impl Prover {
    fn least(&mut self, polynomial: &Polynomial) -> i128 {
        if polynomial.terms().any(|(_, times)| times.unsigned_abs() > MAX_COEFFICIENT) {
            return UNBOUNDED;
        }
        self.steps += 1;
        let plain = by_intervals(polynomial);
        let varying = || polynomial.terms().filter(|(factors, _)| !factors.is_empty());
        let is_monotone = varying().all(|(factors, times)| {
            times > 0 && factors.iter().all(|&factor| range_of(factor).0 >= 0)
        });
        if is_monotone || varying().count() == 1 || self.steps > MAX_STEPS {
            return plain;
        }
        // Outer factors go first, since replacing them uncovers the inner ones.
        let mut factors = Vec::from_iter(varying().flat_map(|(factors, _)| factors).copied());
        factors.sort_unstable_by_key(|&factor| (depth(factor), factor));
        factors.dedup();
        let bound = factors.into_iter().rev().find_map(|factor| self.without(polynomial, factor));
        bound.map_or(plain, |bound| bound.max(plain))
    }

    /// A lower bound that comes from replacing the factor, or `None` if it is not known which way
    /// the polynomial moves with it.
    fn without(&mut self, polynomial: &Polynomial, factor: Factor) -> Option<i128> {
        let (multiplier, rest) = polynomial.split(factor);
        let rises = self.least(&multiplier) >= 0;
        if !rises && self.least(&multiplier.scaled(-1)) < 0 {
            return None;
        }
        let with = |value: &Polynomial| multiplier.mul(value).add(&rest);
        let (lo, hi) = range_of(factor);
        let end = i64::try_from(if rises { lo } else { hi }).ok();
        let related = match factor {
            Factor::Symbol(_) => UNBOUNDED,
            Factor::Quotient(dividend, divisor) => {
                let slack = if rises { divisor - 1 } else { 0.into() };
                let multiple = (dividend - slack).polynomial();
                match (divisor.fixed(), multiplier.divide(&divisor.polynomial())) {
                    (_, (times, left)) if left.as_constant() == Some(0) => {
                        self.least(&times.mul(&multiple).add(&rest))
                    }
                    (Some(divisor), _) => {
                        let scaled = multiplier.mul(&multiple).add(&rest.scaled(divisor));
                        match self.least(&scaled) {
                            ..=UNBOUNDED => UNBOUNDED,
                            bound => -(-bound).div_euclid(divisor.into()),
                        }
                    }
                    (None, _) => UNBOUNDED,
                }
            }
            Factor::Min(a, b) | Factor::Max(a, b) => {
                let [a, b] = [a, b].map(|operand| self.least(&with(&operand.polynomial())));
                // The factor is one of its operands, and each of them also bounds it on one side.
                if rises == matches!(factor, Factor::Min(..)) { a.min(b) } else { a.max(b) }
            }
        };
        Some(end.map_or(UNBOUNDED, |end| self.least(&with(&end.into()))).max(related))
    }
}

fn by_intervals(polynomial: &Polynomial) -> i128 {
    let terms = polynomial.terms().map(|(factors, times)| {
        let ranges = factors.iter().map(|&factor| range_of(factor));
        let (lo, _) = ranges.fold((i128::from(times), i128::from(times)), |(a, b), (c, d)| {
            let ends = [(a, c), (a, d), (b, c), (b, d)].map(|(x, y)| x.saturating_mul(y));
            ends.into_iter().fold((i128::MAX, i128::MIN), |(lo, hi), n| (lo.min(n), hi.max(n)))
        });
        lo
    });
    let add = |sum: i128, term: i128| match sum.min(term) {
        ..=UNBOUNDED => UNBOUNDED,
        _ => sum.saturating_add(term),
    };
    terms.fold(0, add)
}

/// The least and the most that a factor can be.
fn range_of(factor: Factor) -> (i128, i128) {
    // A bound that has been clamped is no bound.
    let range = |size: Size| match (size.least(), size.most()) {
        (lo, hi) if !size.is_open() => (lo.into(), hi.into()),
        (lo, hi) => (
            if lo > -Size::LIMIT { lo.into() } else { UNBOUNDED },
            if hi < Size::LIMIT { hi.into() } else { -UNBOUNDED },
        ),
    };
    match factor {
        Factor::Symbol(symbol) => (symbol.least.into(), symbol.most.into()),
        Factor::Quotient(a, b) => {
            let ((lo, hi), (small, large)) = (range(a), range(b));
            let (small, large) = (small.max(1), large.max(1));
            let least = if lo == UNBOUNDED { lo } else { lo.div_euclid(small).min(lo / large) };
            let most = if hi == -UNBOUNDED { hi } else { hi.div_euclid(small).max(hi / large) };
            (least, most)
        }
        Factor::Min(a, b) => (range(a).0.min(range(b).0), range(a).1.min(range(b).1)),
        Factor::Max(a, b) => (range(a).0.max(range(b).0), range(a).1.max(range(b).1)),
    }
}

/// How deeply quotients, minima and maxima are nested in the factor.
fn depth(factor: Factor) -> usize {
    match factor {
        Factor::Symbol(_) => 0,
        Factor::Quotient(a, b) | Factor::Min(a, b) | Factor::Max(a, b) => {
            let terms =
                [a, b].into_iter().flat_map(Size::open).flat_map(|n| n.0.polynomial.terms());
            1 + terms.flat_map(|(factors, _)| factors).map(|&inner| depth(inner)).max().unwrap_or(0)
        }
    }
}
