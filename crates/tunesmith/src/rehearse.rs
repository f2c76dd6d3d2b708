//! Compiles a model with open shapes before its first call, at sizes that are only guesses. What
//! lasts from that is the packed weights, and schedules for the real sizes to start from.

use std::collections::BTreeSet;

use tunesmith_onnx::{Dim, Imported, Model, Signature};

use crate::growing::{Growing, Range};
use crate::plans::Plans;

/// Ordinary lengths for a sequence. The second is for models that refuse the first.
const LENGTHS: [i64; 2] = [128, 32];
/// Trying a role for each named length takes an import, so only so many are tried.
const MOST_NAMES: usize = 4;

/// A guess that the model refuses is passed over. Each input's first axis is taken for the batch.
pub(crate) fn rehearse(model: &Model, inputs: &[Signature], plans: &Plans) -> Option<()> {
    let open = inputs.iter().flat_map(|input| input.dims.iter().flatten().skip(1));
    let open: Vec<_> = open.filter(|dim| !matches!(dim, Dim::Fixed(_))).collect();
    let names =
        open.iter().filter_map(|dim| if let Dim::Named(name) = dim { Some(&**name) } else { None });
    let names: Vec<&str> = BTreeSet::from_iter(names).into_iter().take(MOST_NAMES).collect();
    let import = |shapes: &[Vec<i64>]| model.import_first(shapes).ok();

    // All lengths equal; or else one of them the sum of two, as a decoder's mask is.
    let sums = |length| {
        names.iter().flat_map(move |&name| [2 * length, length + 1].map(|sum| vec![(name, sum)]))
    };
    let guesses = LENGTHS.into_iter().flat_map(|length| {
        [Vec::new()].into_iter().chain(sums(length)).map(move |own| (length, own))
    });
    let (length, shapes, Imported { graph, segment, .. }) =
        guesses.into_iter().find_map(|(length, special)| {
            let shapes = shapes_with(inputs, length, &special)?;
            import(&shapes).map(|imported| (length, shapes, imported))
        })?;
    let source = plans.source(graph).ok()?;
    // Schedules for an image of another size would be a poor start, and would pack otherwise.
    (open.is_empty() || source.is_mostly_panels).then_some(())?;
    plans.add_segment(source, segment, shapes, None).ok()?;

    // One step of a decoder: a single new token, a past, and their sum.
    let roles = names.iter().flat_map(|&new| names.iter().map(move |&sum| (new, sum)));
    let (graph, segment, growing) = roles.filter(|_| names.len() > 1).find_map(|(new, sum)| {
        let [previous, shapes] = [length - 1, length]
            .map(|total| shapes_with(inputs, total - 1, &[(new, 1), (sum, total)]));
        Growing::import(Range::around(&shapes?, &previous?)?, import)
    })?;
    plans
        .add_segment(plans.source(graph).ok()?, segment, growing.range.last(), Some(growing))
        .ok()
        .map(drop)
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
