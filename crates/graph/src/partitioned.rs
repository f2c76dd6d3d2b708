//! Finds the *partitioned* tensors: those that are concatenated from many parts or split into many,
//! together with those parts. Left unfused and row-major, they become [views](crate::find_views)
//! and cost nothing. Fused, each would make a large kernel or a task of its own.
//!
//! ```text
//! G[i] = select(i < 8, A[i], B[i - 8])      all of these, if there are many like A and B
//! W[i] = select(i < 16, G[i], H[i - 16])
//! ```

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use tunesmith_ir::{Graph, Role, Shape, TensorId, ValueId};

use crate::parts::{parts_in, parts_of};
use crate::stage_graph::StageGraph;

/// With this many parts or fewer, fusion and blocked layouts gain more than views do.
const FEW_PARTS: usize = 32;

pub fn partitioned_tensors(graph: &StageGraph) -> HashSet<TensorId> {
    let stages = graph.groups.iter().flat_map(|group| &group.stages);
    let parts = stages.flat_map(|stage| parts_in(stage, |id| &graph.tensor(id).shape)).flatten();
    let is_proper = |&(part, whole): &(TensorId, TensorId)| {
        let whole = graph.tensor(whole);
        whole.role == Role::Computed
            && graph.tensor(part).elements().typical() < whole.elements().typical()
    };
    with_many_parts(parts.map(|(part, whole, _)| (part, whole)).filter(is_proper).collect())
}

pub fn partitioned_values(graph: &Graph) -> HashSet<ValueId> {
    let elements = |id| graph.value(id).shape.elements().typical();
    let parts = graph.nodes.iter().flat_map(parts_of).flatten().map(|(id, part)| (id, part.whole));
    with_many_parts(parts.filter(|&(part, whole)| elements(part) < elements(whole)).collect())
}

/// The wholes that have many parts, counting parts of parts, and all of those parts. `pairs` holds
/// `(part, whole)` in the order in which they are computed.
fn with_many_parts<Id: Copy + Eq + Hash>(pairs: Vec<(Id, Id)>) -> HashSet<Id> {
    let mut counts = HashMap::<Id, usize>::new();
    for &(part, whole) in &pairs {
        let leaves = counts.get(&part).copied().unwrap_or(1);
        let count = counts.entry(whole).or_default();
        *count = count.saturating_add(leaves);
    }
    let mut found: HashSet<_> = counts
        .into_iter()
        .filter(|&(_, count)| count > FEW_PARTS)
        .map(|(whole, _)| whole)
        .collect();
    for (part, whole) in pairs.into_iter().rev() {
        if found.contains(&whole) {
            found.insert(part);
        }
    }
    found
}
