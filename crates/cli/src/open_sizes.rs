//! Whether a command has been given all of a model's sizes.

use tunesmith_compile::{Dim, Model, Options, Result, TensorInfo};

/// Whether `options` leave any of the model's sizes open.
pub fn is_open(model: &Model, options: &Options) -> Result<bool> {
    let is_fixed = |dims: Vec<Dim>| dims.iter().all(|dim| matches!(dim, Dim::Fixed(_)));
    let inputs = model.inputs(options)?;
    let mut tensors = inputs.iter().filter(|input| input.is_tensor()).map(TensorInfo::declared);
    let has_open_input = tensors.any(|input| !input.shape.is_some_and(is_fixed));
    Ok(has_open_input || !model.open_formula_dims(options)?.is_empty())
}
