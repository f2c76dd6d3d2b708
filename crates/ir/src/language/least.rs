//! Finds how small a definition's open dimensions may be. `Y[i < N - 2] = X[i + 2]` needs `N >= 3`.

use std::collections::BTreeMap;

use super::Definition;
use crate::{Size, SizeSymbol};

/// The largest lower bound that is tried. It is a power of two.
pub const MAX_LEAST: i64 = 64;

impl Definition {
    /// For each named dimension that is not in `fixed`, the smallest [`SizeSymbol::least`] with
    /// which the definition [instantiates](Self::instantiate_open) when all of them are open.
    /// `None` if no bounds up to 64 will do.
    pub fn least_dims(&self, fixed: &BTreeMap<String, i64>) -> Option<BTreeMap<String, i64>> {
        let open =
            Vec::from_iter(self.dims().into_iter().filter(|&name| !fixed.contains_key(name)));
        let is_valid = |bounds: &BTreeMap<String, i64>| {
            let symbols = bounds.iter().enumerate().map(|(number, (name, &least))| {
                (name.clone(), Size::from(SizeSymbol { least, ..SizeSymbol::new(number, least) }))
            });
            let numbers = fixed.iter().map(|(name, &size)| (name.clone(), size.into()));
            self.instantiate_open(&symbols.chain(numbers).collect()).is_ok()
        };
        let all_at = |least: i64| open.iter().map(|&name| (name.to_owned(), least)).collect();
        let mut bounds = (0..=MAX_LEAST.ilog2()).map(|power| all_at(1 << power)).find(is_valid)?;
        // Lower each bound in turn by bisection.
        for name in open {
            let mut too_small = 0i64;
            while too_small + 1 < bounds[name] {
                let (mut trial, middle) = (bounds.clone(), too_small.midpoint(bounds[name]));
                trial.insert(name.to_owned(), middle);
                if is_valid(&trial) { bounds = trial } else { too_small = middle }
            }
        }
        Some(bounds)
    }
}
