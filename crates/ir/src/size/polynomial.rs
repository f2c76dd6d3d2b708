//! Polynomials with integer coefficients, which are the normal form of a size.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use super::{Size, SizeSymbol};

/// What a size's terms are products of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Factor {
    Symbol(SizeSymbol),
    /// A quotient that is rounded down. Its divisor is positive.
    Quotient(Size, Size),
    Min(Size, Size),
    Max(Size, Size),
}

impl Factor {
    /// Builds a commutative factor, with its operands in a canonical order.
    pub(super) fn commuted(build: fn(Size, Size) -> Self, a: Size, b: Size) -> Self {
        build(a, b).min(build(b, a))
    }

    pub(super) fn substitute(self, replace: &impl Fn(SizeSymbol) -> Size) -> Size {
        match self {
            Self::Symbol(symbol) => replace(symbol),
            Self::Quotient(a, b) => a.substitute(replace).div_floor(b.substitute(replace)),
            Self::Min(a, b) => a.substitute(replace).min(b.substitute(replace)),
            Self::Max(a, b) => a.substitute(replace).max(b.substitute(replace)),
        }
    }

    /// The factor's value, given those of its symbol or of its operands.
    fn value(
        self,
        of_symbol: impl Fn(SizeSymbol) -> Option<i64>,
        of: impl Fn(Size) -> Option<i64>,
    ) -> Option<i64> {
        Some(match self {
            Self::Symbol(symbol) => of_symbol(symbol)?,
            Self::Quotient(a, b) => of(a)?.div_euclid(of(b).filter(|&divisor| divisor > 0)?),
            Self::Min(a, b) => of(a)?.min(of(b)?),
            Self::Max(a, b) => of(a)?.max(of(b)?),
        })
    }

    fn sort_key(&self) -> impl Ord + use<> {
        let operands = |a: Size, b: Size| Some([a, b].map(|size| (size.open, size.typical)));
        match *self {
            Self::Symbol(symbol) => (0, Some(symbol), None),
            Self::Quotient(a, b) => (1, None, operands(a, b)),
            Self::Min(a, b) => (2, None, operands(a, b)),
            Self::Max(a, b) => (3, None, operands(a, b)),
        }
    }
}

impl Ord for Factor {
    fn cmp(&self, other: &Self) -> Ordering {
        self.sort_key().cmp(&other.sort_key())
    }
}

impl PartialOrd for Factor {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// A sum of terms, each a sorted product of factors with a coefficient that is not zero. The terms
/// are sorted by degree and then by their factors, so that a constant comes first.
#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Polynomial(Vec<(Vec<Factor>, i64)>);

impl Polynomial {
    pub fn terms(&self) -> impl DoubleEndedIterator<Item = (&[Factor], i64)> {
        self.0.iter().map(|(factors, times)| (&factors[..], *times))
    }

    pub fn as_constant(&self) -> Option<i64> {
        self.0.iter().all(|(factors, _)| factors.is_empty()).then(|| self.constant())
    }

    pub fn constant(&self) -> i64 {
        self.0.first().filter(|(factors, _)| factors.is_empty()).map_or(0, |&(_, number)| number)
    }

    pub fn as_factor(&self) -> Option<Factor> {
        let [(factors, 1)] = &self.0[..] else { return None };
        if let [only] = factors[..] { Some(only) } else { None }
    }

    /// Adds a term, whose factors must be sorted.
    pub fn add_term(&mut self, factors: &[Factor], times: i64) {
        let wanted = (factors.len(), factors);
        match self.0.binary_search_by(|(other, _)| (other.len(), &other[..]).cmp(&wanted)) {
            Ok(at) => {
                self.0[at].1 = self.0[at].1.saturating_add(times);
                if self.0[at].1 == 0 {
                    self.0.remove(at);
                }
            }
            Err(_) if times == 0 => {}
            Err(at) => self.0.insert(at, (factors.to_vec(), times)),
        }
    }

    pub fn add(mut self, other: &Self) -> Self {
        other.terms().for_each(|(factors, times)| self.add_term(factors, times));
        self
    }

    pub fn sub(self, other: &Self) -> Self {
        self.add(&other.scaled(-1))
    }

    pub fn mul(&self, other: &Self) -> Self {
        let mut product = Self::default();
        for (first, a) in self.terms() {
            for (second, b) in other.terms() {
                let mut factors = [first, second].concat();
                factors.sort_unstable();
                product.add_term(&factors, a.saturating_mul(b));
            }
        }
        product
    }

    pub fn scaled(&self, scale: i64) -> Self {
        let terms = self.terms().filter(|_| scale != 0);
        Self(terms.map(|(factors, times)| (factors.into(), times.saturating_mul(scale))).collect())
    }

    /// Returns `(multiplier, rest)`, such that the polynomial is `multiplier * factor + rest` and
    /// the factor is in no term of `rest`.
    pub fn split(&self, factor: Factor) -> (Self, Self) {
        let (mut multiplier, mut rest) = (Self::default(), Self::default());
        for (factors, times) in self.terms() {
            match without(factors, &[factor]) {
                Some(others) => multiplier.add_term(&others, times),
                None => rest.add_term(factors, times),
            }
        }
        (multiplier, rest)
    }

    /// Long division. Returns `(quotient, rest)`, where the divisor's leading term divides no term
    /// of `rest`.
    pub fn divide(&self, divisor: &Self) -> (Self, Self) {
        let (mut quotient, mut rest) = (Self::default(), self.clone());
        let Some((leading, unit)) = divisor.terms().next_back() else { return (quotient, rest) };
        let next_term = |rest: &Self| {
            rest.terms().rev().find_map(|(factors, times)| {
                (times.checked_rem(unit)? == 0).then_some(())?;
                Some(Self(vec![(without(factors, leading)?, times / unit)]))
            })
        };
        while let Some(term) = next_term(&rest) {
            rest = rest.sub(&term.mul(divisor));
            quotient = quotient.add(&term);
        }
        (quotient, rest)
    }

    pub fn eval(&self, values: &[i64]) -> Option<i64> {
        let value = |factor: &Factor| {
            factor.value(|symbol| values.get(symbol.number).copied(), |size| size.eval(values))
        };
        self.terms().try_fold(0i64, |sum, (factors, times)| {
            let product = factors.iter().try_fold(times, |n, factor| n.checked_mul(value(factor)?));
            sum.checked_add(product?)
        })
    }

    /// The value at the symbols' typical ones. Those need not suit the model, so a divisor may not
    /// be positive there; the quotient then counts as 1.
    pub fn typical(&self) -> i64 {
        let value = |factor: &Factor| {
            factor.value(|symbol| Some(symbol.typical), |size| Some(size.typical)).unwrap_or(1)
        };
        let products = self
            .terms()
            .map(|(factors, times)| factors.iter().map(value).fold(times, i64::saturating_mul));
        products.fold(0, i64::saturating_add)
    }
}

/// The factors that are left when those of `divisor` are taken out, if all of those are there.
fn without(factors: &[Factor], divisor: &[Factor]) -> Option<Vec<Factor>> {
    let mut left = factors.to_vec();
    for factor in divisor {
        left.remove(left.iter().position(|other| other == factor)?);
    }
    Some(left)
}

impl From<i64> for Polynomial {
    fn from(number: i64) -> Self {
        Self(Vec::from_iter((number != 0).then_some((Vec::new(), number))))
    }
}

impl From<Factor> for Polynomial {
    fn from(factor: Factor) -> Self {
        Self(vec![(vec![factor], 1)])
    }
}
