//! Indices with open sizes in their coefficients, constants and divisors.
//!
//! A coefficient that is a polynomial is spread over several terms, one for each of its products,
//! so `(n - 2) * i` is the sum of `Times(i, n)` and `-2 * i`. Code that knows only fixed sizes then
//! sees atoms that it does not understand, and is as cautious as it is with a division.

use super::{Atom, Index, Interval, Var};
use crate::{Size, SizeSymbol};

impl Atom {
    /// Whether the atom has an open size in it.
    pub fn is_open(&self) -> bool {
        match self {
            Self::Var(_) => false,
            Self::Div(inner, _) | Self::Mod(inner, _) => inner.is_open(),
            Self::Min(a, b) | Self::Max(a, b) => a.is_open() || b.is_open(),
            Self::OpenDiv(..) | Self::OpenMod(..) | Self::Times(..) | Self::Size(_) => true,
        }
    }

    /// The least and the most that the atom can be, as sizes.
    pub(super) fn span(&self, ranges: &[Interval]) -> [Size; 2] {
        let quotient = |inner: &Index, by: Size| inner.span(ranges).map(|end| end.div_floor(by));
        match self {
            Self::Var(var) => ranges[var.0].span(),
            Self::Div(inner, divisor) => quotient(inner, (*divisor).into()),
            Self::OpenDiv(inner, divisor) => quotient(inner, (*divisor).into()),
            Self::Mod(_, divisor) => [0.into(), (divisor - 1).into()],
            Self::OpenMod(_, divisor) => [0.into(), Size::from(*divisor) - 1],
            Self::Min(a, b) | Self::Max(a, b) => {
                let ([a, b], is_min) =
                    ([a, b].map(|n| n.span(ranges)), matches!(self, Self::Min(..)));
                [0, 1].map(|end| if is_min { a[end].min(b[end]) } else { a[end].max(b[end]) })
            }
            Self::Times(..) | Self::Size(_) => Index::from(self.clone()).span(ranges),
        }
    }
}

impl Index {
    pub fn is_open(&self) -> bool {
        self.terms.iter().any(|(atom, _)| atom.is_open())
    }

    /// The index as a size, if it has no variables.
    pub fn as_size(&self) -> Option<Size> {
        let (terms, constant) = self.grouped();
        terms.is_empty().then_some(constant)
    }

    /// The sum with a size for each coefficient and for the constant. No atom of it is a
    /// [`Atom::Times`] or an [`Atom::Size`].
    pub fn grouped(&self) -> (Vec<(&Atom, Size)>, Size) {
        let (mut terms, mut constant) = (Vec::<(&Atom, Size)>::new(), Size::from(self.constant));
        for (atom, factor) in &self.terms {
            let (atom, factor) = match atom {
                Atom::Size(size) => {
                    constant += Size::from(*size) * *factor;
                    continue;
                }
                Atom::Times(atom, size) => (&**atom, Size::from(*size) * *factor),
                _ => (atom, (*factor).into()),
            };
            match terms.iter_mut().find(|(other, _)| *other == atom) {
                Some((_, sum)) => *sum += factor,
                None => terms.push((atom, factor)),
            }
        }
        (terms, constant)
    }

    /// Like [`stride`](Self::stride), but the change may be an open size.
    pub fn open_stride(&self, var: Var) -> Option<Size> {
        let mut terms = self.grouped().0;
        terms.retain(|(atom, _)| atom.any_var(&mut |other| other == var));
        match terms[..] {
            [] => Some(0.into()),
            [(Atom::Var(_), stride)] => Some(stride),
            _ => None,
        }
    }

    /// Adds `factor * other`.
    pub fn add_multiple(&mut self, other: &Self, factor: Size) {
        if let Some(number) = factor.fixed() {
            return self.add_scaled(other, number);
        }
        let (terms, constant) = other.grouped();
        terms.into_iter().for_each(|(atom, times)| self.add_product(Some(atom), times * factor));
        self.add_product(None, constant * factor);
    }

    /// Adds a multiple of an atom that [`grouped`](Self::grouped) has given, or else of 1.
    pub(super) fn add_product(&mut self, atom: Option<&Atom>, factor: Size) {
        let number = [(None, factor.typical())];
        for &(product, times) in factor.open().map_or(&number[..], |open| open.products()) {
            match (atom, product) {
                (None, None) => self.constant = self.constant.saturating_add(times),
                (None, Some(size)) => self.add_term(&Atom::Size(size), times),
                (Some(atom), None) => self.add_term(atom, times),
                (Some(atom), Some(size)) => {
                    self.add_term(&Atom::Times(atom.clone().into(), size), times);
                }
            }
        }
    }

    /// The least and the most that the index can be, as sizes. Unlike [`bounds`](Self::bounds),
    /// these follow the call.
    pub fn span(&self, ranges: &[Interval]) -> [Size; 2] {
        let (terms, constant) = self.grouped();
        terms.into_iter().fold([constant; 2], |[lo, hi], (atom, factor)| {
            let [a, b] = atom.span(ranges).map(|end| end * factor);
            match (factor.least() >= 0, factor.most() <= 0) {
                (true, _) => [lo + a, hi + b],
                (_, true) => [lo + b, hi + a],
                _ => [lo + a.min(b), hi + a.max(b)],
            }
        })
    }

    /// Whether the index can be proved to stay in `0..extent`.
    pub fn is_below(&self, extent: impl Into<Size>, ranges: &[Interval]) -> bool {
        let extent = extent.into();
        if let Some(number) = extent.fixed() {
            return Interval::below(number).covers(self.bounds(ranges));
        }
        let [lo, hi] = self.span(ranges);
        lo.least() >= 0 && (hi + 1).is_at_most(extent)
    }

    /// Replaces every symbol. `ranges` are those of the variables after the replacement.
    pub fn map_sizes(&self, replace: &impl Fn(SizeSymbol) -> Size, ranges: &[Interval]) -> Self {
        let keep = |sum: &mut Self, var, factor| sum.add_term(&Atom::Var(var), factor);
        self.rebuild(&keep, &|size| size.substitute(replace), ranges)
    }

    /// Visits each open size in the index.
    pub fn for_each_size(&self, visit: &mut impl FnMut(Size)) {
        let (terms, constant) = self.grouped();
        for (atom, _) in &terms {
            match atom {
                Atom::Div(inner, _) | Atom::Mod(inner, _) => inner.for_each_size(visit),
                Atom::OpenDiv(inner, divisor) | Atom::OpenMod(inner, divisor) => {
                    inner.for_each_size(visit);
                    visit((*divisor).into());
                }
                Atom::Min(a, b) | Atom::Max(a, b) => {
                    a.for_each_size(visit);
                    b.for_each_size(visit);
                }
                Atom::Var(_) | Atom::Times(..) | Atom::Size(_) => {}
            }
        }
        let sizes = terms.into_iter().map(|(_, factor)| factor).chain([constant]);
        sizes.filter(|size| size.is_open()).for_each(visit);
    }
}

impl From<Size> for Index {
    fn from(size: Size) -> Self {
        size.fixed().map_or_else(
            || {
                let mut index = Self::default();
                index.add_product(None, size);
                index
            },
            Self::from,
        )
    }
}
