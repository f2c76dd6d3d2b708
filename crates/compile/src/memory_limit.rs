//! Refusing what cannot fit in memory, before the system ends the process for it.

use std::sync::LazyLock;

use tunesmith_ir::{DType, Graph};
use tunesmith_runtime::os;

use crate::message::list;
use crate::{Error, Result};

static MEMORY: LazyLock<Option<u64>> = LazyLock::new(os::memory_bytes);

/// The bytes that this process may use, if the system tells.
pub fn limit() -> Option<u64> {
    *MEMORY
}

pub fn require(bytes: f64, what: impl FnOnce() -> String) -> Result<()> {
    let gib = |bytes: f64| bytes / f64::from(1 << 30);
    match MEMORY.map(|all| all as f64).filter(|&all| bytes > all) {
        None => Ok(()),
        Some(all) => Err(Error::refused(format!(
            "{} would take {:.1} GiB, and the limit is the memory that this process may use, {:.1} GiB",
            what(),
            gib(bytes),
            gib(all)
        ))),
    }
}

pub fn bytes_of(dtype: DType, shape: &[i64]) -> f64 {
    shape.iter().fold(dtype.bytes() as f64, |bytes, &size| bytes * size as f64)
}

/// Each node's inputs and outputs must fit together, whatever its schedule will be.
pub fn require_for_nodes(graph: &Graph) -> Result<()> {
    graph.nodes.iter().try_for_each(|node| {
        let mut ends = [&node.inputs[..], &node.outputs].concat();
        ends.sort_by_key(|id| id.0);
        ends.dedup();
        let values = || ends.iter().map(|&id| graph.value(id));
        require(values().map(|own| bytes_of(own.dtype, &own.shape)).sum(), || {
            let described =
                values().map(|own| format!("`{}` {}{:?}", own.name, own.dtype, own.shape));
            list(described)
        })
    })
}
