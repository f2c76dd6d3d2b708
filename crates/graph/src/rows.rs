//! Puts stages that work along the same rows in one node, whose schedule can then take a few rows
//! through all the stages while they are in the cache. This fuses attention, and a normalization
//! that a model spells out as several operators.
//!
//! ```text
//! S[i, j] = sum[d](Q[i, d] * K[j, d])
//! M[i]    = max[j](S[i, j])
//! E[i, j] = exp(S[i, j] - M[i])               one node, if nothing else reads S, M or E
//! Y[i, d] = sum[j](E[i, j] * V[j, d])
//! ```

use std::collections::HashMap;

use tunesmith_ir::{Read, Stage, TensorId, Var};

use crate::stage_graph::{Group, StageGraph};

/// The most stages in one node, since a node's search space grows with its stages.
const MAX_STAGES: usize = 8;

pub fn group_rows(graph: &mut StageGraph) {
    let reads = graph.read_counts();
    let groups = graph.groups.iter().enumerate();
    let group_of =
        groups.flat_map(|(at, group)| group.stages.iter().map(move |stage| (stage.output, at)));
    let group_of: HashMap<TensorId, usize> = group_of.collect();
    for position in (0..graph.groups.len()).rev() {
        while let Some(producer_group) =
            row_producer(graph, &graph.groups[position], &group_of, &reads)
        {
            let (earlier, later) = graph.groups.split_at_mut(position);
            let (producer, reader) = (&mut earlier[producer_group], &mut later[0]);
            reader.stages.splice(..0, std::mem::take(&mut producer.stages));
            reader.operator = format!("{}_{}", producer.operator, reader.operator);
        }
    }
    graph.groups.retain(|group| !group.stages.is_empty());
}

/// The position of a group to merge into `group`. Only `group` may read it, and it must either be
/// reduced along its rows by `group` or compute a statistic of rows that `group` reads too.
fn row_producer(
    graph: &StageGraph,
    group: &Group,
    group_of: &HashMap<TensorId, usize>,
    reads: &[usize],
) -> Option<usize> {
    is_eligible(graph, group).then_some(())?;
    let group_reads = || group.stages.iter().flat_map(|stage| stage.body.reads());
    group_reads().filter_map(|read| group_of.get(&read.tensor).copied()).find(|&producer_group| {
        let producer = &graph.groups[producer_group];
        let Some(last) = producer.stages.last().filter(|_| !std::ptr::eq(producer, group)) else {
            return false;
        };
        let both = || producer.stages.iter().chain(&group.stages);
        let is_private = |stage: &Stage| {
            let inside = both().flat_map(|reader| reader.body.reads());
            inside.filter(|read| read.tensor == stage.output).count() == reads[stage.output.0]
        };
        let is_produced =
            |read: &&Read| producer.stages.iter().any(|stage| stage.output == read.tensor);
        let reduces_produced_rows = |stage: &Stage| row_reads(stage).iter().any(is_produced);
        let is_statistic = statistic_source(last)
            .is_some_and(|source| group_reads().any(|read| read.tensor == source));
        both().count() <= MAX_STAGES
            && (is_statistic || group.stages.iter().any(reduces_produced_rows))
            && is_eligible(graph, producer)
            && producer.stages.iter().all(is_private)
    })
}

/// The tensor whose rows a stage reduces to one number each, as a mean does, if the reduction reads
/// nothing else.
fn statistic_source(stage: &Stage) -> Option<TensorId> {
    let row = *row_reads(stage).first()?;
    let (.., term) = stage.body.reduction()?;
    term.reads().iter().all(|read| *read == row).then_some(row.tensor)
}

/// Rules out load nodes, lookups and products with weights. Such a product needs a tiling of its
/// own, and on its own it shares a task with equal layers.
fn is_eligible(graph: &StageGraph, group: &Group) -> bool {
    group.stages.iter().all(|stage| {
        let terms = stage.body.reduction().map_or(Vec::new(), |(.., term)| term.reads());
        !graph.is_constant(stage.output)
            && !stage.has_lookup()
            && terms.iter().all(|read| !graph.is_constant(read.tensor))
    })
}

/// The reads in a stage's reduction that run along rows: the one reduced axis is their last
/// subscript, and occurs in no other.
fn row_reads(stage: &Stage) -> Vec<&Read> {
    let Some((_, &[along], term)) = stage.body.reduction() else { return Vec::new() };
    let is_row = |read: &&Read| match read.subscripts.split_last() {
        Some((last, others)) => {
            last.as_var() == Some(along) && others.iter().all(|subscript| !subscript.uses(along))
        }
        None => false,
    };
    let is_long = |Var(axis): Var| stage.axes[axis].extent.typical() > 1;
    term.reads().into_iter().filter(|read| is_long(along) && is_row(read)).collect()
}
