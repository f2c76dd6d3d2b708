//! DLPack's capsules, for arrays on a GPU. NumPy handles those that the CPU can reach.

#![allow(unsafe_code, reason = "a capsule is a pointer to a C struct")]

use std::ffi::{CStr, c_void};
use std::slice;

use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use pyo3::{PyErr, ffi};

const NAME: &CStr = c"dltensor";
const CUDA: i32 = 2;

/// The kind of number, the bits and the lanes.
type DataType = (u8, u8, u16);

/// `DLManagedTensor` of `dlpack.h`, with its `DLTensor` written out.
#[repr(C)]
struct ManagedTensor {
    data: usize,
    device_type: i32,
    device_id: i32,
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
    manager: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

/// A tensor of ours, with all that must live until its consumer is done.
#[repr(C)]
struct Exported {
    tensor: ManagedTensor,
    _shape: Vec<i64>,
    _owner: Py<PyAny>,
}

unsafe extern "C" fn delete(tensor: *mut ManagedTensor) {
    // SAFETY: `export_capsule` made it as the first field of a box, and it is deleted once.
    let exported = unsafe { Box::from_raw(tensor.cast::<Exported>()) };
    // Any thread may call this. If Python cannot be entered, the owner is released when it next is.
    Python::try_attach(|_| drop(exported));
}

unsafe extern "C" fn delete_if_unused(capsule: *mut ffi::PyObject) {
    // SAFETY: a consumer renames the capsule, so one with this name still owns its tensor.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, NAME.as_ptr()) != 0 {
            delete(ffi::PyCapsule_GetPointer(capsule, NAME.as_ptr()).cast());
        }
    }
}

/// A capsule for a row-major array, which keeps `owner` alive.
#[pyfunction]
pub fn export_capsule(
    owner: Bound<PyAny>,
    address: usize,
    device_id: i32,
    dtype: DataType,
    shape: Vec<i64>,
) -> PyResult<Bound<PyAny>> {
    let (py, (code, bits, lanes)) = (owner.py(), dtype);
    let tensor = ManagedTensor {
        data: address,
        device_type: CUDA,
        device_id,
        rank: shape.len() as i32,
        code,
        bits,
        lanes,
        shape: shape.as_ptr(),
        strides: std::ptr::null(),
        byte_offset: 0,
        manager: std::ptr::null_mut(),
        deleter: Some(delete),
    };
    let exported =
        Box::into_raw(Box::new(Exported { tensor, _shape: shape, _owner: owner.unbind() }));
    // SAFETY: the name is static, and the call returns a new reference or null.
    unsafe {
        let capsule = ffi::PyCapsule_New(exported.cast(), NAME.as_ptr(), Some(delete_if_unused));
        Bound::from_owned_ptr_or_err(py, capsule)
    }
}

/// The address, the type, the shape and any strides of a capsule's array. The capsule is not
/// consumed, so the array lives for as long as it does.
#[pyfunction]
#[expect(clippy::type_complexity, reason = "Python unpacks it")]
pub fn read_capsule(
    capsule: &Bound<PyCapsule>,
) -> PyResult<(usize, DataType, Vec<i64>, Option<Vec<i64>>)> {
    // SAFETY: a capsule with this name holds such a struct, whose lists have `rank` entries.
    unsafe {
        let pointer = ffi::PyCapsule_GetPointer(capsule.as_ptr(), NAME.as_ptr());
        let tensor =
            pointer.cast::<ManagedTensor>().as_ref().ok_or_else(|| PyErr::fetch(capsule.py()))?;
        let list = |start: *const i64| {
            (!start.is_null()).then(|| slice::from_raw_parts(start, tensor.rank as usize).to_vec())
        };
        let dtype = (tensor.code, tensor.bits, tensor.lanes);
        let address = tensor.data + tensor.byte_offset as usize;
        Ok((address, dtype, list(tensor.shape).unwrap_or_default(), list(tensor.strides)))
    }
}
