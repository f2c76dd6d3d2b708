//! Seeded random arrays that are valid inputs: their integers are in range as indices.

use fastrand::Rng;
use tunesmith_ir::{BinaryOp, DType, Data, Expr, Func, Graph, NarrowData, Tensor, TensorId};

use crate::{Error, Result, memory_limit};

/// The exclusive upper bound of integers that are not used as indices.
pub const SMALL: i64 = 4;

/// A float of about unit size, which keeps products away from overflow and from subnormals.
pub fn unit_float(rng: &mut Rng) -> f32 {
    rng.f32() * 2.0 - 1.0
}

/// An array of floats drawn by `float`, or of integers from 0 up to `limit`. Without a limit,
/// integers of a narrow type take its whole range.
pub fn tensor(
    dtype: DType,
    shape: &[i64],
    limit: Option<i64>,
    float: impl Fn(&mut Rng) -> f32,
    rng: &mut Rng,
) -> Result<Tensor> {
    fn draw<T>(count: usize, next: impl FnMut() -> T) -> Option<Vec<T>> {
        let mut elements = Vec::new();
        elements.try_reserve_exact(count).ok()?;
        elements.resize_with(count, next);
        Some(elements)
    }
    memory_limit::require(memory_limit::bytes_of(dtype, shape), || {
        format!("an array {dtype}{shape:?}")
    })?;
    let count = shape.iter().product::<i64>() as usize;
    let range =
        dtype.range().map(|all| limit.map_or(all.lo..all.hi + 1, |end| 0..end.min(all.hi + 1)));
    let limit = limit.unwrap_or(SMALL).min(i32::MAX.into());
    let data = match dtype {
        DType::F32 => draw(count, || float(rng)).map(|values| Data::F32(values.into())),
        DType::F64 => draw(count, || float(rng).into()).map(Data::F64),
        DType::I32 => draw(count, || rng.i32(0..limit as i32)).map(Data::I32),
        DType::I64 => draw(count, || rng.i64(0..limit)).map(Data::I64),
        DType::Bool => draw(count, || rng.bool()).map(Data::Bool),
        _ => {
            let next = |_| match range.clone() {
                Some(range) => rng.i64(range) as f64,
                None => float(rng).into(),
            };
            Some(Data::Narrow(NarrowData::encode(dtype, (0..count).map(next))))
        }
    };
    data.and_then(|data| Tensor::new(shape.to_vec(), data))
        .ok_or_else(|| Error::failed(format!("there is no memory for an array {dtype}{shape:?}")))
}

/// Lowers `limit` to `other`, where `None` means no limit.
fn tighten(limit: &mut Option<i64>, other: Option<i64>) {
    *limit = limit.iter().copied().chain(other).min();
}

/// For each tensor whose elements are used as indices, the extent of the shortest axis that they
/// index. `outputs` has the limits that later operators put on the function's outputs.
pub fn index_limits(func: &Func, outputs: &[Option<i64>]) -> Vec<Option<i64>> {
    let mut limits = vec![None; func.tensors.len()];
    for (output, &limit) in func.outputs.iter().zip(outputs) {
        limits[output.0] = limit;
    }
    for stage in func.stages.iter().rev() {
        let targets = stage.scatter(&func.tensors).map_or(Vec::new(), |scatter| scatter.targets);
        let positions =
            targets.iter().map(|(var, at)| (at, Some(stage.axes[var.0].extent.typical())));
        let mut pending = Vec::from_iter(positions.chain([(&stage.body, limits[stage.output.0])]));
        while let Some((expr, limit)) = pending.pop() {
            match expr {
                Expr::Read(read) => tighten(&mut limits[read.tensor.0], limit),
                Expr::Lookup(var, index, body) => {
                    pending.extend([
                        (&**index, Some(stage.axes[var.0].extent.typical())),
                        (body, limit),
                    ]);
                }
                // Each nibble of a word counts.
                Expr::Binary(BinaryOp::Nibble, word, _) => {
                    pending.push((word, Some(i32::MAX.into())))
                }
                _ => pending.extend(expr.children().map(|child| (child, limit))),
            }
        }
    }
    limits
}

/// [`index_limits`] for each of a graph's inputs.
pub fn input_limits(graph: &Graph) -> Vec<Option<i64>> {
    let mut limits = vec![None; graph.values.len()];
    for node in graph.nodes.iter().rev() {
        let outputs: Vec<_> = node.outputs.iter().map(|value| limits[value.0]).collect();
        let inside = index_limits(&node.func, &outputs);
        for (TensorId(argument), value) in node.func.arguments().zip(&node.inputs) {
            tighten(&mut limits[value.0], inside[argument]);
        }
    }
    graph.inputs.iter().map(|value| limits[value.0]).collect()
}
