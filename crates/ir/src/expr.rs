//! The expression tree that defines one element of a tensor.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{BinaryOp, DType, Index, ReduceOp, Scalar, Size, TensorDecl, TensorId, UnaryOp, Var};

/// A read of one element of a tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Read {
    pub tensor: TensorId,
    pub subscripts: Vec<Index>,
    /// The value that an out-of-bounds read gives. If there is none, the verifier proves that the
    /// subscripts stay in bounds.
    pub fill: Option<Scalar>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Expr {
    Const(Scalar),
    /// An index used as an `i64` value.
    Index(Index),
    Read(Read),
    /// An entry of a small literal table of one type, which folds away when its loops are unrolled.
    Table(Arc<[Scalar]>, Index),
    Unary(UnaryOp, Box<Expr>),
    Binary(BinaryOp, Box<Expr>, Box<Expr>),
    /// The condition, the value where it holds, and the value elsewhere. All three are evaluated.
    Select(Box<Expr>, Box<Expr>, Box<Expr>),
    /// A cast from a float to an integer rounds toward zero, and is unspecified out of range. A
    /// cast to bool means `!= 0`. A cast to a narrow type wraps or rounds the value to that type,
    /// and gives it in the wide one.
    Cast(DType, Box<Expr>),
    /// Combines the term over all values of the variables.
    Reduce(ReduceOp, Vec<Var>, Box<Expr>),
    /// A data-dependent subscript, as in a gather. Within the second expression, the variable has
    /// the integer value of the first. A value outside the variable's extent fails the run.
    Lookup(Var, Box<Expr>, Box<Expr>),
    /// Evaluates the second expression, with [`Expr::Bound`] standing for the value of the first.
    /// This lets an epilogue use its reduction several times, as `x * sigmoid(x)` does.
    Let(Box<Expr>, Box<Expr>),
    /// The value of the innermost enclosing [`Expr::Let`]. No reduction may lie between the two.
    Bound(DType),
}

impl Expr {
    pub fn float(value: f32) -> Self {
        Self::Const(Scalar::F32(value))
    }

    /// A literal in the given type.
    pub fn number(dtype: DType, value: f64) -> Self {
        Self::Const(Scalar::from_float(dtype, value))
    }

    /// A size as an `i64` value.
    pub fn size(size: impl Into<Size>) -> Self {
        let size = size.into();
        size.fixed().map_or_else(|| Self::Index(size.into()), |n| Self::Const(Scalar::I64(n)))
    }

    /// An index as a value of the given type.
    pub fn from_index(index: Index, dtype: DType) -> Self {
        match index.as_constant() {
            Some(value) => Self::Const(Scalar::from_int(dtype, value)),
            None if dtype == DType::I64 => Self::Index(index),
            None => Self::Cast(dtype, Self::Index(index).into()),
        }
    }

    /// The size that the expression is, if it is an `i64` that depends on no variable or tensor.
    pub fn as_size(&self) -> Option<Size> {
        match self {
            Self::Const(Scalar::I64(number)) => Some((*number).into()),
            Self::Index(index) => index.as_size(),
            _ => None,
        }
    }

    /// Whether any index in the tree has an open size.
    pub fn is_open(&self) -> bool {
        self.any(&|node| node.indices().iter().any(Index::is_open))
    }

    pub fn read(tensor: TensorId, subscripts: Vec<Index>) -> Self {
        Self::Read(Read { tensor, subscripts, fill: None })
    }

    pub fn unary(op: UnaryOp, operand: Self) -> Self {
        Self::Unary(op, operand.into())
    }

    pub fn binary(op: BinaryOp, left: Self, right: Self) -> Self {
        Self::Binary(op, left.into(), right.into())
    }

    /// An element of a concatenation along `axis`, found by binary search. Each part comes with its
    /// start, and `read` gives its element at a position that may lie outside it.
    pub fn concatenation<Part>(
        parts: &[(Size, Part)],
        axis: Var,
        read: &impl Fn(&Part, Index) -> Self,
    ) -> Self {
        if let [(start, part)] = parts {
            return read(part, Index::from(axis) - *start);
        }
        let (low, high) = parts.split_at(parts.len() / 2);
        let is_low = Self::binary(BinaryOp::Lt, Self::Index(axis.into()), Self::size(high[0].0));
        let [low, high] = [low, high].map(|half| Self::concatenation(half, axis, read).into());
        Self::Select(is_low.into(), low, high)
    }

    /// The type of the value, which is never narrow. See also [`Self::storage`].
    pub fn dtype(&self, tensors: &[TensorDecl]) -> DType {
        match self {
            Self::Const(value) => value.dtype(),
            Self::Index(_) => DType::I64,
            Self::Read(read) => tensors[read.tensor.0].dtype.wide(),
            Self::Table(entries, _) => entries.first().map_or(DType::F32, |entry| entry.dtype()),
            Self::Binary(op, ..) if op.is_comparison() => DType::Bool,
            Self::Cast(dtype, _) | Self::Bound(dtype) => dtype.wide(),
            Self::Unary(_, value)
            | Self::Binary(_, value, _)
            | Self::Select(_, value, _)
            | Self::Reduce(_, _, value)
            | Self::Let(_, value)
            | Self::Lookup(_, _, value) => value.dtype(tensors),
        }
    }

    pub fn children(&self) -> impl Iterator<Item = &Self> {
        let children: [Option<&Self>; 3] = match self {
            Self::Const(_) | Self::Index(_) | Self::Read(_) | Self::Table(..) | Self::Bound(_) => {
                [None; 3]
            }
            Self::Unary(_, a) | Self::Cast(_, a) | Self::Reduce(_, _, a) => [Some(a), None, None],
            Self::Binary(_, a, b) | Self::Lookup(_, a, b) | Self::Let(a, b) => {
                [Some(a), Some(b), None]
            }
            Self::Select(a, b, c) => [Some(a), Some(b), Some(c)],
        };
        children.into_iter().flatten()
    }

    pub fn children_mut(&mut self) -> impl Iterator<Item = &mut Self> {
        let children: [Option<&mut Self>; 3] = match self {
            Self::Const(_) | Self::Index(_) | Self::Read(_) | Self::Table(..) | Self::Bound(_) => {
                [None, None, None]
            }
            Self::Unary(_, a) | Self::Cast(_, a) | Self::Reduce(_, _, a) => [Some(a), None, None],
            Self::Binary(_, a, b) | Self::Lookup(_, a, b) | Self::Let(a, b) => {
                [Some(a), Some(b), None]
            }
            Self::Select(a, b, c) => [Some(a), Some(b), Some(c)],
        };
        children.into_iter().flatten()
    }

    /// Visits every node, parents first.
    pub fn visit<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        self.children().for_each(|child| child.visit(visit));
    }

    /// Visits every node, children first, so nodes that `visit` inserts are not visited.
    pub fn rewrite(&mut self, visit: &mut impl FnMut(&mut Self)) {
        self.children_mut().for_each(|child| child.rewrite(visit));
        visit(self);
    }

    /// Whether any node in the tree passes `test`.
    pub fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || self.children().any(|child| child.any(test))
    }

    /// Whether any index in the tree has the variable.
    pub fn uses(&self, var: Var) -> bool {
        self.any(&|node| node.indices().iter().any(|index| index.uses(var)))
    }

    pub fn reads_from(&self, tensor: TensorId) -> bool {
        self.any(&|node| matches!(node, Self::Read(read) if read.tensor == tensor))
    }

    /// The indices in this node, not counting those in its children.
    pub fn indices(&self) -> &[Index] {
        match self {
            Self::Index(index) | Self::Table(_, index) => std::slice::from_ref(index),
            Self::Read(read) => &read.subscripts,
            _ => &[],
        }
    }

    /// Replaces every index in the tree.
    pub fn map_indices(&mut self, change: &impl Fn(&Index) -> Index) {
        self.rewrite(&mut |node| match node {
            Self::Index(index) | Self::Table(_, index) => *index = change(index),
            Self::Read(read) => read.subscripts.iter_mut().for_each(|index| *index = change(index)),
            _ => {}
        });
    }

    /// Every read in the tree, from left to right.
    pub fn reads(&self) -> Vec<&Read> {
        let mut reads = Vec::new();
        self.visit(&mut |node| {
            if let Self::Read(read) = node {
                reads.push(read);
            }
        });
        reads
    }

    /// The leftmost, outermost reduction: its operator, its variables and its term.
    pub fn reduction(&self) -> Option<(ReduceOp, &[Var], &Self)> {
        match self {
            Self::Reduce(op, vars, term) => Some((*op, vars, term)),
            _ => self.children().find_map(Self::reduction),
        }
    }

    /// The operands of a chain of multiplications, or else the expression itself.
    pub fn factors(&self) -> Vec<&Self> {
        match self {
            Self::Binary(BinaryOp::Mul, a, b) => [a.factors(), b.factors()].concat(),
            _ => vec![self],
        }
    }

    /// Replaces the reduction with `new`. The expression must have only one reduction.
    pub fn replace_reduction(&mut self, new: Self) {
        self.rewrite(&mut |node| {
            if matches!(node, Self::Reduce(..)) {
                node.clone_from(&new);
            }
        });
    }
}

macro_rules! arithmetic {
    ($($name:ident $method:ident),*) => {$(
        impl std::ops::$name for Expr {
            type Output = Self;
            fn $method(self, other: Self) -> Self {
                Self::binary(BinaryOp::$name, self, other)
            }
        }
    )*};
}
arithmetic!(Add add, Sub sub, Mul mul, Div div);
