//! Dot-product instructions, and the terms that they can sum.
//!
//! Such an instruction multiplies the two or four narrow elements in a 32-bit lane of one operand
//! by those of another, and adds the products to the lane of an accumulator.

use crate::{BinaryOp, DType, Expr, Extensions, Interval, Isa, Numerics, Target, TensorDecl};

/// What a dot-product instruction multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dot {
    I16,
    U8ByI8,
    I8,
    U8,
    Bf16,
}

impl Dot {
    /// The products that one lane sums.
    pub fn terms(self) -> i64 {
        if matches!(self, Self::I16 | Self::Bf16) { 2 } else { 4 }
    }

    pub fn operands(self) -> [DType; 2] {
        match self {
            Self::I16 => [DType::I16; 2],
            Self::U8ByI8 => [DType::U8, DType::I8],
            Self::I8 => [DType::I8; 2],
            Self::U8 => [DType::U8; 2],
            Self::Bf16 => [DType::Bf16; 2],
        }
    }
}

/// The largest product that may be scaled. An unrolled block's sum of those cannot overflow.
const MAX_SCALED_PRODUCT: i64 = 1 << 19;

/// A sum's term as the product of two factors, and perhaps of some float scales.
#[derive(Clone)]
pub struct Product<'a> {
    pub factors: [&'a Expr; 2],
    /// Present if the factors are integers and the term is a float, as in `f32(A * W) * S`.
    pub scales: Option<Vec<&'a Expr>>,
    /// What is subtracted before the scales apply, as in `(f32(A * W) - C) * S`.
    pub offset: Option<&'a Expr>,
}

impl<'a> Product<'a> {
    pub fn of(term: &'a Expr, tensors: &[TensorDecl]) -> Option<Self> {
        let pair = |expr: &'a Expr| match expr {
            Expr::Binary(BinaryOp::Mul, a, b) => Some([&**a, &**b]),
            _ => None,
        };
        let of_integers = |factor: &'a Expr| match factor {
            Expr::Cast(DType::F32, whole) if whole.dtype(tensors) == DType::I32 => {
                let Interval { lo, hi, .. } = whole.range(tensors);
                pair(whole).filter(|_| lo.abs().max(hi) <= MAX_SCALED_PRODUCT)
            }
            _ => None,
        };
        let shifted = |factor: &'a Expr| match factor {
            Expr::Binary(BinaryOp::Sub, product, offset) => {
                Some((of_integers(product)?, Some(&**offset)))
            }
            _ => Some((of_integers(factor)?, None)),
        };
        let mut scales = term.factors();
        match scales.iter().position(|factor| shifted(factor).is_some()) {
            Some(at) => {
                let (factors, offset) = shifted(scales.remove(at))?;
                Some(Self { factors, scales: Some(scales), offset })
            }
            None => Some(Self { factors: pair(term)?, scales: None, offset: None }),
        }
    }

    /// The target's instructions that give this product exactly, those with most terms first. Each
    /// comes with the factors in the order of its operands.
    pub fn instructions(
        &self,
        tensors: &[TensorDecl],
        numerics: Numerics,
        target: &Target,
    ) -> Vec<(Dot, [&'a Expr; 2])> {
        let ([a, b], Extensions { dot, bf16, .. }) = (self.factors, target.extensions);
        let is_x86 = matches!(target.isa, Isa::Avx2 | Isa::Avx512);
        // Without VNNI, x86 adds pairs of products of bytes in 16 bits, and would saturate.
        let pairs_fit = || {
            let Interval { lo, hi, .. } = (a.clone() * b.clone()).range(tensors);
            2 * lo.abs().max(hi) <= i16::MAX.into()
        };
        let exists = |kind: &Dot| match kind {
            Dot::U8ByI8 => is_x86 && (dot || pairs_fit()),
            Dot::I8 | Dot::U8 => target.isa == Isa::Neon && dot,
            Dot::I16 => is_x86,
            // It flushes subnormals.
            Dot::Bf16 => target.isa == Isa::Avx512 && bf16 && numerics > Numerics::Exact,
        };
        let ordered = |kind: Dot| {
            let [first, second] = kind.operands();
            let fits = |[a, b]: &[&Expr; 2]| a.fits(first, tensors) && b.fits(second, tensors);
            [[a, b], [b, a]].into_iter().find(fits).map(|factors| (kind, factors))
        };
        let all = [Dot::U8ByI8, Dot::I8, Dot::U8, Dot::I16, Dot::Bf16].into_iter();
        all.filter_map(ordered).filter(|(kind, _)| exists(kind)).collect()
    }
}
