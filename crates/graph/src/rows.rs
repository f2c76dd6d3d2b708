//! Puts stages that go along the same rows in one node, whose schedule can then take a few rows
//! through all of them while they are in the cache. This is what fuses a normalization that a model
//! spells out, and attention.
//!
//! ```text
//! S[i, j] = sum[d](Q[i, d] * K[j, d])
//! M[i]    = max[j](S[i, j])
//! E[i, j] = exp(S[i, j] - M[i])               one node, if nothing else reads S, M or E
//! Y[i, d] = sum[j](E[i, j] * V[j, d])
//! ```

use std::collections::HashMap;

use tunesmith_ir::{Read, Stage, TensorId, Var};

use crate::program::{Group, Program};

/// A node's space grows with its stages.
const MOST_STAGES: usize = 8;

pub fn group_rows(program: &mut Program) {
    let reads = program.read_counts();
    let groups = program.groups.iter().enumerate();
    let homes =
        groups.flat_map(|(at, group)| group.stages.iter().map(move |stage| (stage.output, at)));
    let homes: HashMap<TensorId, usize> = homes.collect();
    for position in (0..program.groups.len()).rev() {
        while let Some(home) = partner(program, &program.groups[position], &homes, &reads) {
            let (earlier, later) = program.groups.split_at_mut(position);
            let (producer, reader) = (&mut earlier[home], &mut later[0]);
            reader.stages.splice(..0, std::mem::take(&mut producer.stages));
            reader.operator = format!("{}_{}", producer.operator, reader.operator);
        }
    }
    program.groups.retain(|group| !group.stages.is_empty());
}

/// The group that only this one reads, and only by rows.
fn partner(
    program: &Program,
    group: &Group,
    homes: &HashMap<TensorId, usize>,
    reads: &[usize],
) -> Option<usize> {
    is_eligible(program, group).then_some(())?;
    let own = group.stages.iter().flat_map(|stage| stage.body.reads());
    own.filter_map(|read| homes.get(&read.tensor).copied()).find(|&home| {
        let producer = &program.groups[home];
        let Some(last) = producer.stages.last().filter(|_| !std::ptr::eq(producer, group)) else {
            return false;
        };
        let both = || producer.stages.iter().chain(&group.stages);
        let is_private = |stage: &Stage| {
            let inside = both().flat_map(|own| own.body.reads()).filter(|read| read.tensor == stage.output);
            inside.count() == reads[stage.output.0]
        };
        let is_its = |read: &&Read| producer.stages.iter().any(|own| own.output == read.tensor);
let sums_its_rows = |stage: &Stage| row_reads(stage).iter().any(is_its);
        // One number for each row, such as a mean.
        let is_statistic = matches!(row_reads(last)[..], [first, ..]
            if last.body.reduction().is_some_and(|own| own.2.reads().iter().all(|read| *read == first))
                && group.stages.iter().any(|stage| stage.body.reads().iter().any(|read| read.tensor == first.tensor)));
        both().count() <= MOST_STAGES
            && (is_statistic || group.stages.iter().any(sums_its_rows))
            && is_eligible(program, producer)
            && producer.stages.iter().all(is_private)
    })
}

/// A product with weights has a tiling of its own to keep, and shares its task with its like.
fn is_eligible(program: &Program, group: &Group) -> bool {
    group.stages.iter().all(|stage| {
        let terms = stage.body.reduction().map_or(Vec::new(), |own| own.2.reads());
        !program.is_constant(stage.output)
            && !stage.looks_up()
            && terms.iter().all(|read| !program.is_constant(read.tensor))
    })
}

/// The reads that a stage's reduction takes along their last axis, a row for each output or more.
fn row_reads(stage: &Stage) -> Vec<&Read> {
    let Some((_, &[along], term)) = stage.body.reduction() else { return Vec::new() };
    let is_row = |read: &&Read| match read.subscripts.split_last() {
        Some((last, others)) => {
            last.as_var() == Some(along) && others.iter().all(|own| !own.uses(along))
        }
        None => false,
    };
    let is_long = |Var(axis): Var| stage.axes[axis].extent > 1;
    term.reads().into_iter().filter(|read| is_long(along) && is_row(read)).collect()
}
