//! Puts two reductions in one node where the first could be computed a block at a time inside the
//! second, so that the large tensor between them stays in the cache. The node's schedule decides
//! whether to do so, which lets the tuner measure both ways.
//!
//! ```text
//! T[c, i] = sum[r < 3](X[c, i + r] * D[c, r])     a short window, and then no window at all
//! Y[k, i] = sum[c](T[c, i] * W[k, c])
//!
//! T[k, i] = sum[c](X[c, i] * W[k, c])             anything, then a short window with no weights
//! Y[k, i] = max[r < 3](T[k, 2*i + r])
//! ```

use std::collections::HashMap;

use tunesmith_ir::{Read, Stage, TensorId};

use crate::expr::{points, typical_stage};
use crate::stage_graph::{Group, StageGraph};

/// A smaller tensor stays in the cache anyway.
const LARGE_ELEMENTS: i64 = 1 << 16;

/// The most terms in a short window.
const SHORT_WINDOW: i64 = 49;

pub fn pair_reductions(graph: &mut StageGraph) {
    let (reads, mut group_of) = (graph.read_counts(), HashMap::<TensorId, usize>::new());
    for position in 0..graph.groups.len() {
        let [reader] = &graph.groups[position].stages[..] else { continue };
        let reader = typical_stage(reader);
        let Some((.., term)) = reader.body.reduction() else { continue };
        let output = reader.output;
        let partner = term.reads().into_iter().find_map(|read| {
            let producer_group =
                *group_of.get(&read.tensor).filter(|_| reads[read.tensor.0] == 1)?;
            let producer = typical_stage(&graph.groups[producer_group].stages[0]);
            is_profitable(graph, &producer, &reader, read).then_some(producer_group)
        });
        match partner {
            Some(producer_group) => {
                let (earlier, later) = graph.groups.split_at_mut(position);
                merge(&mut earlier[producer_group], &mut later[0]);
            }
            None if !graph.is_constant(output) => _ = group_of.insert(output, position),
            None => {}
        }
    }
    graph.groups.retain(|group| !group.stages.is_empty());
}

fn is_profitable(graph: &StageGraph, producer: &Stage, reader: &Stage, read: &Read) -> bool {
    let is_short = |stage: &Stage| {
        let terms = stage.body.reduction().map(|(_, vars, _)| points(&stage.axes, vars.to_vec()));
        terms.is_some_and(|terms| terms <= SHORT_WINDOW)
    };
    // Simplifying drops axes of extent 1, so a 1×1 window does not count as sliding.
    let slides = |stage: &Stage, read: &Read| {
        read.subscripts.iter().any(|at| at.simplify(&stage.ranges()).terms().len() > 1)
    };
    let term_reads =
        |stage: &'_ Stage| stage.body.reduction().map_or(0, |(.., term)| term.reads().len());
    let has_window = producer.body.reads().iter().any(|read| slides(producer, read));
    let is_pooling = is_short(reader) && term_reads(reader) == 1 && slides(reader, read);
    graph.tensor(producer.output).elements().typical() >= LARGE_ELEMENTS
        && (is_pooling || (is_short(producer) && has_window && !slides(reader, read)))
}

fn merge(producer: &mut Group, reader: &mut Group) {
    reader.stages.splice(..0, std::mem::take(&mut producer.stages));
    reader.name = format!("{}+{}", producer.name, reader.name);
    reader.operator = format!("{}_{}", producer.operator, reader.operator);
}
