//! Pieces of source text, with what is known about their values.

use tunesmith_ir::DType;

use super::{LARGE, SMALL};

#[derive(Clone)]
pub struct NamedAxis {
    pub name: String,
    pub extent: i64,
}

pub fn axes(prefix: &str, extents: &[i64]) -> Vec<NamedAxis> {
    let axis = |(n, &extent)| NamedAxis { name: format!("{prefix}{n}"), extent };
    extents.iter().enumerate().map(axis).collect()
}

pub fn list(axes: &[NamedAxis], show: fn(&NamedAxis) -> String) -> String {
    axes.iter().map(show).collect::<Vec<_>>().join(", ")
}

pub fn binders(axes: &[NamedAxis]) -> String {
    list(axes, |axis| format!("{} < {}", axis.name, axis.extent))
}

pub fn points(axes: &[NamedAxis]) -> i64 {
    axes.iter().map(|axis| axis.extent).product()
}

#[derive(Clone)]
pub struct Snippet {
    pub text: String,
    pub dtype: DType,
    /// An upper bound on the value's magnitude.
    pub bound: i64,
    pub exact: bool,
}

impl Snippet {
    pub fn with(&self, text: String, bound: i64) -> Self {
        Self { text, bound, ..*self }
    }

    pub fn clamped(self, limit: i64) -> Self {
        if self.bound <= limit {
            return self;
        }
        self.with(format!("min(max({}, -{limit}), {limit})", self.text), limit)
    }

    pub fn combine(self, op: &str, other: Self) -> Self {
        let limit = if op == "*" { LARGE.isqrt() } else { LARGE / 2 };
        let (a, b) = (self.clamped(limit), other.clamped(limit));
        let (text, bound) = match op {
            "*" => (format!("({} * {})", a.text, b.text), a.bound * b.bound),
            "+" | "-" => (format!("({} {op} {})", a.text, b.text), a.bound + b.bound),
            _ => (format!("{op}({}, {})", a.text, b.text), a.bound.max(b.bound)),
        };
        Self { exact: a.exact && b.exact, ..a.with(text, bound) }
    }

    pub fn reduce(self, op: &str, over: &[NamedAxis]) -> Self {
        let terms = points(over);
        let term = match op {
            "sum" => self.clamped(LARGE / terms),
            "prod" => self.clamped(if terms <= 20 { 2 } else { 1 }),
            _ => self,
        };
        let bound = match op {
            "sum" => term.bound * terms,
            "prod" => term.bound.pow(terms as u32),
            _ => term.bound,
        };
        term.with(format!("{op}[{}]({})", binders(over), term.text), bound)
    }
}

/// A tensor that can be read. `value.text` is its name.
#[derive(Clone)]
pub struct DeclaredTensor {
    pub value: Snippet,
    pub shape: Vec<i64>,
}

impl DeclaredTensor {
    pub fn read(&self, subscripts: &str, fill: Option<&str>) -> Snippet {
        let fill = fill.map(|fill| format!(" ?? {fill}")).unwrap_or_default();
        let text = format!("{}[{subscripts}]{fill}", self.value.text);
        self.value.with(text, self.value.bound.max(SMALL))
    }

    pub fn at(&self, axes: &[NamedAxis]) -> Snippet {
        self.read(&list(axes, |axis| axis.name.clone()), None)
    }
}
