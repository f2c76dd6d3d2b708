//! Gives each float literal in an operator's definition the type of the operand beside it, so that
//! one formula serves both `f32` and `f64`.
//!
//! A literal starts as an `f64`. Beside an `f32` it is rounded to one:
//!
//! ```text
//! X[i] * (f64(0.5) + f64(0.1))    =>    X[i] * (0.5 + 0.1)
//! ```

use tunesmith_ir::{DType, Expr, Scalar, Size, TensorDecl};

pub fn match_operand_types(body: &mut Expr, tensors: &[TensorDecl]) {
    body.rewrite(&mut |node| {
        let (Expr::Binary(_, a, b) | Expr::Select(_, a, b)) = node else { return };
        match (a.dtype(tensors), b.dtype(tensors)) {
            (DType::F32, DType::F64) => narrow(b),
            (DType::F64, DType::F32) => narrow(a),
            _ => {}
        }
    });
}

/// Rounds the `f64` literals in an expression to `f32`. A cast of an open size counts as a literal.
/// A read or any other cast keeps its type, so the verifier will refuse the mismatch.
fn narrow(value: &mut Expr) {
    match value {
        Expr::Const(Scalar::F64(literal)) => *value = Expr::float(*literal as f32),
        Expr::Cast(dtype, size) if size.as_size().is_some_and(Size::is_open) => *dtype = DType::F32,
        Expr::Unary(_, a) | Expr::Reduce(_, _, a) | Expr::Lookup(_, _, a) => narrow(a),
        Expr::Binary(_, a, b) | Expr::Select(_, a, b) => {
            narrow(a);
            narrow(b);
        }
        _ => {}
    }
}
