//! Operators that write where another tensor says.

use std::collections::HashMap;

use tunesmith_ir::DType::I64;
use tunesmith_ir::{DType, Data, Scalar, Tensor, Var};

use super::dense::{self, as_integer, as_real, resized};
use super::gather::check_within;
use super::terms::*;
use super::window::Window;
use crate::axes::Axes;
use crate::call::{Call, Outcome};
use crate::error::{Result, refuse, require};

/// How an update meets the element that is there.
#[derive(Clone, Copy, PartialEq)]
enum Merge {
    Replace,
    Add,
    Mul,
    Max,
    Min,
    Mean,
}

fn reduction(call: &mut Call) -> Result<Merge> {
    use Merge::*;
    let all =
        [("none", Replace), ("add", Add), ("mul", Mul), ("max", Max), ("min", Min), ("mean", Mean)];
    let op = call.choice("reduction", &all)?;
    let wraps = matches!(op, Add | Mul) && call.input(0, "data")?.element.range().is_some();
    require!(!wraps, "it does no arithmetic on narrow integers");
    Ok(op)
}

/// Each element becomes the mean of itself and its updates; that of integers is rounded down.
fn averaged(
    data: &Tensor,
    updates: &Tensor,
    position: impl Fn(usize) -> Result<usize>,
) -> Result<Tensor> {
    let mut groups = HashMap::<usize, Vec<Scalar>>::new();
    for number in 0..dense::len(updates) {
        let at = position(number)?;
        groups.entry(at).or_insert_with(|| vec![data.get(at)]).push(updates.get(number));
    }
    let mean = |group: &Vec<Scalar>| {
        let (values, count) = (group.iter().copied(), group.len());
        if data.dtype() == DType::F32 {
            return Scalar::F32((values.map(as_real).sum::<f64>() / count as f64) as f32);
        }
        let total: i128 = values.map(|value| i128::from(as_integer(value))).sum();
        Scalar::I64(total.div_euclid(count as i128) as i64)
    };
    dense::build(data.dtype(), data.shape(), |at| groups.get(&at).map_or(data.get(at), mean))
}

/// `data` after each update has gone, in order, to its position.
fn scattered(
    data: Tensor,
    updates: &Tensor,
    op: Merge,
    position: impl Fn(usize) -> Result<usize>,
) -> Result<Vec<Tensor>> {
    fn apply<T: Copy>(
        (data, updates): (&mut [T], &[T]),
        position: impl Fn(usize) -> Result<usize>,
        combine: impl Fn(T, T) -> T,
    ) -> Result<()> {
        updates.iter().enumerate().try_for_each(|(number, &update)| {
            position(number).map(|at| data[at] = combine(data[at], update))
        })
    }
    let integer = |old: i64, new: i64| match op {
        Merge::Add => old.wrapping_add(new),
        Merge::Mul => old.wrapping_mul(new),
        Merge::Max => old.max(new),
        Merge::Min => old.min(new),
        _ => new,
    };
    let real = |old: f32, new: f32| match op {
        Merge::Add => old + new,
        Merge::Mul => old * new,
        Merge::Max if old > new || old.is_nan() => old,
        Merge::Min if old < new || old.is_nan() => old,
        _ => new,
    };
    if op == Merge::Mean {
        return Ok(vec![averaged(&data, updates, position)?]);
    }
    let (shape, mut data) = (data.shape().to_vec(), data.into_data());
    match (&mut data, updates.data()) {
        (Data::F32(a), Data::F32(b)) => apply((a, b), position, real),
        (Data::I64(a), Data::I64(b)) => apply((a, b), position, integer),
        (Data::I32(a), Data::I32(b)) => {
            apply((a, b), position, |a, b| integer(a.into(), b.into()) as i32)
        }
        (Data::Bool(a), Data::Bool(b)) => {
            apply((a, b), position, |a, b| integer(a.into(), b.into()) != 0)
        }
        _ => refuse!("its data and its updates differ in type"),
    }?;
    Ok(vec![dense::tensor(&shape, data)?])
}

pub fn scatter_elements(call: &mut Call) -> Result<Outcome> {
    let rank = call.input(0, "data")?.shape.len();
    let (axis, op) = (call.axis(0, rank)?, reduction(call)?);
    call.routine([3, 3], move |inputs| {
        let (data, indices, updates) = (inputs.get(0)?, inputs.get(1)?, inputs.get(2)?);
        check_within(indices.shape(), data.shape(), axis)?;
        check_updates(updates, indices.shape())?;
        let indices = dense::integers(indices, "indices")?;
        scattered(data.clone(), updates, op, |number| {
            let mut point = dense::point(updates.shape(), number);
            point[axis] = indices[number];
            dense::position(data.shape(), &point)
        })
    })
}

fn check_updates(updates: &Tensor, shape: &[i64]) -> Result<()> {
    require!(
        updates.shape() == shape,
        "its updates have shape {:?}, not {shape:?}",
        updates.shape()
    );
    Ok(())
}

pub fn scatter_nd(call: &mut Call) -> Result<Outcome> {
    let op = reduction(call)?;
    call.routine([3, 3], move |inputs| {
        let (data, indices, updates) = (inputs.get(0)?, inputs.get(1)?, inputs.get(2)?);
        let parts = indices.shape().split_last().and_then(|(&depth, outer)| {
            Some((outer, data.shape().split_at_checked(depth as usize)?))
        });
        let Some((outer, (indexed, inner))) = parts else {
            refuse!(
                "indices of shape {:?} do not fit data of shape {:?}",
                indices.shape(),
                data.shape()
            )
        };
        check_updates(updates, &[outer, inner].concat())?;
        let (indices, slice) = (dense::integers(indices, "indices")?, dense::size(inner));
        let start = |at: usize| dense::position(indexed, &indices[at * indexed.len()..]);
        let starts =
            (0..dense::len(updates) / slice.max(1)).map(start).collect::<Result<Vec<_>>>()?;
        scattered(data.clone(), updates, op, |at| Ok(starts[at / slice] * slice + at % slice))
    })
}

pub fn max_unpool(call: &mut Call) -> Result<Outcome> {
    let (x, _) = call.channelled()?;
    let kernel = super::pool::kernel_shape(call)?.to_vec();
    let Window { strides, pads, .. } = Window::read(call, x, &kernel)?;
    call.routine([2, 3], move |inputs| {
        let (x, indices) = (inputs.get(0)?, inputs.get(1)?);
        check_updates(x, indices.shape())?;
        let mut shape = x.shape().to_vec();
        for (axis, size) in shape[2..].iter_mut().enumerate() {
            let margin = kernel[axis] - pads[axis] - pads[axis + kernel.len()];
            *size = (*size - 1).saturating_mul(strides[axis]).saturating_add(margin);
        }
        if let Some(stated) = inputs.optional(2) {
            shape = dense::integers(stated, "output_shape")?;
        }
        let zeros = dense::build(DType::F32, &shape, |_| Scalar::F32(0.0))?;
        let count = [dense::len(&zeros) as i64];
        scattered(zeros, x, Merge::Replace, |at| {
            dense::position(&count, &[as_integer(indices.get(at))])
        })
    })
}

/// Stated as what each element of the cache becomes.
pub fn tensor_scatter(call: &mut Call) -> Result<Outcome> {
    let cache = call.operand(0, "Cache")?;
    let (update, axis) = (call.typed(1, "Update", cache.dtype)?, call.axis(-2, cache.rank())?);
    let (size, length) = (cache.shape[axis], update.shape.get(axis).copied().unwrap_or(0));
    require!(
        axis > 0 && length <= size && update.shape == resized(cache.shape, axis, length),
        "an update of shape {:?} does not fit axis {axis} of a cache of shape {:?}",
        update.shape,
        cache.shape
    );
    let circular = call.choice("mode", &[("linear", false), ("circular", true)])?;
    let starts = call.optional(2, |call, at| call.typed(at, "Starts", I64))?;
    let fits = starts.is_none_or(|starts| starts.shape == &cache.shape[..1]);
    require!(fits, "its write_indices must have one element for each of the batch");
    if length == 0 {
        return Ok(Outcome::Input(0));
    }
    let mut axes = Axes::new(cache.shape);
    let start = starts.map_or(index(0), |starts| starts.at([Var(0)]));
    let (picked, first) =
        (axes.bind(length), axes.bind(if circular { size } else { size - length + 1 }));
    let mut step = index(Var(axis)) - index(first);
    if circular {
        step = from_start(step, I64, size);
    }
    let (low, high) = (index(0), index(length - 1));
    let new = update.at(axes.point_with(axis, picked));
    let new = lookup(picked, clamp(step.clone(), low.clone(), high.clone()), new);
    let rest = start.clone() - quotient(start.clone(), index(size)) * index(size);
    let start = if circular { from_start(rest, I64, size) } else { start };
    call.result(axes, lookup(first, start, select(between(step, low, high), new, cache.here())))
}
