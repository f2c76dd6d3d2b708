//! Writes index expressions as C. On a GPU they are 32 bits wide wherever that is enough, since
//! 64-bit arithmetic is slow there.

use tunesmith_ir::loops::Position;
use tunesmith_ir::{Atom, Index, Size};

use super::Writer;

impl Writer<'_> {
    /// Whether the kernel has one lane, and every partial sum of the index fits in 32 bits.
    fn is_narrow(&self, index: &Index) -> bool {
        let size = |(atom, factor): &(Atom, i64)| {
            let bounds = atom.bounds(&self.kernel.ranges);
            bounds
                .lo
                .unsigned_abs()
                .max(bounds.hi.unsigned_abs())
                .saturating_mul(factor.unsigned_abs())
        };
        let sum = index
            .terms()
            .iter()
            .map(size)
            .fold(index.constant().unsigned_abs(), u64::saturating_add);
        self.kernel.lanes == 1 && sum <= i32::MAX as u64
    }

    pub(super) fn index_type(&self, index: &Index) -> &'static str {
        if self.is_narrow(index) { "i32" } else { "i64" }
    }

    /// The terms that are fixed for a thread come first, so that their sum can be hoisted out of
    /// loops.
    pub(super) fn index(&self, index: &Index) -> String {
        let widen = if self.kernel.lanes == 1 && !self.is_narrow(index) { "(i64)" } else { "" };
        let is_fixed = |var| self.kernel.grid.contains(&var) || self.kernel.threads.contains(&var);
        let mut terms = index.terms().to_vec();
        terms.sort_by_key(|(atom, _)| atom.any_var(&mut |var| !is_fixed(var)));
        let terms = terms.iter().map(|(atom, factor)| match factor {
            1 => format!("{widen}{}", self.atom(atom)),
            _ => format!("{factor} * {widen}{}", self.atom(atom)),
        });
        let mut terms: Vec<_> = terms.collect();
        terms.extend(
            (index.constant() != 0 || terms.is_empty()).then(|| index.constant().to_string()),
        );
        terms.join(" + ").replace("+ -", "- ")
    }

    fn atom(&self, atom: &Atom) -> String {
        match atom {
            Atom::Var(var) => self.vars[var.0].clone(),
            Atom::Div(inner, divisor) | Atom::Mod(inner, divisor) => {
                // C's division floors only a dividend that is not negative, and is fastest on
                // unsigned numbers, so add a multiple of the divisor first.
                let raised = (-inner.bounds(&self.kernel.ranges).lo.div_euclid(*divisor)).max(0);
                let inner = Index::clone(inner) + raised * divisor;
                let bits = if self.is_narrow(&(inner.clone() + *divisor)) { 32 } else { 64 };
                let sign = if matches!(atom, Atom::Div(..)) { '/' } else { '%' };
                let result =
                    format!("(i{bits})((u{bits})({}) {sign} {divisor})", self.index(&inner));
                if raised > 0 && sign == '/' { format!("({result} - {raised})") } else { result }
            }
            Atom::OpenDiv(inner, divisor) | Atom::OpenMod(inner, divisor) => {
                let (a, b) = (self.index(inner), self.index(&Size::from(*divisor).into()));
                match atom.as_quotient() {
                    Some(_) => format!("(({a}) / ({b}) - (({a}) % ({b}) < 0))"),
                    None => format!("((({a}) % ({b}) + ({b})) % ({b}))"),
                }
            }
            Atom::Times(atom, size) => {
                format!("{} * {}", self.atom(&Atom::Size(*size)), self.atom(atom))
            }
            Atom::Size(size) => {
                let mut parameters = self.lowered.parameters.iter();
                let position = parameters.position(|parameter| parameter.open() == Some(*size));
                format!("size{}", position.expect("it is a parameter"))
            }
            Atom::Min(a, b) | Atom::Max(a, b) => {
                let sign = if matches!(atom, Atom::Min(..)) { '<' } else { '>' };
                let (a, b) = (self.index(a), self.index(b));
                format!("({a} {sign} {b} ? {a} : {b})")
            }
        }
    }

    /// The index of a position's first lane, plus `added`.
    pub(super) fn position(&self, Position { base, offset, .. }: &Position, added: i64) -> String {
        let is_narrow = self.is_narrow(&(self.kernel.bases[*base].clone() + offset.abs()));
        let widen = if self.kernel.lanes == 1 && !is_narrow { "(i64)" } else { "" };
        match offset + added {
            0 => format!("b{base}"),
            offset @ ..0 => format!("{widen}b{base} - {}", -offset),
            offset => format!("{widen}b{base} + {offset}"),
        }
    }
}
