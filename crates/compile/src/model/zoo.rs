//! The built-in networks and operators, which [`Model::open`](crate::Model::open) knows as
//! `zoo:NAME`. Their weights are random, and always the same.

use tunesmith_onnx as onnx;

use crate::message::list;
use crate::{Error, Result};

const SEED: u64 = 0;

/// Lists the built-in models, each as its name and a one-line description.
pub fn entries() -> Vec<(String, String)> {
    onnx::zoo::entries().into_iter().map(|entry| (entry.name, entry.description)).collect()
}

/// Returns the named model as the bytes of an ONNX file. An unknown name is an error.
pub fn to_onnx(name: &str) -> Result<Vec<u8>> {
    onnx::zoo::encode(name, SEED).ok_or_else(|| unknown(name))
}

pub(super) fn build(name: &str) -> Result<onnx::Model> {
    onnx::zoo::build(name, SEED).ok_or_else(|| unknown(name))
}

fn unknown(name: &str) -> Error {
    let names = list(entries().iter().map(|(name, _)| name));
    Error::refused(format!("the zoo has no model named `{name}` (it has: {names})"))
}
