//! Reads and writes ONNX Runtime's tensors.

use std::{ptr, slice};

use ort_sys::{OrtKernelContext, OrtTensorTypeAndShapeInfo, OrtValue};
use tunesmith_compile::{Error, Result};
use tunesmith_onnx::Element;
use tunesmith_onnx::proto::TensorProto;

use super::api;

#[derive(Clone, Copy)]
pub struct Value<'a>(pub(super) &'a OrtValue);

pub struct OwnedValue(*mut OrtValue);

/// A tensor's elements as ONNX stores them, which for a narrow type is not as Tunesmith passes them.
pub struct StoredTensor<'a> {
    pub element: Element,
    pub shape: Vec<i64>,
    pub bytes: &'a [u8],
}

/// The inputs and outputs of one call of a node.
pub struct KernelContext<'a>(pub &'a mut OrtKernelContext);

/// The element type's number. It is not read as an enum, since later releases add types.
pub(super) fn element_code(info: &OrtTensorTypeAndShapeInfo) -> Result<i32> {
    let mut code = 0i32;
    // SAFETY: the enum is a 32-bit integer.
    unsafe { call!(GetTensorElementType(info, (&raw mut code).cast())) }.map(|()| code)
}

impl<'a> Value<'a> {
    pub fn tensor(self) -> Result<StoredTensor<'a>> {
        // SAFETY: the description is this function's to free, and is not used after that.
        let (code, shape) = unsafe {
            let info = get!(GetTensorTypeAndShape(self.0))?;
            let read = (element_code(&*info), list!(GetDimensionsCount, GetDimensions, info));
            (api().ReleaseTensorTypeAndShapeInfo)(info);
            read
        };
        let element = Element::from_code(code?.into())?;
        if element == Element::String {
            return Err(Error::refused("tensors of strings are left to ONNX Runtime"));
        }
        // SAFETY: the value owns that many bytes, which nothing writes to during a callback.
        let bytes = unsafe {
            match get!(GetTensorSizeInBytes(self.0))? {
                0 => &[],
                length => slice::from_raw_parts(get!(GetTensorData(self.0))?.cast(), length),
            }
        };
        Ok(StoredTensor { element, shape: shape?, bytes })
    }

    /// Copies the tensor.
    pub fn to_proto(self, name: String) -> Result<TensorProto> {
        let StoredTensor { element, shape: dims, bytes } = self.tensor()?;
        let (data_type, raw_data) = (element as i32, bytes.to_vec().into());
        Ok(TensorProto { name, dims, data_type, raw_data, ..Default::default() })
    }
}

impl OwnedValue {
    /// # Safety
    /// The value must be valid, and have no other owner.
    pub(super) unsafe fn new(value: *mut OrtValue) -> Self {
        Self(value)
    }

    pub fn borrow(&self) -> Value<'_> {
        // SAFETY: it is valid until it is dropped.
        Value(unsafe { &*self.0 })
    }
}

impl Drop for OwnedValue {
    fn drop(&mut self) {
        // SAFETY: this is its only owner.
        unsafe { (api().ReleaseValue)(self.0) }
    }
}

impl KernelContext<'_> {
    pub fn input(&self, position: usize) -> Result<Value<'_>> {
        // SAFETY: the context owns the value.
        let value = unsafe { get!(KernelContext_GetInput(self.0, position))?.as_ref() };
        value.map(Value).ok_or_else(|| Error::failed(format!("input {position} is missing")))
    }

    /// Makes an output, and copies `bytes` to it. The output may be the memory of an input, so no
    /// input can be borrowed meanwhile.
    pub fn write_output(&mut self, position: usize, shape: &[i64], bytes: &[u8]) -> Result<()> {
        // SAFETY: the context owns the value, whose length is checked before the copy.
        unsafe {
            let value =
                get!(KernelContext_GetOutput(self.0, position, shape.as_ptr(), shape.len()))?;
            if get!(GetTensorSizeInBytes(value))? != bytes.len() {
                return Err(Error::failed(format!("output {position} has an unexpected type")));
            }
            if !bytes.is_empty() {
                let start = get!(GetTensorMutableData(value))?;
                ptr::copy_nonoverlapping(bytes.as_ptr(), start.cast(), bytes.len());
            }
        }
        Ok(())
    }
}
