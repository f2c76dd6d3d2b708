//! Finds the sizes of a model's inputs and dimensions in the options.

use std::collections::BTreeMap;

use tunesmith_ir::language::{Definition, Dim, Parameter};

use crate::message::{check_names, list};
use crate::{Error, Options, Result};

/// The shapes in `options.shapes` and those of `options.inputs`, which must agree.
pub fn input_shapes(options: &Options) -> Result<BTreeMap<String, Vec<i64>>> {
    let mut shapes = options.shapes.clone();
    for (name, tensor) in &options.inputs {
        let given = tensor.shape();
        if let Some(stated) =
            shapes.insert(name.clone(), given.to_vec()).filter(|shape| shape != given)
        {
            return Err(Error::refused(format!(
                "input `{name}`: expected the shape {stated:?}, got {given:?}"
            )));
        }
    }
    Ok(shapes)
}

/// The size of each of a formula's named dimensions.
pub fn bind_dims(
    definition: &Definition,
    dims: &BTreeMap<String, i64>,
    shapes: &BTreeMap<String, Vec<i64>>,
) -> Result<BTreeMap<String, i64>> {
    let parameters = definition.parameters();
    check_names("dimension", dims.keys(), &Vec::from_iter(definition.dims()))?;
    check_names("input", shapes.keys(), &parameters.iter().map(|p| &*p.name).collect::<Vec<_>>())?;

    let mut sizes = dims.clone();
    for Parameter { name, shape: declared, .. } in parameters {
        let Some(shape) = shapes.get(name) else { continue };
        let fits = declared.len() == shape.len()
            && declared.iter().zip(shape).all(|(dim, &size)| match dim {
                Dim::Fixed(fixed) => *fixed == size,
                Dim::Named(dim) => *sizes.entry(dim.clone()).or_insert(size) == size,
            });
        if !fits {
            let expected = declared.iter().map(|dim| match dim {
                Dim::Fixed(size) => size.to_string(),
                Dim::Named(dim) => {
                    sizes.get(dim).map_or(dim.clone(), |size| format!("{dim}={size}"))
                }
            });
            let expected = if declared.is_empty() { String::new() } else { list(expected) };
            return Err(Error::refused(format!(
                "input `{name}`: expected the shape [{expected}], got {shape:?}"
            )));
        }
    }
    Ok(sizes)
}
