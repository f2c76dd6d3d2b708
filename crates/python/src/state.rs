//! An output that a later call may append to. `_state.py` makes an array of it.

use pyo3::prelude::*;
use tunesmith_engine::ExposedState;

/// Keeps alive the `float32` elements at its address.
#[pyclass(frozen, module = "tunesmith._native")]
pub struct State(pub ExposedState);

#[pymethods]
impl State {
    /// The address of the first element, the shape, and the strides in bytes.
    fn memory(&self) -> (usize, &[i64], &[usize]) {
        (self.0.address, self.0.tensor.shape(), &self.0.strides)
    }
}
