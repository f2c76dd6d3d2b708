//! Decides where reductions that depend on each other may take one pass over their terms.

use tunesmith_ir::{Numerics, TensorId};

use super::dimensions::is_heavy;
use super::sketch::Sketch;
use crate::primitives::online::followers;
use crate::{Merge, Primitive};

/// The terms in a part. A part of a light reduction is one row's, and fits in L1. A heavy one has
/// many rows, and its part must be long beside the row of values that it carries.
const LIGHT_PART: i64 = 4096;
const HEAVY_PART: i64 = 512;
/// With fewer parts than these, all the terms stay in a near cache anyway.
const MIN_LIGHT_PARTS: i64 = 16;
const MIN_HEAVY_PARTS: i64 = 4;

/// A block of this many rows of a heavy reduction keeps a part's terms in L2.
pub const MAX_BLOCK_ROWS: i64 = 96;

#[derive(Clone, Copy)]
pub struct Online {
    /// The stage that gathers the values of each part. Its producers are computed inside it, a part
    /// at a time.
    pub carrier: TensorId,
    /// Whether a follower is a product, as in attention.
    pub is_heavy: bool,
    /// The number of terms in one row.
    pub terms: i64,
}

/// Applies `online` to the first long reduction that has followers.
pub fn sketch(plain: &Sketch, numerics: Numerics) -> Option<(Sketch, Online)> {
    let scheduled = &plain.scheduled;
    let is_long = |&stage: &TensorId| terms(plain, stage) >= HEAVY_PART * MIN_HEAVY_PARTS;
    scheduled.func.stages.iter().map(|stage| stage.output).filter(is_long).find_map(|leader| {
        let mut sketch = plain.clone();
        for reader in scheduled.readers(leader) {
            if scheduled.stage(reader).body.reduction().is_none() {
                // Inlining renumbers the tensors, so they are found by name.
                sketch
                    .apply(sketch.scheduled.find(scheduled.name(reader)).ok()?, Primitive::Inline);
            }
        }
        let leader = sketch.scheduled.find(scheduled.name(leader)).ok()?;
        let mut merges = Merge::ALL.into_iter().filter(|merge| merge.numerics() <= numerics);
        merges.find_map(|merge| in_parts(sketch.clone(), leader, merge))
    })
}

fn terms(sketch: &Sketch, tensor: TensorId) -> i64 {
    let stage = sketch.scheduled.stage(tensor);
    let vars = stage.body.reduction().map_or(&[][..], |(_, vars, _)| vars);
    vars.iter().map(|var| stage.axes[var.0].extent.typical()).fold(1, i64::saturating_mul)
}

fn in_parts(mut sketch: Sketch, leader: TensorId, merge: Merge) -> Option<(Sketch, Online)> {
    let scheduled = &sketch.scheduled;
    followers(&scheduled.func, leader, merge).first()?;
    let is_heavy = scheduled.readers(leader).any(|reader| is_heavy(scheduled, reader));
    let (part, least) = match is_heavy {
        true => (HEAVY_PART, MIN_HEAVY_PARTS),
        false => (LIGHT_PART, MIN_LIGHT_PARTS),
    };
    let (stage, terms) = (scheduled.stage(leader), terms(&sketch, leader));
    (terms >= part * least).then_some(())?;
    // The outermost axis that gives enough parts keeps each part contiguous.
    let axes = stage.body.reduction()?.1.iter().map(|var| &stage.axes[var.0]);
    let axis = axes.rev().max_by_key(|axis| axis.extent.typical().min(terms / part))?;
    let length = (part / (terms / axis.extent.typical())).max(1);
    sketch.apply(leader, Primitive::Online(merge, axis.name.clone(), length))?;
    let carrier = TensorId(sketch.scheduled.func.tensors.len() - 1);
    Some((sketch, Online { carrier, is_heavy, terms }))
}
