//! Finds the values of an open task's symbols at which it is a task that has been tuned.

use tunesmith_ir::{Size, Task};

use super::bounds::extents;
use super::{Values, symbols_of, with_typical};

/// The task with typical values at which its tensors have these [`extents`], if any are found. Symbols
/// are solved for one extent at a time, and an extent is assumed to grow with its symbols.
pub fn to(task: &Task, wanted: &[i64]) -> Option<Task> {
    let extents = Some(extents(task)).filter(|extents| extents.len() == wanted.len())?;
    let equations = Vec::from_iter(extents.into_iter().zip(wanted.iter().copied()));
    let mut values = Values::new();
    let at = |size: Size, values: &Values| size.substitute(&|symbol| values[&symbol.number].into());
    loop {
        let unsolved = equations.iter().map(|&(size, wanted)| {
            let mut unknown = symbols_of(size);
            unknown.retain(|symbol| !values.contains_key(&symbol.number));
            (unknown, size, wanted)
        });
        // The largest extent of a symbol has lost the least to rounding.
        let unsolved = unsolved.filter(|(unknown, ..)| !unknown.is_empty());
        let Some((unknown, size, wanted)) = unsolved.min_by_key(|(all, _, n)| (all.len(), -n))
        else {
            break;
        };
        values.extend(unknown.iter().map(|symbol| (symbol.number, symbol.least)));
        let symbol = unknown.into_iter().max_by_key(|symbol| symbol.typical)?;
        let (mut low, mut high) = (symbol.least, symbol.most);
        while low < high {
            let middle = low + (high - low) / 2;
            values.insert(symbol.number, middle);
            match at(size, &values).typical() < wanted {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        values.insert(symbol.number, low);
    }
    let fits = equations.iter().all(|&(size, wanted)| at(size, &values) == wanted);
    fits.then(|| with_typical(task, &values))
}
