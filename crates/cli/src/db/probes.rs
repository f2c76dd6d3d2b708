//! Imports a model at guessed sizes, to learn what its layers look like when no sizes are given.

use std::collections::BTreeMap;

use tunesmith_compile::{
    CompileContext, Dim, FusedModel, Model, Options, Purpose, Result, TensorInfo, targets,
};
use tunesmith_graph::Optimized;

/// The sizes of one guess.
#[derive(Clone, Copy)]
struct Guess {
    /// For the first of an input's several axes, which is taken for the batch. Also for all of a
    /// formula's dimensions, since its weights are made up for each guess and must stay small.
    batch: i64,
    /// For the other axes.
    length: i64,
}

/// Sizes of 1 are here because they simplify layers. The other lengths suit networks that halve an
/// image several times, and the last is long enough to change the number of frames of a sound.
const GUESSES: [Guess; 6] = [
    Guess { batch: 1, length: 1 },
    Guess { batch: 1, length: 64 },
    Guess { batch: 2, length: 32 },
    Guess { batch: 3, length: 128 },
    Guess { batch: 8, length: 256 },
    Guess { batch: 16, length: 2048 },
];

/// Trying a name as the sum of two lengths takes an import, so only so many are tried.
const MAX_SUMS: usize = 4;

/// The model's fused graph at each guess that it accepts. Returns `None` if those cannot stand for
/// all sizes: if it has several plans, of which a guess need not reach all, or if some open
/// dimension has the same size in all of them.
pub fn fuse_at_several_sizes(model: &Model, options: &Options) -> Result<Option<Vec<Optimized>>> {
    let options = &options.without_records();
    let host = targets::host(options, Purpose::Read)?;
    let context = CompileContext::new(model, options, &host, Purpose::Read)?;
    let (mut graphs, mut accepted) = (Vec::new(), Vec::new());
    for guess in GUESSES {
        let variants = variants(model, options, guess)?;
        match variants.iter().find_map(|options| model.import_if_one_plan(options).ok()) {
            Some(Some(graph)) => {
                graphs.push(FusedModel::new(graph, &context, options)?.optimized);
                accepted.push(guess);
            }
            Some(None) => return Ok(None),
            None => {}
        }
    }
    // No two guesses have the same length, so with two batch sizes every dimension has changed.
    let has_varied = accepted.iter().any(|guess| guess.batch != accepted[0].batch);
    Ok(has_varied.then_some(graphs))
}

fn inputs(model: &Model, options: &Options) -> Result<Vec<TensorInfo>> {
    let inputs = model.inputs(options)?;
    Ok(inputs.iter().filter(|input| input.is_tensor()).map(TensorInfo::declared).collect())
}

/// The options for one guess: first with all lengths equal, and then with one of them the sum of
/// two, as the length of a decoder's mask is.
fn variants(model: &Model, options: &Options, guess: Guess) -> Result<Vec<Options>> {
    if model.as_onnx().is_none() {
        let (mut sized, open) = (options.clone(), model.open_formula_dims(options)?);
        sized.dims.extend(open.into_iter().map(|name| (name, guess.batch)));
        return Ok(vec![sized]);
    }
    let inputs = inputs(model, options)?;
    let shapes = || inputs.iter().filter_map(|input| Some((&input.name, input.shape.as_ref()?)));
    let mut uses_as_length = BTreeMap::<&str, usize>::new();
    for dim in shapes().flat_map(|(_, dims)| dims.iter().skip(usize::from(dims.len() > 1))) {
        if let Dim::Named(name) = dim {
            *uses_as_length.entry(name).or_default() += 1;
        }
    }
    // The rarest come first: a sum is on one mask, and its terms are on every layer's cache.
    let mut sums = Vec::from_iter(uses_as_length.keys().copied());
    sums.sort_by_key(|name| uses_as_length[name]);
    let with_sum = |sum: Option<&str>| {
        let size = |(axis, dim): (usize, &Dim)| match dim {
            Dim::Fixed(size) => *size,
            Dim::Named(name) if Some(&**name) == sum => 2 * guess.length,
            Dim::Named(name) if uses_as_length.contains_key(&**name) => guess.length,
            _ if axis == 0 => guess.batch,
            _ => guess.length,
        };
        let mut sized = options.clone();
        for (name, dims) in shapes() {
            sized.shapes.insert(name.clone(), dims.iter().enumerate().map(size).collect());
        }
        sized
    };
    Ok([None].into_iter().chain(sums.into_iter().take(MAX_SUMS).map(Some)).map(with_sum).collect())
}
