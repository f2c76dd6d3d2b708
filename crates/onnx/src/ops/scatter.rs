//! Operators that write at indices which another tensor gives.

use std::collections::HashMap;

use tunesmith_ir::DType::I64;
use tunesmith_ir::{Data, Scalar, Tensor, Var, sizes};

use super::gather::check_within;
use super::host::{self, as_integer, as_real, resized};
use super::terms::*;
use super::window::Window;
use crate::axes::Axes;
use crate::error::{Result, refuse, require};
use crate::op_call::{OpCall, OpOutput};
use crate::witness::Witness;

/// How an update is combined with the element that it lands on.
#[derive(Clone, Copy, PartialEq)]
enum Merge {
    Replace,
    Add,
    Mul,
    Max,
    Min,
    Mean,
}

fn reduction(call: &mut OpCall) -> Result<Merge> {
    use Merge::*;
    let all =
        [("none", Replace), ("add", Add), ("mul", Mul), ("max", Max), ("min", Min), ("mean", Mean)];
    call.choice("reduction", &all)
}

/// Replaces each element by the mean of itself and its updates. A mean of integers is rounded down.
fn averaged(
    data: &Tensor,
    updates: &Tensor,
    position: impl Fn(usize) -> Result<usize>,
) -> Result<Tensor> {
    let mut groups = HashMap::<usize, Vec<Scalar>>::new();
    for number in 0..host::len(updates) {
        let at = position(number)?;
        groups.entry(at).or_insert_with(|| vec![data.get(at)]).push(updates.get(number));
    }
    let mean = |group: &Vec<Scalar>| {
        let (values, count) = (group.iter().copied(), group.len());
        if data.dtype().is_float() {
            return Scalar::F64(values.map(as_real).sum::<f64>() / count as f64);
        }
        let total: i128 = values.map(|value| i128::from(as_integer(value))).sum();
        Scalar::I64(total.div_euclid(count as i128) as i64)
    };
    host::build(data.dtype(), data.shape(), |at| groups.get(&at).map_or(data.get(at), mean))
}

/// Adds the updates in double precision, since any number of them may land on one element.
fn summed(
    data: &Tensor,
    updates: &Tensor,
    position: impl Fn(usize) -> Result<usize>,
) -> Result<Tensor> {
    let (mut totals, update) =
        (host::with_capacity(data.shape())?, host::reals(updates, "updates")?);
    totals.extend((0..host::len(data)).map(host::reals(data, "data")?));
    for number in 0..host::len(updates) {
        totals[position(number)?] += update(number);
    }
    host::rounded(data.dtype(), data.shape(), totals)
}

/// Applies the updates to `data` in order. `position` maps an update's number to its target.
fn scattered(
    data: Tensor,
    updates: &Tensor,
    op: Merge,
    position: impl Fn(usize) -> Result<usize>,
) -> Result<Tensor> {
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
    let real = |old: f64, new: f64| match op {
        Merge::Mul => old * new,
        Merge::Max if old > new || old.is_nan() => old,
        Merge::Min if old < new || old.is_nan() => old,
        _ => new,
    };
    match op {
        Merge::Mean => return averaged(&data, updates, position),
        Merge::Add if data.dtype().is_float() => return summed(&data, updates, position),
        _ => {}
    }
    let (shape, mut data) = (data.shape().to_vec(), data.into_data());
    match (&mut data, updates.data()) {
        (Data::F32(a), Data::F32(b)) => {
            apply((a.to_mut(), b), position, |a, b| real(a.into(), b.into()) as f32)
        }
        (Data::F64(a), Data::F64(b)) => apply((a, b), position, real),
        (Data::I64(a), Data::I64(b)) => apply((a, b), position, integer),
        (Data::I32(a), Data::I32(b)) => {
            apply((a, b), position, |a, b| integer(a.into(), b.into()) as i32)
        }
        (Data::Bool(a), Data::Bool(b)) => {
            apply((a, b), position, |a, b| integer(a.into(), b.into()) != 0)
        }
        _ => refuse!("its data and its updates differ in type"),
    }?;
    host::tensor(&shape, data)
}

pub fn scatter_elements(call: &mut OpCall) -> Result<OpOutput> {
    let data = call.input(0, "data")?;
    let (axis, op, element) = (call.axis(0, data.shape.len())?, reduction(call)?, data.element);
    call.host_routine([3, 3], move |inputs| {
        let (data, indices, updates) = (inputs.get(0)?, inputs.get(1)?, inputs.get(2)?);
        check_within(&Witness::default(), &sizes(indices.shape()), &sizes(data.shape()), axis)?;
        check_updates(updates, indices.shape())?;
        let indices = host::integers(indices, "indices")?;
        let result = scattered(data.clone(), updates, op, |number| {
            let mut point = host::point(updates.shape(), number);
            point[axis] = indices[number];
            host::position(data.shape(), &point)
        })?;
        Ok(vec![host::wrapped(result, element)?])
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

pub fn scatter_nd(call: &mut OpCall) -> Result<OpOutput> {
    let (op, element) = (reduction(call)?, call.input(0, "data")?.element);
    call.host_routine([3, 3], move |inputs| {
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
        let (indices, slice) = (host::integers(indices, "indices")?, host::size(inner));
        let start = |at: usize| host::position(indexed, &indices[at * indexed.len()..]);
        let starts =
            (0..host::len(updates) / slice.max(1)).map(start).collect::<Result<Vec<_>>>()?;
        let position = |at: usize| Ok(starts[at / slice] * slice + at % slice);
        Ok(vec![host::wrapped(scattered(data.clone(), updates, op, position)?, element)?])
    })
}

pub fn max_unpool(call: &mut OpCall) -> Result<OpOutput> {
    let (x, _) = call.input_with_channels()?;
    let kernel = super::pool::kernel_shape(call)?.to_vec();
    let Window { strides, pads, .. } = Window::read(call, x, &kernel)?;
    let is_stated = call.has_input(2);
    let extent = |(axis, &size)| Some(size).filter(|_| axis < 2 || !is_stated);
    call.expect_shape(0, x.shape.iter().enumerate().map(extent));
    call.host_routine([2, 3], move |inputs| {
        let (x, indices) = (inputs.get(0)?, inputs.get(1)?);
        check_updates(x, indices.shape())?;
        let mut shape = x.shape().to_vec();
        for (axis, size) in shape[2..].iter_mut().enumerate() {
            let margin = kernel[axis] - pads[axis] - pads[axis + kernel.len()];
            *size = (*size - 1).saturating_mul(strides[axis]).saturating_add(margin);
        }
        if let Some(stated) = inputs.optional(2) {
            shape = host::integers(stated, "output_shape")?;
        }
        let zeros = host::build(x.dtype(), &shape, |_| Scalar::F32(0.0))?;
        let count = [host::len(&zeros) as i64];
        let position = |at| host::position(&count, &[as_integer(indices.get(at))]);
        Ok(vec![scattered(zeros, x, Merge::Replace, position)?])
    })
}

/// Defined as a gather: each element of the result is read from either the update or the cache.
pub fn tensor_scatter(call: &mut OpCall) -> Result<OpOutput> {
    let cache = call.operand(0, "Cache")?;
    let (update, axis) = (call.typed(1, "Update", cache.dtype)?, call.axis(-2, cache.rank())?);
    let (size, length) = (cache.shape[axis], update.shape.get(axis).copied().unwrap_or_default());
    let witness = call.witness;
    require!(
        axis > 0
            && witness.at_most(length, size)
            && witness.same_shape(update.shape, &resized(cache.shape, axis, length)),
        "an update of shape {:?} does not fit axis {axis} of a cache of shape {:?}",
        update.shape,
        cache.shape
    );
    let circular = call.choice("mode", &[("linear", false), ("circular", true)])?;
    let starts = call.optional(2, |call, at| call.typed(at, "Starts", I64))?;
    let fits = starts.is_none_or(|starts| witness.same_shape(starts.shape, &cache.shape[..1]));
    require!(fits, "its write_indices must have one element for each of the batch");
    if length == 0 {
        return Ok(OpOutput::Input(0));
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
