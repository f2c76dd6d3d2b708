//! The operators that only expansions use. No file may name them.

use tunesmith_ir::DType::{F32, F64, I32};
use tunesmith_ir::{Expr, Index, Var};

use super::elementwise::map;
use super::host;
use super::terms::*;
use crate::axes::{Axes, read};
use crate::element::Element;
use crate::error::{Result, require};
use crate::op_call::{OpCall, OpOutput};

/// The most lookups in a chain within one stage, which bounds the depth of its expression.
const STEPS_IN_A_STAGE: i64 = 8;

/// Floats as they are, and integers as `f32`.
pub fn as_float(call: &mut OpCall) -> Result<OpOutput> {
    match call.input(0, "X")?.dtype.is_float() {
        true => Ok(OpOutput::Input(0)),
        false => map(call, |x| cast(F32, x)),
    }
}

/// Applies `step` so many times to an `i32` for each element. It is given the step's number.
fn repeated(
    call: &mut OpCall,
    axes: &Axes,
    mut value: Expr,
    count: i64,
    step: impl Fn(i64, Expr, &mut Axes) -> Expr,
) -> Result<OpOutput> {
    let mut inner = axes.clone();
    for number in 0..count {
        if number > 0 && number % STEPS_IN_A_STAGE == 0 {
            let so_far = call.stage("Step", std::mem::replace(&mut inner, axes.clone()), value)?;
            value = read(so_far, axes.point());
        }
        value = step(number, value, &mut inner);
    }
    call.declare(0, Element::Int32);
    Ok(OpOutput::Stages(vec![call.stage("Y", inner, value)?]))
}

/// For each element of X, the position of the last of the sorted `Keys` that is not above it, or 0.
pub fn search(call: &mut OpCall) -> Result<OpOutput> {
    let (x, keys) = (call.operand(0, "X")?, call.operand(1, "Keys")?);
    let [found, wanted] = [call.input(0, "X")?.element, call.input(1, "Keys")?.element];
    require!(found == wanted, "its input is {}, but its keys are {}", found.name(), wanted.name());
    let count = call.witness.fixed(keys.shape[0]);
    let steps = i64::from(count.cast_unsigned().next_power_of_two().ilog2());
    repeated(call, &Axes::new(x.shape), literal(I32, 0), steps, |number, low, axes| {
        let at = axes.bind(count);
        let probe = Index::from(at) + (1 << (steps - 1 - number));
        let probe = probe.min_with((count - 1).into(), &axes.ranges());
        let is_past = le(keys.at([probe.clone()]), x.here());
        lookup(at, low, select(is_past, cast(I32, index(probe)), cast(I32, index(at))))
    })
}

/// For each row of X and each of the `Roots`, the slot at which its walk down a tree ends. The
/// tables are described in `expand/classical/forest.rs`.
pub fn walk_trees(call: &mut OpCall) -> Result<OpOutput> {
    let (x, roots) = (call.float_operand(0, "X")?, call.typed(1, "Roots", I32)?);
    let links = call.typed(2, "Links", I32)?;
    let [used, unused] = if x.dtype == F64 { [4, 3] } else { [3, 4] };
    let (bounds, _) = (call.operand(used, "Bounds")?, call.input(unused, "Bounds")?);
    let (depth, link_limit) = (call.required_int("depth")?, call.required_int("link_limit")?);
    let stride = call.witness.fixed(x.shape[1]);
    let axes = Axes::new(&[&x.shape[..1], roots.shape].concat());
    repeated(call, &axes, roots.at([Var(1), Var(2)]), depth, |_, from, axes| {
        let (slot, link) = (axes.bind(links.shape[0]), axes.bind(link_limit));
        let (back, column) = axes.divide(link, stride);
        let holds = le(x.at([Var(0).into(), column]), bounds.at([slot]));
        let next = cast(I32, index(Index::from(slot) - back)) + cast(I32, holds);
        lookup(slot, from, lookup(link, links.at([slot]), next))
    })
}

/// From the probability that class `i` beats class `j`, for each `i < j`, that of each class.
///
/// This is the second method of Wu, Lin and Weng (2004). It stops where LIBSVM does, long before it
/// has converged, since the libraries that train these models do.
pub fn couple(call: &mut OpCall) -> Result<OpOutput> {
    let (rows, classes) = (call.input(0, "X")?.shape[0], call.required_int("classes")?);
    call.expect_shape(0, [rows, classes.into()]);
    call.host_routine([1, 1], move |inputs| {
        let (pairs, count) = (inputs.get(0)?, classes as usize);
        let (wins, shape) = (host::reals(pairs, "X")?, [pairs.shape()[0], classes]);
        let (mut all, mut position) = (host::filled(&shape, 1.0 / classes as f64)?, 0);
        let (mut q, mut qp) = (host::filled(&[classes, classes], 0.0)?, vec![0.0; count]);
        for p in all.chunks_mut(count) {
            q.fill(0.0);
            for (i, j) in (0..count).flat_map(|i| (i + 1..count).map(move |j| (i, j))) {
                let won = wins(position).clamp(1e-7, 1.0 - 1e-7);
                position += 1;
                q[i * count + i] += (1.0 - won).powi(2);
                q[j * count + j] += won.powi(2);
                [q[i * count + j], q[j * count + i]] = [-won * (1.0 - won); 2];
            }
            minimize(&q, p, &mut qp);
        }
        Ok(vec![host::rounded(F32, &shape, all)?])
    })
}

/// Moves the probabilities `p` toward the least `pᵀQp`, one class at a time. `qp` is for `Qp`.
fn minimize(q: &[f64], p: &mut [f64], qp: &mut [f64]) {
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let count = p.len();
    for _ in 0..100 {
        qp.iter_mut().zip(q.chunks(count)).for_each(|(sum, row)| *sum = dot(row, p));
        let mut value = dot(p, qp);
        if qp.iter().all(|slope| (slope - value).abs() < 0.005 / count as f64) {
            return;
        }
        for (class, row) in q.chunks(count).enumerate() {
            let step = (value - qp[class]) / row[class];
            value = (value + step * (step * row[class] + 2.0 * qp[class])) / (1.0 + step).powi(2);
            p[class] += step;
            p.iter_mut().for_each(|share| *share /= 1.0 + step);
            qp.iter_mut()
                .zip(row)
                .for_each(|(sum, entry)| *sum = (*sum + step * entry) / (1.0 + step));
        }
    }
}
