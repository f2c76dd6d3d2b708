//! Runs an ONNX model that is more than one plan.
//!
//! A body runs as a series of segments, each of which goes to a [`SegmentRunner`]. The node that
//! ends a segment runs here, on the host:
//!
//! ```text
//! segment -> NonZero -> segment -> Loop -> segment
//!            routine               runs its body the same way, once for each trip
//! ```

mod datum;
mod lists;
mod loops;
mod routines;
mod scan;
mod stacking;

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use tunesmith_compile::Result;
use tunesmith_ir::Tensor;
use tunesmith_onnx::{
    Array, Bodies, Control, Model, NonTensor, Obstacle, Openness, Request, ResultTensor, Segment,
    Symbol, SymbolValue, Value,
};

use self::datum::{Datum, List};

/// Compiles and runs segments.
pub trait SegmentRunner {
    fn run(&mut self, request: &Request) -> Result<SegmentRun>;
}

/// A segment that is valid for a request, the values of its symbols, and the outputs of its graph.
pub struct SegmentRun {
    pub segment: Arc<Segment>,
    pub symbols: Vec<i64>,
    pub outputs: Vec<Tensor>,
}

/// The values that a later node or an output will read.
type LiveValues<'a> = BTreeMap<Symbol, Datum<'a>>;

/// Runs a model on values of the types that [`Model::inputs`] calls for.
pub fn run<'a>(
    model: &Model,
    inputs: impl IntoIterator<Item = (Value<Array<'a>>, Openness)>,
    runner: &mut dyn SegmentRunner,
) -> Result<Vec<Value<Array<'a>>>> {
    let (bodies, inputs) = (model.bodies(), inputs.into_iter().zip(model.inputs()));
    let inputs = inputs.map(|((value, open), declared)| Datum::new(value, declared.element, open));
    let inputs = inputs.collect();
    let outputs =
        BodyWalker { bodies, runner }.run_body(bodies.main(), inputs, &LiveValues::new())?;
    Ok(outputs.into_iter().map(Datum::into_value).collect())
}

/// Drives one call of a model through its bodies.
struct BodyWalker<'m> {
    bodies: &'m Bodies,
    runner: &'m mut dyn SegmentRunner,
}

impl BodyWalker<'_> {
    /// Runs a body on its inputs. `outer` holds the values that it captures from enclosing bodies.
    fn run_body<'a>(
        &mut self,
        body_index: usize,
        inputs: Vec<Datum<'a>>,
        outer: &LiveValues<'a>,
    ) -> Result<Vec<Datum<'a>>> {
        let (bodies, body) = (self.bodies, &self.bodies.list[body_index]);
        let mut live: LiveValues = body.inputs.iter().copied().zip(inputs).collect();
        live.extend(body.captured.iter().map(|symbol| (*symbol, outer[symbol].clone())));
        let mut position = 0;
        loop {
            let segment;
            (segment, live) = self.run_segment(body_index, position, live)?;
            position = segment.end;
            let Some(obstacle) = &segment.obstacle else {
                return Ok(body.outputs.iter().map(|(symbol, _)| live[symbol].clone()).collect());
            };
            let node = &body.nodes[position];
            let here = |error| node.locate(error);
            let results = match obstacle {
                Obstacle::Undecided => continue,
                Obstacle::HostRoutine(call) => {
                    routines::run(call, node, &live, bodies).map_err(here)?
                }
                Obstacle::List(operation) => {
                    vec![lists::run(*operation, node, &live).map_err(here)?]
                }
                Obstacle::Control(Control::If { condition, branches }) => {
                    let holds = live[condition].condition().map_err(here)?;
                    self.run_body(branches[usize::from(holds)], Vec::new(), &live)?
                }
                Obstacle::Control(Control::Loop(control)) => self.run_loop(control, node, &live)?,
                Obstacle::Control(Control::Scan(scan)) => self.run_scan(scan, node, &live)?,
                Obstacle::Control(Control::SequenceMap { body, inputs }) => {
                    self.run_sequence_map(*body, inputs, node, &live)?
                }
            };
            let outputs = node.outputs.iter().zip(results);
            live.extend(outputs.filter_map(|(symbol, datum)| Some(((*symbol)?, datum))));
            position += 1;
            // Each segment imports the constants that it needs.
            live.retain(|&symbol, _| body.needs(symbol, position) && !bodies.is_constant(symbol));
        }
    }

    /// Runs the segment that starts at a position in a body. Returns it, and what is live after it.
    fn run_segment<'a>(
        &mut self,
        body: usize,
        position: usize,
        mut live: LiveValues<'a>,
    ) -> Result<(Arc<Segment>, LiveValues<'a>)> {
        // The tensors move into the request. The lists stay in `live`, for the segment to pass on.
        let (mut symbols, mut tensors, mut non_tensors) = (Vec::new(), Vec::new(), Vec::new());
        for (&symbol, datum) in &mut live {
            if let Datum::List(_) = datum {
                non_tensors.push((symbol, NonTensor::List));
            } else if let Datum::Tensor(tensor) = mem::replace(datum, Datum::Absent) {
                symbols.push(symbol);
                tensors.push(tensor);
            } else {
                non_tensors.push((symbol, NonTensor::Absent));
            }
        }
        let (symbols, tensors, non_tensors) = (&symbols[..], &tensors[..], &non_tensors[..]);
        let request =
            Request { bodies: self.bodies, body, position, symbols, tensors, non_tensors };
        let SegmentRun { segment, symbols: sizes, outputs } = self.runner.run(&request)?;

        let outputs: Vec<_> = outputs.into_iter().map(Arc::new).collect();
        let tensor = |result: &ResultTensor| result.live(tensors, &sizes, &outputs);
        let mut live_out = LiveValues::new();
        for (symbol, value) in &segment.results {
            let datum = match value {
                SymbolValue::Tensor(result) => Datum::Tensor(tensor(result)?),
                SymbolValue::List(element, members) => {
                    let members = members.iter().map(|member| Ok(List::keep(&tensor(member)?)));
                    Datum::List(List::new(*element, members.collect::<Result<_>>()?))
                }
                SymbolValue::OpaqueList(symbol) => live[symbol].clone(),
                SymbolValue::Absent => Datum::Absent,
            };
            live_out.insert(*symbol, datum);
        }
        Ok((segment, live_out))
    }
}
