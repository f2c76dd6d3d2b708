//! The bounds on loop variables, and on sums of them, that the enclosing branches have established.

use tunesmith_ir::{Atom, Index, Interval, Size};

/// Bounds of this magnitude or more may have been clamped.
const UNKNOWN: i64 = Size::LIMIT;

#[derive(Clone)]
pub struct KnownBounds {
    ranges: Vec<Interval>,
    /// The bounds of sums of several variables, each in the form that [`normal_form`] gives.
    sums: Vec<(Index, Interval)>,
}

/// Writes an index's terms as `factor * form`, so that multiples of one sum share their form.
pub fn normal_form(index: &Index) -> Option<(i64, Index)> {
    let factor = index.step() * index.terms().first()?.1.signum();
    let mut form = Index::default();
    index.terms().iter().for_each(|(atom, coefficient)| form.add_term(atom, coefficient / factor));
    Some((factor, form))
}

/// The value of `form` at which `factor * form + constant >= 0` changes: the test has one result
/// from that value up, and the other below it.
pub fn threshold(factor: i64, constant: i64) -> i64 {
    if factor > 0 { -constant.div_euclid(factor) } else { constant.div_euclid(-factor) + 1 }
}

/// An index that is `>= 0` exactly where `test` is, free of a division if it can be.
pub fn without_division(test: Index) -> Index {
    // Fusing any axis with an open one gives such a test, which is the fused loop's own.
    if test.is_open()
        && let (terms, rest) = test.grouped()
        && let [(Atom::OpenDiv(inner, divisor), sign)] = terms[..]
        && let Some(sign @ (1 | -1)) = sign.fixed()
    {
        let divisor = Size::from(*divisor);
        let (rest, inner) = (Index::from(divisor * rest), Index::clone(inner));
        let whole = if sign > 0 { rest + inner } else { rest - inner + Index::from(divisor - 1) };
        return without_division(whole);
    }
    let mut divisions = test.terms().iter().filter(|(atom, _)| matches!(atom, Atom::Div(..)));
    let (Some((atom @ Atom::Div(inner, divisor), sign @ (1 | -1))), None) =
        (divisions.next(), divisions.next())
    else {
        return test;
    };
    let rest = (test.clone() - Index::from(atom.clone()) * *sign) * *divisor;
    let inner = Index::clone(inner);
    without_division(if *sign > 0 { rest + inner } else { rest - inner + (divisor - 1) })
}

impl KnownBounds {
    pub fn new(ranges: &[Interval]) -> Self {
        Self { ranges: ranges.to_vec(), sums: Vec::new() }
    }

    pub fn bounds(&self, index: &Index) -> Interval {
        self.sums.iter().fold(index.bounds(&self.ranges), |known, (form, values)| {
            let (atom, unit) = &form.terms()[0];
            match index
                .terms()
                .iter()
                .find(|(other, coefficient)| other == atom && coefficient % unit == 0)
            {
                None => known,
                Some((_, coefficient)) => {
                    let factor = coefficient / unit;
                    let rest = (index.clone() - form.clone() * factor).bounds(&self.ranges);
                    let (a, b) =
                        (values.lo.saturating_mul(factor), values.hi.saturating_mul(factor));
                    // A bound at the limit of open sizes is no bound, and adding to it proves nothing.
                    let add = |x: i64, y: i64, unknown: i64| match x.abs().max(y.saturating_abs()) {
                        ..UNKNOWN => x + y,
                        _ => unknown,
                    };
                    let (lo, hi) =
                        (add(rest.lo, a.min(b), known.lo), add(rest.hi, a.max(b), known.hi));
                    known.intersection(Interval::new(lo, hi))
                }
            }
        })
    }

    /// These bounds, with `form`, a sum in normal form, further limited to `values`.
    pub fn with(&self, form: &Index, values: Interval) -> Self {
        let (mut narrowed, values) = (self.clone(), self.bounds(form).intersection(values));
        match form.as_var() {
            Some(var) => narrowed.ranges[var.0] = self.ranges[var.0].intersection(values),
            None => narrowed.sums.push((form.clone(), values)),
        }
        narrowed
    }
}
