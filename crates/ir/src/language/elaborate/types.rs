//! Infers a term's type from its leaves. Literals and indices take their type from their context.

use super::index::is_whole;
use super::{Error, Result, StageBuilder, Term, TermKind};
use crate::{BinaryOp, DType, UnaryOp};

/// What a term's leaves say about its type. Where operands differ, the one with the higher
/// [`priority`](Self::priority) decides, and an operand of another fixed type is an error.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum InferredType {
    /// The term has only whole numbers and dimensions.
    Whole,
    /// The term has indices, and otherwise only whole numbers and dimensions.
    Index,
    /// The term is a float of either width, because it has a decimal or a function of floats.
    Real,
    /// The term must have this type, as a read or a cast must.
    Fixed(DType),
}

impl InferredType {
    /// The type that the term gets when its context does not require one.
    pub fn default_dtype(self) -> DType {
        match self {
            Self::Whole | Self::Real => DType::F32,
            Self::Index => DType::I64,
            Self::Fixed(dtype) => dtype,
        }
    }

    /// The widest fixed type has priority, so that the cast that an error suggests loses nothing.
    fn priority(self) -> u8 {
        match self {
            Self::Whole => 0,
            Self::Index => 1,
            Self::Fixed(DType::Bool) => 2,

            Self::Fixed(DType::I64) => 4,
            Self::Real => 5,
            Self::Fixed(DType::F32) => 6,
            Self::Fixed(DType::F64) => 7,
            Self::Fixed(_) => 3,
        }
    }

    fn join(self, other: Self) -> Self {
        std::cmp::max_by_key(self, other, |ty| ty.priority())
    }
}

impl StageBuilder<'_> {
    pub(super) fn type_of(&self, term: &Term) -> Result<InferredType> {
        let operands = &term.operands[..];
        Ok(match &term.kind {
            TermKind::Number(text) if is_whole(text) => InferredType::Whole,
            TermKind::Dimension(name) => {
                self.dimension(name, &term.span).map(|_| InferredType::Whole)?
            }
            TermKind::Index(_) => InferredType::Index,
            TermKind::Read(name, fill) if self.is_undeclared(name) => {
                fill.as_ref().map_or(Ok(InferredType::Whole), |fill| self.type_of(fill))?
            }
            TermKind::Position(..) => InferredType::Fixed(DType::I64),
            TermKind::Read(name, _) => {
                InferredType::Fixed(self.func.tensor(self.tensor_read(name, term)?).dtype.wide())
            }
            TermKind::Cast(dtype) => InferredType::Fixed(dtype.wide()),
            TermKind::Binary(BinaryOp::Nibble) => InferredType::Fixed(DType::I32),
            TermKind::Bool(_) | TermKind::Unary(UnaryOp::Not) => InferredType::Fixed(DType::Bool),
            TermKind::Binary(BinaryOp::Quotient) => match self.common_type(operands)? {
                InferredType::Fixed(DType::I32) => InferredType::Fixed(DType::I32),
                _ => InferredType::Fixed(DType::I64),
            },
            TermKind::Binary(op) if op.is_comparison() || !op.accepts(DType::F32) => {
                InferredType::Fixed(DType::Bool)
            }
            TermKind::Unary(UnaryOp::Neg | UnaryOp::Abs) => self.type_of(&operands[0])?,
            TermKind::Bound => InferredType::Fixed(self.let_type.get()),
            TermKind::Let => {
                let outer = self.let_type.replace(self.type_of(&operands[0])?.default_dtype());
                let ty = self.type_of(&operands[1]);
                self.let_type.set(outer);
                ty?
            }
            TermKind::Number(_)
            | TermKind::Unary(_)
            | TermKind::Binary(BinaryOp::Pow | BinaryOp::Atan2) => {
                self.common_type(operands)?.join(InferredType::Real)
            }
            TermKind::Binary(BinaryOp::Div) => {
                match (self.type_of(&operands[0])?, self.type_of(&operands[1])?) {
                    (
                        dividend @ (InferredType::Whole | InferredType::Index),
                        InferredType::Whole,
                    ) => dividend,
                    (dividend, divisor) => dividend.join(divisor).join(InferredType::Real),
                }
            }
            TermKind::Binary(_) | TermKind::Remainder | TermKind::Reduce(..) => {
                self.common_type(operands)?
            }
            TermKind::Select | TermKind::Lookup(_) => self.common_type(&operands[1..])?,
        })
    }

    pub(super) fn common_type(&self, terms: &[Term]) -> Result<InferredType> {
        terms
            .iter()
            .try_fold(InferredType::Whole, |common, term| Ok(common.join(self.type_of(term)?)))
    }

    /// Refuses a term that cannot have the type `wanted`.
    pub(super) fn check_type(&self, term: &Term, ty: InferredType, wanted: DType) -> Result<()> {
        let text = self.quote(term);
        let found = match ty {
            InferredType::Fixed(dtype) if dtype != wanted => dtype.to_string(),
            InferredType::Real if !wanted.is_float() => ty.default_dtype().to_string(),
            InferredType::Whole | InferredType::Index
                if wanted == DType::Bool && !matches!(text, "0" | "1") =>
            {
                "a number".into()
            }
            _ => return Ok(()),
        };
        let help = match (wanted, &term.kind) {
            (DType::Bool, _) => format!("compare it, as in `{text} != 0`"),
            (_, TermKind::Number(_)) => {
                "write a whole number, or convert the rest with `f32(..)`".into()
            }
            _ => format!("convert it with `{wanted}({text})`"),
        };
        Err(Error::new(&term.span, format!("expected {wanted}, but this is {found}")).help(help))
    }
}
