//! Refuses tensors that cannot fit in memory, before the system kills the process for them.

use std::sync::LazyLock;

use tunesmith_ir::{DType, Graph, Shape};
use tunesmith_runtime::os;

use crate::message::list;
use crate::{Error, Result};

static MEMORY: LazyLock<Option<u64>> = LazyLock::new(os::memory_bytes);

/// The bytes that this process may use, if the system tells.
pub fn limit() -> Option<u64> {
    *MEMORY
}

/// Refuses `bytes` above the limit. `what` describes them for the message.
pub fn require(bytes: f64, what: impl FnOnce() -> String) -> Result<()> {
    let gib = |bytes: f64| bytes / f64::from(1 << 30);
    match MEMORY.map(|limit| limit as f64).filter(|&limit| bytes > limit) {
        None => Ok(()),
        Some(limit) => Err(Error::refused(format!(
            "{} would take {:.1} GiB, and the limit is the memory that this process may use, {:.1} GiB",
            what(),
            gib(bytes),
            gib(limit)
        ))),
    }
}

/// A tensor's size in bytes, as a float so that a huge shape cannot overflow.
pub fn bytes_of(dtype: DType, shape: &[i64]) -> f64 {
    shape.iter().fold(dtype.bits() as f64 / 8.0, |bytes, &size| bytes * size as f64)
}

/// Refuses a graph if some node's inputs and outputs do not fit together, whatever its schedule.
pub fn require_for_nodes(graph: &Graph) -> Result<()> {
    graph.nodes.iter().try_for_each(|node| {
        let mut ids = [&node.inputs[..], &node.outputs].concat();
        ids.sort_by_key(|id| id.0);
        ids.dedup();
        let values = || ids.iter().map(|&id| graph.value(id));
        require(values().map(|value| bytes_of(value.dtype, &value.shape.typical())).sum(), || {
            let described =
                values().map(|value| format!("`{}` {}{:?}", value.name, value.dtype, value.shape));
            list(described)
        })
    })
}
