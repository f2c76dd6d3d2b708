//! Recognises reductions in which data decides the one output that each term counts for.
//!
//! ```text
//! Y[s, d] = sum[i](select(S[i] == s, X[i, d], 0))      term i counts only for s = S[i]
//! ```

use crate::{BinaryOp, DType, Expr, Index, ReduceOp, Scalar, Size, Stage, TensorDecl, Var};

/// How a stage's reduction is a scatter.
#[derive(Clone, Debug)]
pub struct Scatter {
    /// Axes of the output, each with the only position at which a term can count. The position may
    /// lie outside the axis.
    pub targets: Vec<(Var, Expr)>,
    /// What a term is where it does not count. For a maximum or a minimum, that may be any literal.
    pub otherwise: Scalar,
}

impl Stage {
    pub fn scatter(&self, tensors: &[TensorDecl]) -> Option<Scatter> {
        let (op, _, mut term) = self.body.reduction()?;
        let mut lookups = Vec::new();
        while let Expr::Lookup(var, position, body) = term {
            lookups.push((*var, &**position));
            term = body;
        }
        let (conditions, _, otherwise) = term.as_masked()?;
        let is_extreme = matches!(op, ReduceOp::Max | ReduceOp::Min);
        if !(is_extreme || otherwise == op.identity(otherwise.dtype())) || self.is_recurrent() {
            return None;
        }
        let mut targets = Vec::<(Var, Expr)>::new();
        for axis in (0..tensors[self.output.0].shape.len()).map(Var) {
            let positions = conditions.iter().filter_map(|it| it.solved_for(axis, tensors));
            let mut positions = positions.map(|position| {
                lookups.iter().rev().fold(position, |inner, &(var, position)| {
                    match inner.uses(var) {
                        true => Expr::Lookup(var, position.clone().into(), inner.into()),
                        false => inner,
                    }
                })
            });
            let found = positions.find(|position| {
                let mut others = targets.iter();
                !position.reads().is_empty()
                    && !position.uses(axis)
                    && others.all(|(other, its)| !position.uses(*other) && !its.uses(axis))
            });
            targets.extend(found.filter(|_| self.axes[axis.0].extent != 1).map(|it| (axis, it)));
        }
        (!targets.is_empty()).then_some(Scatter { targets, otherwise })
    }
}

impl Expr {
    /// Takes apart `select(a && b, value, literal)`, and such selects inside each other. Returns the
    /// conditions, the value and the literal.
    pub fn as_masked(&self) -> Option<(Vec<&Self>, &Self, Scalar)> {
        let Self::Select(test, value, otherwise) = self else { return None };
        let Self::Const(otherwise) = **otherwise else { return None };
        let inner = value.as_masked().filter(|&(.., literal)| literal == otherwise);
        let (inner, value, _) = inner.unwrap_or((Vec::new(), value, otherwise));
        Some(([test.conjuncts(), inner].concat(), value, otherwise))
    }

    /// The inverse of [`Self::as_masked`].
    pub fn masked(self, conditions: impl IntoIterator<Item = Self>, otherwise: Scalar) -> Self {
        match conditions.into_iter().reduce(|a, b| Self::binary(BinaryOp::And, a, b)) {
            Some(test) => Self::Select(test.into(), self.into(), Self::Const(otherwise).into()),
            None => self,
        }
    }

    pub(crate) fn conjuncts(&self) -> Vec<&Self> {
        match self {
            Self::Binary(BinaryOp::And, a, b) => [a.conjuncts(), b.conjuncts()].concat(),
            _ => vec![self],
        }
    }

    /// The only value of `var` for which an equality of integers can hold.
    pub(crate) fn solved_for(&self, var: Var, tensors: &[TensorDecl]) -> Option<Self> {
        let Self::Binary(BinaryOp::Eq, a, b) = self else { return None };
        let (own, other) = if a.uses(var) { (a, b) } else { (b, a) };
        let index = match &**own {
            Self::Cast(DType::I32 | DType::I64, inner) => inner,
            _ => own,
        };
        let (Self::Index(index), false) = (&**index, other.uses(var)) else { return None };
        if index.as_var() == Some(var) {
            return Some(Self::clone(other));
        }
        let sign = index.stride(var).filter(|stride| stride.abs() == 1)?;
        let rest = Self::Index(index.clone() - Index::from(var) * sign);
        let other = match other.dtype(tensors) {
            DType::I64 => Self::clone(other),
            _ => Self::Cast(DType::I64, other.clone()),
        };
        Some(if sign > 0 { other - rest } else { rest - other })
    }

    /// The nearest value in `0..extent` to this integer.
    pub fn clamped(self, extent: Size, tensors: &[TensorDecl]) -> Self {
        let dtype = self.dtype(tensors);
        let last =
            if dtype == DType::I32 { (extent - 1).min(i64::from(i32::MAX)) } else { extent - 1 };
        let above_zero = Self::binary(BinaryOp::Max, self, Self::from_index(0.into(), dtype));
        Self::binary(BinaryOp::Min, above_zero, Self::from_index(last.into(), dtype))
    }
}
