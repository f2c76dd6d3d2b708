//! Runs a long recurrent layer a piece at a time.
//!
//! A plan has a few nodes for each step. So that no plan grows with the length, each such layer gets
//! a body that holds the same node, for a piece of the steps and the state before them. Chunking are a
//! power of two long, so a few plans serve every length:
//!
//! ```text
//! 300 steps = 128 + 128 + 32 + 8 + 4
//! ```

use std::ops::Range;

use tunesmith_ir::Data;

use crate::bodies::{Bodies, Body, Node, Symbol};
use crate::element::Element;
use crate::error::{Error, Result, require};
use crate::flow::{Alive, Engine, run_body};
use crate::proto::NodeProto;
use crate::stacking;
use crate::values::{Array, Datum, Item};

/// The most steps that are written out in a plan.
pub const MAX_UNROLLED_STEPS: i64 = 256;
/// The same, where that makes a whole model one plan, which can be exported.
pub const MAX_UNROLLED_STEPS_IF_WHOLE: i64 = 4096;
const LONGEST_PIECE: i64 = 128;

/// A piece's node has two inputs after the operator's own: the number of its first step, and that of
/// the one direction which it runs.
pub const START_INPUT: usize = 8;
pub const DIRECTION_INPUT: usize = 9;

/// Which of an operator's inputs have a part for each step, and which are its state.
///
/// The state comes back from the second output on. The other outputs have a part for each step.
#[derive(Clone, Copy)]
pub struct Ports {
    stepped: &'static [usize],
    state: &'static [usize],
}

impl Ports {
    pub fn of(node: &NodeProto) -> Option<Self> {
        match &*node.op_type {
            "RNN" | "GRU" => Some(Self { stepped: &[0], state: &[5] }),
            "LSTM" => Some(Self { stepped: &[0], state: &[5, 6] }),
            "LinearAttention" => Some(Self { stepped: &[0, 1, 2, 4, 5], state: &[3] }),
            _ => None,
        }
    }

    fn is_state(self, output: usize) -> bool {
        (1..=self.state.len()).contains(&output)
    }

    /// Adds the body for a node's pieces, and gives its position.
    pub fn add_body(self, node: &Node, bodies: &mut Bodies) -> Result<usize> {
        require!(node.inputs.len() <= START_INPUT, "it has too many inputs");
        let (mut piece, mut inputs) = (node.clone(), Vec::new());
        let mut fresh = |old: Option<Symbol>, name: String| {
            let name = old
                .map_or(format!("{}.{name}", node.proto.label()), |own| bodies[own].name.clone());
            let symbol = bodies.add_symbol(name);
            bodies[symbol].is_read = true;
            symbol
        };
        piece.inputs.resize(DIRECTION_INPUT + 1, None);
        let stepped = self.stepped.iter().filter(|&&at| given(&node.inputs, at).is_some());
        for &at in stepped.chain(self.state).chain(&[START_INPUT, DIRECTION_INPUT]) {
            inputs.push(fresh(piece.inputs[at], format!("input{at}")));
            piece.inputs[at] = inputs.last().copied();
        }
        piece.outputs.resize(node.outputs.len().max(1 + self.state.len()), None);
        for (at, output) in piece.outputs.iter_mut().enumerate() {
            if output.is_some() || self.is_state(at) {
                *output = Some(fresh(*output, format!("output{at}")));
            }
        }
        let outputs = piece.outputs.iter().flatten().map(|&own| (own, None)).collect();
        bodies.list.push(Body::new(inputs, vec![piece], outputs, bodies));
        Ok(bodies.list.len() - 1)
    }
}

fn given(symbols: &[Option<Symbol>], at: usize) -> Option<Symbol> {
    symbols.get(at).copied().flatten()
}

/// What an operator's definition says of a node that has too many steps for one plan.
pub struct Chunking {
    pub steps: i64,
    /// That of the steps, in inputs and outputs alike. Directions are joined along the next.
    pub axis: usize,
    /// For each direction, whether it starts from the last step.
    pub backwards: &'static [bool],
    /// The type and the shape of each part of the state.
    pub element: Element,
    pub state: Vec<i64>,
}

impl Chunking {
    fn ranges(&self, backwards: bool) -> impl Iterator<Item = Range<i64>> {
        let mut done = 0;
        std::iter::from_fn(move || {
            let length = 1 << (self.steps - done).min(LONGEST_PIECE).checked_ilog2()?;
            done += length;
            let start = if backwards { self.steps - done } else { done - length };
            Some(start..start + length)
        })
    }

    pub fn run<'a, E: Engine>(
        &self,
        node: &Node,
        bodies: &Bodies,
        alive: &Alive<'a>,
        engine: &mut E,
    ) -> std::result::Result<Vec<Datum<'a>>, E::Error> {
        let here = |error: Error| error.within(node.proto.place());
        let (ports, body) =
            (Ports::of(&node.proto).expect("the node is recurrent"), node.regions[0].1);
        let outputs = &bodies.list[body].nodes[0].outputs;
        let input = |at: &usize| given(&node.inputs, *at).map(|own| &alive[&own]);
        let stepped = ports.stepped.iter().filter_map(input).map(Datum::tensor);
        let stepped = stepped.collect::<Result<Vec<_>>>().map_err(here)?;

        // The state goes from piece to piece in its outputs' places. The others are filled last.
        let mut results = vec![Datum::Absent; outputs.len()];
        let zeros = stacking::zeros(self.element.carrier(), &self.state).map_err(here)?;
        let zeros = Datum::Tensor(Item::owning(zeros, self.element));
        for (result, at) in results[1..].iter_mut().zip(ports.state) {
            *result = input(at).unwrap_or(&zeros).unfixed();
        }
        let mut directions = vec![Vec::new(); outputs.len()];
        for (direction, &backwards) in (0..).zip(self.backwards) {
            let mut parts = vec![Vec::new(); outputs.len()];
            for range in self.ranges(backwards) {
                let part = |own: &&Item| {
                    Item::owning(own.array.slice(self.axis, range.clone(), true), own.element)
                };
                let start = Item::scalar(Data::I64(vec![range.start]));
                let direction = Item { is_fixed: true, ..Item::scalar(Data::I64(vec![direction])) };
                let mut inputs: Vec<_> = stepped.iter().map(part).map(Datum::Tensor).collect();
                inputs.extend(results[1..=ports.state.len()].iter().map(Datum::unfixed));
                inputs.extend([start, direction].map(Datum::Tensor));
                let positions = (0..outputs.len()).filter(|&at| outputs[at].is_some());
                for (at, result) in positions.zip(run_body(bodies, body, inputs, alive, engine)?) {
                    if ports.is_state(at) {
                        results[at] = result;
                    } else if given(&node.outputs, at).is_some_and(|own| bodies[own].is_read) {
                        parts[at].push(result.tensor().map_err(here)?.clone());
                    }
                }
            }
            for (all, mut parts) in directions.iter_mut().zip(parts) {
                if backwards {
                    parts.reverse();
                }
                all.extend(joined(parts, self.axis).map_err(here)?);
            }
        }
        for (result, all) in results.iter_mut().zip(directions) {
            if let Some(whole) = joined(all, self.axis + 1).map_err(here)? {
                *result = Datum::Tensor(whole);
            }
        }
        Ok(results)
    }
}

fn joined(mut parts: Vec<Item>, axis: usize) -> Result<Option<Item>> {
    if parts.len() <= 1 {
        return Ok(parts.pop());
    }
    let arrays: Vec<Array> = parts.iter().map(|own| own.array.clone()).collect();
    Ok(Some(Item::owning(stacking::joined(&arrays, axis as i64, false)?, parts[0].element)))
}
