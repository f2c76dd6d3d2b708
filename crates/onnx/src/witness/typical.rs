//! Chooses the symbols' typical values. They decide schedules and so the last bits of results,
//! which is why they follow a fixed rule and not the request that happened to come first.

use tunesmith_ir::SizeSymbol;

use super::solve::symbols_of;
use crate::domain::{Guard, Relation, SymbolSource};

/// What a size is taken to be if its label's value fails the guards. The nearest is tried first.
const OTHER_VALUES: [i64; 14] = [4096, 1024, 512, 256, 128, 64, 32, 16, 8, 4, 2, 1, 672, 3];
/// The most assignments of one symbol that the search tries in all.
const MAX_TRIES: usize = 4096;

/// Values for the symbols that satisfy the guards. `preferred` has a value for each one's place.
pub fn choose(symbols: &[SymbolSource], preferred: &[i64], guards: &[Guard]) -> Option<Vec<i64>> {
    let candidates = |(source, &preferred): (&SymbolSource, &i64)| {
        let mut others = OTHER_VALUES;
        others.sort_by_key(|&other| 16 * other.max(preferred) / other.min(preferred));
        let mut values = Vec::new();
        for number in [preferred].into_iter().chain(others) {
            let value = source.value(number * source.divisor.signum());
            let value = value.clamp(source.symbol.least, source.symbol.most);
            values.extend((!values.contains(&value)).then_some(value));
        }
        values
    };
    let candidates: Vec<_> = symbols.iter().zip(preferred).map(candidates).collect();
    // A guard is tested as soon as the last of its symbols has a value.
    let mut tests = vec![Vec::new(); symbols.len()];
    for &guard in guards {
        tests[symbols_of(guard.size).last()?.number].push(guard);
    }
    let (mut values, mut tried) = (Vec::new(), vec![0; symbols.len()]);
    for _ in 0..MAX_TRIES + symbols.len() {
        let number = values.len();
        if number == symbols.len() {
            return Some(values);
        }
        let value = match root(&tests[number], symbols[number].symbol, &mut values) {
            Some(root) => (tried[number] == 0).then_some(root),
            None => candidates[number].get(tried[number]).copied(),
        };
        let Some(value) = value else {
            tried[number] = 0;
            values.pop()?;
            continue;
        };
        tried[number] += 1;
        values.push(value);
        if !tests[number].iter().all(|guard| guard.holds(&values)) {
            values.pop();
        }
    }
    None
}

/// The one value that is worth trying for the next symbol, if an equality among the guards is
/// linear in it. A remainder looks linear at small values too, but then has no root in range.
fn root(guards: &[Guard], symbol: SizeSymbol, values: &mut Vec<i64>) -> Option<i64> {
    guards.iter().filter(|guard| guard.relation == Relation::Zero).find_map(|guard| {
        let [a, b, c] = [1, 2, 3].map(|value| {
            values.push(value);
            let result = guard.size.eval(values);
            values.pop();
            result
        });
        let slope =
            b?.checked_sub(a?).filter(|&slope| Some(slope) == c.and_then(|c| c.checked_sub(b?)))?;
        let root = 1i64.checked_sub(a?.checked_div(slope)?)?;
        (symbol.least..=symbol.most).contains(&root).then_some(root)
    })
}
