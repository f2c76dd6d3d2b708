//! Host routines that select elements by their values.

use std::cmp::Ordering;

use tunesmith_ir::{DType, Scalar, Shape, Size, Tensor};

use super::host::{self, Lines, as_integer, as_real, resized};
use crate::axes::axis_position;
use crate::element::Element;
use crate::error::{Result, require};
use crate::op_call::{OpCall, OpOutput};
use crate::tensors::vector;

/// An integer that sorts in the same order as the value. NaN sorts above all numbers.
fn sort_key(value: Scalar) -> i64 {
    match value.as_float() {
        Some(real) if real.is_nan() => i64::MAX,
        Some(real) => real.abs().to_bits().cast_signed() * if real < 0.0 { -1 } else { 1 },
        None => as_integer(value),
    }
}

/// The shape and axis to work along. If `axis` is `None`, the tensor is treated as flat.
fn along(x: &Tensor, axis: Option<i64>) -> Result<(Vec<i64>, usize)> {
    Ok(match axis {
        Some(axis) => (x.shape().to_vec(), axis_position(axis, x.shape().len())?),
        None => (vec![host::len(x) as i64], 0),
    })
}

/// The expected shape of slices of the first input, whose number depends on data.
fn expected_slices(call: &mut OpCall, axis: Option<i64>) -> Result<Vec<Option<Size>>> {
    let shape = Vec::from_iter(call.input(0, "number 1")?.shape.iter().copied().map(Some));
    let axis = axis.and_then(|axis| axis_position(axis, shape.len()).ok());
    Ok(axis.map_or(vec![None], |axis| resized(&shape, axis, None)))
}

/// The slices at `steps` along an axis.
fn take(x: &Tensor, shape: &[i64], axis: usize, steps: &[usize]) -> Result<Tensor> {
    let taken = resized(shape, axis, steps.len() as i64);
    let (from, to) = (Lines::new(shape, axis), Lines::new(&taken, axis));
    host::build(x.dtype(), &taken, |at| {
        let (line, step) = to.locate(at);
        x.get(from.position(line, steps[step]))
    })
}

pub fn top_k(call: &mut OpCall) -> Result<OpOutput> {
    let rank = call.input(0, "X")?.shape.len();
    let (axis, largest) = (call.axis(-1, rank)?, call.flag("largest", true)?);
    call.int("sorted")?; // The result is always sorted.
    let stated = (call.opset < 10).then(|| call.required_int("k")).transpose()?;
    call.declare(1, Element::Int64);
    let mut shape = expected_slices(call, Some(axis as i64))?;
    if stated.is_some() || call.has_input(1) && call.constant_number(1, "K")?.is_some() {
        // Only whether the extent is open matters.
        shape[axis] = Some(1.into());
    }
    (0..2).for_each(|output| call.expect_shape(output, shape.clone()));
    call.host_routine([if stated.is_some() { 1 } else { 2 }; 2], move |inputs| {
        let x = inputs.get(0)?;
        let k = inputs.number(1, "K")?.map(as_integer).or(stated).unwrap_or(0);
        let size = x.shape()[axis];
        require!((0..=size).contains(&k), "it cannot take {k} elements of {size}");
        let shape = resized(x.shape(), axis, k);
        let (from, to) = (Lines::new(x.shape(), axis), Lines::new(&shape, axis));
        let mut steps = host::filled(&shape, 0)?;
        for line in 0..to.count {
            let (first, flip) = (from.position(line, 0), -i64::from(largest));
            let entry = |step| (sort_key(x.get(first + step * from.stride)) ^ flip, step);
            let mut all: Vec<_> = (0..from.length).map(entry).collect();
            all.select_nth_unstable(to.length - 1);
            all[..to.length].sort_unstable();
            (0..to.length).for_each(|rank| steps[to.position(line, rank)] = all[rank].1);
        }
        let value = |at: usize| x.get(from.position(to.locate(at).0, steps[at]));
        let places = host::build(DType::I64, &shape, |at| Scalar::I64(steps[at] as i64))?;
        Ok(vec![host::build(x.dtype(), &shape, value)?, places])
    })
}

fn nonzero_positions(x: &Tensor) -> Vec<usize> {
    (0..host::len(x)).filter(|&at| as_real(x.get(at)) != 0.0).collect()
}

pub fn non_zero(call: &mut OpCall) -> Result<OpOutput> {
    call.declare(0, Element::Int64);
    let rank = call.input(0, "number 1")?.shape.len() as i64;
    call.expect_shape(0, [Some(rank.into()), None]);
    call.host_routine([1, 1], |inputs| {
        let x = inputs.get(0)?;
        let (found, rank) = (nonzero_positions(x), x.shape().len());
        let lines: Vec<_> = (0..rank).map(|axis| Lines::new(x.shape(), axis)).collect();
        let subscript = |at: usize| lines[at / found.len()].locate(found[at % found.len()]).1;
        let shape = [rank as i64, found.len() as i64];
        Ok(vec![host::build(DType::I64, &shape, |at| Scalar::I64(subscript(at) as i64))?])
    })
}

pub fn compress(call: &mut OpCall) -> Result<OpOutput> {
    let axis = call.int("axis")?;
    let shape = expected_slices(call, axis)?;
    call.expect_shape(0, shape);
    call.host_routine([2, 2], move |inputs| {
        let (x, steps) = (inputs.get(0)?, nonzero_positions(inputs.get(1)?));
        let (shape, axis) = along(x, axis)?;
        let fits = steps.last().is_none_or(|&last| (last as i64) < shape[axis]);
        require!(fits, "its condition selects beyond a size of {}", shape[axis]);
        Ok(vec![take(x, &shape, axis, &steps)?])
    })
}

pub fn unique(call: &mut OpCall) -> Result<OpOutput> {
    let (axis, sorted) = (call.int("axis")?, call.flag("sorted", true)?);
    (1..4).for_each(|output| call.declare(output, Element::Int64));
    let shape = expected_slices(call, axis)?;
    // The third output has an element for each slice of the input.
    let input = &call.input(0, "number 1")?.shape;
    let slices = shape.iter().position(Option::is_none).and_then(|at| axis.and(input.get(at)));
    let slices = slices.copied().unwrap_or(input.elements());
    for (output, shape) in
        [shape, vec![None], vec![Some(slices)], vec![None]].into_iter().enumerate()
    {
        call.expect_shape(output, shape);
    }
    call.host_routine([1, 1], move |inputs| {
        let x = inputs.get(0)?;
        let (shape, axis) = along(x, axis)?;
        let lines = Lines::new(&shape, axis);
        let order = |&a: &usize, &b: &usize| {
            let at = |line, step| sort_key(x.get(lines.position(line, step)));
            let mut each = (0..lines.count).map(|line| at(line, a).cmp(&at(line, b)));
            each.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
        };
        let mut steps = host::with_capacity(&shape[axis..=axis])?;
        steps.extend(0..lines.length);
        steps.sort_by(order);
        let mut groups: Vec<_> = steps.chunk_by(|a, b| order(a, b).is_eq()).collect();
        if !sorted {
            groups.sort_by_key(|group| group[0]);
        }
        let mut inverse = vec![0; lines.length];
        for (number, group) in (0..).zip(&groups) {
            group.iter().for_each(|&step| inverse[step] = number);
        }
        let firsts: Vec<_> = groups.iter().map(|group| group[0]).collect();
        let counts = groups.iter().map(|group| group.len() as i64).collect();
        let places = firsts.iter().map(|&first| first as i64).collect();
        Ok(vec![take(x, &shape, axis, &firsts)?, vector(places), vector(inverse), vector(counts)])
    })
}
