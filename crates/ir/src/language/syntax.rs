//! The tree that the parser builds. Subscripts, extents and values share one grammar.

use super::span::Span;
use crate::{BinaryOp, DType, ReduceOp, UnaryOp};

#[derive(Clone, Debug)]
pub(super) struct Name {
    pub text: String,
    pub span: Span,
}

/// `tensor[binders] = body`
#[derive(Clone, Debug)]
pub(super) struct Statement {
    pub tensor: Name,
    pub binders: Vec<Binder>,
    pub body: Term,
}

/// `name` or `name < extent`
#[derive(Clone, Debug)]
pub(super) struct Binder {
    pub name: Name,
    pub extent: Option<Term>,
}

#[derive(Clone, Debug)]
pub(super) struct Term {
    pub kind: TermKind,
    pub operands: Vec<Term>,
    pub span: Span,
    /// The height of this subtree, which the parser limits.
    pub height: usize,
}

#[derive(Clone, Debug)]
pub(super) enum TermKind {
    /// A literal, kept as text with its sign, because its type depends on its context.
    Number(String),
    Bool(bool),
    /// A name that no index around it has.
    Dimension(String),
    Index(String),
    /// The tensor and the fill. The operands are the subscripts.
    Read(Name, Option<Box<Term>>),
    Unary(UnaryOp),
    Binary(BinaryOp),
    Remainder,
    Select,
    Cast(DType),
    Reduce(ReduceOp, Vec<Binder>),
    /// `argmax` or `argmin`: the first position at which this reduction has its result.
    Position(ReduceOp, Box<Binder>),
    /// The operands are the index's value and the expression that uses it.
    Lookup(Box<Binder>),
    /// The operands are a value and the expression in which [`TermKind::Bound`] stands for it.
    Let,
    Bound,
}

impl TermKind {
    /// The child terms that are not operands: a read's fill, or the extents of binders.
    pub fn terms(&self) -> Vec<&Term> {
        match self {
            Self::Read(_, fill) => fill.as_deref().into_iter().collect(),
            Self::Reduce(_, binders) => binders.iter().flat_map(|binder| &binder.extent).collect(),
            Self::Lookup(binder) | Self::Position(_, binder) => binder.extent.iter().collect(),
            _ => Vec::new(),
        }
    }
}

impl Term {
    /// Visits the term and every term inside it.
    pub fn visit<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        self.operands.iter().chain(self.kind.terms()).for_each(|term| term.visit(visit));
    }
}
