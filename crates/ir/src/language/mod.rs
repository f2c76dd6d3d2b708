//! The `.te` language, which `docs/language.md` describes.
//!
//! `lexer` splits the text into tokens, and `parser` builds a `syntax` tree from them. Once the
//! dimensions are known, `elaborate` infers extents and types, and builds a [`Func`].

mod elaborate;
mod error;
mod gradient;
mod hints;
mod least;
mod lexer;
mod parser;
mod span;
mod syntax;

use std::collections::{BTreeMap, BTreeSet};

pub use error::Error;
use syntax::{Name, Statement, TermKind};

use crate::{DType, Func, Size};

/// Parses a printed [`Func`]. It has no named dimensions, and it may use `let`, which compiler
/// passes introduce but users cannot write.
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
    /// Whether the parameter is marked `const`, which makes it a weight.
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

    /// The names of the dimensions in the parameters' shapes.
    pub fn shape_dims(&self) -> BTreeSet<&str> {
        let dims = self.parameters.iter().flat_map(|parameter| &parameter.shape);
        dims.filter_map(|dim| if let Dim::Named(name) = dim { Some(&**name) } else { None })
            .collect()
    }

    /// The names of all the dimensions. No argument can give one that is in no shape, like a
    /// window's radius.
    pub fn dims(&self) -> BTreeSet<&str> {
        let mut names = self.shape_dims();
        for Statement { binders, body, .. } in &self.statements {
            for term in binders.iter().flat_map(|binder| &binder.extent).chain([body]) {
                term.visit(&mut |term| {
                    if let TermKind::Dimension(name) = &term.kind {
                        names.insert(name);
                    }
                });
            }
        }
        names
    }

    pub fn outputs(&self) -> impl Iterator<Item = &str> {
        self.outputs.iter().map(|name| name.text.as_str())
    }

    /// Builds and verifies the function for these values of the named dimensions. Entries of `dims`
    /// that the definition does not use are ignored.
    pub fn instantiate(&self, dims: &BTreeMap<String, i64>) -> Result<Func, Error> {
        let sizes = dims.iter().map(|(name, &size)| (name.clone(), size.into()));
        self.instantiate_open(&sizes.collect())
    }

    /// Like [`instantiate`](Self::instantiate), but a dimension may be open. It is an error if the
    /// function cannot be proved valid for every value of the symbols, even if it is valid for
    /// some. [`least_dims`](Self::least_dims) finds the ranges that the symbols need.
    pub fn instantiate_open(&self, dims: &BTreeMap<String, Size>) -> Result<Func, Error> {
        elaborate::function(self, dims)
    }
}
