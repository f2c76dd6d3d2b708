//! Integer expressions over loop indices: subscripts, addresses, bounds and guards.

mod divide;
mod open;
mod open_divide;
mod print;

use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use crate::size::{OpenSize, Size, gcd};

/// An index variable: a position in its owner's table of axes or loops.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Var(pub usize);

/// The integers from `lo` to `hi`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Interval {
    pub lo: i64,
    pub hi: i64,
    /// An open size that the integers also stay below. Then `hi` is reached only in some calls.
    limit: Option<OpenSize>,
}

impl Interval {
    pub const fn new(lo: i64, hi: i64) -> Self {
        Self { lo, hi, limit: None }
    }

    pub fn point(value: i64) -> Self {
        Self::new(value, value)
    }

    /// The values of an index with this extent.
    pub fn below(extent: impl Into<Size>) -> Self {
        let extent = extent.into();
        Self { lo: 0, hi: extent.most() - 1, limit: extent.open() }
    }

    /// The most integers that the interval has in any call.
    pub fn count(self) -> i64 {
        self.hi.saturating_sub(self.lo).saturating_add(1)
    }

    /// The number of integers in the interval.
    pub fn extent(self) -> Size {
        let [lo, hi] = self.span();
        hi - lo + 1
    }

    /// The first and the last integer.
    pub fn span(self) -> [Size; 2] {
        let last = match self.limit.map(Size::from) {
            Some(limit) if self.hi < limit.most() - 1 => (limit - 1).min(self.hi),
            Some(limit) => limit - 1,
            None => self.hi.into(),
        };
        [self.lo.into(), last]
    }

    /// Whether it holds all of `other` in every call.
    pub fn covers(self, other: Self) -> bool {
        let is_below = |limit: OpenSize| other.hi < Size::from(limit).least();
        self.lo <= other.lo && other.hi <= self.hi && self.limit.is_none_or(is_below)
    }

    pub fn intersection(self, other: Self) -> Self {
        let limit = self.limit.or(other.limit);
        Self { lo: self.lo.max(other.lo), hi: self.hi.min(other.hi), limit }
    }

    pub fn hull(self, other: Self) -> Self {
        Self::new(self.lo.min(other.lo), self.hi.max(other.hi))
    }
}

/// One term of an [`Index`], without its coefficient. Division and remainder round down, and their
/// divisor is positive.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Atom {
    Var(Var),
    Div(Arc<Index>, i64),
    Mod(Arc<Index>, i64),
    Min(Arc<Index>, Arc<Index>),
    Max(Arc<Index>, Arc<Index>),
    OpenDiv(Arc<Index>, OpenSize),
    OpenMod(Arc<Index>, OpenSize),
    /// One of the atoms above times a size, which is a product of [factors](crate::Factor).
    Times(Arc<Atom>, OpenSize),
    /// Such a size alone.
    Size(OpenSize),
}

impl Atom {
    /// Whether any variable in the atom passes `test`.
    pub fn any_var(&self, test: &mut impl FnMut(Var) -> bool) -> bool {
        match self {
            Self::Var(var) => test(*var),
            Self::Div(inner, _) | Self::Mod(inner, _) => inner.any_var(test),
            Self::OpenDiv(inner, _) | Self::OpenMod(inner, _) => inner.any_var(test),
            Self::Times(atom, _) => atom.any_var(test),
            Self::Size(_) => false,
            Self::Min(a, b) | Self::Max(a, b) => a.any_var(test) || b.any_var(test),
        }
    }

    pub fn bounds(&self, ranges: &[Interval]) -> Interval {
        self.fixed_bounds(ranges).unwrap_or_else(|| around(self.span(ranges)))
    }

    /// The bounds, unless they involve an open size.
    #[inline]
    fn fixed_bounds(&self, ranges: &[Interval]) -> Option<Interval> {
        match self {
            Self::Var(var) => Some(ranges[var.0]).filter(|range| range.limit.is_none()),
            Self::Div(inner, divisor) => {
                let Interval { lo, hi, .. } = inner.fixed_bounds(ranges)?;
                Some(Interval::new(lo.div_euclid(*divisor), hi.div_euclid(*divisor)))
            }
            Self::Mod(_, divisor) => Some(Interval::below(*divisor)),
            Self::Min(a, b) => {
                let (a, b) = (a.fixed_bounds(ranges)?, b.fixed_bounds(ranges)?);
                Some(Interval::new(a.lo.min(b.lo), a.hi.min(b.hi)))
            }
            Self::Max(a, b) => {
                let (a, b) = (a.fixed_bounds(ranges)?, b.fixed_bounds(ranges)?);
                Some(Interval::new(a.lo.max(b.lo), a.hi.max(b.hi)))
            }
            Self::OpenDiv(..) | Self::OpenMod(..) | Self::Times(..) | Self::Size(_) => None,
        }
    }

    fn eval(&self, values: &[i64]) -> i64 {
        let typical = |size: &OpenSize| Size::from(*size).typical();
        match self {
            Self::OpenDiv(inner, divisor) => inner.eval(values).div_euclid(typical(divisor)),
            Self::OpenMod(inner, divisor) => inner.eval(values).rem_euclid(typical(divisor)),
            Self::Times(atom, size) => atom.eval(values) * typical(size),
            Self::Size(size) => typical(size),
            Self::Var(var) => values[var.0],
            Self::Div(inner, divisor) => inner.eval(values).div_euclid(*divisor),
            Self::Mod(inner, divisor) => inner.eval(values).rem_euclid(*divisor),
            Self::Min(a, b) => a.eval(values).min(b.eval(values)),
            Self::Max(a, b) => a.eval(values).max(b.eval(values)),
        }
    }
}

/// The numbers that a span stays within in every call.
fn around([lo, hi]: [Size; 2]) -> Interval {
    Interval::new(lo.least(), hi.most())
}

/// A sum of atoms times constants, plus a constant.
///
/// Terms are sorted, distinct and non-zero, so equal sums compare equal. Methods that take
/// `ranges`, the interval of each variable by position, use them to simplify, so their result is
/// valid only within those ranges. Arithmetic saturates, so that a verifier sees an overflow as a
/// huge value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Index {
    terms: SmallVec<[(Atom, i64); 4]>,
    constant: i64,
}

impl Index {
    /// Zero, with room for this many terms.
    pub(crate) fn with_capacity(terms: usize) -> Self {
        Self { terms: SmallVec::with_capacity(terms), constant: 0 }
    }

    #[inline]
    pub fn terms(&self) -> &[(Atom, i64)] {
        &self.terms
    }

    pub fn constant(&self) -> i64 {
        self.constant
    }

    pub fn as_constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    /// The variable, if the index is exactly that.
    pub fn as_var(&self) -> Option<Var> {
        match self.terms[..] {
            [(Atom::Var(var), 1)] if self.constant == 0 => Some(var),
            _ => None,
        }
    }

    /// The coefficient of `var` as a term of the sum. Uses of `var` inside other atoms are ignored.
    pub fn coefficient(&self, var: Var) -> i64 {
        let term = self.terms.iter().find(|(atom, _)| matches!(atom, Atom::Var(v) if *v == var));
        term.map_or(0, |(_, factor)| *factor)
    }

    /// The change in the index per step of `var`, or `None` if `var` is inside a division,
    /// remainder, minimum or maximum, or if the change is an open size.
    pub fn stride(&self, var: Var) -> Option<i64> {
        let is_nonlinear =
            |atom: &Atom| !matches!(atom, Atom::Var(_)) && atom.any_var(&mut |v| v == var);
        (!self.terms.iter().any(|(atom, _)| is_nonlinear(atom))).then(|| self.coefficient(var))
    }

    pub fn any_var(&self, test: &mut impl FnMut(Var) -> bool) -> bool {
        self.terms.iter().any(|(atom, _)| atom.any_var(test))
    }

    #[inline]
    pub fn uses(&self, var: Var) -> bool {
        // Nearly all atoms are variables, and those are tested here without a call.
        self.terms.iter().any(|(atom, _)| match atom {
            Atom::Var(other) => *other == var,
            _ => atom.any_var(&mut |other| other == var),
        })
    }

    pub fn for_each_var(&self, mut visit: impl FnMut(Var)) {
        self.any_var(&mut |var| {
            visit(var);
            false
        });
    }

    /// Splits the sum in two: the terms that have a variable that passes `test`, and the other
    /// terms plus the constant.
    pub fn partition(&self, mut test: impl FnMut(Var) -> bool) -> (Self, Self) {
        let (mut with, mut without) = (Self::default(), Self::from(self.constant));
        for term in &self.terms {
            let side = if term.0.any_var(&mut test) { &mut with } else { &mut without };
            side.terms.push(term.clone());
        }
        (with, without)
    }

    pub fn without_constant(&self) -> Self {
        Self { terms: self.terms.clone(), constant: 0 }
    }

    /// The greatest common divisor of the coefficients; 0 for a constant.
    pub fn step(&self) -> i64 {
        self.terms.iter().fold(0, |step, (_, factor)| gcd(step, *factor))
    }

    /// An interval that holds every value; exact when no variable appears twice.
    pub fn bounds(&self, ranges: &[Interval]) -> Interval {
        self.fixed_bounds(ranges).unwrap_or_else(|| around(self.span(ranges)))
    }

    /// The bounds, unless they involve an open size.
    fn fixed_bounds(&self, ranges: &[Interval]) -> Option<Interval> {
        self.terms.iter().try_fold(Interval::point(self.constant), |sum, (atom, factor)| {
            let Interval { lo, hi, .. } = atom.fixed_bounds(ranges)?;
            let (a, b) = (lo.saturating_mul(*factor), hi.saturating_mul(*factor));
            Some(Interval::new(sum.lo.saturating_add(a.min(b)), sum.hi.saturating_add(a.max(b))))
        })
    }

    /// The value for these values of the variables. An open size has its typical value.
    pub fn eval(&self, values: &[i64]) -> i64 {
        self.terms
            .iter()
            .fold(self.constant, |sum, (atom, factor)| sum + atom.eval(values) * factor)
    }

    /// Adds `factor * atom`.
    pub fn add_term(&mut self, atom: &Atom, factor: i64) {
        match self.search(atom) {
            Ok(at) => {
                self.terms[at].1 = self.terms[at].1.saturating_add(factor);
                if self.terms[at].1 == 0 {
                    self.terms.remove(at);
                }
            }
            Err(_) if factor == 0 => {}
            Err(at) if at == self.terms.len() => self.terms.push((atom.clone(), factor)),
            Err(at) => self.terms.insert(at, (atom.clone(), factor)),
        }
    }

    /// The position of the atom's term, or else the position at which to insert it.
    fn search(&self, atom: &Atom) -> Result<usize, usize> {
        let Atom::Var(var) = atom else {
            return self.terms.binary_search_by(|(other, _)| other.cmp(atom));
        };
        // Variables sort first and are few, so a scan is quicker than comparing whole atoms.
        for (at, (other, _)) in self.terms.iter().enumerate() {
            match other {
                Atom::Var(other) if other < var => {}
                Atom::Var(other) if other == var => return Ok(at),
                _ => return Err(at),
            }
        }
        Err(self.terms.len())
    }

    /// Adds `factor * other`.
    pub fn add_scaled(&mut self, other: &Self, factor: i64) {
        for (atom, coefficient) in &other.terms {
            self.add_term(atom, coefficient.saturating_mul(factor));
        }
        self.constant = self.constant.saturating_add(other.constant.saturating_mul(factor));
    }

    pub fn min_with(self, other: Self, ranges: &[Interval]) -> Self {
        if let Some((a, b)) = self.both_sizes(&other) {
            return a.min(b).into();
        }
        match (self.clone() - other.clone()).bounds(ranges) {
            gap if gap.hi <= 0 => self,
            gap if gap.lo >= 0 => other,
            _ => Atom::Min(self.into(), other.into()).into(),
        }
    }

    /// The two as sizes, if one is open and neither has a variable.
    fn both_sizes(&self, other: &Self) -> Option<(Size, Size)> {
        (self.is_open() || other.is_open()).then(|| self.as_size().zip(other.as_size()))?
    }

    pub fn max_with(self, other: Self, ranges: &[Interval]) -> Self {
        if let Some((a, b)) = self.both_sizes(&other) {
            return a.max(b).into();
        }
        match (self.clone() - other.clone()).bounds(ranges) {
            gap if gap.lo >= 0 => self,
            gap if gap.hi <= 0 => other,
            _ => Atom::Max(self.into(), other.into()).into(),
        }
    }

    /// Replaces every variable. `ranges` describes the variables of the replacements.
    pub fn substitute(&self, replace: &impl Fn(Var) -> Self, ranges: &[Interval]) -> Self {
        self.rebuild(&|sum, var, factor| sum.add_scaled(&replace(var), factor), &|n| n, ranges)
    }

    /// Like [`substitute`](Self::substitute), but borrows the replacements, and keeps a variable
    /// that has none.
    pub fn substitute_some<'a>(
        &self,
        replace: &impl Fn(Var) -> Option<&'a Self>,
        ranges: &[Interval],
    ) -> Self {
        let add = |sum: &mut Self, var, factor| match replace(var) {
            Some(value) => sum.add_scaled(value, factor),
            None => sum.add_term(&Atom::Var(var), factor),
        };
        self.rebuild(&add, &|size| size, ranges)
    }

    /// Builds the sum anew. `add` adds a multiple of what a variable stands for, and `resize` gives
    /// what an open size stands for.
    fn rebuild(
        &self,
        add: &impl Fn(&mut Self, Var, i64),
        resize: &impl Fn(Size) -> Size,
        ranges: &[Interval],
    ) -> Self {
        let mut sum = Self::from(self.constant);
        for (atom, factor) in &self.terms {
            let inside = |inner: &Self| inner.rebuild(add, resize, ranges);
            let size = |size: &OpenSize| resize((*size).into());
            let replaced = match atom {
                Atom::Var(var) => {
                    add(&mut sum, *var, *factor);
                    continue;
                }
                Atom::Div(inner, divisor) => inside(inner).div_floor(*divisor, ranges),
                Atom::Mod(inner, divisor) => inside(inner).mod_floor(*divisor, ranges),
                Atom::Min(a, b) => inside(a).min_with(inside(b), ranges),
                Atom::Max(a, b) => inside(a).max_with(inside(b), ranges),
                Atom::OpenDiv(inner, divisor) => inside(inner).div_floor(size(divisor), ranges),
                Atom::OpenMod(inner, divisor) => inside(inner).mod_floor(size(divisor), ranges),
                Atom::Times(atom, times) => inside(&Atom::clone(atom).into()) * size(times),
                Atom::Size(alone) => size(alone).into(),
            };
            sum.add_scaled(&replaced, *factor);
        }
        sum.rejoin(ranges);
        sum
    }

    /// Replaces each variable that has only one possible value with that value, and simplifies.
    pub fn simplify(&self, ranges: &[Interval]) -> Self {
        let known = |var: Var| match ranges[var.0] {
            Interval { lo, hi, .. } if lo == hi => lo.into(),
            _ => var.into(),
        };
        self.substitute(&known, ranges)
    }
}

impl From<i64> for Index {
    #[inline]
    fn from(constant: i64) -> Self {
        Self { terms: SmallVec::new(), constant }
    }
}

impl From<Atom> for Index {
    #[inline]
    fn from(atom: Atom) -> Self {
        Self { terms: smallvec![(atom, 1)], constant: 0 }
    }
}

impl From<Var> for Index {
    #[inline]
    fn from(var: Var) -> Self {
        Atom::Var(var).into()
    }
}

impl<T: Into<Index>> Add<T> for Index {
    type Output = Self;
    fn add(mut self, other: T) -> Self {
        self.add_scaled(&other.into(), 1);
        self
    }
}

impl<T: Into<Index>> Sub<T> for Index {
    type Output = Self;
    fn sub(mut self, other: T) -> Self {
        self.add_scaled(&other.into(), -1);
        self
    }
}

impl<T: Into<Size>> Mul<T> for Index {
    type Output = Self;
    fn mul(mut self, factor: T) -> Self {
        let size = factor.into();
        let Some(factor) = size.fixed() else {
            let mut product = Self::default();
            product.add_multiple(&self, size);
            return product;
        };
        if factor == 0 {
            return Self::default();
        }
        let coefficients = self.terms.iter_mut().map(|(_, coefficient)| coefficient);
        coefficients.chain([&mut self.constant]).for_each(|n| *n = n.saturating_mul(factor));
        self
    }
}

impl Neg for Index {
    type Output = Self;
    fn neg(self) -> Self {
        self * -1
    }
}
