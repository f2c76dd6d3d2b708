//! Concatenates and stacks arrays on the host, between plans.

use tunesmith_ir::{DType, Tensor};
use tunesmith_onnx::{
    Array, Dim, LiveTensor, Result, ScanAxis, Signature, axis_position, check_shape, concat_shape,
    refuse, require,
};

use super::datum::Datum;

pub const FIRST_AXIS: ScanAxis = ScanAxis { axis: 0, backwards: false };

/// Stacks the slices that a loop's steps gave, along a new axis. If there were no steps, the type
/// and shape come from what the body `declared`.
pub fn stack<'a>(
    slices: &[Datum],
    ScanAxis { axis, backwards }: ScanAxis,
    declared: Option<&Signature>,
) -> Result<Datum<'a>> {
    let Some(first) = slices.first() else {
        let Some(Signature { element, dims, .. }) = declared else {
            refuse!("it ran no step, and its body does not declare its outputs' types")
        };
        let size = |dim: &Dim| if let Dim::Fixed(size) = dim { *size } else { 0 };
        let mut shape: Vec<_> = dims.iter().flatten().map(size).collect();
        shape.insert(axis_position(axis, shape.len() + 1)?, 0);
        return Ok(Datum::Tensor(LiveTensor::owning(zeros(element.carrier(), &shape)?, *element)));
    };
    let arrays = slices.iter().map(|slice| Ok(slice.tensor()?.array.clone()));
    let mut arrays = arrays.collect::<Result<Vec<_>>>()?;
    if backwards {
        arrays.reverse();
    }
    Ok(Datum::Tensor(joined(concat(&arrays, axis, true)?, first.tensor()?, axis, true)?))
}

/// The result of [`concat`] as a live tensor, given one of its parts. The next call may have another
/// number of parts, so the axis that they were joined along is open.
pub fn joined<'a>(
    whole: Tensor,
    part: &LiveTensor,
    axis: i64,
    is_new: bool,
) -> Result<LiveTensor<'a>> {
    let axis = axis_position(axis, whole.shape().len())?;
    let openness = match is_new {
        true => part.openness.with_new_axis(axis, true),
        false => part.openness.with_axis(axis, true),
    };
    Ok(LiveTensor { openness, ..LiveTensor::owning(whole, part.element) })
}

/// Concatenates arrays along `axis`, which is a new axis if `is_new` is set.
pub fn concat(parts: &[Array], axis: i64, is_new: bool) -> Result<Tensor> {
    let described: Vec<_> = parts.iter().map(|part| (part.dtype(), part.shape())).collect();
    let ((shape, axis), dtype) = (concat_shape(&described, axis, is_new)?, parts[0].dtype());
    let (mut bytes, total) = (Vec::new(), byte_size(dtype, &shape));
    let fits = bytes.try_reserve_exact(total).is_ok();
    require!(fits, "there is not enough memory for a tensor of shape {shape:?}");
    let lengths: Vec<_> =
        parts.iter().map(|part| byte_size(dtype, &part.shape()[axis..])).collect();
    for outer in 0..total / lengths.iter().sum::<usize>().max(1) {
        for (part, &length) in parts.iter().zip(&lengths) {
            bytes.extend_from_slice(&part.bytes()[outer * length..][..length]);
        }
    }
    Ok(Tensor::from_bytes(dtype, shape, &bytes).expect("the parts fill it"))
}

pub fn zeros(dtype: DType, shape: &[i64]) -> Result<Tensor> {
    check_shape(shape)?;
    let Ok(bytes) = bytemuck::try_zeroed_vec(byte_size(dtype, shape)) else {
        refuse!("there is not enough memory for a tensor of shape {shape:?}")
    };
    Ok(Tensor::from_bytes(dtype, shape.to_vec(), &bytes).expect("the bytes fill it"))
}

fn byte_size(dtype: DType, shape: &[i64]) -> usize {
    shape.iter().product::<i64>() as usize * dtype.bytes()
}
