//! Matrix products.

use tunesmith_ir::DType::F32;
use tunesmith_ir::{Expr, Index, ReduceOp, Var};

use crate::axes::{Axes, broadcast_shape, broadcast_subscripts};
use crate::call::{Call, Outcome};
use crate::error::{Result, refuse, require};

/// `alpha * A * B + beta * C`. A may have any rank from opset 29.
pub fn gemm(call: &mut Call) -> Result<Outcome> {
    let (a, b) = (call.typed(0, "A", F32)?, call.typed(1, "B", F32)?);
    let (swap_a, swap_b) = (call.flag("transA", false)?, call.flag("transB", false)?);
    let (alpha, beta) = (call.float("alpha")?.unwrap_or(1.0), call.float("beta")?.unwrap_or(1.0));

    let (left, right) = (swapped(a.shape.to_vec(), swap_a), swapped(b.shape.to_vec(), swap_b));
    let ranked = a.rank() == 2 || call.opset >= 29;
    let (true, [rows @ .., depth], [b_depth, columns]) = (ranked, &left[..], &right[..]) else {
        refuse!("A and B have shapes {:?} and {:?}, but must be matrices", a.shape, b.shape)
    };
    require!(depth == b_depth, "shapes {left:?} and {right:?} cannot be multiplied");

    let mut axes = Axes::new(&[rows, &[*columns]].concat());
    let (column, k) = (Var(rows.len()), axes.bind(*depth));
    let row = (0..rows.len()).map(Var).chain([k]).collect();
    let term = a.at(swapped(row, swap_a)) * b.at(swapped(vec![k, column], swap_b));
    let mut body = scaled(Expr::Reduce(ReduceOp::Sum, vec![k], term.into()), alpha);
    if call.has_input(2) && beta == 0.0 {
        call.input(2, "C")?; // It takes no part, even if it holds a NaN.
    } else if call.has_input(2) {
        body = body + scaled(call.typed(2, "C", F32)?.broadcast(&axes)?, beta);
    }
    call.result(axes, body)
}

/// Exchanges the last two items if asked to, and if there are two.
fn swapped<T>(mut items: Vec<T>, swap: bool) -> Vec<T> {
    if let (true, [.., a, b]) = (swap, &mut items[..]) {
        std::mem::swap(a, b);
    }
    items
}

fn scaled(value: Expr, factor: f32) -> Expr {
    if factor == 1.0 { value } else { value * Expr::float(factor) }
}

/// NumPy's `matmul`: leading axes broadcast, and a vector has no row or column in the result.
pub fn mat_mul(call: &mut Call) -> Result<Outcome> {
    let a = call.operand(0, "A")?;
    let b = call.typed(1, "B", a.dtype)?;
    let (a_batch, a_matrix) = a.shape.split_at(a.rank().saturating_sub(2));
    let (b_batch, b_matrix) = b.shape.split_at(b.rank().saturating_sub(2));
    let ([rows @ .., depth], [b_depth, columns @ ..]) = (a_matrix, b_matrix) else {
        refuse!("it cannot multiply a scalar")
    };
    require!(depth == b_depth, "shapes {:?} and {:?} cannot be multiplied", a.shape, b.shape);

    let batch = broadcast_shape(a_batch, b_batch)?;
    let mut axes = Axes::new(&[&batch, rows, columns].concat());
    let (point, k) = (axes.point(), axes.bind(*depth));
    let (row, column) = point[batch.len()..].split_at(rows.len());
    let inner = [Index::from(k)];
    let left = a.at([&broadcast_subscripts(a_batch, &batch)?, row, &inner].concat());
    let right = b.at([&broadcast_subscripts(b_batch, &batch)?, &inner[..], column].concat());
    call.result(axes, Expr::Reduce(ReduceOp::Sum, vec![k], (left * right).into()))
}
