//! Converts a term to an [`Expr`] of a given type.

use std::slice;

use super::types::InferredType;
use super::{Error, Result, StageBuilder, Term, TermKind};
use crate::verify::MAX_NODES;
use crate::{BinaryOp, DType, Expr, Scalar, UnaryOp};

impl<'a> StageBuilder<'a> {
    /// Converts a term whose context does not require a type.
    pub(super) fn default_typed_value(&mut self, term: &'a Term) -> Result<Expr> {
        self.value(term, self.type_of(term)?.default_dtype())
    }

    pub(super) fn value(&mut self, term: &'a Term, dtype: DType) -> Result<Expr> {
        self.nodes += 1;
        if self.nodes > MAX_NODES {
            let message = format!("this statement has more than {MAX_NODES} operations");
            return Err(Error::new(&term.span, message));
        }
        let ty = self.type_of(term)?;
        self.check_type(term, ty, dtype)?;
        self.check_operator(term, dtype)?;
        if matches!(ty, InferredType::Whole | InferredType::Index)
            && let Some(value) = self.index_value(term, dtype)
        {
            return Ok(value);
        }
        self.operation(term, dtype)
    }

    /// Arithmetic on indices stays an [`Index`](crate::Index), so that its range is known to later passes.
    fn index_value(&self, term: &Term, dtype: DType) -> Option<Expr> {
        if matches!(term.kind, TermKind::Number(_)) || (dtype.is_float() && has_division(term)) {
            return None;
        }
        self.index(term).ok().map(|index| Expr::from_index(index, dtype))
    }

    fn operation(&mut self, term: &'a Term, dtype: DType) -> Result<Expr> {
        let operands = &term.operands[..];
        Ok(match &term.kind {
            TermKind::Number(text) => Expr::Const(number(text, dtype).ok_or_else(|| {
                Error::new(&term.span, format!("`{text}` is out of the range of {dtype}"))
            })?),
            TermKind::Bool(value) => Expr::Const(Scalar::Bool(*value)),
            TermKind::Dimension(_) | TermKind::Index(_) | TermKind::Remainder => {
                Expr::from_index(self.index(term)?, dtype)
            }
            TermKind::Binary(BinaryOp::Div) if !dtype.is_float() => {
                Expr::from_index(self.index(term)?, dtype)
            }
            TermKind::Read(name, fill) => self.read(name, fill.as_deref(), term)?,
            TermKind::Unary(op) => match (op, self.value(&operands[0], dtype)?) {
                (UnaryOp::Neg, Expr::Const(Scalar::F32(value))) => Expr::float(-value),
                (UnaryOp::Neg, Expr::Const(Scalar::F64(value))) => Expr::number(dtype, -value),
                (_, operand) => Expr::unary(*op, operand),
            },
            TermKind::Binary(op) => self.binary(*op, term, dtype)?,
            TermKind::Select => Expr::Select(
                self.value(&operands[0], DType::Bool)?.into(),
                self.value(&operands[1], dtype)?.into(),
                self.value(&operands[2], dtype)?.into(),
            ),
            TermKind::Let => {
                let value_type = self.type_of(&operands[0])?.default_dtype();
                let (value, outer) =
                    (self.value(&operands[0], value_type)?, self.let_type.replace(value_type));
                let body = self.value(&operands[1], dtype)?;
                self.let_type.set(outer);
                Expr::Let(value.into(), body.into())
            }
            TermKind::Bound => Expr::Bound(self.let_type.get()),
            TermKind::Cast(to) => self.cast(&operands[0], *to)?,
            TermKind::Reduce(op, binders) => self.reduction(*op, binders, &operands[0], dtype)?,
            TermKind::Position(op, binder) => self.position_of(*op, binder, &operands[0])?,
            TermKind::Lookup(binder) => {
                let (position, body) = (self.position(&operands[0])?, &operands[1]);
                let binders = slice::from_ref(&**binder);
                let (vars, body) =
                    self.bind(binders, body, false, |this| this.value(body, dtype))?;
                Expr::Lookup(vars[0], position.into(), body.into())
            }
        })
    }

    fn binary(&mut self, op: BinaryOp, term: &'a Term, mut dtype: DType) -> Result<Expr> {
        if op.is_comparison() {
            dtype = self.common_type(&term.operands)?.default_dtype();
            if !op.accepts(dtype) {
                return Err(not_for_bool(op.symbol(), term));
            }
        }
        let (left, right) = (&term.operands[0], &term.operands[1]);
        Ok(Expr::binary(op, self.value(left, dtype)?, self.value(right, dtype)?))
    }

    fn cast(&mut self, operand: &'a Term, dtype: DType) -> Result<Expr> {
        let from = match self.type_of(operand)? {
            InferredType::Whole if dtype != DType::Bool => dtype.wide(),
            InferredType::Real if dtype.is_float() => dtype.wide(),
            ty => ty.default_dtype(),
        };
        let value = self.value(operand, from)?;
        // A cast to the wide type is kept where it stops a tensor from being narrow.
        let is_needless = from == dtype && value.storage(&self.func.tensors) == dtype;
        Ok(if is_needless { value } else { Expr::Cast(dtype, value.into()) })
    }

    /// Refuses arithmetic whose result would be a bool.
    fn check_operator(&self, term: &Term, dtype: DType) -> Result<()> {
        let symbol = match &term.kind {
            _ if dtype != DType::Bool => return Ok(()),
            TermKind::Unary(op) if !op.accepts(dtype) => op.symbol(),
            TermKind::Binary(op) if !op.accepts(dtype) && !op.is_comparison() => op.symbol(),
            TermKind::Reduce(op, _) => op.symbol(),
            _ => return Ok(()),
        };
        Err(not_for_bool(symbol, term))
    }
}

pub(super) fn not_for_bool(symbol: &str, term: &Term) -> Error {
    Error::new(&term.span, format!("`{symbol}` takes numbers, not bool"))
        .help("convert with `f32(..)` or `i32(..)`, or combine conditions with `&&`, `||` and `!`")
}

/// Whether the term has a `/` whose meaning depends on its type. Under `%` it always rounds down.
fn has_division(term: &Term) -> bool {
    match term.kind {
        TermKind::Binary(BinaryOp::Div) => true,
        TermKind::Remainder => false,
        _ => term.operands.iter().any(has_division),
    }
}

fn number(text: &str, dtype: DType) -> Option<Scalar> {
    let fits = |value: &Scalar| !value.as_float().is_some_and(f64::is_infinite) || text == "inf";
    match dtype {
        _ if text == "pi" => Some(Scalar::from_float(dtype, std::f64::consts::PI)),
        DType::F32 => text.parse().ok().map(Scalar::F32).filter(fits),
        DType::F64 => text.parse().ok().map(Scalar::F64).filter(fits),

        DType::I64 => text.parse().ok().map(Scalar::I64),
        DType::Bool => Some(Scalar::Bool(text == "1")),
        _ => text.parse().ok().map(Scalar::I32),
    }
}
