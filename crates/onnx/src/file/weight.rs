//! A weight that can leave memory once it has been packed, and be read from its file again.

use std::fs::File;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use tunesmith_ir::{DType, Data, Tensor};
use twox_hash::XxHash3_128;

use super::{blocks, read_at};
use crate::error::{Result, refuse};

/// Where a weight's bytes are. The file is kept open, so it may be renamed or deleted.
#[derive(Clone)]
pub struct WeightLocation {
    pub file: Arc<Mutex<File>>,
    pub offset: u64,
}

pub struct Weight {
    pub shape: Vec<i64>,
    pub dtype: DType,
    /// It is set only for weights whose elements are the file's bytes as they are.
    pub source: OnceLock<WeightLocation>,
    state: Mutex<Residence>,
}

enum Residence {
    Held(Arc<Tensor>),
    /// The elements last only while something else holds them. They had this hash.
    Released(Weak<Tensor>, u128),
}

impl Weight {
    pub fn new(tensor: Tensor) -> Self {
        let (shape, dtype) = (tensor.shape().to_vec(), tensor.dtype());
        Self { shape, dtype, source: OnceLock::new(), state: Residence::Held(tensor.into()).into() }
    }

    /// The elements. If they were released they are read again, and are then kept.
    pub fn get(&self) -> Result<Arc<Tensor>> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let tensor = match &*state {
            Residence::Held(tensor) => return Ok(Arc::clone(tensor)),
            Residence::Released(weak, hash) => {
                weak.upgrade().or_else(|| self.read(*hash).map(Arc::new))
            }
        };
        let Some(tensor) = tensor else {
            refuse!("these shapes need the weights again, but their file has changed; open it anew")
        };
        *state = Residence::Held(Arc::clone(&tensor));
        Ok(tensor)
    }

    /// Lets go of the elements, if they can be read again.
    pub fn release(&self) {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if let (Residence::Held(tensor), Some(_)) = (&*state, self.source.get()) {
            *state =
                Residence::Released(Arc::downgrade(tensor), XxHash3_128::oneshot(tensor.bytes()));
        }
    }

    fn read(&self, hash: u128) -> Option<Tensor> {
        let WeightLocation { file, offset } = self.source.get()?;
        let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
        let length = self.dtype.bytes_in(&self.shape)? as u64;
        let bytes = blocks::fill(&[length], |_, bytes| read_at(&mut *file, *offset, bytes));
        let bytes = bytes.ok()?.pop().filter(|bytes| XxHash3_128::oneshot(bytes) == hash)?;
        Tensor::new(self.shape.clone(), Data::shared(self.dtype, bytes)?)
    }
}
