//! The domain `ai.onnx.ml`: the models of scikit-learn, LightGBM and XGBoost, whose weights are
//! attributes.

pub mod encoding;
mod forest;
pub mod linear;
pub mod preprocessing;
mod scores;
pub mod svm;
pub mod trees;

use tunesmith_ir::{Data, Tensor};

use super::{Expansion, Wire};
use crate::Keys;
use crate::builder::int;
use crate::element::Element;
use crate::error::{Result, refuse};

impl Expansion<'_> {
    /// A table of weights, or a refusal that names the attribute that does not fill it.
    fn table(&mut self, name: &str, shape: &[usize], data: Data) -> Result<Wire> {
        match Tensor::new(shape.iter().map(|&size| size as i64).collect(), data) {
            Some(tensor) => Ok(self.weight(tensor)),
            None => refuse!("attribute `{name}` does not have the elements of shape {shape:?}"),
        }
    }

    /// An attribute as a vector, unless it is missing or empty.
    fn float_vector(&mut self, name: &str) -> Result<Wire> {
        match self.floats(name)?.unwrap_or_default() {
            [] => Ok(None),
            values => self.table(name, &[values.len()], Data::F32(values.to_vec().into())),
        }
    }

    /// An attribute as a matrix with so many rows.
    fn float_matrix(&mut self, name: &str, rows: usize) -> Result<Wire> {
        let values = self.floats(name)?.unwrap_or_default();
        self.table(name, &[rows, values.len() / rows.max(1)], Data::F32(values.to_vec().into()))
    }

    /// The first input as a matrix of `f32`, with a row for each sample. A vector is one sample.
    fn samples(&mut self) -> Wire {
        let input = self.input(0);
        let input = self.cast(input, Element::Float);
        self.op_with("Flatten", &[input], &[int("axis", -1)])
    }

    /// Whichever of two attributes is given, the one of integers or the one of strings.
    fn keys(&mut self, integers: &str, strings: &str) -> Result<Keys> {
        match (self.list(integers)?, self.texts(strings)?.filter(|all| !all.is_empty())) {
            (Some(integers), None) => Ok(Keys::Integers(integers.into())),
            (None, Some(strings)) => Ok(Keys::Strings(strings)),
            _ => refuse!("it needs exactly one of the attributes `{integers}` and `{strings}`"),
        }
    }

    /// The keys' type, and the numbers that stand for them in tensors.
    fn numbers(&mut self, keys: &Keys) -> (Element, Vec<i64>) {
        match keys {
            Keys::Integers(keys) => (Element::Int64, keys.clone()),
            Keys::Strings(keys) => (
                Element::String,
                keys.iter().map(|key| self.bodies.strings.number(key).into()).collect(),
            ),
        }
    }
}
