//! The `.te` language, which `docs/language.md` describes.
//!
//! Text is split by `lexer` and shaped into a `syntax` tree by `parser`. Once the dimensions are
//! known, `elaborate` finds extents and types, and builds a [`Func`].

mod elaborate;
mod error;
mod lexer;
mod parser;
mod span;
mod syntax;

use std::collections::BTreeMap;

pub use error::Error;
use syntax::{Name, Statement};

use crate::{DType, Func};

/// A function as it prints: with no named dimensions, and perhaps with `let`, which only passes make.
pub fn parse(text: &str) -> Result<Func, Error> {
    parser::parse(text, true)?.instantiate(&BTreeMap::new())
}

/// A parsed `def`, whose named dimensions have no values yet.
#[derive(Clone, Debug)]
pub struct Definition {
    text: String,
    name: Name,
    parameters: Vec<Parameter>,
    outputs: Vec<Name>,
    statements: Vec<Statement>,
}

#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: String,
    pub dtype: DType,
    /// Marked `const`: a weight.
    pub constant: bool,
    pub shape: Vec<Dim>,
    span: span::Span,
}

/// The extent of one axis of a parameter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dim {
    Fixed(i64),
    Named(String),
}

impl Definition {
    /// Checks the syntax. Names, types and bounds are checked by [`Definition::instantiate`].
    pub fn parse(text: &str) -> Result<Self, Error> {
        parser::parse(text, false)
    }

    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    /// The verified function for these values of the named dimensions. Other names are ignored.
    pub fn instantiate(&self, dims: &BTreeMap<String, i64>) -> Result<Func, Error> {
        elaborate::function(self, dims)
    }
}
