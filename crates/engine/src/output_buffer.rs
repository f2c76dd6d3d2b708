//! Memory for one of a call's outputs, which becomes a tensor with no copy.

use tunesmith_compile::{Error, Result};
use tunesmith_ir::{self as ir, DType, Data, NarrowData};
use tunesmith_runtime::os;

/// An output that is yet to be written.
pub struct OutputBuffer {
    pub shape: Vec<i64>,
    elements: Elements,
}

enum Elements {
    Typed(Data),
    /// Bools, since a Rust `bool` must be 0 or 1, or a narrow type. The words align this many bytes.
    Raw(DType, Vec<u32>, usize),
}

pub fn zeros<T: bytemuck::Pod>(shape: &[i64]) -> Result<Vec<T>> {
    let no_memory =
        |()| Error::failed(format!("there is no memory for an output of shape {shape:?}"));
    let count = shape.iter().product::<i64>() as usize;
    let mut elements = bytemuck::try_zeroed_vec(count).map_err(no_memory)?;
    os::prefer_huge_pages(bytemuck::cast_slice_mut(&mut elements));
    Ok(elements)
}

impl OutputBuffer {
    pub fn new(dtype: DType, shape: Vec<i64>) -> Result<Self> {
        let elements = match dtype {
            DType::F32 => Elements::Typed(Data::F32(zeros(&shape)?.into())),
            DType::F64 => Elements::Typed(Data::F64(zeros(&shape)?)),
            DType::I32 => Elements::Typed(Data::I32(zeros(&shape)?)),
            DType::I64 => Elements::Typed(Data::I64(zeros(&shape)?)),
            _ => {
                let bytes = dtype.bytes_for(shape.iter().product::<i64>());
                let words = zeros(&[bytes.div_ceil(4).typical()])?;
                Elements::Raw(dtype, words, bytes.typical() as usize)
            }
        };
        Ok(Self { shape, elements })
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        match &mut self.elements {
            Elements::Typed(Data::F32(values)) => bytemuck::cast_slice_mut(values.to_mut()),
            Elements::Typed(Data::F64(values)) => bytemuck::cast_slice_mut(values),
            Elements::Typed(Data::I32(values)) => bytemuck::cast_slice_mut(values),
            Elements::Typed(Data::I64(values)) => bytemuck::cast_slice_mut(values),
            Elements::Typed(_) => unreachable!("the other types are raw"),
            Elements::Raw(_, words, bytes) => &mut bytemuck::cast_slice_mut(words)[..*bytes],
        }
    }

    pub fn finish(self) -> ir::Tensor {
        let tensor = match self.elements {
            Elements::Typed(data) => ir::Tensor::new(self.shape, data),
            Elements::Raw(DType::Bool, words, bytes) => {
                let flags = &bytemuck::cast_slice(&words)[..bytes];
                ir::Tensor::from_bytes(DType::Bool, self.shape, flags)
            }
            Elements::Raw(dtype, words, bytes) => ir::Tensor::new(
                self.shape,
                Data::Narrow(NarrowData::from_words(dtype, words, bytes)),
            ),
        };
        tensor.expect("it was made for this shape")
    }
}
