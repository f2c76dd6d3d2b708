//! Matrix products and determinants.

use tunesmith_ir::DType::{F64, I64};
use tunesmith_ir::{Expr, Index, Var};

use super::host;
use super::terms::*;
use crate::axes::{Axes, TensorRef, broadcast_shape, broadcast_subscripts};
use crate::error::{Result, refuse, require};
use crate::op_call::{OpCall, OpOutput};
use crate::witness::Witness;

/// `alpha * A * B + beta * C`. A may have any rank from opset 29.
pub fn gemm(call: &mut OpCall) -> Result<OpOutput> {
    let (a, element) = (call.operand(0, "A")?, call.input(0, "A")?.element);
    let b = call.typed(1, "B", a.dtype)?;
    let (swap_a, swap_b) = (call.flag("transA", false)?, call.flag("transB", false)?);
    let (alpha, beta) = (call.float_or("alpha", 1.0)?, call.float_or("beta", 1.0)?);

    let (left, right) = (swapped(a.shape.to_vec(), swap_a), swapped(b.shape.to_vec(), swap_b));
    let ranked = a.rank() == 2 || call.opset >= 29;
    let (true, [rows @ .., depth], [b_depth, columns]) = (ranked, &left[..], &right[..]) else {
        refuse!("A and B have shapes {:?} and {:?}, but must be matrices", a.shape, b.shape)
    };
    require!(
        call.witness.equal(*depth, *b_depth),
        "shapes {left:?} and {right:?} cannot be multiplied"
    );

    let mut axes = Axes::new(&[rows, &[*columns]].concat());
    let (column, k) = (Var(rows.len()), axes.bind(*depth));
    let row = (0..rows.len()).map(Var).chain([k]).collect();
    let term = a.at(swapped(row, swap_a)) * b.at(swapped(vec![k, column], swap_b));
    // Integers stay exact unless a factor is a fraction.
    let has_fraction = alpha.fract() != 0.0 || beta.fract() != 0.0;
    let wide = if has_fraction && !a.dtype.is_float() { F64 } else { a.dtype };
    let times = |x: Expr, factor: f64| match convert(a.dtype, wide, x) {
        x if factor == 1.0 => x,
        x => x * Expr::number(wide, factor),
    };
    let mut body = times(sum([k], term), alpha);
    if call.has_input(2) && beta == 0.0 {
        call.input(2, "C")?; // C is ignored, even if it holds a NaN.
    } else if call.has_input(2) {
        body = body + times(call.typed(2, "C", a.dtype)?.broadcast(call.witness, &axes)?, beta);
    }
    if wide != a.dtype {
        body = convert(I64, a.dtype, cast(I64, body));
    }
    call.result(axes, wrapped(body, element))
}

/// Exchanges the last two items if asked to, and if there are two.
fn swapped<T>(mut items: Vec<T>, swap: bool) -> Vec<T> {
    if let (true, [.., a, b]) = (swap, &mut items[..]) {
        std::mem::swap(a, b);
    }
    items
}

pub fn mat_mul(call: &mut OpCall) -> Result<OpOutput> {
    let (a, element) = (call.operand(0, "A")?, call.input(0, "A")?.element);
    let (axes, body) = product(call.witness, a, call.typed(1, "B", a.dtype)?)?;
    call.result(axes, wrapped(body, element))
}

/// `alpha * A * B`, where each factor may be transposed, and may have its first axis as its rows.
pub fn fused_mat_mul(call: &mut OpCall) -> Result<OpOutput> {
    let mut factor = |position, name: &str| -> Result<_> {
        let x = call.float_operand(position, name)?;
        let mut order = Vec::from_iter(0..x.rank());
        if call.flag(&format!("transBatch{name}"), false)? && x.rank() > 2 {
            order[..x.rank() - 1].rotate_left(1);
        }
        let order = swapped(order, call.flag(&format!("trans{name}"), false)?);
        let shape = Vec::from_iter(order.iter().map(|&axis| x.shape[axis]));
        let mut subscripts = Vec::from_iter((0..x.rank()).map(Var));
        subscripts.sort_by_key(|var| order[var.0]);
        let id = match order.is_sorted() {
            true => x.id,
            false => call.stage_over("Turned", &shape, |_| x.at(subscripts))?,
        };
        Ok((x, id, shape))
    };
    let factors = [factor(0, "A")?, factor(1, "B")?];
    let [a, b] =
        factors.each_ref().map(|(x, id, shape)| TensorRef { id: *id, dtype: x.dtype, shape });
    let (axes, body) = product(call.witness, a, b)?;
    let body = scaled(body, call.float_or("alpha", 1.0)?);
    Ok(OpOutput::Stages(vec![call.stage("Y", axes, body)?]))
}

/// NumPy's `matmul`: leading axes broadcast, and a vector has no row or column in the result.
pub fn product(witness: &Witness, a: TensorRef, b: TensorRef) -> Result<(Axes, Expr)> {
    let (a_batch, a_matrix) = a.shape.split_at(a.rank().saturating_sub(2));
    let (b_batch, b_matrix) = b.shape.split_at(b.rank().saturating_sub(2));
    let ([rows @ .., depth], [b_depth, columns @ ..]) = (a_matrix, b_matrix) else {
        refuse!("it cannot multiply a scalar")
    };
    let agree = witness.equal(*depth, *b_depth);
    require!(agree, "shapes {:?} and {:?} cannot be multiplied", a.shape, b.shape);

    let batch = broadcast_shape(witness, a_batch, b_batch)?;
    let mut axes = Axes::new(&[&batch, rows, columns].concat());
    let (point, k) = (axes.point(), axes.bind(*depth));
    let (row, column) = point[batch.len()..].split_at(rows.len());
    let inner = [Index::from(k)];
    let left = a.at([&broadcast_subscripts(witness, a_batch, &batch)?, row, &inner].concat());
    let right =
        b.at([&broadcast_subscripts(witness, b_batch, &batch)?, &inner[..], column].concat());
    Ok((axes, sum([k], left * right)))
}

pub fn grouped_mat_mul(call: &mut OpCall) -> Result<OpOutput> {
    let (x, w) = (call.float_operand(0, "X")?, call.float_operand(1, "W")?);
    let (chosen, swap) = (call.integers(2, "Groups")?, call.flag("transB", false)?);
    let shapes = (x.shape, &swapped(w.shape.to_vec(), swap)[..], chosen.shape);
    let (&[rows, depth], &[groups, w_depth, columns], &[chosen_rows, picks]) = shapes else {
        refuse!("its inputs have shapes {shapes:?}, but need two, three and two axes")
    };
    let agree = call.witness.same_shape(&[rows, depth], &[chosen_rows, w_depth])
        && (groups != 0 || chosen.is_empty());
    require!(agree, "shapes {shapes:?} cannot be multiplied");
    let mut axes = Axes::new(&[rows, picks, columns]);
    let (k, group, choice) = (axes.bind(depth), axes.bind(groups), chosen.at([Var(0), Var(1)]));
    let weight = lookup(group, choice.clone(), w.at(swapped(vec![group, k, Var(2)], swap)));
    let mut body = sum([k], x.at([Var(0), k]) * weight);
    if call.has_input(3) {
        let (bias, group) = (call.shaped_operand(3, "B", &[groups, columns])?, axes.bind(groups));
        body = body + lookup(group, choice, bias.at([group, Var(2)]));
    }
    call.result(axes, body)
}

pub fn det(call: &mut OpCall) -> Result<OpOutput> {
    let shape = &call.input(0, "number 1")?.shape;
    call.expect_shape(0, shape[..shape.len().saturating_sub(2)].to_vec());
    call.host_routine([1, 1], |inputs| {
        let x = inputs.get(0)?;
        let (batch, side) = match x.shape() {
            [batch @ .., rows, columns] if rows == columns => (batch, *rows as usize),
            shape => refuse!("X has shape {shape:?}, which is not of square matrices"),
        };
        let (value, mut results) = (host::reals(x, "X")?, host::filled(batch, 1.0)?);
        for (matrix, result) in results.iter_mut().enumerate() {
            let row = |row| (0..side).map(|at| value((matrix * side + row) * side + at)).collect();
            *result = determinant((0..side).map(row).collect());
        }
        Ok(vec![host::rounded(x.dtype(), batch, results)?])
    })
}

/// Gaussian elimination with partial pivoting, from the last column to the first.
fn determinant(mut rows: Vec<Vec<f64>>) -> f64 {
    let mut product = 1.0;
    for last in (0..rows.len()).rev() {
        let size = |row: &usize| rows[*row][last].abs();
        let best = (0..=last).max_by(|a, b| size(a).total_cmp(&size(b))).unwrap_or(last);
        let pivot = rows.swap_remove(best);
        if pivot[last] == 0.0 {
            return 0.0;
        }
        product *= if best == last { pivot[last] } else { -pivot[last] };
        for row in &mut rows {
            let factor = row[last] / pivot[last];
            row.iter_mut().zip(&pivot).for_each(|(entry, pivot)| *entry -= factor * pivot);
        }
    }
    product
}
