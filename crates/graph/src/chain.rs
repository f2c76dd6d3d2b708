//! Puts reductions in one node where each could be computed a block at a time inside the next, so
//! that the large tensors between them stay in the cache. The node's schedule decides whether to do
//! so, which lets the tuner measure both ways.
//!
//! ```text
//! T[c, i] = sum[r < 3](X[c, i + r] * D[c, r])     a short window, and then no window at all
//! Y[k, i] = sum[c](T[c, i] * W[k, c])
//!
//! T[k, i] = sum[c](X[c, i] * W[k, c])             anything, then a short window with no weights
//! Y[k, i] = max[r < 3](T[k, 2*i + r])
//! ```
//!
//! Where the tensors are far larger still, it pays to chain any layers with few weights, as in an
//! inverted residual block, although a window then makes each block compute its border again.

use std::collections::HashMap;

use tunesmith_ir::{Read, Stage, TensorId};

use crate::expr::{points, typical_stage};
use crate::stage_graph::{Group, StageGraph};

/// A smaller tensor stays in the cache anyway.
const LARGE_ELEMENTS: i64 = 1 << 16;
/// A tensor with this many elements passes through memory, or a cache that other cores share.
const HUGE_ELEMENTS: i64 = 1 << 20;
/// Each block reads all of a chain's weights, so they must leave room in a core's own cache.
const MAX_CHAIN_WEIGHTS: i64 = 1 << 16;
const MAX_CHAIN_STAGES: usize = 3;

/// The most terms in a short window.
const SHORT_WINDOW: i64 = 49;

pub fn chain_reductions(graph: &mut StageGraph) {
    let (reads, mut group_of) = (graph.read_counts(), HashMap::<TensorId, usize>::new());
    for position in 0..graph.groups.len() {
        let [reader] = &graph.groups[position].stages[..] else { continue };
        let reader = typical_stage(reader);
        let output = reader.output;
        let partner = term_reads(&reader).into_iter().find_map(|read| {
            let group = *group_of.get(&read.tensor).filter(|_| reads[read.tensor.0] == 1)?;
            is_profitable(graph, &graph.groups[group].stages, &reader, read).then_some(group)
        });
        if reader.body.reduction().is_some() && !graph.is_constant(output) {
            group_of.insert(output, position);
        }
        if let Some(group) = partner {
            let (earlier, later) = graph.groups.split_at_mut(position);
            merge(&mut earlier[group], &mut later[0]);
        }
    }
    graph.groups.retain(|group| !group.stages.is_empty());
}

/// Whether a reader should join the stages whose last result it reads.
fn is_profitable(graph: &StageGraph, earlier: &[Stage], reader: &Stage, read: &Read) -> bool {
    let earlier = Vec::from_iter(earlier.iter().map(typical_stage));
    let chain = Vec::from_iter(earlier.iter().map(|it| &**it).chain([reader]));
    let (producer, elements) = (chain[chain.len() - 2], elements(graph, read));
    let is_pooling = is_short(reader) && term_reads(reader).len() == 1 && slides(reader, read);
    let is_separable = is_short(producer) && has_window(producer) && !slides(reader, read);
    let is_pair = elements >= LARGE_ELEMENTS && (is_pooling || is_separable);
    // A chain is best cut where its tensors are narrowest.
    let is_widest = |input: &&Read| self::elements(graph, input) <= elements;
    let is_huge = elements >= HUGE_ELEMENTS && term_reads(producer).iter().all(is_widest);
    (is_pair && chain.len() == 2) || ((is_pair || is_huge) && may_chain(graph, &chain))
}

/// A long window is left alone, since Winograd's algorithm gains more than a chain would.
fn may_chain(graph: &StageGraph, chain: &[&Stage]) -> bool {
    let weights = |stage: &&Stage| -> i64 {
        let reads = term_reads(stage).into_iter().filter(|read| graph.is_constant(read.tensor));
        reads.map(|read| elements(graph, read)).sum()
    };
    let suits = |stage: &&Stage| {
        let is_wide = |read: &&Read| !graph.tensor(read.tensor).dtype.is_narrow();
        weights(stage) > 0
            && term_reads(stage).iter().all(is_wide)
            && (is_short(stage) || !has_window(stage))
    };
    chain.len() <= MAX_CHAIN_STAGES
        && chain.iter().all(suits)
        && chain.iter().map(weights).sum::<i64>() <= MAX_CHAIN_WEIGHTS
}

fn elements(graph: &StageGraph, read: &Read) -> i64 {
    graph.tensor(read.tensor).elements().typical()
}

fn term_reads(stage: &Stage) -> Vec<&Read> {
    stage.body.reduction().map_or(Vec::new(), |(.., term)| term.reads())
}

fn is_short(stage: &Stage) -> bool {
    let terms = stage.body.reduction().map(|(_, vars, _)| points(&stage.axes, vars.to_vec()));
    terms.is_some_and(|terms| terms <= SHORT_WINDOW)
}

/// Simplifying drops axes of extent 1, so a 1×1 window does not count as sliding.
fn slides(stage: &Stage, read: &Read) -> bool {
    read.subscripts.iter().any(|at| at.simplify(&stage.ranges()).terms().len() > 1)
}

fn has_window(stage: &Stage) -> bool {
    stage.body.reads().iter().any(|read| slides(stage, read))
}

fn merge(producer: &mut Group, reader: &mut Group) {
    reader.stages.splice(..0, std::mem::take(&mut producer.stages));
    reader.name = format!("{}+{}", producer.name, reader.name);
    reader.operator = format!("{}_{}", producer.operator, reader.operator);
}
