//! The elements of an output that was made by appending. To its users it is an ordinary tensor.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use tunesmith_compile::Tensor;
use tunesmith_ir::{self as ir, Data, FloatSource, Floats};
use tunesmith_onnx::Array;

use super::buffer::{StateBuffer, block_bytes};

pub struct State {
    pub shape: Vec<i64>,
    /// The buffer whose first rows it is. Without one, it has its `dense` form from the start.
    pub buffer: Option<Arc<StateBuffer>>,
    dense: OnceLock<Vec<f32>>,
}

impl State {
    pub fn dense(shape: Vec<i64>, elements: Vec<f32>) -> Self {
        Self { shape, buffer: None, dense: elements.into() }
    }

    pub fn within(shape: Vec<i64>, buffer: Arc<StateBuffer>) -> Self {
        Self { shape, buffer: Some(buffer), dense: OnceLock::new() }
    }

    pub fn of<'a>(array: &'a Array) -> Option<&'a Self> {
        if let Array::Shared(tensor) = array { Self::of_tensor(tensor) } else { None }
    }

    fn of_tensor(tensor: &ir::Tensor) -> Option<&Self> {
        let source: &dyn Any = &**tensor.source()?;
        source.downcast_ref::<Self>().filter(|state| state.shape == tensor.shape())
    }

    pub fn into_tensor(self) -> ir::Tensor {
        let shape = self.shape.clone();
        ir::Tensor::new(shape, Data::F32(Floats::deferred(self))).expect("it counts by that shape")
    }

    fn to_vec(&self) -> Vec<f32> {
        let Some(buffer) = &self.buffer else { return self.elements().to_vec() };
        let (memory, used) = (buffer.read(), block_bytes(&self.shape, buffer.axis));
        let mut elements = Vec::with_capacity(self.count());
        for block in memory.as_slice().chunks(block_bytes(&buffer.shape, buffer.axis)) {
            elements.extend_from_slice(bytemuck::cast_slice(&block[..used]));
        }
        elements
    }
}

impl FloatSource for State {
    fn count(&self) -> usize {
        self.shape.iter().product::<i64>() as usize
    }

    fn elements(&self) -> &[f32] {
        self.dense.get_or_init(|| self.to_vec())
    }

    fn into_elements(mut self: Arc<Self>) -> Vec<f32> {
        Arc::get_mut(&mut self)
            .and_then(|state| state.dense.take())
            .unwrap_or_else(|| self.to_vec())
    }
}

/// A state with the place of its elements, for a language whose arrays have strides.
///
/// That language may write to the elements until it feeds the tensor, and must feed it only once,
/// since a call may leave a row-major copy in it.
pub struct ExposedState {
    pub tensor: Tensor,
    pub address: usize,
    /// The stride of each axis, in bytes.
    pub strides: Vec<usize>,
}

impl ExposedState {
    /// Gives the tensor back if it is no state, or if anything else refers to it.
    pub fn new(tensor: Tensor) -> Result<Self, Tensor> {
        let is_unique = Arc::strong_count(&tensor.0) == 1
            && tensor.0.source().is_some_and(|source| Arc::strong_count(source) == 1);
        let Some(state) = State::of_tensor(&tensor.0).filter(|_| is_unique) else {
            return Err(tensor);
        };
        let stored = state.buffer.as_ref().map_or(&state.shape, |buffer| &buffer.shape);
        let strides = (1..=stored.len()).map(|axis| block_bytes(stored, axis)).collect();
        Ok(match &state.buffer {
            // The new tensor has no row-major copy, which would miss what is written from now on.
            Some(buffer) => {
                let state = State::within(state.shape.clone(), Arc::clone(buffer));
                Self {
                    tensor: Tensor(state.into_tensor().into()),
                    address: buffer.address,
                    strides,
                }
            }
            None => {
                let elements = state.dense.get().expect("it has no buffer");
                let address = elements.as_ptr().expose_provenance();
                Self { tensor, address, strides }
            }
        })
    }
}
