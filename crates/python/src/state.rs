//! An output that a later call may append to. `_state.py` makes an array of it.

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tunesmith_engine::ExposedState;

type Extents<'py> = Bound<'py, PyTuple>;

/// Keeps alive the `float32` elements at its address.
#[pyclass(frozen, module = "tunesmith._native")]
pub struct State(pub ExposedState);

#[pymethods]
impl State {
    /// The address of the first element, the shape, and the strides in bytes.
    fn memory<'py>(&self, py: Python<'py>) -> PyResult<(usize, Extents<'py>, Extents<'py>)> {
        let ExposedState { tensor, address, strides } = &self.0;
        Ok((*address, PyTuple::new(py, tensor.shape())?, PyTuple::new(py, strides)?))
    }
}
