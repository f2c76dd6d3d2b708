//! The reference interpreter, which defines what an expression means.
//!
//! It walks the tree and shares no code with lowering. Floats are carried in `f64` from stage to
//! stage, so that its own rounding errors are negligible beside those of an `f32` kernel.

mod element;

use std::collections::HashMap;

pub use crate::Number;
use element::{Evaluation, Evaluator, KnownElements};

use crate::{Data, Func, Shape, Tensor, TensorDecl, TensorId, VerifyError};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Invalid(#[from] VerifyError),
    #[error("the function takes {wanted} arguments, but {given} were given")]
    ArgumentCount { wanted: usize, given: usize },
    #[error("`{name}` must be {wanted}, but is {given}")]
    ArgumentType { name: String, wanted: String, given: String },
    #[error("output {output} has no element {position}")]
    NoSuchElement { output: usize, position: usize },
    #[error("computing `{tensor}` looked up position {value} on an axis of extent {extent}")]
    Lookup { tensor: String, value: i64, extent: i64 },
    #[error("there is not enough memory to hold `{0}`")]
    OutOfMemory(String),
    #[error("the function has open sizes, which must be given values first")]
    Open,
}

/// Computes every element of every output, in row-major order.
pub fn evaluate_all(func: &Func, arguments: &[&Tensor]) -> Result<Vec<Vec<Number>>, Error> {
    let mut known = bind_arguments(func, arguments)?;
    for stage in &func.stages {
        let output = func.tensor(stage.output);
        let (mut elements, count) = (Vec::new(), output.elements().typical() as usize);
        elements.try_reserve_exact(count).map_err(|_| Error::OutOfMemory(output.name.clone()))?;
        if stage.is_recurrent() {
            for position in 0..count {
                let value =
                    evaluate_on_demand(func, &mut known, (stage.output, position), usize::MAX)?;
                elements.extend(value);
            }
        } else {
            let mut evaluator = Evaluator::new(func, stage, &known);
            for position in 0..count {
                match evaluator.element(position)? {
                    Evaluation::Value(value) => elements.push(value),
                    Evaluation::Missing(_) => unreachable!("earlier stages are complete"),
                }
            }
        }
        known[stage.output.0] = KnownElements::All(elements);
    }
    let take = |id: &TensorId| match &mut known[id.0] {
        KnownElements::All(elements) => std::mem::take(elements),
        _ => unreachable!("a stage defines each output"),
    };
    Ok(func.outputs.iter().map(take).collect())
}

/// Computes the elements of one output at these row-major positions, and only what they depend on.
pub fn evaluate_at(
    func: &Func,
    arguments: &[&Tensor],
    output: usize,
    positions: &[usize],
) -> Result<Vec<Number>, Error> {
    let values = evaluate_within(func, arguments, (output, positions), usize::MAX)?;
    Ok(values.into_iter().flatten().collect())
}

/// Like [`evaluate_at`], but gives up on an element that takes more than `most_steps` steps of
/// recurrences. One element of a recurrence may depend on all the others.
pub fn evaluate_within(
    func: &Func,
    arguments: &[&Tensor],
    (output, positions): (usize, &[usize]),
    most_steps: usize,
) -> Result<Vec<Option<Number>>, Error> {
    let mut known = bind_arguments(func, arguments)?;
    let mut evaluate = |position: usize| {
        let has_position =
            |id: &&TensorId| position < func.tensor(**id).elements().typical() as usize;
        let tensor = func.outputs.get(output).filter(has_position);
        let tensor = *tensor.ok_or(Error::NoSuchElement { output, position })?;
        evaluate_on_demand(func, &mut known, (tensor, position), most_steps)
    };
    positions.iter().map(|&position| evaluate(position)).collect()
}

/// Computes the outputs as tensors, rounded to their declared types.
pub fn run(func: &Func, arguments: &[&Tensor]) -> Result<Vec<Tensor>, Error> {
    let outputs = func.outputs.iter().zip(evaluate_all(func, arguments)?);
    Ok(outputs.map(|(&id, elements)| to_tensor(func.tensor(id), &elements)).collect())
}

fn bind_arguments<'a>(
    func: &Func,
    arguments: &[&'a Tensor],
) -> Result<Vec<KnownElements<'a>>, Error> {
    func.verify()?;
    if func.is_open() {
        return Err(Error::Open);
    }
    let (wanted, given) = (func.arguments().count(), arguments.len());
    if wanted != given {
        return Err(Error::ArgumentCount { wanted, given });
    }
    let mut known: Vec<KnownElements> =
        func.tensors.iter().map(|_| KnownElements::Sampled(HashMap::new())).collect();
    for (id, &argument) in func.arguments().zip(arguments) {
        let TensorDecl { name, dtype, shape, .. } = func.tensor(id);
        if argument.dtype() != *dtype || shape != argument.shape() {
            return Err(Error::ArgumentType {
                name: name.clone(),
                wanted: format!("{dtype}{shape:?}"),
                given: format!("{}{:?}", argument.dtype(), argument.shape()),
            });
        }
        known[id.0] = KnownElements::Argument(argument);
    }
    Ok(known)
}

/// Computes an element, after the elements that it depends on. It uses an explicit stack instead of
/// recursion, because a chain of stages may be of any length.
fn evaluate_on_demand(
    func: &Func,
    known: &mut [KnownElements],
    (tensor, position): (TensorId, usize),
    mut steps_left: usize,
) -> Result<Option<Number>, Error> {
    let mut pending = vec![(tensor, position)];
    while let Some((tensor, position)) = pending.pop() {
        if known[tensor.0].get(position).is_some() {
            continue;
        }
        let stage = &func.stages[func.stage_of(tensor).expect("arguments are known")];
        match Evaluator::new(func, stage, known).element(position)? {
            Evaluation::Value(value) => {
                if let KnownElements::Sampled(elements) = &mut known[tensor.0] {
                    elements.insert(position, value);
                }
            }
            Evaluation::Missing(missing) => {
                let is_step = missing.iter().any(|&(other, _)| other == tensor);
                let Some(left) = steps_left.checked_sub(is_step.into()) else { return Ok(None) };
                steps_left = left;
                pending.push((tensor, position));
                pending.extend(missing);
            }
        }
    }
    Ok(known[tensor.0].get(position))
}

fn to_tensor(tensor: &TensorDecl, elements: &[Number]) -> Tensor {
    let data = Data::collect(tensor.dtype, elements.iter().copied());
    Tensor::new(tensor.shape.typical(), data).expect("every element was computed")
}
