//! A straight-line integer program that computes all of a plan's open sizes from its symbols.

use std::collections::HashMap;

use tunesmith_ir::{Factor, Size};

/// The result of the step at this position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slot(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SizeStep {
    /// The value of the symbol with this number.
    Symbol(usize),
    Number(i64),
    Add(Slot, Slot),
    Mul(Slot, Slot),
    /// A quotient, rounded down.
    Div(Slot, Slot),
    Min(Slot, Slot),
    Max(Slot, Slot),
}

#[derive(Clone, Debug, Default)]
pub struct SizeProgram {
    pub steps: Vec<SizeStep>,
}

impl SizeProgram {
    /// The value of each slot. Returns `None` if one is beyond [`Size::LIMIT`], or if a divisor is
    /// not positive.
    pub fn run(&self, symbols: &[i64]) -> Option<Vec<i64>> {
        let mut values: Vec<i64> = Vec::with_capacity(self.steps.len());
        for step in &self.steps {
            let value = match *step {
                SizeStep::Symbol(number) => *symbols.get(number)?,
                SizeStep::Number(number) => number,
                SizeStep::Add(a, b) => values[a.0] + values[b.0],
                SizeStep::Mul(a, b) => values[a.0].checked_mul(values[b.0])?,
                SizeStep::Div(a, b) => {
                    (values[b.0] > 0).then(|| values[a.0].div_euclid(values[b.0]))?
                }
                SizeStep::Min(a, b) => values[a.0].min(values[b.0]),
                SizeStep::Max(a, b) => values[a.0].max(values[b.0]),
            };
            values.push((-Size::LIMIT..=Size::LIMIT).contains(&value).then_some(value)?);
        }
        Some(values)
    }
}

/// Builds a program in which no step is repeated.
#[derive(Default)]
pub struct SizeProgramBuilder {
    program: SizeProgram,
    of_steps: HashMap<SizeStep, Slot>,
    of_sizes: HashMap<Size, Slot>,
}

impl SizeProgramBuilder {
    pub fn finish(self) -> SizeProgram {
        self.program
    }

    pub fn step(&mut self, step: SizeStep) -> Slot {
        *self.of_steps.entry(step).or_insert_with(|| {
            self.program.steps.push(step);
            Slot(self.program.steps.len() - 1)
        })
    }

    /// Combines the slots from left to right. With no slots, the result is the number `empty`.
    pub fn fold(
        &mut self,
        combine: fn(Slot, Slot) -> SizeStep,
        slots: &[Slot],
        empty: i64,
    ) -> Slot {
        let folded = slots.iter().copied().reduce(|a, b| self.step(combine(a, b)));
        folded.unwrap_or_else(|| self.step(SizeStep::Number(empty)))
    }

    /// The slot that holds a size.
    pub fn size(&mut self, size: Size) -> Slot {
        if let Some(&known) = self.of_sizes.get(&size) {
            return known;
        }
        let term = |(factors, times): (Vec<Factor>, i64)| {
            let mut slots = Vec::from_iter(factors.into_iter().map(|factor| self.factor(factor)));
            slots.extend((times != 1).then(|| self.step(SizeStep::Number(times))));
            self.fold(SizeStep::Mul, &slots, 1)
        };
        let terms = Vec::from_iter(size.terms().into_iter().map(term));
        let slot = self.fold(SizeStep::Add, &terms, 0);
        self.of_sizes.insert(size, slot);
        slot
    }

    pub fn sizes(&mut self, sizes: impl IntoIterator<Item = Size>) -> Vec<Slot> {
        sizes.into_iter().map(|size| self.size(size)).collect()
    }

    fn factor(&mut self, factor: Factor) -> Slot {
        let step = match factor {
            Factor::Symbol(symbol) => SizeStep::Symbol(symbol.number),
            Factor::Quotient(a, b) => SizeStep::Div(self.size(a), self.size(b)),
            Factor::Min(a, b) => SizeStep::Min(self.size(a), self.size(b)),
            Factor::Max(a, b) => SizeStep::Max(self.size(a), self.size(b)),
        };
        self.step(step)
    }
}

#[cfg(test)]
mod tests {
    use tunesmith_ir::SizeSymbol;

    use super::*;

    #[test]
    fn slots_hold_their_sizes_until_one_is_too_large() {
        let [n, m] = [0, 1].map(|number| Size::from(SizeSymbol::new(number, 8)));
        let sizes = [n * m * 3 - 1, (n + 5).div_floor(m).min(7), m.max(n - 2), 0.into()];
        let mut builder = SizeProgramBuilder::default();
        let (slots, program) = (builder.sizes(sizes), builder.finish());
        let values = program.run(&[9, 4]).unwrap();
        assert_eq!(Vec::from_iter(slots.iter().map(|slot| values[slot.0])), [107, 3, 7, 0]);
        assert_eq!(program.run(&[1 << 30, 1 << 30]), None);
    }
}
