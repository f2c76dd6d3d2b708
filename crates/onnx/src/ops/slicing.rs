//! Operators that take parts of a tensor.

use tunesmith_ir::{Expr, Index, Scalar, TensorId, Var};

use super::terms::{index, lt, select};
use crate::axes::{Axes, Operand, axis_mask, axis_position};
use crate::call::{Call, Outcome};
use crate::error::{Result, refuse, require};

pub fn slice(call: &mut Call) -> Result<Outcome> {
    let x = call.operand(0, "X")?;
    let mut list = |position: usize, name: &str| match call.opset {
        ..10 if name == "steps" => Ok(None),
        ..10 => call.ints(name).map(|values| values.map(<[i64]>::to_vec)),
        _ => call.has_input(position).then(|| call.known_ints(position, name)).transpose(),
    };
    let (Some(starts), Some(ends)) = (list(1, "starts")?, list(2, "ends")?) else {
        refuse!("its starts or its ends are missing")
    };
    let count = starts.len();
    let axes = list(3, "axes")?.unwrap_or_else(|| (0..count as i64).collect());
    let steps = list(4, "steps")?.unwrap_or_else(|| vec![1; count]);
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

pub fn split(call: &mut Call) -> Result<Outcome> {
    let x = call.operand(0, "X")?;
    let axis = axis_position(call.int("axis")?.unwrap_or(0), x.rank())?;
    let (size, count) = (x.shape[axis], call.node.output.len() as i64);
    let given = match call.opset {
        ..13 => call.ints("split")?.map(<[i64]>::to_vec),
        _ => call.has_input(1).then(|| call.known_ints(1, "split")).transpose()?,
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
    super::variadic::cut(call, x, axis, &sizes)
}

/// A stage that holds earlier ones, which have one shape, one after another along `axis`.
pub fn joined(call: &mut Call, name: &str, parts: &[TensorId], axis: usize) -> Result<TensorId> {
    let (shape, dtype) = (call.shape_of(parts[0]).to_vec(), call.dtype_of(parts[0]));
    let mut whole = shape.clone();
    whole[axis] *= parts.len() as i64;
    let part = |(at, &id): (i64, _)| (at * shape[axis], Operand { id, dtype, shape: &shape });
    let (axes, parts) = (Axes::new(&whole), (0..).zip(parts).map(part).collect::<Vec<_>>());
    let body = choose_part(&parts, axis, &axes);
    call.stage(name, axes, body)
}

/// A binary search among operands, each given with where it starts along `axis`.
pub fn choose_part(parts: &[(i64, Operand)], axis: usize, axes: &Axes) -> Expr {
    let mut point = axes.point();
    if let [(start, part)] = *parts {
        point[axis] = Index::from(Var(axis)) - start;
        return part.at_or(point, Scalar::from_int(part.dtype, 0), axes);
    }
    let (low, high) = parts.split_at(parts.len() / 2);
    let below = lt(index(Var(axis)), index(high[0].0));
    select(below, choose_part(low, axis, axes), choose_part(high, axis, axes))
}
