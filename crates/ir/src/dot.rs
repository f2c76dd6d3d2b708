//! Dot-product instructions, and the terms that they can sum.
//!
//! Such an instruction multiplies the two or four narrow elements in a 32-bit lane of one operand
//! by those of another, and adds the products to the lane of an accumulator. On a GPU's tensor cores,
//! the threads of a warp do that together for 16 rows and 8 columns.

use crate::{BinaryOp, DType, Expr, Extensions, Gpu, Interval, Isa, Numerics, Target, TensorDecl};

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

/// What tensor cores multiply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WarpDot {
    F16,
    Bf16,
    Tf32,
    /// For the left and the right operand, whether its bytes are signed.
    Bytes([bool; 2]),
}

impl WarpDot {
    /// The threads of a warp form this many groups, of so many members. A group holds two rows of the
    /// left operand and of the sums, and one column of the right operand.
    pub const GROUPS: i64 = 8;
    pub const MEMBERS: i64 = 4;

    /// The instruction that multiplies these factors, if the GPU has one that the numerics allow.
    pub fn of(
        factors: [&Expr; 2],
        tensors: &[TensorDecl],
        numerics: Numerics,
        gpu: Gpu,
    ) -> Option<Self> {
        let both_fit = |dtype| factors.iter().all(|factor| factor.fits(dtype, tensors));
        let is_signed = |factor: &Expr| {
            [DType::U8, DType::I8].iter().position(|&it| factor.fits(it, tensors)).map(|at| at > 0)
        };
        // Tensor cores cut their sums off, where other units round them.
        let may_truncate = numerics > Numerics::Exact;
        match gpu.capability {
            75.. if may_truncate && both_fit(DType::F16) => Some(Self::F16),
            _ if !gpu.has_bf16_and_tf32() => None,
            _ if may_truncate && both_fit(DType::Bf16) => Some(Self::Bf16),
            _ if numerics == Numerics::Tf32 && both_fit(DType::F32) => Some(Self::Tf32),
            _ => Some(Self::Bytes([is_signed(factors[0])?, is_signed(factors[1])?])),
        }
    }

    /// The elements in a 32-bit word.
    pub fn per_word(self) -> i64 {
        match self {
            Self::Tf32 => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::Bytes(_) => 4,
        }
    }

    /// The products that one instruction adds to each sum. The members of a group share them out.
    pub fn terms(self, gpu: Gpu) -> i64 {
        Self::MEMBERS * self.per_word() * if gpu.has_bf16_and_tf32() { 2 } else { 1 }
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
