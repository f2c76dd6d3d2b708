//! Operators that write at indices which another tensor gives.

use tunesmith_ir::DType::{Bool, F32, F64, I32, I64};
use tunesmith_ir::{Expr, Index, MAX_CHAIN, Read, ReduceOp, Scalar, Shape, Size, Var};

use super::gather::{check_range, check_within};
use super::host::{self, as_integer, resized};
use super::terms::*;
use super::window::Window;
use crate::axes::{Axes, TensorRef, flat};
use crate::error::{Result, refuse, require};
use crate::op_call::{OpCall, OpOutput};

/// How an update is combined with the element that it lands on.
#[derive(Clone, Copy, PartialEq)]
enum Merge {
    Replace,
    Reduce(ReduceOp),
    Mean,
}

type AxisIndices = Vec<(usize, Expr)>;

/// Where a scatter's updates go. The updates run over the `terms` of a reduction, whose variables
/// follow the output's axes.
struct Placement<'a> {
    /// The part of the data that updates can reach, from its start.
    reached: Vec<Size>,
    terms: Vec<Size>,
    /// How many of the leading axes decide which update an element gets.
    deciding: usize,
    /// The axes that indices address, each with its index, given the subscripts of the terms.
    indices: &'a dyn Fn(&[Index]) -> AxisIndices,
    update: &'a dyn Fn(&[Index]) -> Expr,
}

impl Placement<'_> {
    /// Adds a stage over the first `rank` axes that reduces a value for each update that lands there.
    /// Returns a read of it, for a stage over all of the data.
    fn reduce(
        &self,
        call: &mut OpCall,
        (name, rank): (&str, usize),
        (op, identity): (ReduceOp, Scalar),
        value: impl FnOnce(&[Index]) -> Expr,
    ) -> Result<Expr> {
        let mut axes = Axes::new(&self.reached[..rank]);
        let (here, vars) =
            (axes.point(), Vec::from_iter(self.terms.iter().map(|&size| axes.bind(size))));
        let terms = Vec::from_iter(vars.iter().map(|&var| Index::from(var)));
        let indices = (self.indices)(&terms);
        let picked = Vec::from_iter(indices.iter().map(|&(axis, _)| axes.bind(self.reached[axis])));
        let lands =
            indices.iter().zip(&picked).map(|(&(axis, _), &var)| eq(index(var), index(Var(axis))));
        let term = value(&terms).masked(lands, identity);
        let term = indices
            .into_iter()
            .zip(picked)
            .fold(term, |body, ((_, at), var)| lookup(var, at, body));
        let tensor = call.stage(name, axes, reduce(op, vars, term))?;
        let is_whole = call.input(0, "data")?.shape.starts_with(&self.reached[..rank]);
        Ok(Expr::Read(Read { tensor, subscripts: here, fill: (!is_whole).then_some(identity) }))
    }
}

fn scatter(call: &mut OpCall, data: TensorRef, placement: &Placement) -> Result<OpOutput> {
    use ReduceOp::*;
    let reductions = [("add", Sum), ("mul", Prod), ("max", Max), ("min", Min)];
    let reductions = reductions.map(|(name, op)| (name, Merge::Reduce(op)));
    let all = [&[("none", Merge::Replace)], &reductions[..], &[("mean", Merge::Mean)]].concat();
    let (merge, element) = (call.choice("reduction", &all)?, call.input(0, "data")?.element);
    if placement.terms.contains(&0.into()) || placement.reached.contains(&0.into()) {
        return Ok(OpOutput::Input(0));
    }
    let (mut axes, everywhere) = (Axes::new(data.shape), ("Updates", data.rank()));
    let adds = matches!(merge, Merge::Reduce(Sum) | Merge::Mean);
    let dtype = match data.dtype {
        Bool => I32,
        F32 if adds && placement.terms.elements().most() > MAX_CHAIN => F64,
        dtype => dtype,
    };
    let (old, update) = (convert(data.dtype, dtype, data.here()), |terms: &[Index]| {
        convert(data.dtype, dtype, (placement.update)(terms))
    });
    let result = match merge {
        Merge::Reduce(op) => {
            let updates = placement.reduce(call, everywhere, (op, op.identity(dtype)), update)?;
            convert(dtype, data.dtype, Expr::binary(op.combiner(), old, updates))
        }
        // The mean of an element and its updates. That of integers is rounded down.
        Merge::Mean => {
            let wide = if dtype.is_float() { dtype } else { I64 };
            let widened = |terms: &[Index]| convert(dtype, wide, update(terms));
            let total = placement.reduce(call, everywhere, (Sum, Sum.identity(wide)), widened)?;
            let counted = ("Counts", placement.deciding);
            let count =
                placement.reduce(call, counted, (Sum, Sum.identity(wide)), |_| literal(wide, 1))?;
            let (total, count) = (convert(dtype, wide, old) + total, count + literal(wide, 1));
            let mean = if dtype.is_float() {
                total / count
            } else {
                let rounded = quotient(total.clone(), count.clone());
                rounded.clone() - cast(I64, lt(total, rounded * count))
            };
            convert(wide, data.dtype, mean)
        }
        // Of several updates to one element, the last in row-major order stays.
        Merge::Replace => {
            let count = placement.terms.elements();
            let numbers = if call.witness.at_most(count, i64::from(i32::MAX)) { I32 } else { I64 };
            let number = |terms: &[Index]| Expr::from_index(flat(&placement.terms, terms), numbers);
            let last = placement.reduce(
                call,
                ("Last", placement.deciding),
                (Max, Max.identity(numbers)),
                number,
            )?;
            let picked = axes.bind(count);
            let new = (placement.update)(&axes.unflatten(picked, &placement.terms));
            let new = with_fills(call, new, &axes);
            let new = lookup(picked, max(last.clone(), literal(numbers, 0)), new);
            select(lt(last, literal(numbers, 0)), data.here(), new)
        }
    };
    call.result(axes, if merge == Merge::Replace { result } else { wrapped(result, element) })
}

/// Gives a fill to a read of updates that are shorter than the data. Its value is never used.
fn with_fills(call: &OpCall, mut update: Expr, axes: &Axes) -> Expr {
    if let Expr::Read(read) = &mut update
        && !read.stays_inside(call.shape_of(read.tensor), &axes.ranges())
    {
        read.fill = Some(Scalar::from_int(call.dtype_of(read.tensor).wide(), 0));
    }
    update
}

fn operands<'a>(call: &mut OpCall<'a>) -> Result<[TensorRef<'a>; 3]> {
    let (data, indices) = (call.operand(0, "data")?, call.integers(1, "indices")?);
    Ok([data, indices, call.typed(2, "updates", data.dtype)?])
}

fn check_updates(call: &OpCall, updates: TensorRef, shape: &[Size]) -> Result<()> {
    let fits = call.witness.same_shape(updates.shape, shape);
    require!(fits, "its updates have shape {:?}, not {shape:?}", updates.shape);
    Ok(())
}

pub fn scatter_elements(call: &mut OpCall) -> Result<OpOutput> {
    let [data, indices, updates] = operands(call)?;
    let axis = call.axis(0, data.rank())?;
    check_within(call.witness, indices.shape, data.shape, axis)?;
    check_updates(call, updates, indices.shape)?;
    check_range(call, data, indices, axis)?;
    let (size, axes) = (data.shape[axis], Axes::new(data.shape));
    let at = |terms: &[Index]| axes.point_with(axis, terms[0].clone());
    let placement = Placement {
        reached: resized(indices.shape, axis, size),
        terms: vec![indices.shape[axis]],
        deciding: data.rank(),
        indices: &|terms| vec![(axis, from_start(indices.at(at(terms)), indices.dtype, size))],
        update: &|terms| updates.at(at(terms)),
    };
    scatter(call, data, &placement)
}

pub fn scatter_nd(call: &mut OpCall) -> Result<OpOutput> {
    let [data, indices, updates] = operands(call)?;
    let parts = indices
        .shape
        .split_last()
        .map(|(&depth, outer)| (call.witness.fixed(depth) as usize, outer));
    let Some((depth, outer)) = parts.filter(|&(depth, _)| depth <= data.rank()) else {
        refuse!("indices of shape {:?} do not fit data of shape {:?}", indices.shape, data.shape)
    };
    check_updates(call, updates, &[outer, &data.shape[depth..]].concat())?;
    let is_addressed = indices.is_empty() || !data.shape[..depth].contains(&0.into());
    require!(is_addressed, "an axis of its data is empty");
    let position = |terms: &[Index], axis: usize| {
        let at = indices.at([terms, &[(axis as i64).into()]].concat());
        (axis, from_start(at, indices.dtype, data.shape[axis]))
    };
    let inner = Axes::new(data.shape).point().split_off(depth);
    let placement = Placement {
        reached: data.shape.to_vec(),
        terms: outer.to_vec(),
        deciding: depth,
        indices: &|terms| (0..depth).map(|axis| position(terms, axis)).collect(),
        update: &|terms| updates.at([terms, &inner].concat()),
    };
    scatter(call, data, &placement)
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
        let fits = x.shape() == indices.shape();
        require!(fits, "its indices have shape {:?}, not {:?}", indices.shape(), x.shape());
        let mut shape = x.shape().to_vec();
        for (axis, size) in shape[2..].iter_mut().enumerate() {
            let margin = kernel[axis] - pads[axis] - pads[axis + kernel.len()];
            *size = (*size - 1).saturating_mul(strides[axis]).saturating_add(margin);
        }
        if let Some(stated) = inputs.optional(2) {
            shape = host::integers(stated, "output_shape")?;
        }
        let mut values = host::filled(&shape, 0.0)?;
        let (count, value) = ([values.len() as i64], host::reals(x, "X")?);
        for at in 0..host::len(x) {
            values[host::position(&count, &[as_integer(indices.get(at))])?] = value(at);
        }
        Ok(vec![host::rounded(x.dtype(), &shape, values)?])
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
