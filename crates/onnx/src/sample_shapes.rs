//! Guesses at shapes that a model with open inputs accepts.

use crate::error::{Result, refuse};
use crate::inputs::{Dim, Signature};
use crate::openness::{Label, Openness};

/// What the sizes other than batches are taken to be if the model refuses their typical values.
const OTHER_LENGTHS: [i64; 6] = [256, 64, 32, 8, 1024, 1];
/// The most dimensions that are tried as the sum of two others.
const MAX_SUMS: usize = 16;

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
    let lengths = Vec::from_iter((0..variables.len()).filter(|&at| variables[at].typical > 1));
    let mut guesses = Vec::new();
    for length in [None].into_iter().chain(OTHER_LENGTHS.map(Some)) {
        let mut values = Vec::from_iter(variables.iter().map(|label| label.typical));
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
    Ok(guesses)
}
