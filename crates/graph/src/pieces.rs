//! Finds the tensors that are joined from many stretches of memory, or cut into many, and those
//! stretches. Left whole and in plain order, they are [views](crate::find_views) and cost nothing.
//! Fused, each would make a large kernel or a task of its own.
//!
//! ```text
//! G[i] = select(i < 8, A[i], B[i - 8])      all of these, if there are many like A and B
//! W[i] = select(i < 16, G[i], H[i - 16])
//! ```

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use tunesmith_ir::{Graph, Role, TensorId, ValueId};

use crate::program::Program;
use crate::views::{parts_in, parts_of};

/// With no more parts than this, fusion and blocked layouts gain more than views do.
const FEW_PARTS: usize = 32;

pub fn pieced_tensors(program: &Program) -> HashSet<TensorId> {
    let stages = program.groups.iter().flat_map(|group| &group.stages);
    let parts = stages.flat_map(|stage| parts_in(stage, |id| &program.tensor(id).shape)).flatten();
    let is_proper = |&(part, whole): &(TensorId, TensorId)| {
        let whole = program.tensor(whole);
        whole.role == Role::Computed && program.tensor(part).elements() < whole.elements()
    };
    among_many(parts.map(|(part, whole, _)| (part, whole)).filter(is_proper).collect())
}

pub fn pieced_values(graph: &Graph) -> HashSet<ValueId> {
    let elements = |id| graph.value(id).shape.iter().product::<i64>();
    let parts = graph.nodes.iter().flat_map(parts_of).flatten().map(|(id, own)| (id, own.whole));
    among_many(parts.filter(|&(part, whole)| elements(part) < elements(whole)).collect())
}

/// `pairs` are parts and their wholes, in the order in which they are computed.
fn among_many<Id: Copy + Eq + Hash>(pairs: Vec<(Id, Id)>) -> HashSet<Id> {
    let mut counts = HashMap::<Id, usize>::new();
    for &(part, whole) in &pairs {
        let own = counts.get(&part).copied().unwrap_or(1);
        let count = counts.entry(whole).or_default();
        *count = count.saturating_add(own);
    }
    let mut found: HashSet<_> =
        counts.into_iter().filter(|own| own.1 > FEW_PARTS).map(|own| own.0).collect();
    for (part, whole) in pairs.into_iter().rev() {
        if found.contains(&whole) {
            found.insert(part);
        }
    }
    found
}
