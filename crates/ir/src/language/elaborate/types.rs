//! Finds the type of a term from its leaves. Literals and indices leave it open.

use super::index::is_whole;
use super::{Builder, Error, Kind, Result, Term};
use crate::{BinaryOp, DType, UnaryOp};

/// Where operands differ, the later of these wins, and a fixed type that loses is an error.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Type {
    /// Made of whole numbers and dimensions.
    Whole,
    /// Made of those and indices.
    Index,
    /// A float of either width: made of those, decimals and the functions that take floats.
    Real,
    Fixed(DType),
}

impl Type {
    /// The type that the term takes when its surroundings ask for none.
    pub fn natural(self) -> DType {
        match self {
            Self::Whole | Self::Real => DType::F32,
            Self::Index => DType::I64,
            Self::Fixed(dtype) => dtype,
        }
    }

    /// Among fixed types the widest wins, so that the cast suggested loses nothing.
    fn strength(self) -> u8 {
        match self {
            Self::Whole => 0,
            Self::Index => 1,
            Self::Fixed(DType::Bool) => 2,
            Self::Fixed(DType::I32) => 3,
            Self::Fixed(DType::I64) => 4,
            Self::Real => 5,
            Self::Fixed(DType::F32) => 6,
            Self::Fixed(DType::F64) => 7,
        }
    }

    fn join(self, other: Self) -> Self {
        std::cmp::max_by_key(self, other, |ty| ty.strength())
    }
}

impl Builder<'_> {
    pub(super) fn type_of(&self, term: &Term) -> Result<Type> {
        let operands = &term.operands[..];
        Ok(match &term.kind {
            Kind::Number(text) if is_whole(text) => Type::Whole,
            Kind::Dimension(_) => Type::Whole,
            Kind::Index(_) => Type::Index,
            Kind::Read(name, _) => {
                Type::Fixed(self.func.tensor(self.tensor_read(name, term)?).dtype)
            }
            Kind::Cast(dtype) => Type::Fixed(*dtype),
            Kind::Bool(_) | Kind::Unary(UnaryOp::Not) => Type::Fixed(DType::Bool),
            Kind::Binary(BinaryOp::Quotient) => match self.common_type(operands)? {
                Type::Fixed(DType::I32) => Type::Fixed(DType::I32),
                _ => Type::Fixed(DType::I64),
            },
            Kind::Binary(op) if op.is_comparison() || !op.accepts(DType::F32) => {
                Type::Fixed(DType::Bool)
            }
            Kind::Unary(UnaryOp::Neg | UnaryOp::Abs) => self.type_of(&operands[0])?,
            Kind::Bound => Type::Fixed(self.bound.get()),
            Kind::Let => {
                let outer = self.bound.replace(self.type_of(&operands[0])?.natural());
                let ty = self.type_of(&operands[1]);
                self.bound.set(outer);
                ty?
            }
            Kind::Number(_) | Kind::Unary(_) | Kind::Binary(BinaryOp::Pow) => {
                self.common_type(operands)?.join(Type::Real)
            }
            Kind::Binary(BinaryOp::Div) => {
                match (self.type_of(&operands[0])?, self.type_of(&operands[1])?) {
                    (dividend @ (Type::Whole | Type::Index), Type::Whole) => dividend,
                    (dividend, divisor) => dividend.join(divisor).join(Type::Real),
                }
            }
            Kind::Binary(_) | Kind::Remainder | Kind::Reduce(..) => self.common_type(operands)?,
            Kind::Select | Kind::Lookup(_) => self.common_type(&operands[1..])?,
        })
    }

    pub(super) fn common_type(&self, terms: &[Term]) -> Result<Type> {
        terms.iter().try_fold(Type::Whole, |common, term| Ok(common.join(self.type_of(term)?)))
    }

    /// Refuses a term that cannot have the type `wanted`.
    pub(super) fn check_type(&self, term: &Term, ty: Type, wanted: DType) -> Result<()> {
        let text = self.quote(term);
        let found = match ty {
            Type::Fixed(dtype) if dtype != wanted => dtype.to_string(),
            Type::Real if !wanted.is_float() => ty.natural().to_string(),
            Type::Whole | Type::Index if wanted == DType::Bool && !matches!(text, "0" | "1") => {
                "a number".into()
            }
            _ => return Ok(()),
        };
        let help = match (wanted, &term.kind) {
            (DType::Bool, _) => format!("compare it, as in `{text} != 0`"),
            (_, Kind::Number(_)) => {
                "write a whole number, or convert the rest with `f32(..)`".into()
            }
            _ => format!("convert it with `{wanted}({text})`"),
        };
        Err(Error::new(&term.span, format!("expected {wanted}, but this is {found}")).help(help))
    }
}
