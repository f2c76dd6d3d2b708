//! Matrix products.

use tunesmith_ir::DType::F32;
use tunesmith_ir::einsum::Einsum;
use tunesmith_ir::{Data, Expr, Index, Var};

use super::dense;
use super::terms::*;
use crate::axes::{Axes, Operand, broadcast_shape, broadcast_subscripts};
use crate::call::{Call, Outcome};
use crate::error::{Error, Result, refuse, require};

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
    let mut body = scaled(sum([k], term), alpha);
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

pub fn mat_mul(call: &mut Call) -> Result<Outcome> {
    let (a, element) = (call.operand(0, "A")?, call.input(0, "A")?.element);
    let (axes, body) = product(a, call.typed(1, "B", a.dtype)?)?;
    call.result(axes, wrapped(body, element))
}

/// NumPy's `matmul`: leading axes broadcast, and a vector has no row or column in the result.
pub fn product(a: Operand, b: Operand) -> Result<(Axes, Expr)> {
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
    Ok((axes, sum([k], left * right)))
}

pub fn einsum(call: &mut Call) -> Result<Outcome> {
    let Some(equation) = call.text("equation")? else { refuse!("attribute `equation` is missing") };
    let first = call.input(0, "X0")?;
    let operands =
        (0..call.node.input.len()).map(|at| call.typed(at, &format!("X{at}"), first.dtype));
    let operands = operands.collect::<Result<Vec<_>>>()?;
    let shapes: Vec<_> = operands.iter().map(|operand| operand.shape).collect();
    let Einsum { indices, operands: subscripts, output } =
        Einsum::parse(&equation, &shapes).map_err(Error::Refused)?;

    let mut axes = Axes::new(&output.iter().map(|&at| indices[at].extent).collect::<Vec<_>>());
    let var = |at: usize| match output.iter().position(|&own| own == at) {
        Some(axis) => Var(axis),
        None => axes.bind(indices[at].extent),
    };
    let vars: Vec<Var> = (0..indices.len()).map(var).collect();
    let subscript = |at: Option<usize>| at.map_or(Index::from(0), |at| vars[at].into());
    let factors =
        operands.iter().zip(subscripts).map(|(x, own)| x.at(own.into_iter().map(subscript)));
    let term = factors.reduce(|a, b| a * b).unwrap_or(whole(first.dtype, 1));
    let summed: Vec<_> = (axes.rank..axes.all.len()).map(Var).collect();
    call.result(axes, wrapped(sum(summed, term), first.element))
}

pub fn grouped_mat_mul(call: &mut Call) -> Result<Outcome> {
    let (x, w) = (call.typed(0, "X", F32)?, call.typed(1, "W", F32)?);
    let (chosen, swap) = (call.integers(2, "Groups")?, call.flag("transB", false)?);
    let shapes = (x.shape, &swapped(w.shape.to_vec(), swap)[..], chosen.shape);
    let (&[rows, depth], &[groups, w_depth, columns], &[chosen_rows, picks]) = shapes else {
        refuse!("its inputs have shapes {shapes:?}, but need two, three and two axes")
    };
    let agree = [rows, depth] == [chosen_rows, w_depth] && (groups > 0 || chosen.is_empty());
    require!(agree, "shapes {shapes:?} cannot be multiplied");
    let mut axes = Axes::new(&[rows, picks, columns]);
    let (k, group, choice) = (axes.bind(depth), axes.bind(groups), chosen.at([Var(0), Var(1)]));
    let weight = lookup(group, choice.clone(), w.at(swapped(vec![group, k, Var(2)], swap)));
    let mut body = sum([k], x.at([Var(0), k]) * weight);
    if call.has_input(3) {
        let (bias, group) = (call.shaped(3, "B", &[groups, columns])?, axes.bind(groups));
        body = body + lookup(group, choice, bias.at([group, Var(2)]));
    }
    call.result(axes, body)
}

pub fn det(call: &mut Call) -> Result<Outcome> {
    call.routine([1, 1], |inputs| {
        let x = inputs.get(0)?;
        let (batch, side) = match x.shape() {
            [batch @ .., rows, columns] if rows == columns => (batch, *rows as usize),
            shape => refuse!("X has shape {shape:?}, which is not of square matrices"),
        };
        let (values, mut results) = (dense::floats(x, "X")?, dense::filled(batch, 1.0)?);
        for (result, matrix) in results.iter_mut().zip(values.chunks((side * side).max(1))) {
            let row = |row: &[f32]| row.iter().map(|&value| value.into()).collect();
            *result = determinant(matrix.chunks(side).map(row).collect()) as f32;
        }
        Ok(vec![dense::tensor(batch, Data::F32(results))?])
    })
}

/// By elimination, from the last column to the first, with the largest pivots.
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
            row.iter_mut().zip(&pivot).for_each(|(own, pivot)| *own -= factor * pivot);
        }
    }
    product
}
