//! States a model's domain in terms of its open dimensions, which are what a user knows.
//!
//! ```text
//! declared   image[batch, 3, height, 64], mask[batch, rows]
//! domain     image[$0, 3, 16*$1, 64],     mask[$0, 16*$1]
//! here       batch, height and rows, where height is a multiple of 16 and rows equals height
//! ```

use tunesmith_ir::{Size, SizeSymbol};
use tunesmith_onnx::{Dim, Domain, Guard, Relation, Signature, SymbolPlace};

/// A dimension that the inputs leave open. All axes of one name are one dimension.
pub struct Dimension {
    /// `None` if the model gives it no name.
    pub name: Option<String>,
    /// The name of the input where it first appears, and its axis there.
    pub input: String,
    pub axis: usize,
    /// Its position among the dimensions, and its range.
    pub symbol: SizeSymbol,
}

/// A model's open dimensions, and what their sizes must satisfy. The symbols of every size in here
/// are the dimensions. A model of fixed shapes has none.
#[derive(Default)]
pub struct Dimensions {
    /// In the order in which they first appear among the inputs.
    pub list: Vec<Dimension>,
    /// The value of each of the graph's symbols.
    pub symbols: Vec<Size>,
    /// The conditions that the dimensions' ranges do not express.
    pub guards: Vec<Guard>,
}

impl Dimensions {
    /// The dimensions that `inputs` leave open, with no limits yet. Also returns the inputs' shapes.
    pub(super) fn of(inputs: &[Signature]) -> (Self, Vec<Vec<Size>>) {
        let (mut list, mut shapes) = (Vec::<Dimension>::new(), Vec::new());
        for input in inputs {
            let size = |(axis, dim): (usize, &Dim)| {
                let name = match dim {
                    Dim::Fixed(size) => return Size::from(*size),
                    Dim::Named(name) => Some(name.clone()),
                    Dim::Unknown => None,
                };
                let known = list.iter().position(|other| name.is_some() && other.name == name);
                let symbol = SizeSymbol::new(known.unwrap_or(list.len()), 1);
                let input = input.name.clone();
                list.extend(known.is_none().then_some(Dimension { name, input, axis, symbol }));
                symbol.into()
            };
            shapes.push(input.dims.iter().flatten().enumerate().map(size).collect());
        }
        (Self { list, ..Self::default() }, shapes)
    }

    /// Takes the ranges and guards of a domain, given the inputs' shapes from [`Self::of`]. If the
    /// domain allows some dimensions only one size, it returns their positions instead.
    pub(super) fn limit_to(
        &mut self,
        domain: &Domain,
        shapes: &mut [Vec<Size>],
    ) -> Result<(), Vec<usize>> {
        let axes = shapes.iter().flatten().zip(domain.shapes.iter().flatten());
        let axes =
            Vec::from_iter(axes.filter_map(|(dim, &size)| Some((dim.as_symbol()?.number, size))));
        let pinned = axes.iter().filter(|(_, size)| !size.is_open());
        let pinned = Vec::from_iter(pinned.map(|&(number, _)| number));
        if !pinned.is_empty() {
            return Err(pinned);
        }
        for &(number, size) in &axes {
            let symbol = &mut self.list[number].symbol;
            (symbol.least, symbol.most) =
                (symbol.least.max(size.least()), symbol.most.min(size.most()));
            symbol.typical = size.typical();
        }
        for size in shapes.iter_mut().flatten() {
            *size = size.substitute(&|symbol| self.list[symbol.number].symbol.into());
        }

        let mut guards = Vec::new();
        for source in &domain.symbols {
            let SymbolPlace::Axis(axis) = source.place else {
                unreachable!("no element is a size")
            };
            let value = shapes[source.tensor][axis].div_ceil(source.divisor);
            self.symbols.push(value);
            let slacks = [value - source.symbol.least, -value + source.symbol.most];
            let unproved = slacks.into_iter().filter(|slack| slack.least() < 0);
            guards.extend(unproved.map(|size| Guard { size, relation: Relation::NonNegative }));
        }
        for (number, size) in axes {
            let size = Size::from(self.list[number].symbol) - self.translate(size);
            guards.extend((size != 0).then_some(Guard { size, relation: Relation::Zero }));
        }
        let translated = |guard: &Guard| Guard { size: self.translate(guard.size), ..*guard };
        guards.extend(domain.guards.iter().map(translated));
        for guard in guards {
            self.guards.extend((!self.guards.contains(&guard)).then_some(guard));
        }
        Ok(())
    }

    /// A size of the graph, in terms of the dimensions.
    pub(super) fn translate(&self, size: Size) -> Size {
        size.substitute(&|symbol| self.symbols[symbol.number])
    }

    /// Tells the user how to give sizes to the dimensions that `is_needed` accepts.
    pub fn ask_for(&self, is_needed: impl Fn(&Dimension) -> bool) -> String {
        let mut flags = Vec::new();
        for dimension in self.list.iter().filter(|dimension| is_needed(dimension)) {
            let flag = match &dimension.name {
                Some(name) => format!("--dim {name}=SIZE"),
                None => format!("--shape {}=SIZExSIZEx...", dimension.input),
            };
            flags.extend((!flags.contains(&flag)).then_some(flag));
        }
        format!("pass `{}`", flags.join(" "))
    }
}
