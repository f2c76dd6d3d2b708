//! Converts a term to an [`Index`], for a subscript or an extent.

use super::{Error, Result, Span, StageBuilder, Term, TermKind};
use crate::verify::{MAX_COUNT, magnitude};
use crate::{BinaryOp, Index, Interval, Size, UnaryOp};

impl StageBuilder<'_> {
    pub(super) fn index(&self, term: &Term) -> Result<Index> {
        self.index_within(term, &self.stage.ranges())
    }

    fn index_within(&self, term: &Term, ranges: &[Interval]) -> Result<Index> {
        let refuse = |message: &str| Error::new(&term.span, message);
        let operand = |position: usize| self.index_within(&term.operands[position], ranges);
        let divisor = || match operand(1)?.as_size() {
            Some(divisor) if divisor.least() >= 1 => Ok(divisor),
            _ => Err(Error::new(
                &term.operands[1].span,
                "an index divides only by a positive constant",
            )),
        };
        let index = match &term.kind {
            // A literal that overflows becomes `i64::MAX`, which the size check below refuses.
            TermKind::Number(text) if is_whole(text) => text.parse().unwrap_or(i64::MAX).into(),
            TermKind::Dimension(name) => self.dimension(name, &term.span)?.into(),
            TermKind::Index(name) => {
                let bound = self.scope.iter().find(|(bound, _)| bound.text == *name);
                bound.ok_or_else(|| refuse("this index has no value yet"))?.1.into()
            }
            TermKind::Unary(UnaryOp::Neg) => -operand(0)?,
            TermKind::Binary(BinaryOp::Add) => operand(0)? + operand(1)?,
            TermKind::Binary(BinaryOp::Sub) => operand(0)? - operand(1)?,
            TermKind::Binary(BinaryOp::Mul) => {
                let (a, b) = (operand(0)?, operand(1)?);
                let product = b.as_size().map(|factor| a.clone() * factor);
                let product = product.or_else(|| a.as_size().map(|factor| b * factor));
                product
                    .ok_or_else(|| refuse("an index can be multiplied only by a constant here"))?
            }
            TermKind::Binary(BinaryOp::Div) => operand(0)?.div_floor(divisor()?, ranges),
            TermKind::Remainder => operand(0)?.mod_floor(divisor()?, ranges),
            TermKind::Binary(BinaryOp::Min) => operand(0)?.min_with(operand(1)?, ranges),
            TermKind::Binary(BinaryOp::Max) => operand(0)?.max_with(operand(1)?, ranges),
            _ => {
                return Err(refuse("expected an index or a whole number")
                    .help("subscripts, extents, `%` and integer `/` take only those"));
            }
        };
        if magnitude(&index, ranges) > MAX_COUNT {
            return Err(refuse("this is too large for an index, whose limit is 2^48"));
        }
        Ok(index)
    }

    pub(super) fn dimension(&self, name: &str, span: &Span) -> Result<Size> {
        let dimensions = self.source.shape_dims();
        let is_tensor = self.func.find(name).is_some() && !dimensions.contains(name);
        if let Some(&size) = self.dims.get(name).filter(|_| !is_tensor) {
            return Ok(size);
        }
        if is_tensor {
            return Err(Error::new(span, format!("`{name}` is a tensor, so it needs subscripts"))
                .help(format!("write `{name}[i]`, or `{name}[]` for a scalar")));
        }
        let indices = self.scope.iter().map(|(bound, _)| bound.text.as_str());
        let help = format!(
            "list it left of `=`, reduce over it with `sum[{name}](..)`, or give it a size with \
             `--dim {name}=..`"
        );
        Err(Error::new(span, format!("`{name}` is not an index or a dimension"))
            .help(help)
            .suggest(name, indices.chain(dimensions)))
    }
}

/// Whether a number is written with no point or exponent.
pub(super) fn is_whole(number: &str) -> bool {
    number.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-')
}
