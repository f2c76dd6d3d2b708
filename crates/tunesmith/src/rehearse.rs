//! Compiles a model with open shapes before its first call, at sizes that are only guesses. What
//! lasts from that is the packed weights, and schedules for the real sizes to start from.

use std::collections::BTreeSet;

use tunesmith_onnx::{Dim, Imported, Model, Signature};

use crate::Result;
use crate::plans::Plans;

/// A sequence of ordinary length, and one step of a decoder.
const LENGTHS: [i64; 2] = [128, 1];

/// A guess that the model refuses is passed over.
pub(crate) fn rehearse(model: &Model, inputs: &[Signature], plans: &Plans) -> Result<()> {
    let mut tried = BTreeSet::new();
    for length in LENGTHS {
        let mut guesses = guesses(inputs, length).filter(|shapes| tried.insert(shapes.clone()));
        let found = guesses.find_map(|shapes| Some((model.import_first(&shapes).ok()?, shapes)));
        let Some((Imported { graph, segment, .. }, shapes)) = found else { return Ok(()) };
        let source = plans.source(graph)?;
        // Schedules for an image of another size would be a poor start, and would pack otherwise.
        if has_lengths(inputs) && !source.is_mostly_panels {
            return Ok(());
        }
        plans.add_segment(source, segment, shapes, None)?;
    }
    Ok(())
}

/// Whether an axis is open besides each input's first, which is taken for the batch.
fn has_lengths(inputs: &[Signature]) -> bool {
    let later = inputs.iter().flat_map(|input| input.dims.iter().flatten().skip(1));
    later.into_iter().any(|dim| !matches!(dim, Dim::Fixed(_)))
}

/// All lengths equal; or else one of them the sum of two, as a decoder's mask is.
fn guesses(inputs: &[Signature], length: i64) -> impl Iterator<Item = Vec<Vec<i64>>> {
    let dims = inputs.iter().flat_map(|input| input.dims.iter().flatten().skip(1));
    let names: BTreeSet<_> =
        dims.filter_map(|dim| if let Dim::Named(name) = dim { Some(name) } else { None }).collect();
    let sums = names
        .into_iter()
        .flat_map(move |name| [2 * length, length + 1].map(|size| Some((name, size))));
    [None].into_iter().chain(sums).filter_map(move |longer| {
        let size = |(axis, dim): (usize, &Dim)| match (dim, longer) {
            (Dim::Fixed(size), _) => *size,
            _ if axis == 0 => 1,
            (Dim::Named(own), Some((name, size))) if own == name => size,
            _ => length,
        };
        inputs
            .iter()
            .map(|input| Some(input.dims.as_ref()?.iter().enumerate().map(size).collect()))
            .collect()
    })
}
