//! Cuts arrays along an axis and joins them, between plans.

use tunesmith_ir::{DType, Tensor};

use crate::axes::axis_position;
use crate::error::{Result, refuse, require};
use crate::tensors;
use crate::values::Array;

/// The bytes in a stretch of memory that runs over these last axes.
fn stretch(dtype: DType, shape: &[i64]) -> usize {
    shape.iter().product::<i64>() as usize * dtype.bytes()
}

/// The shape of parts that are joined along `axis`, which may be a new one, and its position.
pub fn joined_shape(
    parts: &[(DType, &[i64])],
    axis: i64,
    is_new: bool,
) -> Result<(Vec<i64>, usize)> {
    let Some(&(dtype, first)) = parts.first() else { refuse!("there is nothing to join") };
    let (axis, mut shape) =
        (axis_position(axis, first.len() + usize::from(is_new))?, first.to_vec());
    let mut length = 0i64;
    for &(own_type, own) in parts {
        let is_alike = |at: usize| own[at] == first[at] || at == axis && !is_new;
        let agrees = own_type == dtype && own.len() == first.len() && (0..own.len()).all(is_alike);
        require!(agrees, "{dtype}{first:?} and {own_type}{own:?} cannot be joined on axis {axis}");
        length = length.saturating_add(if is_new { 1 } else { own[axis] });
    }
    shape.splice(axis..axis + usize::from(!is_new), [length]);
    tensors::check_shape(&shape)?;
    Ok((shape, axis))
}

pub fn joined(parts: &[Array], axis: i64, is_new: bool) -> Result<Tensor> {
    let described: Vec<_> = parts.iter().map(|part| (part.dtype(), part.shape())).collect();
    let ((shape, axis), dtype) = (joined_shape(&described, axis, is_new)?, parts[0].dtype());
    let (mut bytes, total) = (Vec::new(), stretch(dtype, &shape));
    let fits = bytes.try_reserve_exact(total).is_ok();
    require!(fits, "there is not enough memory for a tensor of shape {shape:?}");
    let lengths: Vec<_> = parts.iter().map(|part| stretch(dtype, &part.shape()[axis..])).collect();
    for outer in 0..total / lengths.iter().sum::<usize>().max(1) {
        for (part, &length) in parts.iter().zip(&lengths) {
            bytes.extend_from_slice(&part.bytes()[outer * length..][..length]);
        }
    }
    Ok(Tensor::from_bytes(dtype, shape, &bytes).expect("the parts fill it"))
}

pub fn zeros(dtype: DType, shape: &[i64]) -> Result<Tensor> {
    tensors::check_shape(shape)?;
    let Ok(bytes) = bytemuck::try_zeroed_vec(stretch(dtype, shape)) else {
        refuse!("there is not enough memory for a tensor of shape {shape:?}")
    };
    Ok(Tensor::from_bytes(dtype, shape.to_vec(), &bytes).expect("the bytes fill it"))
}
