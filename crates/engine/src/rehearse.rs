//! Compiles a model with open shapes before its first call, at sizes that are only guesses. What
//! lasts from that is the packed weights, and schedules for the real sizes to start from.

use std::collections::BTreeSet;

use tunesmith_onnx::{Dim, Imported, Model, Signature};

use crate::growing::{Growing, Range};
use crate::plans::Plans;

/// Ordinary lengths for a sequence. The second is for models that refuse the first.
const LENGTHS: [i64; 2] = [128, 32];
/// The ends of the first two ranges that a growing cache goes through.
const TOTALS: [i64; 2] = [64, 128];
/// Trying a role for each named length takes an import, so only so many are tried.
const MAX_NAMES: usize = 4;

/// A guess that the model refuses is passed over. Each input's first axis is taken for the batch.
pub fn rehearse(model: &Model, inputs: &[Signature], plans: &Plans) -> Option<()> {
    let open = inputs.iter().flat_map(|input| input.dims.iter().flatten().skip(1));
    let open: Vec<_> = open.filter(|dim| !matches!(dim, Dim::Fixed(_))).collect();
    let names =
        open.iter().filter_map(|dim| if let Dim::Named(name) = dim { Some(&**name) } else { None });
    let uses: Vec<&str> = names.collect();
    let mut names = Vec::from_iter(BTreeSet::from_iter(uses.iter().copied()));
    // The rarest first: a sum of lengths is on one mask, and a past is on every layer's cache.
    names.sort_by_key(|name| uses.iter().filter(|own| *own == name).count());
    names.truncate(MAX_NAMES);
    let import = |shapes: &[Vec<i64>]| model.import_first(shapes).ok();

    // All lengths equal; or else one of them the sum of two, as a decoder's mask is.
    let sums = |length| {
        names.iter().flat_map(move |&name| [2 * length, length + 1].map(|sum| vec![(name, sum)]))
    };
    let guesses = LENGTHS.into_iter().flat_map(|length| {
        [Vec::new()].into_iter().chain(sums(length)).map(move |own| (length, own))
    });
    let (shapes, Imported { graph, segment, .. }) =
        guesses.into_iter().find_map(|(length, special)| {
            let shapes = shapes_with(inputs, length, &special)?;
            import(&shapes).map(|imported| (shapes, imported))
        })?;
    let source = plans.fuse(graph).ok()?;
    // Schedules for an image of another size would be a poor start, and would pack otherwise.
    (open.is_empty() || source.has_shared_panels).then_some(())?;
    plans.add_segment(source, segment, shapes, None).ok()?;

    // One step of a decoder: a single new token, a past, and their sum.
    let step = |total, (new, sum)| {
        let [previous, shapes] = [total - 1, total]
            .map(|total| shapes_with(inputs, total - 1, &[(new, 1), (sum, total)]));
        let (graph, segment, growing) =
            Growing::import(Range::around(&shapes?, &previous?)?, import)?;
        plans
            .add_segment(plans.fuse(graph).ok()?, segment, growing.range.last(), Some(growing))
            .ok()
    };
    let roles = names.iter().flat_map(|&sum| names.iter().map(move |&new| (new, sum)));
    let roles =
        roles.filter(|(new, sum)| new != sum).find(|&own| step(TOTALS[0], own).is_some())?;
    step(TOTALS[1], roles).map(drop)
}

/// Open lengths are `length`, but for those that are listed by name.
fn shapes_with(
    inputs: &[Signature],
    length: i64,
    special: &[(&str, i64)],
) -> Option<Vec<Vec<i64>>> {
    let size = |(axis, dim): (usize, &Dim)| match dim {
        Dim::Fixed(size) => *size,
        _ if axis == 0 => 1,
        Dim::Named(name) => special.iter().find(|own| own.0 == name).map_or(length, |own| own.1),
        Dim::Unknown => length,
    };
    inputs
        .iter()
        .map(|input| Some(input.dims.as_ref()?.iter().enumerate().map(size).collect()))
        .collect()
}
