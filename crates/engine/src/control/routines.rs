//! Calls an operator that runs as host code.

use std::sync::Arc;

use tunesmith_onnx::{Bodies, BodyNode, LiveTensor, Result, RoutineCall};

use super::LiveValues;
use super::datum::{Datum, List};

/// Calls a node's routine on its inputs, and returns the node's outputs.
pub fn run<'a>(
    call: &RoutineCall,
    node: &BodyNode,
    live: &LiveValues,
    bodies: &Bodies,
) -> Result<Vec<Datum<'a>>> {
    let inputs = node.inputs.iter().map(|input| input.map(|symbol| live[&symbol].tensor()));
    let inputs = inputs.map(Option::transpose).collect::<Result<Vec<_>>>()?;
    let arguments: Vec<_> =
        inputs.iter().map(|input| input.map(|tensor| tensor.array.to_shared())).collect();
    let results = (call.routine)(&arguments.iter().map(Option::as_deref).collect::<Vec<_>>())?;

    let input_elements = || inputs.iter().flatten().map(|input| input.element);
    if let Some(element) = input_elements().next().filter(|_| call.gives_list) {
        bodies.check_outputs(node, 1)?;
        let members = results.into_iter().map(|member| (Arc::new(member), call.output_openness(0)));
        let members = members.collect();
        return Ok(vec![Datum::List(List::new(element, members))]);
    }
    bodies.check_outputs(node, results.len())?;
    let outputs = results.into_iter().enumerate().map(|(output, tensor)| {
        let element = call.output_element(output, tensor.dtype(), input_elements());
        let openness = call.output_openness(output);
        Datum::Tensor(LiveTensor { openness, ..LiveTensor::owning(tensor, element) })
    });
    Ok(outputs.collect())
}
