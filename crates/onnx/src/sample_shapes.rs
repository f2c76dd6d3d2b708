//! Guesses at shapes that a model with open inputs accepts.

use crate::error::{Result, refuse};
use crate::inputs::{Dim, Signature};
use crate::openness::{Label, Openness, TYPICAL_LENGTH};
use crate::segment::Imported;

/// What the sizes other than batches are taken to be if the model refuses their typical values.
const OTHER_LENGTHS: [i64; 6] = [256, 64, 32, 8, 1024, 1];
/// The most dimensions that are tried as the sum of two others.
const MAX_SUMS: usize = 16;
/// The highest rank of an input whose first axis is tried as a length, as a mask's may be.
const MAX_MASK_RANK: usize = 2;

/// A shape for each input, in the order in which the guesses should be tried.
pub fn sample_shapes(inputs: &[Signature], openness: &[Openness]) -> Result<Vec<Vec<Vec<i64>>>> {
    // Each open dimension gets the number of a variable, which those of one name share.
    let (mut variables, mut shapes) = (Vec::<Label>::new(), Vec::new());
    for (input, openness) in inputs.iter().zip(openness) {
        let name = &input.name;
        let Some(dims) = &input.dims else {
            refuse!("input `{name}` has no shape; pass `--shape {name}=SIZExSIZEx...`")
        };
        let variable = |(axis, dim)| {
            let label = openness.axis(axis);
            let known =
                variables.iter().position(|&other| Some(other) == label && other.class.is_some());
            variables.extend(label.filter(|_| known.is_none()));
            (dim, known.unwrap_or(variables.len().saturating_sub(1)))
        };
        shapes.push(Vec::from_iter(dims.iter().enumerate().map(variable)));
    }
    // For each variable, the highest rank of an input that has it.
    let mut ranks = vec![0; variables.len()];
    for shape in &shapes {
        for &(_, at) in shape.iter().filter(|(dim, _)| !matches!(dim, Dim::Fixed(_))) {
            ranks[at] = ranks[at].max(shape.len());
        }
    }
    let highest = shapes.iter().map(Vec::len).max().unwrap_or(0);
    let mut guesses = Vec::new();
    // A first axis is taken for a batch at first, and then for a length in the inputs of low rank.
    for mask_rank in 0..=MAX_MASK_RANK.min(highest.saturating_sub(1)) {
        let typical = |(label, &rank): (&Label, &usize)| match label.typical {
            1 if rank <= mask_rank => TYPICAL_LENGTH,
            typical => typical,
        };
        add_guesses(
            &mut guesses,
            &shapes,
            &Vec::from_iter(variables.iter().zip(&ranks).map(typical)),
        );
    }
    Ok(guesses)
}

/// Adds the guesses in which the variables whose typical value is 1 keep it. `shapes` has the
/// number of a variable for each open dimension.
fn add_guesses(guesses: &mut Vec<Vec<Vec<i64>>>, shapes: &[Vec<(&Dim, usize)>], typical: &[i64]) {
    let lengths = Vec::from_iter((0..typical.len()).filter(|&at| typical[at] > 1));
    for length in [None].into_iter().chain(OTHER_LENGTHS.map(Some)) {
        let mut values = typical.to_vec();
        lengths.iter().for_each(|&at| values[at] = length.unwrap_or(values[at]));
        // A decoder's mask is as long as its past and its new tokens together.
        let sums = lengths.iter().take(if lengths.len() > 2 { MAX_SUMS } else { 0 }).map(Some);
        for sum in [None].into_iter().chain(sums) {
            let size = |&(dim, at): &(&Dim, usize)| match dim {
                Dim::Fixed(size) => *size,
                _ => values[at] * (1 + i64::from(sum == Some(&at))),
            };
            let guess = shapes.iter().map(|shape| shape.iter().map(size).collect()).collect();
            guesses.extend((!guesses.contains(&guess)).then_some(guess));
        }
    }
}

/// The import of the first guess that pins the fewest dimensions.
pub fn most_open(
    guesses: &[Vec<Vec<i64>>],
    openness: &[Openness],
    import: impl Fn(&[Vec<i64>]) -> Option<Imported>,
) -> Option<Imported> {
    let mut best: Option<(usize, Imported)> = None;
    // For each import so far, the input, the axis and the size of each dimension that it pinned.
    let mut earlier: Vec<Vec<(usize, usize, i64)>> = Vec::new();
    for guess in guesses {
        // The same sizes would be pinned again, and a large model is slow to import.
        let is_kept = |&(input, axis, size): &(usize, usize, i64)| guess[input][axis] == size;
        if earlier.iter().any(|pinned| pinned.iter().all(is_kept)) {
            continue;
        }
        let Some(imported) = import(guess) else { continue };
        let mut pinned = Vec::new();
        for (input, shape) in imported.segment.domain.shapes.iter().enumerate() {
            let axes = shape.iter().enumerate().filter(|&(axis, _)| openness[input].is_open(axis));
            pinned.extend(axes.filter_map(|(axis, size)| Some((input, axis, size.fixed()?))));
        }
        if pinned.is_empty() {
            return Some(imported);
        }
        if best.as_ref().is_none_or(|(fewest, _)| pinned.len() < *fewest) {
            best = Some((pinned.len(), imported));
        }
        earlier.push(pinned);
    }
    best.map(|(_, imported)| imported)
}
