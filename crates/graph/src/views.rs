//! Finds the nodes that need no kernel, because their result can lie inside another value's memory.
//!
//! ```text
//! Row[j] = X[3, j]                                 Row is a part of X
//! Y[i, j] = select(i < 1, A[i, j], B[i - 1, j])    A and B are written straight into Y
//! ```

use tunesmith_ir::{Graph, ValueId};

use crate::constant_values;
use crate::partitioned::partitioned_values;
use crate::parts::{Part, parts_of};

pub struct Views {
    /// For each node, whether views have replaced it, so that it needs no kernel.
    pub needs_no_kernel: Vec<bool>,
    /// For each value, where it lies if it is a view. A whole may itself be a part of another
    /// value.
    pub parts: Vec<Option<Part>>,
}

/// Only row-major values take part, and no constants or [ports](Graph::ports). A part must
/// start at a multiple of `alignment` elements in every call.
pub fn find_views(graph: &Graph, alignment: i64) -> Views {
    let mut is_eligible: Vec<_> =
        graph.values.iter().map(|value| value.layout.is_row_major()).collect();
    is_eligible
        .iter_mut()
        .zip(constant_values(graph))
        .for_each(|(eligible, constant)| *eligible &= !constant);
    graph.ports().for_each(|id| is_eligible[id.0] = false);
    let (needs_no_kernel, parts) = (vec![false; graph.nodes.len()], vec![None; graph.values.len()]);
    let (mut views, partitioned) = (Views { needs_no_kernel, parts }, partitioned_values(graph));
    // A value can lie inside only one other, so concatenations of many parts get first pick:
    // copying a value elsewhere costs less than a kernel that selects among many parts.
    let mut nodes: Vec<_> = graph.nodes.iter().enumerate().collect();
    nodes.sort_by_cached_key(|(_, node)| {
        !(node.inputs.len() > 1 && partitioned.contains(&node.outputs[0]))
    });
    for (position, node) in nodes {
        let dtype = graph.value(node.outputs[0]).dtype;
        let is_alike = |&id: &ValueId| is_eligible[id.0] && graph.value(id).dtype == dtype;
        let is_allowed = node.inputs.iter().chain(&node.outputs).all(is_alike) && dtype.bits() > 4;
        let parts = is_allowed.then(|| parts_of(node)).flatten();
        let fits = |(value, part): &(ValueId, Part)| {
            views.parts[value.0].is_none() && part.start.div_exact(alignment).is_some()
        };
        let parts = parts.filter(|parts| parts.iter().all(fits));
        views.needs_no_kernel[position] = parts.is_some();
        parts.into_iter().flatten().for_each(|(value, part)| views.parts[value.0] = Some(part));
    }
    views
}
