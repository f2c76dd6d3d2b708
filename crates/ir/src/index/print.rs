//! The text form of an index, as the `.te` language writes subscripts.

use super::{Atom, Index, Var};
use crate::{OpenSize, Size};

impl Index {
    /// The index as text, with variables named by `name`.
    pub fn render<'a>(&self, name: &impl Fn(Var) -> &'a str) -> String {
        let mut text = String::new();
        for (atom, factor) in &self.terms {
            let bare = *factor == 1 || (*factor == -1 && !text.is_empty());
            push_sign(&mut text, *factor);
            let mut shown = atom.render(name);
            if !bare && (atom.as_quotient().is_some() || atom.as_remainder().is_some()) {
                shown = format!("({shown})");
            }
            if factor.unsigned_abs() != 1 {
                text += &format!("{}*", factor.unsigned_abs());
            }
            text += &shown;
        }
        if self.constant != 0 || text.is_empty() {
            push_sign(&mut text, self.constant);
            text += &self.constant.unsigned_abs().to_string();
        }
        text
    }
}

fn push_sign(text: &mut String, value: i64) {
    text.push_str(match (text.is_empty(), value < 0) {
        (true, false) => "",
        (true, true) => "-",
        (false, false) => " + ",
        (false, true) => " - ",
    });
}

impl Atom {
    fn render<'a>(&self, name: &impl Fn(Var) -> &'a str) -> String {
        let operand = |inner: &Index| match inner.as_var() {
            Some(var) => name(var).to_owned(),
            None => format!("({})", inner.render(name)),
        };
        let factor = |size: &OpenSize| Size::from(*size).as_operand();
        match self {
            Self::Var(var) => name(*var).to_owned(),
            Self::Div(inner, divisor) => format!("{} / {divisor}", operand(inner)),
            Self::Mod(inner, divisor) => format!("{} % {divisor}", operand(inner)),
            Self::OpenDiv(inner, by) => format!("{} / {}", operand(inner), factor(by)),
            Self::OpenMod(inner, by) => format!("{} % {}", operand(inner), factor(by)),
            Self::Times(atom, size) => {
                format!("{}*{}", factor(size), operand(&Self::clone(atom).into()))
            }
            Self::Size(size) => factor(size),
            Self::Min(a, b) => format!("min({}, {})", a.render(name), b.render(name)),
            Self::Max(a, b) => format!("max({}, {})", a.render(name), b.render(name)),
        }
    }
}
