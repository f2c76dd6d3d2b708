//! Operators that make or rearrange elements without arithmetic on them.

use tunesmith_ir::{BinaryOp, DType, Data, Expr, Layout, Scalar, Tensor, Var};

use crate::axes::{Axes, Operand, axis_mask, axis_position, broadcast_shape};
use crate::call::{Call, Outcome};
use crate::error::{Result, refuse, require};
use crate::tensors;

pub fn constant(call: &mut Call) -> Result<Outcome> {
    let floats = |values: &[f32]| Tensor::new(vec![values.len() as i64], Data::F32(values.into()));
    let forms = [
        call.tensor("value")?,
        call.float("value_float")?.and_then(|value| Tensor::new(vec![], Data::F32(vec![value]))),
        call.int("value_int")?.and_then(|value| Tensor::new(vec![], Data::I64(vec![value]))),
        call.floats("value_floats")?.and_then(floats),
        call.ints("value_ints")?.map(|values| tensors::vector(values.into())),
    ];
    match (&call.node.attribute[..], forms.into_iter().flatten().next()) {
        ([_], Some(tensor)) => Ok(Outcome::Known(tensor)),
        ([only], None) => refuse!("attribute `{}` is not supported", only.name),
        _ => refuse!("it must have exactly one attribute"),
    }
}

pub fn constant_of_shape(call: &mut Call) -> Result<Outcome> {
    let value = match call.tensor("value")? {
        None => Scalar::F32(0.0),
        Some(tensor) if tensor.shape().iter().all(|&size| size == 1) => tensor.get(0),
        Some(_) => refuse!("attribute `value` must have one element"),
    };
    let shape = call.known_ints(0, "input")?;
    tensors::check_shape(&shape)?;
    call.result(Axes::new(&shape), Expr::Const(value))
}

pub fn shape(call: &mut Call) -> Result<Outcome> {
    let shape = &call.input(0, "data")?.shape;
    let rank = shape.len() as i64;
    let clamp = |axis: i64| (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize;
    let (start, end) = (call.int("start")?.unwrap_or(0), call.int("end")?.unwrap_or(rank));
    let sizes = shape.get(clamp(start)..clamp(end)).unwrap_or_default();
    Ok(Outcome::Known(tensors::vector(sizes.into())))
}

/// The same elements in the same row-major order, under a shape with as many.
fn reshaped(call: &mut Call, x: Operand, shape: &[i64]) -> Result<Outcome> {
    tensors::check_shape(shape)?;
    let axes = Axes::new(shape);
    let ranges = axes.ranges();
    let position = Layout::row_major(shape.len()).offset(shape, &axes.point(), &ranges);
    let mut rest = position.simplify(&ranges);
    let mut subscripts = Vec::new();
    for &size in x.shape.iter().rev() {
        subscripts.push(rest.mod_floor(size, &ranges));
        rest = rest.div_floor(size, &ranges);
    }
    call.result(axes, x.at(subscripts.into_iter().rev()))
}

pub fn reshape(call: &mut Call) -> Result<Outcome> {
    let (x, wanted) = (call.operand(0, "X")?, call.known_ints(1, "shape")?);
    let zero_copies = !call.flag("allowzero", false)?;
    let size = |(axis, &size): (usize, &i64)| match size {
        0 if zero_copies => x.shape.get(axis).copied().unwrap_or(0),
        size => size,
    };
    let mut shape: Vec<_> = wanted.iter().enumerate().map(size).collect();
    let elements = tensors::count(x.shape)?;
    if let Some(open) = shape.iter().position(|&size| size == -1) {
        shape[open] = 1;
        shape[open] = elements / tensors::count(&shape)?.max(1);
    }
    require!(tensors::count(&shape)? == elements, "shape {:?} cannot become {wanted:?}", x.shape);
    reshaped(call, x, &shape)
}

pub fn flatten(call: &mut Call) -> Result<Outcome> {
    let x = call.operand(0, "X")?;
    let (outer, inner) = match call.int("axis")?.unwrap_or(1) {
        axis if axis == x.rank() as i64 => x.shape.split_at(x.rank()),
        axis => x.shape.split_at(axis_position(axis, x.rank())?),
    };
    reshaped(call, x, &[outer.iter().product(), inner.iter().product()])
}

pub fn squeeze(call: &mut Call) -> Result<Outcome> {
    let x = call.operand(0, "X")?;
    let dropped = match call.axes(13)? {
        Some(axes) => axis_mask(&axes, x.rank())?,
        None => x.shape.iter().map(|&size| size == 1).collect(),
    };
    let mut shape = Vec::new();
    for (axis, (&size, dropped)) in x.shape.iter().zip(dropped).enumerate() {
        require!(!dropped || size == 1, "axis {axis} of shape {:?} is not 1", x.shape);
        shape.extend((!dropped).then_some(size));
    }
    reshaped(call, x, &shape)
}

pub fn unsqueeze(call: &mut Call) -> Result<Outcome> {
    let x = call.operand(0, "X")?;
    let Some(axes) = call.axes(13)? else { refuse!("its axes are missing") };
    let mut sizes = x.shape.iter().copied();
    let added = axis_mask(&axes, x.rank() + axes.len())?.into_iter();
    let shape: Vec<_> = added.filter_map(|new| if new { Some(1) } else { sizes.next() }).collect();
    reshaped(call, x, &shape)
}

pub fn expand(call: &mut Call) -> Result<Outcome> {
    let (x, wanted) = (call.operand(0, "X")?, call.known_ints(1, "shape")?);
    tensors::check_shape(&wanted)?;
    let axes = Axes::new(&broadcast_shape(x.shape, &wanted)?);
    let body = x.broadcast(&axes)?;
    call.result(axes, body)
}

pub fn transpose(call: &mut Call) -> Result<Outcome> {
    let x = call.operand(0, "X")?;
    let reversed: Vec<_> = (0..x.rank() as i64).rev().collect();
    let order = call.ints("perm")?.unwrap_or(&reversed);
    let places = (0..x.rank() as i64).map(|axis| order.iter().position(|&from| from == axis));
    let Some(places) = places.collect::<Option<Vec<_>>>().filter(|_| order.len() == x.rank())
    else {
        refuse!("attribute `perm` is {order:?}, which is no permutation of {} axes", x.rank())
    };
    let shape: Vec<_> = order.iter().map(|&from| x.shape[from as usize]).collect();
    call.result(Axes::new(&shape), x.at(places.into_iter().map(Var)))
}

pub fn gather(call: &mut Call) -> Result<Outcome> {
    let (x, indices) = (call.operand(0, "X")?, call.operand(1, "Indices")?);
    let dtype = indices.dtype;
    require!(matches!(dtype, DType::I32 | DType::I64), "its indices are {dtype}, not integers");
    let axis = axis_position(call.int("axis")?.unwrap_or(0), x.rank())?;
    let size = x.shape[axis];
    if call.constant(1).is_some()
        && let known = call.known_ints(1, "Indices")?
        && let Some(stray) = known.iter().find(|index| !(-size..size).contains(index))
    {
        refuse!("index {stray} is out of range for axis {axis} of shape {:?}", x.shape);
    }

    let mut axes = Axes::new(&[&x.shape[..axis], indices.shape, &x.shape[axis + 1..]].concat());
    let (mut subscripts, picked) = (axes.point(), axes.bind(size));
    let index = indices.at(subscripts.splice(axis..axis + indices.rank(), [picked.into()]));
    let number = |value| Expr::Const(Scalar::from_int(dtype, value));
    let negative = Expr::binary(BinaryOp::Lt, index.clone(), number(0));
    let index = Expr::Select(negative.into(), (index.clone() + number(size)).into(), index.into());
    call.result(axes, Expr::Lookup(picked, index.into(), x.at(subscripts).into()))
}
