//! Handles to a formula's names, and expressions as flat lists of tokens, so that deep nesting
//! needs no recursion.

use std::borrow::Cow;

/// Refers to a name that a formula has declared and checked.
#[derive(Clone, Copy, Debug)]
pub(super) struct DeclarationId {
    pub formula: u64,
    pub symbol: usize,
}

/// A named dimension, from [`Formula::dim`](super::Formula::dim).
#[derive(Clone, Copy, Debug)]
pub struct Dim(pub(super) DeclarationId);

/// An index, which a statement or a reduction binds. It is also a value.
#[derive(Clone, Copy, Debug)]
pub struct Index(pub(super) DeclarationId);

/// One of a formula's tensors: an argument, or what a statement defines.
#[derive(Clone, Copy, Debug)]
pub struct Array(pub(super) DeclarationId);

impl Array {
    /// An element: `X[subscripts]`. A subscript may itself be a read of an integer tensor.
    pub fn at(self, subscripts: impl Into<Values>) -> Value {
        Value::atom(Token::Name(self.0)).then(Value::list(["[", "]"], subscripts.into().0))
    }

    /// An element, or the literal `fill` outside the tensor: `X[subscripts] ?? fill`.
    pub fn at_or(self, subscripts: impl Into<Values>, fill: impl Into<Value>) -> Value {
        self.at(subscripts)
            .then(Value::text(" ?? "))
            .then(fill.into().at_least(Precedence::Operand))
    }
}

/// An expression: a subscript, an extent or an element's value.
///
/// Indices, dimensions, `i64`, floats and `bool` convert to it. `+`, `-`, `*`, `/`, `%` and `!` are
/// the language's own, and `&` and `|` are its `&&` and `||`. Comparisons are functions, like
/// [`lt`](super::lt). To use a value twice, borrow it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Value {
    tokens: Vec<Token>,
    precedence: Precedence,
}

#[derive(Clone, Debug)]
pub(super) enum Token {
    Text(Cow<'static, str>),
    Name(DeclarationId),
    /// An index with its extent, if it has one.
    Binder(DeclarationId),
}

/// How tightly a value's outermost operator binds, from loosest to tightest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Precedence {
    Or,
    And,
    Comparison,
    Sum,
    Product,
    Operand,
}

impl Value {
    fn atom(token: Token) -> Self {
        Self { tokens: vec![token], precedence: Precedence::Operand }
    }

    pub(super) fn text(text: impl Into<Cow<'static, str>>) -> Self {
        Self::atom(Token::Text(text.into()))
    }

    pub(super) fn tokens(&self) -> &[Token] {
        &self.tokens
    }

    pub(super) fn then(mut self, next: Self) -> Self {
        self.tokens.extend(next.tokens);
        self
    }

    pub(super) fn list(brackets: [&'static str; 2], items: impl IntoIterator<Item = Self>) -> Self {
        let items = items.into_iter().reduce(|list, item| list.then(Self::text(", ")).then(item));
        let [open, close] = brackets.map(Self::text);
        items.into_iter().fold(open, Self::then).then(close)
    }

    pub(super) fn binders(indices: impl IntoIterator<Item = Index>) -> Self {
        Self::list(["[", "]"], indices.into_iter().map(|index| Self::atom(Token::Binder(index.0))))
    }

    /// Adds parentheses, unless the value already has at least this precedence.
    fn at_least(self, precedence: Precedence) -> Self {
        if self.precedence >= precedence { self } else { Self::list(["(", ")"], [self]) }
    }

    /// Adds parentheses if the value needs them after the `<` of a binder.
    pub(super) fn into_extent(self) -> Self {
        self.at_least(Precedence::Sum)
    }

    pub(super) fn prefixed(self, symbol: &'static str) -> Self {
        Self::text(symbol).then(self.at_least(Precedence::Operand))
    }

    /// Joins two values with an operator. Operators are left-associative, but comparisons do not
    /// chain.
    pub(super) fn infix(self, symbol: &'static str, precedence: Precedence, right: Self) -> Self {
        let tighter = |value: Self| match value.precedence > precedence {
            true => value,
            false => Self::list(["(", ")"], [value]),
        };
        let left = if precedence == Precedence::Comparison {
            tighter(self)
        } else {
            self.at_least(precedence)
        };
        Self { precedence, ..left.then(Self::text(symbol)).then(tighter(right)) }
    }
}

impl From<&Value> for Value {
    fn from(value: &Value) -> Self {
        value.clone()
    }
}

impl From<Index> for Value {
    fn from(index: Index) -> Self {
        Self::atom(Token::Name(index.0))
    }
}

impl From<Dim> for Value {
    fn from(dim: Dim) -> Self {
        Self::atom(Token::Name(dim.0))
    }
}

/// An integer literal, which takes the type of the other operand.
impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::text(number.to_string())
    }
}

impl From<f32> for Value {
    fn from(number: f32) -> Self {
        // This form has a point or an exponent, which makes it a float in the language.
        Self::text(format!("{number:?}").to_lowercase())
    }
}

impl From<f64> for Value {
    fn from(number: f64) -> Self {
        Self::text(format!("{number:?}").to_lowercase())
    }
}

impl From<bool> for Value {
    fn from(truth: bool) -> Self {
        Self::text(truth.to_string())
    }
}

/// Subscripts or a shape: an array, slice or `Vec` of one kind of value, or a tuple of up to eight
/// of any kinds. A scalar has `()`.
#[derive(Clone, Debug)]
pub struct Values(pub(super) Vec<Value>);

impl<T: Into<Value>> From<Vec<T>> for Values {
    fn from(items: Vec<T>) -> Self {
        Self(items.into_iter().map(Into::into).collect())
    }
}

impl<T: Into<Value>, const N: usize> From<[T; N]> for Values {
    fn from(items: [T; N]) -> Self {
        Vec::from(items).into()
    }
}

impl<T: Into<Value> + Clone> From<&[T]> for Values {
    fn from(items: &[T]) -> Self {
        items.to_vec().into()
    }
}

macro_rules! tuples {
    ($(($($item:ident: $type:ident),*))*) => {$(
        impl<$($type: Into<Value>),*> From<($($type,)*)> for Values {
            fn from(($($item,)*): ($($type,)*)) -> Self {
                Self(vec![$($item.into()),*])
            }
        }
    )*};
}

tuples! {
    ()
    (a: A)
    (a: A, b: B)
    (a: A, b: B, c: C)
    (a: A, b: B, c: C, d: D)
    (a: A, b: B, c: C, d: D, e: E)
    (a: A, b: B, c: C, d: D, e: E, f: F)
    (a: A, b: B, c: C, d: D, e: E, f: F, g: G)
    (a: A, b: B, c: C, d: D, e: E, f: F, g: G, h: H)
}
