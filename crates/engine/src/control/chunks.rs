//! Runs a long recurrent layer one chunk of steps at a time, carrying its state between chunks.

use tunesmith_compile::Result;
use tunesmith_ir::Data;
use tunesmith_onnx::{self as onnx, Array, BodyNode, Chunking, LiveTensor, RecurrentPorts};

use super::datum::Datum;
use super::stacking::{concat, zeros};
use super::{BodyWalker, LiveValues};

impl BodyWalker<'_> {
    /// Returns the node's outputs. A per-step output that nothing reads is left absent.
    pub(super) fn run_chunks<'a>(
        &mut self,
        chunking: &Chunking,
        symbols: &[i64],
        node: &BodyNode,
        live: &LiveValues<'a>,
    ) -> Result<Vec<Datum<'a>>> {
        let here = |error| node.locate(error);
        let ports = RecurrentPorts::of(node).expect("the node is recurrent");
        let (bodies, body, axis) = (self.bodies, Chunking::body_of(node), chunking.axis);
        let outputs = &bodies.list[body].nodes[0].outputs;
        let is_read = |output: usize| {
            node.outputs.get(output).copied().flatten().is_some_and(|symbol| bodies.is_read(symbol))
        };
        let input = |at: &usize| node.input(*at).map(|symbol| &live[&symbol]);
        let stepped = ports.stepped.iter().filter_map(input).map(Datum::tensor);
        let stepped = stepped.collect::<onnx::Result<Vec<_>>>().map_err(here)?;

        // Between chunks, the state is kept at its outputs' positions in `results`. The per-step
        // outputs are filled in at the end.
        let mut results = vec![Datum::Absent; outputs.len()];
        let shape = chunking.state_shape(symbols).map_err(here)?;
        let zero_state = zeros(chunking.element.carrier(), &shape).map_err(here)?;
        let zero_state = Datum::Tensor(LiveTensor {
            openness: chunking.state_openness.clone(),
            ..LiveTensor::owning(zero_state, chunking.element)
        });
        for (result, at) in results[1..].iter_mut().zip(ports.state) {
            *result = input(at).unwrap_or(&zero_state).unfixed();
        }
        // For each output, a tensor from each direction.
        let mut by_direction = vec![Vec::new(); outputs.len()];
        for (direction, &backwards) in (0..).zip(chunking.backwards) {
            // For each output, a tensor from each chunk.
            let mut by_chunk = vec![Vec::new(); outputs.len()];
            for range in chunking.ranges(symbols, backwards).map_err(here)? {
                let slice = |input: &&LiveTensor| LiveTensor {
                    openness: input.openness.with_axis(axis, false),
                    ..LiveTensor::owning(
                        input.array.slice(axis, range.clone(), true),
                        input.element,
                    )
                };
                let start = LiveTensor::scalar(Data::I64(vec![range.start]));
                let direction =
                    LiveTensor { is_fixed: true, ..LiveTensor::scalar(Data::I64(vec![direction])) };
                let mut inputs: Vec<_> = stepped.iter().map(slice).map(Datum::Tensor).collect();
                inputs.extend(results[1..=ports.state.len()].iter().map(Datum::unfixed));
                inputs.extend([start, direction].map(Datum::Tensor));
                let positions = (0..outputs.len()).filter(|&at| outputs[at].is_some());
                for (at, result) in positions.zip(self.run_body(body, inputs, live)?) {
                    if ports.is_state(at) {
                        results[at] = result;
                    } else if is_read(at) {
                        by_chunk[at].push(result.tensor().map_err(here)?.clone());
                    }
                }
            }
            for (directions, mut chunks) in by_direction.iter_mut().zip(by_chunk) {
                if backwards {
                    chunks.reverse();
                }
                directions.extend(concat_if_any(chunks, axis).map_err(here)?);
            }
        }
        for (result, directions) in results.iter_mut().zip(by_direction) {
            if let Some(whole) = concat_if_any(directions, axis + 1).map_err(here)? {
                let openness = whole.openness.with_axis(axis, chunking.steps.is_open());
                let whole = LiveTensor { openness, ..whole };
                *result = Datum::Tensor(whole);
            }
        }
        Ok(results)
    }
}

/// Concatenates the parts, if there are any. A single part is not copied.
fn concat_if_any(mut parts: Vec<LiveTensor>, axis: usize) -> onnx::Result<Option<LiveTensor>> {
    if parts.len() <= 1 {
        return Ok(parts.pop());
    }
    let arrays: Vec<Array> = parts.iter().map(|part| part.array.clone()).collect();
    let whole = LiveTensor::owning(concat(&arrays, axis as i64, false)?, parts[0].element);
    Ok(Some(LiveTensor { openness: parts[0].openness.clone(), ..whole }))
}
