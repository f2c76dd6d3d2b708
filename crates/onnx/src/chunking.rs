//! Splits a long recurrent layer into chunks of steps, where it cannot be a loop within a plan.
//!
//! An unrolled layer has a few graph nodes for each step. So that no plan grows with the sequence
//! length, each recurrent node gets a body that holds a copy of it, whose inputs are a chunk of the
//! steps and the state before them. Chunks are a power of two long, so a few plans serve every
//! length:
//!
//! ```text
//! 300 steps = 128 + 128 + 32 + 8 + 4
//! ```

use std::ops::Range;

use tunesmith_ir::Size;

use crate::bodies::{Bodies, Body, BodyNode, Symbol};
use crate::element::Element;
use crate::error::{Result, require};
use crate::openness::Openness;
use crate::tensors::evaluate;

/// The most steps that are unrolled in one plan.
pub const MAX_UNROLLED_STEPS: i64 = 256;
/// The higher limit that applies if it makes the whole model one plan, which can be exported.
pub const MAX_UNROLLED_STEPS_IF_WHOLE: i64 = 4096;
const MAX_CHUNK_STEPS: i64 = 128;

/// The position of an extra input of a chunk's node: the number of the chunk's first step.
pub const START_INPUT: usize = 8;
/// The position of another extra input: the number of the one direction that the chunk runs.
pub const DIRECTION_INPUT: usize = 9;

/// Which inputs of a recurrent operator have a slice for each step, and which are its state.
///
/// The new state is in the outputs from the second on, in the same order. The other outputs have a
/// slice for each step.
#[derive(Clone, Copy)]
pub struct RecurrentPorts {
    pub stepped: &'static [usize],
    pub state: &'static [usize],
}

impl RecurrentPorts {
    /// The ports of a node, if it is a recurrent layer.
    pub fn of(node: &BodyNode) -> Option<Self> {
        match &*node.proto.op_type {
            "RNN" | "GRU" => Some(Self { stepped: &[0], state: &[5] }),
            "LSTM" => Some(Self { stepped: &[0], state: &[5, 6] }),
            "LinearAttention" => Some(Self { stepped: &[0, 1, 2, 4, 5], state: &[3] }),
            _ => None,
        }
    }

    /// Whether an output is part of the state.
    pub fn is_state(self, output: usize) -> bool {
        (1..=self.state.len()).contains(&output)
    }

    /// Adds the body that runs one chunk of the node, and returns its position.
    pub(crate) fn add_body(self, node: &BodyNode, bodies: &mut Bodies) -> Result<usize> {
        require!(node.inputs.len() <= START_INPUT, "it has too many inputs");
        let (mut chunk, mut inputs) = (node.clone(), Vec::new());
        let mut new_symbol = |old: Option<Symbol>, name: String| {
            let name = old
                .map_or(format!("{}.{name}", node.proto.label()), |old| bodies[old].name.clone());
            let symbol = bodies.add_symbol(name);
            bodies[symbol].is_read = true;
            symbol
        };
        chunk.inputs.resize(DIRECTION_INPUT + 1, None);
        let stepped = self.stepped.iter().filter(|&&at| node.input(at).is_some());
        for &at in stepped.chain(self.state).chain(&[START_INPUT, DIRECTION_INPUT]) {
            inputs.push(new_symbol(chunk.inputs[at], format!("input{at}")));
            chunk.inputs[at] = inputs.last().copied();
        }
        chunk.outputs.resize(node.outputs.len().max(1 + self.state.len()), None);
        for (at, output) in chunk.outputs.iter_mut().enumerate() {
            if output.is_some() || self.is_state(at) {
                *output = Some(new_symbol(*output, format!("output{at}")));
            }
        }
        let outputs = chunk.outputs.iter().flatten().map(|&symbol| (symbol, None)).collect();
        bodies.list.push(Body::new(inputs, vec![chunk], outputs, bodies));
        Ok(bodies.list.len() - 1)
    }
}

/// A recurrent node that has too many steps for one plan, or an open number of them. Its sizes are
/// over the symbols of the segment that it ends.
pub struct Chunking {
    pub steps: Size,
    /// The axis of the steps, in inputs and outputs alike. Directions are joined along the next.
    pub axis: usize,
    /// For each direction, whether it starts from the last step.
    pub backwards: &'static [bool],
    /// The element type of each state tensor.
    pub element: Element,
    /// The shape of each state tensor.
    pub state: Vec<Size>,
    /// Which dimensions of each state tensor are open.
    pub state_openness: Openness,
}

impl Chunking {
    pub(crate) fn new(
        steps: Size,
        axis: usize,
        backwards: &'static [bool],
        element: Element,
        state: Vec<Size>,
    ) -> Self {
        Self { steps, axis, backwards, element, state, state_openness: Openness::default() }
    }

    /// The shape of each state tensor, for these values of the symbols.
    pub fn state_shape(&self, values: &[i64]) -> Result<Vec<i64>> {
        evaluate(&self.state, values)
    }

    /// The position of the body that runs one chunk of a recurrent node.
    ///
    /// It takes the chunk's slice of each stepped input that the node has, the whole state, the
    /// number of the first step, and the number of the direction.
    /// It has one node, whose outputs it gives.
    pub fn body_of(node: &BodyNode) -> usize {
        let (_, body) = node.subgraphs[0];
        body
    }

    /// The steps of each chunk for these values of the symbols, in the order in which a direction
    /// runs them.
    pub fn ranges(
        &self,
        values: &[i64],
        backwards: bool,
    ) -> Result<impl Iterator<Item = Range<i64>> + use<>> {
        let (steps, mut done) = (evaluate(&[self.steps], values)?[0], 0);
        Ok(std::iter::from_fn(move || {
            let length = 1 << (steps - done).min(MAX_CHUNK_STEPS).checked_ilog2()?;
            done += length;
            let start = if backwards { steps - done } else { done - length };
            Some(start..start + length)
        }))
    }
}
