//! NumPy's arrays as tensors and back, without copying.

use numpy::prelude::*;
use numpy::{Element, PyArray1, PyArrayDyn, PyReadonlyArray1, PyReadonlyArrayDyn, PyUntypedArray};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};
use tunesmith::{DType, Tensor, TensorView, Value};
use twox_hash::XxHash3_128;

use crate::errors::exception;

/// A borrowed row-major array.
pub struct BorrowedArray<'py> {
    shape: Vec<i64>,
    elements: Elements<'py>,
}

enum Elements<'py> {
    F32(PyReadonlyArrayDyn<'py, f32>),
    F64(PyReadonlyArrayDyn<'py, f64>),
    I32(PyReadonlyArrayDyn<'py, i32>),
    I64(PyReadonlyArrayDyn<'py, i64>),
    /// These come as bytes, because NumPy does not promise that a `bool` is 0 or 1.
    Bool(PyReadonlyArrayDyn<'py, u8>),
    Narrow(DType, PyReadonlyArray1<'py, u8>),
}

/// The type's name, the shape and the bytes of a narrow array: `tunesmith._narrow.Packed`.
type Packed<'py> = (String, Vec<i64>, PyReadonlyArray1<'py, u8>);

impl<'py> BorrowedArray<'py> {
    pub fn borrow(value: &Bound<'py, PyAny>) -> PyResult<Self> {
        let Ok(array) = value.cast::<PyUntypedArray>() else {
            let (name, shape, bytes): Packed = value.extract()?;
            let dtype = tunesmith_ir::DType::ALL
                .into_iter()
                .find(|dtype| dtype.is_narrow() && dtype.name() == name);
            let dtype = dtype.ok_or_else(|| PyTypeError::new_err("expected a narrow type"))?;
            return Ok(Self { shape, elements: Elements::Narrow(DType::of(dtype), bytes) });
        };
        fn typed<'py, T: Element>(
            array: &Bound<'py, PyUntypedArray>,
        ) -> Option<PyReadonlyArrayDyn<'py, T>> {
            array.cast::<PyArrayDyn<T>>().ok()?.try_readonly().ok()
        }
        let elements = (typed(array).map(Elements::F32))
            .or_else(|| typed(array).map(Elements::I64))
            .or_else(|| typed(array).map(Elements::I32))
            .or_else(|| typed(array).map(Elements::F64))
            .or_else(|| typed(array).map(Elements::Bool))
            .filter(|_| array.is_c_contiguous())
            .ok_or_else(|| PyTypeError::new_err("expected a readable row-major array"))?;
        Ok(Self { shape: array.shape().iter().map(|&size| size as i64).collect(), elements })
    }

    pub fn view(&self) -> PyResult<TensorView<'_>> {
        let (dtype, bytes) = match &self.elements {
            Elements::F32(array) => (DType::F32, bytemuck::cast_slice(array.as_slice()?)),
            Elements::F64(array) => (DType::F64, bytemuck::cast_slice(array.as_slice()?)),
            Elements::I32(array) => (DType::I32, bytemuck::cast_slice(array.as_slice()?)),
            Elements::I64(array) => (DType::I64, bytemuck::cast_slice(array.as_slice()?)),
            Elements::Bool(array) => (DType::Bool, array.as_slice()?),
            Elements::Narrow(dtype, bytes) => (*dtype, bytes.as_slice()?),
        };
        TensorView::new(dtype, &self.shape, bytes).map_err(exception)
    }

    pub fn copy(&self) -> PyResult<Tensor> {
        let view = self.view()?;
        Tensor::from_bytes(view.dtype(), view.shape(), view.bytes()).map_err(exception)
    }
}

/// An array, a list of arrays, or `None`.
pub fn borrow_value<'py>(value: &Bound<'py, PyAny>) -> PyResult<Value<BorrowedArray<'py>>> {
    if value.is_none() {
        return Ok(Value::Absent);
    }
    let Ok(list) = value.cast::<PyList>() else {
        return BorrowedArray::borrow(value).map(Value::Tensor);
    };
    let members = list.iter().map(|member| BorrowedArray::borrow(&member));
    members.collect::<PyResult<_>>().map(Value::List)
}

pub fn view_value<'a>(value: &'a Value<BorrowedArray>) -> PyResult<Value<TensorView<'a>>> {
    match value {
        Value::Tensor(array) => array.view().map(Value::Tensor),
        Value::List(members) => {
            members.iter().map(BorrowedArray::view).collect::<PyResult<_>>().map(Value::List)
        }
        Value::Absent => Ok(Value::Absent),
    }
}

pub fn into_python(py: Python, value: Value<Tensor>) -> PyResult<Bound<PyAny>> {
    match value.map(|tensor| into_numpy(py, tensor)) {
        Value::Tensor(array) => array,
        Value::List(members) => {
            Ok(PyList::new(py, members.into_iter().collect::<PyResult<Vec<_>>>()?)?.into_any())
        }
        Value::Absent => Ok(py.None().into_bound(py)),
    }
}

/// An array that takes over the tensor's buffer.
fn into_numpy(py: Python, tensor: Tensor) -> PyResult<Bound<PyAny>> {
    fn typed<T: Element + tunesmith::Element>(
        py: Python,
        tensor: Tensor,
    ) -> PyResult<Bound<PyAny>> {
        let shape: Vec<_> = tensor.shape().iter().map(|&size| size as usize).collect();
        let elements = tensor.into_elements::<T>().expect("the caller matched the type");
        Ok(PyArray1::from_vec(py, elements).reshape(shape)?.into_any())
    }
    match tensor.dtype() {
        DType::F32 => typed::<f32>(py, tensor),
        DType::F64 => typed::<f64>(py, tensor),
        DType::I32 => typed::<i32>(py, tensor),
        DType::I64 => typed::<i64>(py, tensor),
        DType::Bool => typed::<bool>(py, tensor),
        narrow => {
            let bytes = PyArray1::from_slice(py, tensor.bytes());
            Ok((narrow.to_string(), tensor.shape(), bytes).into_pyobject(py)?.into_any())
        }
    }
}

/// A dictionary for each row of a matrix, which has a column for each key.
#[pyfunction]
pub fn rows_by_key<'py>(
    py: Python<'py>,
    keys: Vec<Bound<'py, PyAny>>,
    matrix: PyReadonlyArrayDyn<f32>,
) -> PyResult<Vec<Bound<'py, PyDict>>> {
    let by_key = |row: &[f32]| {
        let map = PyDict::new(py);
        keys.iter().zip(row).try_for_each(|(key, &value)| map.set_item(key, value)).map(|()| map)
    };
    matrix.as_slice()?.chunks(keys.len().max(1)).map(by_key).collect()
}

/// A 128-bit hash, at about the speed of reading memory.
#[pyfunction]
pub fn fingerprint(py: Python, data: PyReadonlyArray1<u8>) -> PyResult<u128> {
    let bytes = data.as_slice()?;
    Ok(py.detach(|| XxHash3_128::oneshot(bytes)))
}
