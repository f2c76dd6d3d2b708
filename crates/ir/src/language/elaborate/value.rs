//! Reads a term as an [`Expr`] of a given type.

use std::slice;

use super::types::Type;
use super::{Builder, Error, Kind, Result, Term};
use crate::verify::MAX_NODES;
use crate::{BinaryOp, DType, Expr, Index, Scalar, UnaryOp};

impl<'a> Builder<'a> {
    /// The term's value, where its surroundings ask for no type.
    pub(super) fn natural_value(&mut self, term: &'a Term) -> Result<Expr> {
        self.value(term, self.type_of(term)?.natural())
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
        if matches!(ty, Type::Whole | Type::Index)
            && let Some(value) = self.index_value(term, dtype)
        {
            return Ok(value);
        }
        self.operation(term, dtype)
    }

    /// Arithmetic on indices stays an [`Index`], so that its range is known to later passes.
    fn index_value(&self, term: &Term, dtype: DType) -> Option<Expr> {
        if matches!(term.kind, Kind::Number(_)) || (dtype.is_float() && divides(term)) {
            return None;
        }
        self.index(term).ok().map(|index| convert(index, dtype))
    }

    fn operation(&mut self, term: &'a Term, dtype: DType) -> Result<Expr> {
        let operands = &term.operands[..];
        Ok(match &term.kind {
            Kind::Number(text) => Expr::Const(number(text, dtype).ok_or_else(|| {
                Error::new(&term.span, format!("`{text}` is out of the range of {dtype}"))
            })?),
            Kind::Bool(value) => Expr::Const(Scalar::Bool(*value)),
            Kind::Dimension(_) | Kind::Index(_) | Kind::Remainder => {
                convert(self.index(term)?, dtype)
            }
            Kind::Binary(BinaryOp::Div) if !dtype.is_float() => convert(self.index(term)?, dtype),
            Kind::Read(name, fill) => self.read(name, fill.as_deref(), term)?,
            Kind::Unary(op) => match (op, self.value(&operands[0], dtype)?) {
                (UnaryOp::Neg, Expr::Const(Scalar::F32(value))) => Expr::float(-value),
                (UnaryOp::Neg, Expr::Const(Scalar::F64(value))) => Expr::number(dtype, -value),
                (_, operand) => Expr::unary(*op, operand),
            },
            Kind::Binary(op) => self.binary(*op, term, dtype)?,
            Kind::Select => Expr::Select(
                self.value(&operands[0], DType::Bool)?.into(),
                self.value(&operands[1], dtype)?.into(),
                self.value(&operands[2], dtype)?.into(),
            ),
            Kind::Let => {
                let own = self.type_of(&operands[0])?.natural();
                let (value, outer) = (self.value(&operands[0], own)?, self.bound.replace(own));
                let body = self.value(&operands[1], dtype)?;
                self.bound.set(outer);
                Expr::Let(value.into(), body.into())
            }
            Kind::Bound => Expr::Bound(self.bound.get()),
            Kind::Cast(_) => self.cast(&operands[0], dtype)?,
            Kind::Reduce(op, binders) => {
                let body = &operands[0];
                let (vars, term) = self.bind(binders, body, |this| this.value(body, dtype))?;
                Expr::Reduce(*op, vars, term.into())
            }
            Kind::Lookup(binder) => {
                let (position, body) = (self.position(&operands[0])?, &operands[1]);
                let binders = slice::from_ref(&**binder);
                let (vars, body) = self.bind(binders, body, |this| this.value(body, dtype))?;
                Expr::Lookup(vars[0], position.into(), body.into())
            }
        })
    }

    fn binary(&mut self, op: BinaryOp, term: &'a Term, mut dtype: DType) -> Result<Expr> {
        if op.is_comparison() {
            dtype = self.common_type(&term.operands)?.natural();
            if !op.accepts(dtype) {
                return Err(not_for_bool(op.symbol(), term));
            }
        }
        let (left, right) = (&term.operands[0], &term.operands[1]);
        Ok(Expr::binary(op, self.value(left, dtype)?, self.value(right, dtype)?))
    }

    fn cast(&mut self, operand: &'a Term, dtype: DType) -> Result<Expr> {
        let from = match self.type_of(operand)? {
            Type::Whole if dtype != DType::Bool => dtype,
            Type::Real if dtype.is_float() => dtype,
            ty => ty.natural(),
        };
        let value = self.value(operand, from)?;
        Ok(if from == dtype { value } else { Expr::Cast(dtype, value.into()) })
    }

    /// Refuses arithmetic whose result would be a bool.
    fn check_operator(&self, term: &Term, dtype: DType) -> Result<()> {
        let symbol = match &term.kind {
            _ if dtype != DType::Bool => return Ok(()),
            Kind::Unary(op) if !op.accepts(dtype) => op.symbol(),
            Kind::Binary(op) if !op.accepts(dtype) && !op.is_comparison() => op.symbol(),
            Kind::Reduce(op, _) => op.symbol(),
            _ => return Ok(()),
        };
        Err(not_for_bool(symbol, term))
    }
}

fn not_for_bool(symbol: &str, term: &Term) -> Error {
    Error::new(&term.span, format!("`{symbol}` takes numbers, not bool"))
        .help("convert with `f32(..)` or `i32(..)`, or combine conditions with `&&`, `||` and `!`")
}

/// Whether the term has a `/` whose meaning depends on its type. Under `%` it always rounds down.
fn divides(term: &Term) -> bool {
    match term.kind {
        Kind::Binary(BinaryOp::Div) => true,
        Kind::Remainder => false,
        _ => term.operands.iter().any(divides),
    }
}

fn convert(index: Index, dtype: DType) -> Expr {
    match index.as_constant() {
        Some(value) => Expr::Const(Scalar::from_int(dtype, value)),
        None if dtype == DType::I64 => Expr::Index(index),
        None => Expr::Cast(dtype, Expr::Index(index).into()),
    }
}

fn number(text: &str, dtype: DType) -> Option<Scalar> {
    let fits = |value: &Scalar| !value.as_float().is_some_and(f64::is_infinite) || text == "inf";
    match dtype {
        DType::F32 => text.parse().ok().map(Scalar::F32).filter(fits),
        DType::F64 => text.parse().ok().map(Scalar::F64).filter(fits),
        DType::I32 => text.parse().ok().map(Scalar::I32),
        DType::I64 => text.parse().ok().map(Scalar::I64),
        DType::Bool => Some(Scalar::Bool(text == "1")),
    }
}
