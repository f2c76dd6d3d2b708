//! Solves equalities for a symbol, so that sizes that must be equal get the same form.
//!
//! ```text
//! total - past - n == 0     =>    total = past + n
//! h - 16 * (h / 16) == 0    =>    h = 16 * t,  for a new symbol t
//! ```

use std::collections::BTreeSet;

use tunesmith_ir::{Factor, Size, SizeSymbol};

use super::Assumptions;
use crate::domain::{Relation, SymbolSource};
use crate::openness::Label;

/// The longest period of a size whose zeros are searched for.
const MAX_PERIOD: i64 = 4096;

impl Assumptions {
    /// Solves the equalities that can be solved. One solution may make another possible.
    pub(super) fn solve_equalities(&mut self) {
        let mut position = 0;
        while let Some(&guard) = self.domain.guards.get(position) {
            position += 1;
            if guard.relation == Relation::Zero && self.solve(reduced(self.simplest(guard.size))) {
                self.domain.guards.remove(position - 1);
                position = 0;
            }
        }
    }

    /// Replaces a symbol so that the size is zero. Returns whether there was a way.
    fn solve(&mut self, zero: Size) -> bool {
        let symbols = symbols_of(zero);
        let solutions =
            symbols.iter().rev().filter_map(|&symbol| Some((symbol, isolate(zero, symbol)?)));
        if let Some((symbol, size)) = solutions.min_by_key(|(_, size)| size.least() < 1) {
            if let Some(kept) = size.as_symbol() {
                let typical = self.labels[symbol.number].typical;
                let label = &mut self.labels[kept.number];
                label.typical = label.typical.max(typical);
            }
            self.assume(size - 1, Relation::NonNegative);
            self.replace(symbol, size);
            return true;
        }
        let [symbol] = Vec::from_iter(symbols)[..] else { return false };
        let Some((first, step)) = periodic_zeros(zero, symbol) else { return false };
        let (old, label) = (self.domain.symbols[symbol.number], self.labels[symbol.number]);
        let new = SizeSymbol {
            number: self.values.len(),
            typical: (symbol.typical - 1) / step + 1,
            least: 1,
            most: (symbol.most - first) / step + 1,
        };
        let source = SymbolSource { symbol: new, divisor: old.divisor.saturating_mul(step), ..old };
        let value = (self.values[symbol.number] - 1) / step + 1;
        let count = self.add_symbol(source, value, Label { class: None, ..label });
        self.replace(symbol, (count - 1) * step + first);
        true
    }
}

pub fn symbols_of(size: Size) -> BTreeSet<SizeSymbol> {
    let mut symbols = BTreeSet::new();
    size.for_each_symbol(&mut |symbol| _ = symbols.insert(symbol));
    symbols
}

/// The size without the symbols that divide it, which are never zero.
pub fn reduced(size: Size) -> Size {
    symbols_of(size).into_iter().fold(size, |size, symbol| size.div_exact(symbol).unwrap_or(size))
}

/// A fraction without the open factors that its two sides share. The divisor must be positive, so
/// none of its factors is zero.
pub fn cancelled(size: Size, divisor: Size) -> (Size, Size) {
    let cancel = |(size, divisor): (Size, Size), common: Size| {
        let both = size.div_exact(common).zip(divisor.div_exact(common));
        both.filter(|_| common.least() >= 0).unwrap_or((size, divisor))
    };
    let factors = divisor.terms().into_iter().flat_map(|(factors, _)| factors);
    let (size, divisor) = factors.map(Size::from).fold((size, divisor), cancel);
    // What remains may be a multiple of a sum, like `8 * past + 8 * n`.
    let least = divisor.terms().into_iter().map(|(_, times)| times.saturating_abs()).min();
    let sum = least.and_then(|times| divisor.div_exact(times));
    sum.map_or((size, divisor), |sum| cancel((size, divisor), sum))
}

/// The value of the symbol that makes the size zero, if that is a size without the symbol.
fn isolate(zero: Size, symbol: SizeSymbol) -> Option<Size> {
    let is_alone = |(factors, _): &(Vec<Factor>, i64)| factors[..] == [Factor::Symbol(symbol)];
    let (_, times) = zero.terms().into_iter().find(is_alone)?;
    let rest = Size::from(symbol) * times - zero;
    rest.div_exact(times).filter(|&size| !symbols_of(size).contains(&symbol))
}

/// Returns `(first, step)` if the size is zero exactly when its one symbol is `first` plus a
/// multiple of `step`.
fn periodic_zeros(zero: Size, symbol: SizeSymbol) -> Option<(i64, i64)> {
    let period = period(zero)?;
    (zero.substitute(&|symbol| Size::from(symbol) + period) == zero).then_some(())?;
    let mut values = vec![0; symbol.number + 1];
    let zeros = Vec::from_iter((1..=period).filter(|&value| {
        values[symbol.number] = value;
        zero.eval(&values) == Some(0)
    }));
    let (first, step) = (*zeros.first()?, period / zeros.len() as i64);
    let is_even = period % step == 0 && (first..=period).step_by(step as usize).eq(zeros);
    (is_even && first <= step && step > 1).then_some((first, step))
}

/// A change of the symbols that leaves the remainder of every division as it is.
fn period(size: Size) -> Option<i64> {
    let mut factors = size.terms().into_iter().flat_map(|(factors, _)| factors);
    factors.try_fold(1, |common: i64, factor| {
        let own = match factor {
            Factor::Symbol(_) => 1,
            Factor::Quotient(inner, divisor) => period(inner)?.checked_mul(divisor.fixed()?)?,
            Factor::Min(..) | Factor::Max(..) => return None,
        };
        (common..=MAX_PERIOD).step_by(common as usize).find(|multiple| multiple % own == 0)
    })
}
