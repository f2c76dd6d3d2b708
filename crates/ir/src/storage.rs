//! Which types can store an expression's values.
//!
//! A store never changes a value: only a cast wraps or rounds. So a stage may have a narrow type
//! only if that type is known to hold its expression, and inlining a stage needs no cast.

use crate::{BinaryOp, DType, Expr, Interval, Number, ReduceOp, Scalar, TensorDecl, UnaryOp};

const ANY_I32: Interval = Interval::new(i32::MIN as i64, i32::MAX as i64);

impl Expr {
    /// The type that a formula gives the expression. It is narrow if the value is always that of a
    /// read or a cast of one narrow type, or else a literal which that type holds.
    pub fn storage(&self, tensors: &[TensorDecl]) -> DType {
        let (mut narrow, mut is_uniform) = (None, true);
        self.for_each_source(&mut |source| {
            let dtype = match source {
                Self::Const(_) => return,
                Self::Read(read) => tensors[read.tensor.0].dtype,
                Self::Cast(dtype, _) => *dtype,
                _ => source.dtype(tensors),
            };
            is_uniform &= *narrow.get_or_insert(dtype) == dtype;
        });
        let narrow = narrow.filter(|&dtype| is_uniform && self.fits(dtype, tensors));
        narrow.unwrap_or_else(|| self.dtype(tensors))
    }

    /// Whether a tensor of this type holds every value of the expression.
    pub fn fits(&self, dtype: DType, tensors: &[TensorDecl]) -> bool {
        if !dtype.is_narrow() || self.dtype(tensors) != dtype.wide() {
            return self.dtype(tensors) == dtype;
        }
        if let Some(range) = dtype.range() {
            return range.covers(self.range(tensors));
        }
        let holds = |value: Scalar| {
            let number = Number::from(value);
            number.cast(DType::F32, dtype) == number || number.as_f64().is_nan()
        };
        let mut fits = true;
        self.for_each_source(&mut |source| {
            fits &= match source {
                Self::Const(value) => holds(*value),
                Self::Read(read) => {
                    tensors[read.tensor.0].dtype == dtype && read.fill.is_none_or(holds)
                }
                Self::Cast(to, operand) => {
                    *to == dtype || (*to == DType::F32 && operand.fits(dtype, tensors))
                }
                _ => false,
            }
        });
        fits
    }

    /// Visits the subexpressions of which the value is always one, unchanged.
    fn for_each_source<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        match self {
            Self::Select(_, a, b) | Self::Binary(BinaryOp::Max | BinaryOp::Min, a, b) => {
                a.for_each_source(visit);
                b.for_each_source(visit);
            }
            Self::Reduce(ReduceOp::Max | ReduceOp::Min, _, a)
            | Self::Lookup(_, _, a)
            | Self::Let(_, a) => a.for_each_source(visit),
            _ => visit(self),
        }
    }

    /// Bounds on the values of an `i32` expression.
    pub fn range(&self, tensors: &[TensorDecl]) -> Interval {
        let of = |expr: &Self| expr.range(tensors);
        let of_literal = |value: Scalar| value.as_integer().map_or(ANY_I32, Interval::point);

        let range = match self {
            Self::Const(value) => of_literal(*value),
            Self::Read(read) => {
                let stored = tensors[read.tensor.0].dtype.range().unwrap_or(ANY_I32);
                read.fill.map_or(stored, |fill| stored.hull(of_literal(fill)))
            }
            Self::Cast(dtype, operand) => {
                let all = dtype.range().unwrap_or(ANY_I32);
                let kept = (operand.dtype(tensors) == DType::I32).then(|| of(operand));
                kept.filter(|&range| all.covers(range)).unwrap_or(all)
            }
            Self::Unary(UnaryOp::Neg, a) => {
                let a = of(a);
                Interval::new(-a.hi, -a.lo)
            }
            Self::Binary(BinaryOp::Nibble, ..) => Interval::new(0, 15),
            Self::Binary(op, a, b) => {
                let (a, b) = (of(a), of(b));
                let times = |n: i64| Interval::point(n * b.lo).hull(Interval::point(n * b.hi));
                match op {
                    BinaryOp::Add => Interval::new(a.lo + b.lo, a.hi + b.hi),
                    BinaryOp::Sub => Interval::new(a.lo - b.hi, a.hi - b.lo),
                    BinaryOp::Max => Interval::new(a.lo.max(b.lo), a.hi.max(b.hi)),
                    BinaryOp::Min => Interval::new(a.lo.min(b.lo), a.hi.min(b.hi)),
                    BinaryOp::Mul => times(a.lo).hull(times(a.hi)),
                    _ => ANY_I32,
                }
            }
            Self::Select(_, a, b) => of(a).hull(of(b)),
            Self::Reduce(ReduceOp::Max | ReduceOp::Min, _, a)
            | Self::Lookup(_, _, a)
            | Self::Let(_, a) => of(a),
            _ => ANY_I32,
        };
        // Arithmetic that may wrap could give anything.
        if ANY_I32.covers(range) { range } else { ANY_I32 }
    }
}
