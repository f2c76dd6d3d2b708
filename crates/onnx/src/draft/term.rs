//! Arithmetic on elements that may depend on open sizes. It gives what the interpreter would give
//! at every value of those sizes.

use tunesmith_ir::{BinaryOp, DType, Number, Scalar, Size, UnaryOp};

use crate::witness::Witness;

/// The bound on both parts of a ratio. Within it, an `f32` holds the ratio exactly if the divisor
/// is a power of two, and otherwise still lies between the same whole numbers.
const MAX_RATIO_PART: i64 = 1 << 22;
/// The most uses of symbols in one size, so that a long chain of arithmetic cannot grow it without
/// bound.
const MAX_SYMBOL_USES: usize = 64;

/// One element of a tensor.
#[derive(Clone, Copy, PartialEq)]
pub enum Term {
    Number(Number),
    /// An integer that is open.
    Integer(Size),
    /// The float nearest to the first size divided by the second, which is positive.
    Ratio(Size, Size),
}

impl Term {
    pub fn integer(dtype: DType, size: Size) -> Self {
        let number = |number| Self::Number(Scalar::from_int(dtype, number).into());
        size.fixed().map_or(Self::Integer(size), number)
    }

    /// The term as a size, if it is a whole number.
    pub fn as_size(self) -> Option<Size> {
        match self {
            Self::Number(Number::I32(value)) => Some(i64::from(value).into()),
            Self::Number(Number::I64(value)) => Some(value.into()),
            Self::Integer(size) => Some(size),
            _ => self.as_exact_ratio().filter(|&(_, divisor)| divisor == 1).map(|(size, _)| size),
        }
    }

    /// A float as a size over a power of two.
    fn as_exact_ratio(self) -> Option<(Size, i64)> {
        match self {
            Self::Ratio(size, divisor) => {
                divisor.fixed().filter(|divisor| divisor.count_ones() == 1).map(|by| (size, by))
            }
            Self::Number(Number::Float(value)) => (0..=10).find_map(|bits| {
                let scaled = value * f64::from(1 << bits);
                let is_whole = scaled.fract() == 0.0 && scaled.abs() <= MAX_RATIO_PART as f64;
                is_whole.then(|| ((scaled as i64).into(), 1 << bits))
            }),
            _ => None,
        }
    }
}

/// The operations on terms. One returns `None` if it needs a guard and may not take one.
#[derive(Clone, Copy)]
pub struct Arithmetic<'a> {
    pub witness: &'a Witness,
    pub may_guard: bool,
}

impl Arithmetic<'_> {
    /// The number that a term of this type is, which pins its sizes.
    pub fn pin(self, term: Term, dtype: DType) -> Option<Number> {
        let fixed = |size| self.may_guard.then(|| self.witness.fixed(size));
        Some(match term {
            Term::Number(number) => number,
            Term::Integer(size) => Scalar::from_int(dtype, fixed(size)?).into(),
            Term::Ratio(size, divisor) => {
                Scalar::from_float(dtype, fixed(size)? as f64 / fixed(divisor)? as f64).into()
            }
        })
    }

    pub fn unary(self, op: UnaryOp, dtype: DType, x: Term) -> Option<Term> {
        let open = match (op, x) {
            (UnaryOp::Neg, Term::Integer(size)) => self.integer(dtype, -size),
            (UnaryOp::Abs, Term::Integer(size)) => self.integer(dtype, size.max(-size)),
            (UnaryOp::Neg, Term::Ratio(size, by)) => Some(Term::Ratio(-size, by)),
            (UnaryOp::Abs, Term::Ratio(size, by)) => self.ratio(size.max(-size), by),
            (UnaryOp::Floor, Term::Ratio(size, by)) => self.ratio(size.div_floor(by), 1.into()),
            (UnaryOp::Round, Term::Ratio(_, by)) if by == 1 => Some(x),
            _ => None,
        };
        open.or_else(|| Some(Term::Number(self.pin(x, dtype)?.unary(op))))
    }

    pub fn binary(self, op: BinaryOp, dtype: DType, a: Term, b: Term) -> Option<Term> {
        let open = match (a, b) {
            (Term::Number(_), Term::Number(_)) => None,
            _ if dtype.is_float() => self.on_floats(op, a, b),
            _ => a.as_size().zip(b.as_size()).and_then(|(a, b)| self.on_integers(op, dtype, a, b)),
        };
        open.or_else(|| Some(Term::Number(self.pin(a, dtype)?.binary(op, self.pin(b, dtype)?))))
    }

    pub fn cast(self, from: DType, to: DType, x: Term) -> Option<Term> {
        let open = match (x, to) {
            (Term::Number(_), _) => None,
            _ if from == to => Some(x),
            (Term::Integer(size) | Term::Ratio(size, _), DType::Bool) => {
                self.compare(BinaryOp::Ne, size, 0.into())
            }
            (Term::Integer(size), DType::I32 | DType::I64) => self.integer(to, size),
            (Term::Integer(size), _) => self.ratio(size, 1.into()),
            (Term::Ratio(size, by), DType::I32 | DType::I64) => {
                self.quotient(size, by).and_then(|whole| self.integer(to, whole))
            }
            (Term::Ratio(..), _) => x.as_exact_ratio().and(Some(x)),
        };
        open.or_else(|| Some(Term::Number(self.pin(x, from)?.cast(from, to))))
    }

    fn on_integers(self, op: BinaryOp, dtype: DType, a: Size, b: Size) -> Option<Term> {
        // Sizes saturate where integers wrap.
        let is_small = |size: Size| size.fixed().is_none_or(|n| i32::try_from(n).is_ok());
        let size = match op {
            BinaryOp::Min => a.min(b),
            BinaryOp::Max => a.max(b),
            _ if op.is_comparison() => return self.compare(op, a, b),
            _ if !is_small(a) || !is_small(b) => return None,
            BinaryOp::Add => a + b,
            BinaryOp::Sub => a - b,
            BinaryOp::Mul => a * b,
            BinaryOp::Quotient if self.at_most(1, b)? => self.quotient(a, b)?,
            BinaryOp::Quotient if self.at_most(b, -1)? => -self.quotient(a, -b)?,
            _ => return None,
        };
        self.integer(dtype, size)
    }

    fn on_floats(self, op: BinaryOp, a: Term, b: Term) -> Option<Term> {
        let ((a, a_by), (b, b_by)) = (a.as_exact_ratio()?, b.as_exact_ratio()?);
        let common = a_by.max(b_by);
        let (left, right, by) = (a * (common / a_by), b * (common / b_by), Size::from(common));
        match op {
            BinaryOp::Add => self.ratio(left + right, by),
            BinaryOp::Sub => self.ratio(left - right, by),
            BinaryOp::Min => self.ratio(left.min(right), by),
            BinaryOp::Max => self.ratio(left.max(right), by),
            BinaryOp::Mul => self.ratio(a * b, (a_by * b_by).into()),
            BinaryOp::Div if self.at_most(1, right)? => self.ratio(left, right),
            BinaryOp::Div if self.at_most(right, -1)? => self.ratio(-left, -right),
            _ => self.compare(op, left, right),
        }
    }

    fn compare(self, op: BinaryOp, a: Size, b: Size) -> Option<Term> {
        let holds = match op {
            BinaryOp::Le => self.at_most(a, b)?,
            BinaryOp::Lt => !self.at_most(b, a)?,
            BinaryOp::Eq | BinaryOp::Ne if self.may_guard => {
                self.witness.equal(a, b) == (op == BinaryOp::Eq)
            }
            BinaryOp::Eq | BinaryOp::Ne => self.witness.proves_equal(a, b)? == (op == BinaryOp::Eq),
            _ => return None,
        };
        Some(Term::Number(Number::Bool(holds)))
    }

    fn at_most(self, a: impl Into<Size>, b: impl Into<Size>) -> Option<bool> {
        match self.may_guard {
            true => Some(self.witness.at_most(a, b)),
            false => self.witness.proves_at_most(a.into(), b.into()),
        }
    }

    /// Division by a positive size, rounded toward zero.
    fn quotient(self, size: Size, by: Size) -> Option<Size> {
        size.div_exact(by).or_else(|| match size.most() > 0 && self.at_most(0, size)? {
            true => Some(size.div_floor(by)),
            false => Some(-(-size).div_floor(by)),
        })
    }

    /// Whether the size is simple enough to keep, and at most `limit` in magnitude.
    fn fits(self, size: Size, limit: i64) -> Option<bool> {
        let mut uses = 0;
        size.for_each_symbol(&mut |_| uses += 1);
        Some(uses <= MAX_SYMBOL_USES && self.at_most(-limit, size)? && self.at_most(size, limit)?)
    }

    fn integer(self, dtype: DType, size: Size) -> Option<Term> {
        let limit = if dtype == DType::I32 { i32::MAX.into() } else { i64::MAX };
        self.fits(size, limit)?.then(|| Term::integer(dtype, size))
    }

    fn ratio(self, size: Size, by: Size) -> Option<Term> {
        let (size, by) = size.div_exact(by).map_or((size, by), |whole| (whole, 1.into()));
        if let (Some(a), Some(b)) = (size.fixed(), by.fixed()) {
            return Some(Term::Number(Number::Float(a as f64 / b as f64)));
        }
        let fits = self.fits(size, MAX_RATIO_PART)? && self.fits(by, MAX_RATIO_PART)?;
        fits.then_some(Term::Ratio(size, by))
    }
}
