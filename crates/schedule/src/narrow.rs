//! Keeps `i64` out of vector lanes, which are 32 bits wide.
//!
//! An index is an `i64`, but `select(j <= i, ..)` should still vectorize. So where indices are only
//! compared, converted or looked up, and their values are small, they are made `i32` first.

use tunesmith_ir::{
    Atom, BinaryOp, DType, Expr, Index, Interval, Scalar, TensorDecl, UnaryOp, Var,
};

pub const I32_RANGE: Interval = Interval { lo: i32::MIN as i64, hi: i32::MAX as i64 };

/// Folds `i64` arithmetic into indices, and casts the indices that fit to `i32`.
pub fn narrow(body: &mut Expr, ranges: &[Interval]) {
    let small = |expr: &Expr| {
        let index = match expr {
            Expr::Index(index) => index.clone(),
            Expr::Const(Scalar::I64(value)) => (*value).into(),
            _ => return None,
        };
        I32_RANGE.covers(index.bounds(ranges)).then_some(index)
    };
    let narrowed = |index: Index| Expr::Cast(DType::I32, Expr::Index(index).into());
    body.rewrite(&mut |node| match node {
        Expr::Unary(UnaryOp::Neg, a) => {
            if let Some(a) = small(a) {
                *node = Expr::Index(-a);
            }
        }
        Expr::Binary(op, a, b) => {
            let Some((a, b)) = small(a).zip(small(b)) else { return };
            *node = match (*op, a.as_constant(), b.as_constant()) {
                (BinaryOp::Add, ..) => Expr::Index(a + b),
                (BinaryOp::Sub, ..) => Expr::Index(a - b),
                (BinaryOp::Mul, Some(factor), _) => Expr::Index(b * factor),
                (BinaryOp::Mul, _, Some(factor)) => Expr::Index(a * factor),
                (BinaryOp::Min, ..) => Expr::Index(a.min_with(b, ranges)),
                (BinaryOp::Max, ..) => Expr::Index(a.max_with(b, ranges)),
                (op, ..) if op.is_comparison() => Expr::binary(op, narrowed(a), narrowed(b)),
                _ => return,
            };
        }
        Expr::Cast(DType::F32 | DType::F64 | DType::Bool, value) | Expr::Lookup(_, value, _) => {
            if let Some(index) = small(value) {
                **value = narrowed(index);
            }
        }
        _ => {}
    });
}

/// The narrowest integer type in which an index and all its subexpressions can be computed.
pub fn index_type(index: &Index, ranges: &[Interval]) -> DType {
    let is_narrow = |index: &Index| I32_RANGE.covers(index.bounds(ranges));
    let fits = is_narrow(index)
        && index.terms().iter().all(|(atom, _)| match atom {
            Atom::Var(_) => true,
            Atom::Div(a, _) | Atom::Mod(a, _) => index_type(a, ranges) == DType::I32,
            Atom::Min(a, b) | Atom::Max(a, b) => {
                [a, b].iter().all(|operand| index_type(operand, ranges) == DType::I32)
            }
        });
    if fits { DType::I32 } else { DType::I64 }
}

/// Whether every value that varies with the variable `lane` fits in a vector lane.
pub fn check_lanes(body: &Expr, lane: Var, tensors: &[TensorDecl]) -> bool {
    varying(body, lane, tensors).is_some()
}

/// The variable `lane`, then the lookup variables that vary with it. Returns `None` if a value that
/// varies does not fit in a vector lane.
pub fn varying(body: &Expr, lane: Var, tensors: &[TensorDecl]) -> Option<Vec<Var>> {
    let mut vars = vec![lane];
    varies(body, &mut vars, tensors).map(|_| vars)
}

/// Whether the value depends on one of `vars`, or `None` if a subexpression that does cannot be
/// held in a vector. Lookup variables that depend on `vars` are added to it.
fn varies(expr: &Expr, vars: &mut Vec<Var>, tensors: &[TensorDecl]) -> Option<bool> {
    let is_moving = |expr: &Expr, vars: &[Var]| {
        expr.indices().iter().any(|index| index.any_var(&mut |var| vars.contains(&var)))
    };
    // An accumulator is a vector, whatever its terms.
    let mut moves = is_moving(expr, vars) || matches!(expr, Expr::Reduce(..) | Expr::Bound(_));
    match expr {
        Expr::Cast(DType::I32, index) if matches!(**index, Expr::Index(_)) => {
            return Some(is_moving(index, vars));
        }
        Expr::Lookup(var, index, body) => {
            if varies(index, vars, tensors)? {
                vars.push(*var);
            }
            moves = varies(body, vars, tensors)?;
        }
        _ => {
            for child in expr.children() {
                moves |= varies(child, vars, tensors)?;
            }
        }
    }
    let fits = match expr.dtype(tensors) {
        DType::I64 => false,
        DType::Bool => !matches!(expr, Expr::Read(_)),
        DType::F32 | DType::F64 | DType::I32 => true,
    };
    (fits || !moves).then_some(moves)
}
