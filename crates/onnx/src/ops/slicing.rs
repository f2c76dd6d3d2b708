//! Operators that take parts of a tensor.

use tunesmith_ir::{Index, TensorId, Var};

use super::MAX_LIST_MEMBERS;
use super::host::{self, as_integer};
use super::variadic::{choose_part, cut};
use crate::axes::{Axes, TensorRef, axis_mask, axis_position, read};
use crate::error::{Result, refuse, require};
use crate::op_call::{OpCall, OpOutput};
use crate::values::Array;

/// The most tensors that one stage concatenates, since compile time is quadratic in their number.
const MAX_JOINED: usize = 128;

pub fn slice(call: &mut OpCall) -> Result<OpOutput> {
    let x = call.operand(0, "X")?;
    let has_attributes = call.opset < 10 && call.node.op_type == "Slice";
    let mut list = |position: usize, name: &str| match has_attributes {
        true if name == "steps" => Ok(None),
        true => call.ints(name).map(|values| values.map(<[i64]>::to_vec)),
        false => call.has_input(position).then(|| call.known_ints(position, name)).transpose(),
    };
    let (Some(starts), Some(ends)) = (list(1, "starts")?, list(2, "ends")?) else {
        refuse!("its starts or its ends are missing")
    };
    let count = starts.len();
    let is_given = |values: &Vec<i64>| !values.is_empty();
    let axes = list(3, "axes")?.filter(is_given).unwrap_or_else(|| (0..count as i64).collect());
    let steps = list(4, "steps")?.filter(is_given).unwrap_or_else(|| vec![1; count]);
    let agree = [&ends, &axes, &steps].iter().all(|list| list.len() == count);
    require!(agree, "its starts, ends, axes and steps differ in length");
    require!(!steps.contains(&0), "a step is 0");
    axis_mask(&axes, x.rank())?;

    let (mut shape, mut subscripts) = (x.shape.to_vec(), Axes::new(x.shape).point());
    for (at, &axis) in axes.iter().enumerate() {
        let axis = axis_position(axis, x.rank())?;
        let size = x.shape[axis];
        if size == 0 {
            continue;
        }
        let step = steps[at].clamp(-size, size);
        let from_start = |at: i64| if at < 0 { at + size } else { at };
        let (start, end) = match step {
            1.. => (from_start(starts[at]).clamp(0, size), from_start(ends[at]).clamp(0, size)),
            _ => (
                from_start(starts[at]).clamp(0, size - 1),
                from_start(ends[at]).clamp(-1, size - 1),
            ),
        };
        shape[axis] = (((end - start) * step.signum()).max(0) + step.abs() - 1) / step.abs();
        subscripts[axis] = Index::from(Var(axis)) * step + start;
    }
    call.result(Axes::new(&shape), x.at(subscripts))
}

pub fn split(call: &mut OpCall) -> Result<OpOutput> {
    let x = call.operand(0, "X")?;
    let axis = axis_position(call.int("axis")?.unwrap_or(0), x.rank())?;
    let (size, count) = (x.shape[axis], call.node.output.len() as i64);
    let given = match call.opset {
        // In opset 1, the sizes have the same type as the data.
        1 if call.has_input(1) => {
            let sizes = call.known(1, "split")?;
            Some((0..host::len(&sizes)).map(|at| as_integer(sizes.get(at))).collect())
        }
        ..13 => call.list("split")?.map(<[i64]>::to_vec),
        _ => call.known_list(1, "split")?,
    };
    if call.opset >= 18 {
        let stated = call.int("num_outputs")?.unwrap_or(count);
        require!(stated == count, "attribute `num_outputs` is {stated}, but it has {count}");
    }
    require!(count > 0, "it has no outputs");
    let even = (size + count - 1) / count;
    let sizes =
        given.unwrap_or_else(|| (0..count).map(|at| (size - at * even).clamp(0, even)).collect());
    let total = sizes.iter().fold(0i64, |total, &size| total.saturating_add(size));
    let fits = total == size && sizes.len() as i64 == count && sizes.iter().all(|&size| size >= 0);
    require!(fits, "an axis of {size} cannot be split into {count} parts of {sizes:?}");
    cut(call, x, axis, &sizes).map(OpOutput::Stages)
}

pub fn split_to_sequence(call: &mut OpCall) -> Result<OpOutput> {
    let x = call.operand(0, "X")?;
    let (axis, mut keep) = (call.axis(0, x.rank())?, call.flag("keepdims", true)?);
    let (size, stated) =
        (x.shape[axis], call.optional(1, |call, at| call.known_ints(at, "split"))?);
    let sizes = match stated {
        Some(sizes) if !call.input(1, "split")?.shape.is_empty() => {
            let total = sizes.iter().fold(0i64, |total, &size| total.saturating_add(size));
            let fits = total == size && sizes.iter().all(|&size| size >= 0);
            require!(fits, "an axis of {size} cannot be split into parts of {sizes:?}");
            keep = true;
            sizes
        }
        _ => {
            let each = stated.map_or(1, |sizes| sizes[0]);
            require!(each > 0, "it cannot split into parts of {each}");
            // The specification keeps the axis whenever a size is given, but exporters rely on
            // ONNX Runtime, which drops it for a size of 1.
            keep |= each > 1;
            let mut sizes = host::with_capacity(&[size / each + 1])?;
            sizes.extend((0..size).step_by(each as usize).map(|start| each.min(size - start)));
            sizes
        }
    };
    if sizes.len() <= MAX_LIST_MEMBERS {
        let mut parts = cut(call, x, axis, &sizes)?;
        for (number, part) in parts.iter_mut().enumerate().filter(|_| !keep) {
            let shape = [&x.shape[..axis], &x.shape[axis + 1..]].concat();
            *part = call.stage_over(&format!("Row{number}"), &shape, |axes| {
                let mut subscripts = axes.point();
                subscripts.insert(axis, 0.into());
                read(*part, subscripts)
            })?;
        }
        return Ok(OpOutput::Stages(parts));
    }
    call.host_routine([1, 2], move |inputs| {
        let (x, mut end) = (inputs.get(0)?, 0);
        let whole = Array::Borrowed(x.dtype(), x.shape(), x.bytes());
        let part = |&size: &i64| {
            end += size;
            whole.slice(axis, end - size..end, keep)
        };
        Ok(sizes.iter().map(part).collect())
    })
}

/// Adds a stage that concatenates earlier stages along `axis`.
pub fn joined(call: &mut OpCall, name: &str, parts: &[TensorId], axis: usize) -> Result<TensorId> {
    if parts.len() > MAX_JOINED {
        let groups = parts.chunks(MAX_JOINED).map(|group| joined(call, name, group, axis));
        let groups = groups.collect::<Result<Vec<_>>>()?;
        return joined(call, name, &groups, axis);
    }
    let shapes: Vec<_> = parts.iter().map(|&id| call.shape_of(id).to_vec()).collect();
    let (mut operands, mut length) = (Vec::new(), 0);
    for (&id, shape) in parts.iter().zip(&shapes) {
        operands.push((length, TensorRef { id, dtype: call.dtype_of(id), shape }));
        length += shape[axis];
    }
    let axes = Axes::new(&host::resized(&shapes[0], axis, length));
    let body = choose_part(&operands, axis, &axes);
    call.stage(name, axes, body)
}
