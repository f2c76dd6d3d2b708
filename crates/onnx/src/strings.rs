//! Strings as numbers. A tensor of strings holds an `i32` for each: its position in a table.

use std::collections::HashMap;

use tunesmith_ir::{Data, Tensor};

use crate::error::{Result, refuse};
use crate::proto::TensorProto;
use crate::tensors;

/// A table of distinct strings. A model's has all that the model mentions, and a caller extends a
/// copy of it with the others that it passes in.
#[derive(Clone, Debug, Default)]
pub struct Strings {
    list: Vec<String>,
    numbers: HashMap<String, i32>,
}

impl Strings {
    /// The string's number. It is added if it is new.
    pub fn number(&mut self, string: &str) -> i32 {
        self.numbers.get(string).copied().unwrap_or_else(|| {
            self.list.push(string.into());
            *self.numbers.entry(string.into()).or_insert(self.list.len() as i32 - 1)
        })
    }

    pub fn list(&self) -> &[String] {
        &self.list
    }

    /// Reads a stored tensor of strings.
    pub(crate) fn load(&mut self, proto: &TensorProto) -> Result<Tensor> {
        let count = tensors::count(&proto.dims)?;
        let numbers =
            proto.string_data.iter().map(|bytes| self.number(&String::from_utf8_lossy(bytes)));
        match Tensor::new(proto.dims.clone(), Data::I32(numbers.collect())) {
            Some(tensor) => Ok(tensor),
            None => refuse!("it does not hold {count} strings"),
        }
    }
}
