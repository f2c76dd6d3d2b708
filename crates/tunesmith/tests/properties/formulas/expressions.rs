//! Generates conditions, exact values and smooth values of any shape.

use tunesmith_ir::DType;

use super::value::{NamedAxis, Snippet, axes, points};
use super::{Generator, INTEGERS, NUMBERS, SMALL};

impl Generator<'_> {
    pub fn condition(&mut self, depth: u32) -> String {
        let comparison = self.pick(&["<", "<=", ">", ">=", "==", "!="]);
        let (dtype, inner) = (self.pick(&NUMBERS), depth.saturating_sub(1));
        match self.rng.u8(..if depth == 0 { 4 } else { 8 }) {
            0 => self.read(DType::Bool).text,
            1 => format!("{} {comparison} {}", self.subscript().name, self.subscript().name),
            2 => format!("{} {comparison} {}", self.subscript().name, self.rng.u8(..5)),
            3 => format!("{} {comparison} {}", self.read(dtype).text, self.rng.i8(-1..=1)),
            4 => {
                let (a, b) = (self.exact(dtype, inner), self.exact(dtype, inner));
                format!("{} {comparison} {}", a.text, b.text)
            }
            5 => format!("bool({})", self.exact(dtype, inner).text),
            6 => format!("!({})", self.condition(inner)),
            _ => {
                let op = self.pick(&["&&", "||", "==", "!="]);
                format!("({}) {op} ({})", self.condition(inner), self.condition(inner))
            }
        }
    }

    fn select(&mut self, yes: Snippet, no: Snippet, depth: u32) -> Snippet {
        let text = format!("select({}, {}, {})", self.condition(depth), yes.text, no.text);
        Snippet { exact: yes.exact && no.exact, ..yes.with(text, yes.bound.max(no.bound)) }
    }

    /// A reduction over at most `most` terms.
    fn reduction(
        &mut self,
        op: &str,
        most: i64,
        term: impl FnOnce(&mut Self) -> Snippet,
    ) -> Snippet {
        let (outer, count) = (self.scope.len(), self.rng.usize(1..=2));
        let extents = self.extents(count, most.min(self.budget / 2 / points(&self.scope)));
        self.scope.extend(axes(&format!("r{outer}_"), &extents));
        let term = term(self);
        term.reduce(op, &self.scope.split_off(outer))
    }

    fn cast(&mut self, dtype: DType, depth: u32) -> Snippet {
        let from = self.pick(&NUMBERS);
        let (text, bound) = match self.rng.u8(..4) {
            0 => (self.condition(depth), 1),
            1 => {
                let NamedAxis { name, extent } = self.subscript();
                (name, extent)
            }
            // NaN has no integer value.
            _ if from.is_float() && (!dtype.is_float() || self.rng.bool()) => {
                let Snippet { text, bound, .. } = self.read(from);
                let whole = self.pick(&INTEGERS);
                (format!("{whole}(select({text} == {text}, {text} * 0.75, 0))"), bound)
            }
            _ => {
                let Snippet { text, bound, .. } = self.exact(from, depth);
                (text, bound)
            }
        };
        Snippet { text: format!("{dtype}({text})"), dtype, bound, exact: true }
    }

    pub fn exact(&mut self, dtype: DType, depth: u32) -> Snippet {
        let Some(depth) = depth.checked_sub(1) else { return self.read(dtype) };
        match self.rng.u8(..6) {
            0 => self.cast(dtype, depth),
            1 | 2 => {
                let op = self.pick(&["sum", "sum", "max", "min", "prod"]);
                self.reduction(op, 256, |generator| generator.exact(dtype, depth))
            }
            _ => {
                let value = self.exact(dtype, depth);
                self.exact_step(value, depth)
            }
        }
    }

    /// Applies one more exact operation to `value`.
    fn exact_step(&mut self, value: Snippet, depth: u32) -> Snippet {
        let op = self.pick(&["+", "+", "-", "*", "max", "min"]);
        match self.rng.u8(..10) {
            9 if value.dtype.is_float() && self.one_in(3) => {
                let (op, value) = (self.pick(&["round_f16", "round_bf16"]), value.clamped(100));
                value.with(format!("{op}({} * 301)", value.text), 302 * value.bound)
            }
            9 if value.dtype.is_float() => {
                let op = self.pick(&["floor", "round"]);
                value.with(format!("{op}({} * 0.25)", value.text), value.bound)
            }
            9 => {
                let divisor = self.read(value.dtype).text;
                value.with(format!("quotient({}, {divisor})", value.text), value.bound)
            }
            0 if self.one_in(3) => {
                value.with(format!("let(it = {}, max(it, -it))", value.text), value.bound)
            }
            0 => value.with(format!("{}({})", self.pick(&["-", "abs"]), value.text), value.bound),
            1 | 2 => {
                let literal = value.with(self.rng.i64(-SMALL..=SMALL).to_string(), SMALL);
                value.combine(op, literal)
            }
            3 if !self.scope.is_empty() => {
                let NamedAxis { name, extent } = self.pick(&self.scope.clone());
                value.clone().combine(op, value.with(name, extent))
            }
            4 => {
                let other = self.exact(value.dtype, depth);
                self.select(value, other, depth + 1)
            }
            _ => value.clone().combine(op, self.exact(value.dtype, depth)),
        }
    }

    /// Applies a function to a float, on a range where a small relative error stays small.
    fn function(&mut self, value: Snippet) -> Snippet {
        let (near, far) = (value.clone().clamped(4).text, value.clone().clamped(100).text);
        let (text, bound) = match self.rng.u8(..10) {
            9 => (format!("({}({near}) + 2)", self.pick(&["sin", "cos"])), 3),
            0 => (format!("exp({near} * 0.5)"), 8),
            1 => (format!("sigmoid({near})"), 1),
            2 => (format!("tanh({} * 0.25)", value.text), 1),
            3 => (format!("erf({} / 3)", value.text), 1),
            4 => (format!("log(abs({}) + 2)", value.text), 16),
            5 => (format!("sqrt(abs({}))", value.text), value.bound.isqrt() + 1),
            6 => (format!("pow(abs({far}) + 1, {})", self.pick(&["1.5", "-0.5", "0.3"])), 1024),
            7 => (format!("pow({near}, {})", self.pick(&["2", "3"])), 64),
            _ => {
                let dividend = self.read(value.dtype);
                (format!("({} / (abs({far}) + 1))", dividend.text), dividend.bound)
            }
        };
        Snippet { text, dtype: value.dtype, bound, exact: false }
    }

    pub fn smooth(&mut self, depth: u32) -> Snippet {
        if let Some(array) = self.earlier(|array| !array.value.exact).filter(|_| depth == 0) {
            return self.read_with_any_subscripts(&array);
        }
        if depth == 0 || self.one_in(4) {
            let value = self.exact(self.float, depth);
            return self.function(value);
        }
        if self.rng.bool() {
            let value = self.smooth(depth - 1);
            return self.smooth_step(value);
        }
        let op = self.pick(&["sum", "max", "min"]);
        self.reduction(op, 32, |generator| {
            let term = generator.smooth(depth - 1);
            // Terms of one sign cannot cancel.
            if op == "sum" { term.with(format!("abs({})", term.text), term.bound) } else { term }
        })
    }

    fn smooth_step(&mut self, value: Snippet) -> Snippet {
        if self.rng.bool() {
            return self.function(value);
        }
        let other = self.read(value.dtype);
        match self.pick(&["*", "max", "min", "select"]) {
            "select" => self.select(value, other, 1),
            op => value.combine(op, other),
        }
    }

    pub fn epilogue(&mut self, mut value: Snippet) -> Snippet {
        for _ in 0..self.rng.u8(..3) {
            value = if !value.exact || (value.dtype.is_float() && self.one_in(4)) {
                self.smooth_step(value)
            } else {
                self.exact_step(value, 0)
            };
        }
        value
    }
}
