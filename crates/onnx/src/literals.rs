//! Gives a definition's literals the type of what they meet, so that one formula serves both floats.
//!
//! A literal starts as an `f64`. Beside an `f32` it is rounded to one:
//!
//! ```text
//! X[i] * (f64(0.5) + f64(0.1))    =>    X[i] * (0.5 + 0.1)
//! ```

use tunesmith_ir::{DType, Expr, Scalar, TensorDecl};

pub fn settle(body: &mut Expr, tensors: &[TensorDecl]) {
    body.rewrite(&mut |node| {
        let (Expr::Binary(_, a, b) | Expr::Select(_, a, b)) = node else { return };
        match (a.dtype(tensors), b.dtype(tensors)) {
            (DType::F32, DType::F64) => narrow(b),
            (DType::F64, DType::F32) => narrow(a),
            _ => {}
        }
    });
}

/// A read or a cast keeps its type, and is left for the verifier to refuse.
fn narrow(value: &mut Expr) {
    match value {
        Expr::Const(Scalar::F64(literal)) => *value = Expr::float(*literal as f32),
        Expr::Unary(_, a) | Expr::Reduce(_, _, a) | Expr::Lookup(_, _, a) => narrow(a),
        Expr::Binary(_, a, b) | Expr::Select(_, a, b) => {
            narrow(a);
            narrow(b);
        }
        _ => {}
    }
}
