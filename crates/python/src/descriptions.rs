//! A session's inputs and outputs, as Python gets to see them.

use pyo3::prelude::*;
use tunesmith::{Dim, Keys, TensorInfo};
use tunesmith_onnx::Metadata;

/// A tensor's name, its declared type, the type that it is computed in, its shape, whether it is a
/// list, whether it is optional, and its keys if it is a list of maps.
pub type Description =
    (String, &'static str, String, Option<Vec<Option<Extent>>>, bool, bool, Option<MapKeys>);

#[derive(IntoPyObject)]
pub enum MapKeys {
    Integers(Vec<i64>),
    Strings(Vec<String>),
}

#[derive(IntoPyObject)]
pub enum Extent {
    Fixed(i64),
    Named(String),
}

pub fn describe(ports: &[TensorInfo], metadata: &Metadata) -> Vec<Description> {
    let one = |TensorInfo { name, dtype, declared, shape, is_list, is_optional, keys, .. }| {
        let extent = |(axis, dim): (usize, Dim)| match dim {
            Dim::Fixed(size) => Some(Extent::Fixed(size)),
            Dim::Named(name) => Some(Extent::Named(name)),
            // `?` ties no two axes together, but clients look for it.
            Dim::Unknown => {
                let written = &metadata.axes.get(&name)?.get(axis)?.dim_param;
                (!written.is_empty()).then(|| Extent::Named(written.clone()))
            }
        };
        let shape = shape.map(|shape| shape.into_iter().enumerate().map(extent).collect());
        let keys = keys.map(|keys| match keys {
            Keys::Integers(keys) => MapKeys::Integers(keys),
            Keys::Strings(keys) => MapKeys::Strings(keys),
        });
        (name, declared, dtype.to_string(), shape, is_list, is_optional, keys)
    };
    ports.iter().cloned().map(one).collect()
}
