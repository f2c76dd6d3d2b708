//! What all of a CPU's features are computed from: each nest's footprints and its summary.

use tunesmith_ir::Target;
use tunesmith_ir::outline::{Nest, Outline};

use crate::footprint::Footprints;
use crate::summary::Summary;

/// The number of accesses that get their own features: the output and two reads.
pub const OPERANDS: usize = 3;

pub struct NestAnalysis<'a> {
    pub nest: &'a Nest,
    pub summary: Summary,
    pub footprints: Footprints<'a>,
}

pub fn analyse<'a>(
    outline: &'a Outline,
    target: &Target,
) -> impl Iterator<Item = NestAnalysis<'a>> {
    outline.nests.iter().map(|nest| {
        let footprints = Footprints::new(nest, outline.ranges.len());
        NestAnalysis { nest, summary: Summary::new(nest, &footprints, target), footprints }
    })
}

/// The positions of the output, the first read and the last, with weights counted last, so that a
/// feature keeps its meaning however the expression orders its factors.
pub fn operands(nest: &Nest) -> [Option<usize>; OPERANDS] {
    let reads = |constant: bool| {
        (1..nest.accesses.len()).filter(move |at| nest.accesses[*at].constant == constant)
    };
    let mut reads = reads(false).chain(reads(true));
    [(!nest.accesses.is_empty()).then_some(0), reads.next(), reads.next_back()]
}
