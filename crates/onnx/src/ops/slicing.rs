//! Operators that take parts of a tensor.

use tunesmith_ir::{Index, Size, TensorId, Var, sizes};

use super::MAX_LIST_MEMBERS;
use super::host::{self, as_integer};
use super::variadic::{choose_part, cut};
use crate::axes::{Axes, TensorRef, axis_mask, axis_position, read};
use crate::error::{Result, refuse, require};
use crate::op_call::{OpCall, OpOutput};
use crate::values::Array;
use crate::witness::Witness;

/// The most tensors that one stage concatenates, since compile time is quadratic in their number.
const MAX_JOINED: usize = 128;

pub fn slice(call: &mut OpCall) -> Result<OpOutput> {
    let (x, witness) = (call.operand(0, "X")?, call.witness);
    let has_attributes = call.opset < 10 && call.node.op_type == "Slice";
    let mut list = |position: usize, name: &str| match has_attributes {
        true if name == "steps" => Ok(None),
        true => call.ints(name).map(|values| values.map(sizes)),
        // Axes and steps are numbers, even if they depend on data.
        false if position > 2 => {
            call.optional(position, |call, at| Ok(sizes(&call.known_ints(at, name)?)))
        }
        false => call.optional(position, |call, at| call.known_sizes(at, name)),
    };
    let (Some(starts), Some(ends)) = (list(1, "starts")?, list(2, "ends")?) else {
        refuse!("its starts or its ends are missing")
    };
    let count = starts.len();
    let numbers = |values: Option<Vec<Size>>| {
        values.filter(|values| !values.is_empty()).map(|values| witness.fixed_shape(&values))
    };
    let axes = numbers(list(3, "axes")?).unwrap_or_else(|| (0..count as i64).collect());
    let steps = numbers(list(4, "steps")?).unwrap_or_else(|| vec![1; count]);
    let agree = [ends.len(), axes.len(), steps.len()] == [count; 3];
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
        let step = steps[at].clamp(-size.most(), size.most());
        let clamped = |at: Size, low: i64, high: Size| {
            // Exporters write the ends of the integers' range, about which nothing can be proved.
            let at = at.fixed().map_or(at, |at| at.clamp(-2 * Size::LIMIT, 2 * Size::LIMIT).into());
            let at = if witness.at_most(0, at) { at } else { at + size };
            witness.min(witness.max(at, low), high)
        };
        let (start, end) = match step {
            1.. => (clamped(starts[at], 0, size), clamped(ends[at], 0, size)),
            _ => (clamped(starts[at], 0, size - 1), clamped(ends[at], -1, size - 1)),
        };
        let span = (end - start) * step.signum();
        shape[axis] = if witness.at_most(1, span) { span.div_ceil(step.abs()) } else { 0.into() };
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
            Some((0..host::len(&sizes)).map(|at| as_integer(sizes.get(at)).into()).collect())
        }
        ..13 => call.list("split")?.map(sizes),
        _ => call.known_extent_list(1, "split")?,
    };
    if call.opset >= 18 {
        let stated = call.int("num_outputs")?.unwrap_or(count);
        require!(stated == count, "attribute `num_outputs` is {stated}, but it has {count}");
    }
    require!(count > 0, "it has no outputs");
    let (witness, even) = (call.witness, size.div_ceil(count));
    let part = |at: i64| witness.min(witness.max(size - even * at, 0), even);
    let sizes = given.unwrap_or_else(|| (0..count).map(part).collect());
    let fits = sizes.len() as i64 == count && is_partition(witness, &sizes, size);
    require!(fits, "an axis of {size} cannot be split into {count} parts of {sizes:?}");
    cut(call, x, axis, &sizes).map(OpOutput::Stages)
}

fn is_partition(witness: &Witness, parts: &[Size], whole: Size) -> bool {
    parts.iter().all(|&part| witness.at_most(0, part))
        && witness.equal(parts.iter().copied().sum::<Size>(), whole)
}

/// The sizes of the parts of an axis that is cut after every `each` elements.
fn even_parts(size: i64, each: i64) -> Result<Vec<i64>> {
    let mut sizes = host::with_capacity(&[size / each + 1])?;
    sizes.extend((0..size).step_by(each as usize).map(|start| each.min(size - start)));
    Ok(sizes)
}

pub fn split_to_sequence(call: &mut OpCall) -> Result<OpOutput> {
    let x = call.operand(0, "X")?;
    let (axis, mut keep) = (call.axis(0, x.rank())?, call.flag("keepdims", true)?);
    let size = x.shape[axis];
    let sizes = if call.has_input(1) && !call.input(1, "split")?.shape.is_empty() {
        let sizes = call.known_extents(1, "split")?;
        let fits = is_partition(call.witness, &sizes, size);
        require!(fits, "an axis of {size} cannot be split into parts of {sizes:?}");
        keep = true;
        sizes
    } else {
        let stated = call.optional(1, |call, at| call.known_ints(at, "split"))?;
        let each = stated.map_or(1, |sizes| sizes[0]);
        require!(each > 0, "it cannot split into parts of {each}");
        // The specification keeps the axis whenever a size is given, but exporters rely on
        // ONNX Runtime, which drops it for a size of 1.
        keep |= each > 1;
        match size.fixed() {
            Some(size) => sizes(&even_parts(size, each)?),
            None => return split_on_host(call, x, axis, keep, move |size| even_parts(size, each)),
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
    let sizes = call.witness.fixed_shape(&sizes);
    split_on_host(call, x, axis, keep, move |_| Ok(sizes.clone()))
}

/// `parts` gives the sizes of the parts, from that of the axis.
fn split_on_host(
    call: &mut OpCall,
    x: TensorRef,
    axis: usize,
    keep: bool,
    parts: impl Fn(i64) -> Result<Vec<i64>> + Send + Sync + 'static,
) -> Result<OpOutput> {
    let mut shape = Vec::from_iter(x.shape.iter().copied().map(Some));
    shape.splice(axis..=axis, keep.then_some(None));
    call.expect_shape(0, shape);
    call.host_routine([1, 2], move |inputs| {
        let (x, mut end) = (inputs.get(0)?, 0);
        let whole = Array::Borrowed(x.dtype(), x.shape(), x.bytes());
        let part = |&size: &i64| {
            end += size;
            whole.slice(axis, end - size..end, keep)
        };
        Ok(parts(x.shape()[axis])?.iter().map(part).collect())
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
    let (mut operands, mut length) = (Vec::new(), Size::new(0));
    for (&id, shape) in parts.iter().zip(&shapes) {
        operands.push((length, TensorRef { id, dtype: call.dtype_of(id), shape }));
        length += shape[axis];
    }
    let axes = Axes::new(&host::resized(&shapes[0], axis, length));
    let body = choose_part(&operands, axis, &axes);
    call.stage(name, axes, body)
}
