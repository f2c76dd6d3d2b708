//! Ends an import: gives the symbols that remain their final numbers, ranges and typical values.

use tunesmith_ir::{Size, SizeSymbol};

use super::{Assumptions, Witness, ranges, typical};
use crate::domain::{Domain, Guard, SymbolSource};

pub struct Settled {
    pub domain: Domain,
    /// The final size of each symbol of the import, by number.
    pub sizes: Vec<Size>,
    /// The final sizes that belong to a class of labels.
    pub classes: Vec<(Size, i64)>,
}

impl Witness {
    /// Returns `None` if a size overflowed, or if no typical values satisfy the guards.
    pub fn settle(self) -> Option<Settled> {
        let state = self.state.into_inner();
        let simplest = |guard: &Guard| Guard { size: state.simplest(guard.size), ..*guard };
        let mut guards = Vec::from_iter(state.domain.guards.iter().map(simplest));
        let Assumptions { mut domain, values, labels, meanings, has_overflowed: false, .. } = state
        else {
            return None;
        };
        let mut narrowed = Vec::from_iter(domain.symbols.iter().map(|source| source.symbol));
        ranges::narrow(&mut narrowed, &mut guards, &values);

        let (mut sources, mut preferred, mut renamed) = (Vec::new(), Vec::new(), Vec::new());
        for (number, (old, symbol)) in domain.symbols.iter().zip(narrowed).enumerate() {
            if meanings[number] != Size::from(old.symbol) || symbol.least == symbol.most {
                renamed.push(Size::from(symbol.least));
                continue;
            }
            let symbol = SizeSymbol { number: sources.len(), ..symbol };
            sources.push(SymbolSource { symbol, ..*old });
            preferred.push(labels[number].typical);
            renamed.push(symbol.into());
        }
        let rename = |size: Size| size.substitute(&|symbol| renamed[symbol.number]);
        domain.guards.clear();
        for guard in guards.into_iter().map(|guard| Guard { size: rename(guard.size), ..guard }) {
            if !guard.is_proved() && !domain.guards.contains(&guard) {
                domain.guards.push(guard);
            }
        }

        let typical = typical::choose(&sources, &preferred, &domain.guards)?;
        sources.iter_mut().zip(typical).for_each(|(source, value)| source.symbol.typical = value);
        let finish = |size: Size| size.substitute(&|symbol| sources[symbol.number].symbol.into());
        domain.guards.iter_mut().for_each(|guard| guard.size = finish(guard.size));
        let sizes = Vec::from_iter(meanings.into_iter().map(|size| finish(rename(size))));
        let elements = domain.sizes.iter_mut().map(|(_, sizes)| sizes);
        let uniform = domain.uniform.iter_mut().map(|uniform| &mut uniform.value);
        for size in domain.shapes.iter_mut().chain(elements).flatten().chain(uniform) {
            *size = size.substitute(&|symbol| sizes[symbol.number]);
        }
        domain.symbols = sources;
        let classes =
            sizes.iter().zip(labels).filter_map(|(&size, label)| Some((size, label.class?)));
        Some(Settled { domain, classes: classes.collect(), sizes })
    }
}
