//! Memory on a CUDA device, and plans that run on it. `tunesmith._device` sees to the sizes.

#![allow(unsafe_code, reason = "an address on a device has no known size")]

use std::sync::Arc;

use numpy::{PyReadonlyArray1, PyReadwriteArray1};
use pyo3::prelude::*;
use tunesmith::{DType, Error};
use tunesmith_engine::Executable;
use tunesmith_ir::Api;
use tunesmith_runtime::gpu::{self, Allocation, Buffer, Device};

use crate::errors::guarded;

#[pyclass(frozen, module = "tunesmith._native")]
pub struct CudaDevice(&'static Device);

#[pyclass(frozen, module = "tunesmith._native")]
pub struct DeviceMemory(Allocation);

#[pyclass(frozen, module = "tunesmith._native")]
pub struct DevicePlan(pub Arc<Executable>);

#[pymethods]
impl CudaDevice {
    #[new]
    fn new(py: Python, number: usize) -> PyResult<Self> {
        let open = || {
            let gpu = gpu::list(Api::Cuda)?.get(number).and_then(|host| host.gpu());
            Device::open(gpu.ok_or_else(|| format!("there is no GPU {number}"))?)
        };
        py.detach(|| guarded(|| open().map(Self).map_err(Error::refused)))
    }

    fn allocate(&self, bytes: usize) -> PyResult<DeviceMemory> {
        guarded(|| Allocation::new(self.0, bytes).map(DeviceMemory).map_err(Error::failed))
    }

    fn download(&self, py: Python, address: usize, mut to: PyReadwriteArray1<u8>) -> PyResult<()> {
        let to = to.as_slice_mut()?;
        // SAFETY: the caller gives an array of the size that is at the address.
        py.detach(|| guarded(|| unsafe { self.0.download(address, to) }.map_err(Error::refused)))
    }

    fn upload(&self, py: Python, address: usize, data: PyReadonlyArray1<u8>) -> PyResult<()> {
        let data = data.as_slice()?;
        // SAFETY: the caller gives an array of the size that is at the address.
        py.detach(|| guarded(|| unsafe { self.0.upload(address, data) }.map_err(Error::refused)))
    }
}

#[pymethods]
impl DeviceMemory {
    fn address(&self) -> usize {
        self.0.address()
    }
}

#[derive(FromPyObject)]
enum Port<Bytes> {
    Device(usize),
    Host(Bytes),
}

#[pymethods]
impl DevicePlan {
    /// Each output's type and shape.
    fn outputs(&self) -> Vec<(String, Vec<i64>)> {
        let outputs = self.0.outputs.iter();
        outputs.map(|spec| (DType::of(spec.dtype).to_string(), spec.shape.clone())).collect()
    }

    /// Takes the bytes or the address of each array.
    fn run(
        &self,
        py: Python,
        inputs: Vec<Port<PyReadonlyArray1<u8>>>,
        mut outputs: Vec<Port<PyReadwriteArray1<u8>>>,
    ) -> PyResult<()> {
        let inputs = inputs.iter().map(|port| match port {
            Port::Device(address) => Ok(Buffer::Device(*address)),
            Port::Host(bytes) => bytes.as_slice().map(Buffer::Host),
        });
        let outputs = outputs.iter_mut().map(|port| match port {
            Port::Device(address) => Ok(Buffer::Device(*address)),
            Port::Host(bytes) => bytes.as_slice_mut().map(Buffer::Host),
        });
        let (inputs, mut outputs) =
            (inputs.collect::<Result<Vec<_>, _>>()?, outputs.collect::<Result<Vec<_>, _>>()?);
        // SAFETY: the inputs are those that the plan was found for, and the outputs have the types
        // and shapes that it gave.
        py.detach(|| guarded(|| unsafe { self.0.run_on_device(&inputs, &mut outputs) }))
    }
}
