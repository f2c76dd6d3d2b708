//! The text form of a size. Symbols are written `$0`, `$1` and so on.

use std::fmt;

use super::{Factor, OpenSize, Size};

impl Size {
    /// The size as text that can be an operand of `*`, `/` or `%`.
    pub(crate) fn as_operand(self) -> String {
        match self.fixed().is_some() || self.as_symbol().is_some() {
            true => self.to_string(),
            false => format!("({self})"),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Some(OpenSize(interned)) = self.open else { return self.typical.fmt(f) };
        for (position, (factors, times)) in interned.polynomial.terms().rev().enumerate() {
            let shows_number = times.unsigned_abs() != 1 || factors.is_empty();
            let is_alone = factors.len() == 1 && (times == 1 || (times == -1 && position > 0));
            let text = |factor: &Factor| match *factor {
                Factor::Symbol(symbol) => format!("${}", symbol.number),
                Factor::Quotient(a, b) if is_alone => {
                    format!("{} / {}", a.as_operand(), b.as_operand())
                }
                Factor::Quotient(a, b) => format!("({} / {})", a.as_operand(), b.as_operand()),
                Factor::Min(a, b) => format!("min({a}, {b})"),
                Factor::Max(a, b) => format!("max({a}, {b})"),
            };
            let number = shows_number.then(|| times.unsigned_abs().to_string());
            let parts = Vec::from_iter(number.into_iter().chain(factors.iter().map(text)));
            let sign = [["", "-"], [" + ", " - "]][position.min(1)][usize::from(times < 0)];
            write!(f, "{sign}{}", parts.join("*"))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Debug for OpenSize {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&Size::from(*self), f)
    }
}
