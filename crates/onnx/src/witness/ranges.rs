//! Turns the guards that bound one symbol into that symbol's range, which proofs can use.
//!
//! ```text
//! (h - 3) / 2 >= 0,  512 - h >= 0,  h - 3 != 0    =>    h in 4..=512
//! ```

use tunesmith_ir::{Factor, Size, SizeSymbol};

use super::solve::symbols_of;
use crate::domain::{Guard, Relation};

/// Narrows the symbols, which are listed by number, and removes the guards that then say nothing.
/// `witness` holds values that satisfy the guards; the result does not depend on which they are.
pub fn narrow(symbols: &mut [SizeSymbol], guards: &mut Vec<Guard>, witness: &[i64]) {
    let mut values = witness.to_vec();
    let only_symbol = |guard: Guard| match Vec::from_iter(symbols_of(guard.size))[..] {
        [symbol] => Some(symbol.number),
        _ => None,
    };
    let mut holds_at = |guard: Guard, number: usize, value: i64| {
        values[number] = value;
        guard.holds(&values)
    };
    guards.retain(|&guard| {
        let is_monotone = guard.relation != Relation::NonZero && direction(guard.size).is_some();
        let Some(number) = only_symbol(guard).filter(|_| is_monotone) else { return true };
        let symbol = &mut symbols[number];
        for end in [&mut symbol.least, &mut symbol.most] {
            *end = furthest(witness[number], *end, |value| holds_at(guard, number, value));
        }
        false
    });
    // Each guard that is left may exclude one more value at an end.
    for _ in 0..guards.len() {
        let before = symbols.to_vec();
        for (guard, number) in guards.iter().filter_map(|&guard| Some((guard, only_symbol(guard)?)))
        {
            let symbol = &mut symbols[number];
            if guard.relation == Relation::NonZero {
                symbol.least += i64::from(!holds_at(guard, number, symbol.least));
                symbol.most -= i64::from(!holds_at(guard, number, symbol.most));
            }
        }
        if before == symbols {
            break;
        }
    }
}

/// The value nearest to `end` that passes, given that those which pass are an interval around
/// `inside`.
fn furthest(mut inside: i64, mut end: i64, mut passes: impl FnMut(i64) -> bool) -> i64 {
    if passes(end) {
        return end;
    }
    while inside.abs_diff(end) > 1 {
        let middle = inside.midpoint(end);
        *(if passes(middle) { &mut inside } else { &mut end }) = middle;
    }
    inside
}

/// 1 if the size never falls as a symbol rises, -1 if it never rises, and 0 if it is fixed.
fn direction(size: Size) -> Option<i64> {
    let agree = |a: i64, b: i64| (a * b >= 0).then_some((a + b).signum());
    size.terms().into_iter().try_fold(0, |all, (factors, times)| {
        let of_product = factors.iter().try_fold(0, |product, &factor| {
            (factors.len() == 1 || Size::from(factor).least() >= 0).then_some(())?;
            let own = match factor {
                Factor::Symbol(_) => 1,
                Factor::Quotient(a, b) => b.fixed().and(direction(a))?,
                Factor::Min(a, b) | Factor::Max(a, b) => agree(direction(a)?, direction(b)?)?,
            };
            agree(product, own)
        })?;
        agree(all, of_product * times.signum())
    })
}
