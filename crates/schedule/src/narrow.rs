//! Keeps `i64` out of vector lanes, which are 32 bits wide.
//!
//! An index is an `i64`, but `select(j <= i, ..)` should still vectorize. So where indices are only
//! compared, converted or looked up, and their values are small, they are made `i32` first.

use tunesmith_ir::{
    Atom, BinaryOp, DType, Expr, Index, Interval, Scalar, Size, TensorDecl, UnaryOp, Var,
};

pub const I32_RANGE: Interval = Interval::new(i32::MIN as i64, i32::MAX as i64);

/// Whether an index fits in 32 bits. One that depends on open sizes need only fit at their typical
/// values, since lowering makes the rest [a requirement](requirements) of the kernel.
fn fits(index: &Index, ranges: &[Interval]) -> bool {
    I32_RANGE.covers(index.bounds(ranges))
        || index.span(ranges).iter().all(|end| i32::try_from(end.typical()).is_ok())
}

/// The sizes that must not be negative for an index and all its parts to fit in 32 bits.
pub fn requirements(index: &Index, ranges: &[Interval]) -> Vec<Size> {
    let mut sizes = Vec::new();
    if !I32_RANGE.covers(index.bounds(ranges)) {
        let [lo, hi] = index.span(ranges);
        sizes.extend([lo - I32_RANGE.lo, -hi + I32_RANGE.hi]);
    }
    let operands = index.terms().iter().flat_map(|(atom, _)| operands(atom));
    sizes.extend(operands.flat_map(|operand| requirements(&operand, ranges)));
    sizes
}

/// The indices that an atom is computed from.
fn operands(atom: &Atom) -> Vec<Index> {
    match atom {
        Atom::Var(_) | Atom::Size(_) => Vec::new(),
        Atom::Div(a, _) | Atom::Mod(a, _) => vec![Index::clone(a)],
        Atom::OpenDiv(a, by) | Atom::OpenMod(a, by) => {
            vec![Index::clone(a), Size::from(*by).into()]
        }
        Atom::Min(a, b) | Atom::Max(a, b) => vec![Index::clone(a), Index::clone(b)],
        Atom::Times(atom, _) => operands(atom),
    }
}

/// Folds `i64` arithmetic into indices, and casts the indices that fit to `i32`.
pub fn narrow(body: &mut Expr, ranges: &[Interval]) {
    let small = |expr: &Expr| {
        let index = match expr {
            Expr::Index(index) => index.clone(),
            Expr::Const(Scalar::I64(value)) => (*value).into(),
            _ => return None,
        };
        fits(&index, ranges).then_some(index)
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
            *node = match (*op, a.as_size(), b.as_size()) {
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
        Expr::Cast(DType::I32 | DType::I64, _) => {}
        Expr::Cast(_, value) | Expr::Lookup(_, value, _) => {
            if let Some(index) = small(value) {
                **value = narrowed(index);
            }
        }
        _ => {}
    });
}

/// The narrowest integer type in which an index and all its subexpressions can be computed.
pub fn index_type(index: &Index, ranges: &[Interval]) -> DType {
    let mut operands = index.terms().iter().flat_map(|(atom, _)| operands(atom));
    match fits(index, ranges) && operands.all(|part| index_type(&part, ranges) == DType::I32) {
        true => DType::I32,
        false => DType::I64,
    }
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
        _ => true,
    };
    (fits || !moves).then_some(moves)
}
