//! Memory for one of a call's outputs, which becomes a tensor with no copy.

use tunesmith_compile::{Error, Result};
use tunesmith_ir::{self as ir, DType, Data};

/// An output that is yet to be written.
pub struct OutputBuffer {
    pub shape: Vec<i64>,
    /// The elements. Bools are written to `flags` instead, since a Rust `bool` must be 0 or 1.
    data: Data,
    flags: Vec<u8>,
}

pub fn zeros<T: bytemuck::Zeroable>(shape: &[i64]) -> Result<Vec<T>> {
    let elements = bytemuck::try_zeroed_vec(shape.iter().product::<i64>() as usize);
    elements
        .map_err(|()| Error::failed(format!("there is no memory for an output of shape {shape:?}")))
}

impl OutputBuffer {
    pub fn new(dtype: DType, shape: Vec<i64>) -> Result<Self> {
        let (data, flags) = match dtype {
            DType::F32 => (Data::F32(zeros(&shape)?.into()), Vec::new()),
            DType::F64 => (Data::F64(zeros(&shape)?), Vec::new()),
            DType::I32 => (Data::I32(zeros(&shape)?), Vec::new()),
            DType::I64 => (Data::I64(zeros(&shape)?), Vec::new()),
            DType::Bool => (Data::Bool(Vec::new()), zeros(&shape)?),
        };
        Ok(Self { shape, data, flags })
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        match &mut self.data {
            Data::F32(values) => bytemuck::cast_slice_mut(values.to_mut()),
            Data::F64(values) => bytemuck::cast_slice_mut(values),
            Data::I32(values) => bytemuck::cast_slice_mut(values),
            Data::I64(values) => bytemuck::cast_slice_mut(values),
            Data::Bool(_) => &mut self.flags,
        }
    }

    pub fn finish(self) -> ir::Tensor {
        let tensor = match self.data {
            Data::Bool(_) => ir::Tensor::from_bytes(DType::Bool, self.shape, &self.flags),
            data => ir::Tensor::new(self.shape, data),
        };
        tensor.expect("it was made for this shape")
    }
}
