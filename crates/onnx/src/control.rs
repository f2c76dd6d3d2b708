//! If, Loop and Scan: what their nodes say, and running them.

use tunesmith_ir::{DType, Data, Tensor};

use crate::axes::axis_position;
use crate::bodies::{Bodies, Node, Symbol};
use crate::element::Element;
use crate::error::{Error, Result, refuse, require};
use crate::flow::{Array, Engine, Item, Items, run_body};
use crate::proto::{NodeProto, is_standard};
use crate::{Dim, Signature, tensors};

#[derive(Clone, Copy)]
pub enum Kind {
    If,
    Loop,
    Scan,
}

pub fn kind(node: &NodeProto) -> Option<Kind> {
    let kinds = [("If", Kind::If), ("Loop", Kind::Loop), ("Scan", Kind::Scan)];
    let row = kinds.into_iter().find(|row| row.0 == node.op_type && is_standard(&node.domain));
    row.map(|row| row.1)
}

/// The axis of a sequence's steps, and whether they run backwards.
type Steps = (i64, bool);

pub enum Control {
    /// The branches are for false and for true.
    If {
        condition: Symbol,
        branches: [usize; 2],
    },
    Loop {
        body: usize,
        trips: Option<Symbol>,
        condition: Option<Symbol>,
        carried: Vec<Symbol>,
    },
    Scan {
        body: usize,
        carried: Vec<Symbol>,
        sequences: Vec<(Symbol, Steps)>,
        results: Vec<Steps>,
    },
}

pub fn truth(tensor: &Tensor) -> Result<bool> {
    match tensor.data() {
        Data::Bool(values) if values.len() == 1 => Ok(values[0]),
        _ => refuse!("its condition is {}{:?}, not one bool", tensor.dtype(), tensor.shape()),
    }
}

impl Control {
    /// Checks that the node's inputs, outputs, attributes and subgraphs agree.
    pub fn of(node: &Node, bodies: &Bodies) -> Result<Self> {
        let region = |name: &str, inputs: usize, least_outputs: usize| {
            let Some(&(_, at)) = node.regions.iter().find(|region| region.0 == name) else {
                refuse!("attribute `{name}` is missing")
            };
            let (takes, gives) = (bodies.list[at].inputs.len(), bodies.list[at].outputs.len());
            require!(takes == inputs, "its `{name}` takes {takes} inputs, not {inputs}");
            require!(
                gives >= least_outputs,
                "its `{name}` gives {gives} outputs, not {least_outputs}"
            );
            Ok(at)
        };
        let required = |inputs: &[Option<Symbol>]| match inputs.iter().copied().collect() {
            Some::<Vec<Symbol>>(symbols) => Ok(symbols),
            None => refuse!("one of its inputs is missing"),
        };
        let (inputs, outputs) = (&node.inputs[..], node.outputs.len());
        match (kind(&node.proto), inputs) {
            (Some(Kind::If), &[Some(condition)]) => {
                let branches =
                    [region("else_branch", 0, outputs)?, region("then_branch", 0, outputs)?];
                Ok(Self::If { condition, branches })
            }
            (Some(Kind::Loop), _) => {
                let [trips, condition] = [0, 1].map(|at| inputs.get(at).copied().flatten());
                let carried = required(inputs.get(2..).unwrap_or_default())?;
                let body = region("body", carried.len() + 2, outputs.max(carried.len()) + 1)?;
                Ok(Self::Loop { body, trips, condition, carried })
            }
            (Some(Kind::Scan), _) => {
                require!(
                    node.opset >= 9,
                    "its form at opset 8, with a batch axis, is not supported"
                );
                let count = attribute(node, "num_scan_inputs").map_or(0, |own| own.i());
                let fits = (1..=inputs.len() as i64).contains(&count);
                require!(fits, "attribute `num_scan_inputs` must be from 1 to {}", inputs.len());
                let mut carried = required(inputs)?;
                let scanned = carried.split_off(inputs.len() - count as usize);
                let body = region("body", inputs.len(), outputs.max(carried.len()))?;
                let results =
                    steps(node, "output", bodies.list[body].outputs.len() - carried.len())?;
                let sequences =
                    scanned.into_iter().zip(steps(node, "input", count as usize)?).collect();
                Ok(Self::Scan { body, carried, sequences, results })
            }
            _ => refuse!("it must have one input, its condition"),
        }
    }

    pub fn run<'a, E: Engine>(
        &self,
        node: &Node,
        bodies: &Bodies,
        alive: &Items<'a>,
        engine: &mut E,
    ) -> std::result::Result<Vec<Item<'a>>, E::Error> {
        let here = |error: Error| error.within(node.proto.place());
        let holds = |item: &Item| truth(&item.array.to_shared()).map_err(here);
        // A plan that relied on carried elements would be compiled anew for each step.
        let carry = |item: &Item<'a>| Item { is_fixed: false, ..item.clone() };
        let initial =
            |carried: &[Symbol]| Vec::from_iter(carried.iter().map(|own| carry(&alive[own])));
        match self {
            Self::If { condition, branches } => {
                let branch = branches[usize::from(holds(&alive[condition])?)];
                run_body(bodies, branch, Vec::new(), alive, engine)
            }
            Self::Loop { body, trips, condition, carried } => {
                let most = trips.map(|own| count(&alive[&own].array)).transpose().map_err(here)?;
                let mut goes_on = condition.map_or(Ok(true), |own| holds(&alive[&own]))?;
                let declared = &bodies.list[*body].outputs[1 + carried.len()..];
                let (mut state, mut rows) = (initial(carried), vec![Vec::new(); declared.len()]);
                let mut trip = 0;
                while goes_on && most.is_none_or(|most| trip < most) {
                    let counters = [Data::I64(vec![trip]), Data::Bool(vec![true])].map(scalar);
                    let inputs = counters.into_iter().chain(state).collect();
                    let results = run_body(bodies, *body, inputs, alive, engine)?;
                    goes_on = (condition.is_none() && most.is_some()) || holds(&results[0])?;
                    state = results[1..=carried.len()].iter().map(carry).collect();
                    let stepped = results.into_iter().skip(1 + carried.len());
                    rows.iter_mut().zip(stepped).for_each(|(rows, row)| rows.push(row));
                    trip += 1;
                }
                for (rows, (_, declared)) in rows.iter().zip(declared) {
                    state.push(stack(rows, (0, false), declared.as_ref()).map_err(here)?);
                }
                Ok(state)
            }
            Self::Scan { body, carried, sequences, results } => {
                let length = common_length(sequences, alive).map_err(here)?;
                let (mut state, mut rows) = (initial(carried), vec![Vec::new(); results.len()]);
                for step in 0..length {
                    for (symbol, steps) in sequences {
                        state.push(row(&alive[symbol], *steps, step).map_err(here)?);
                    }
                    let outputs = run_body(bodies, *body, state, alive, engine)?;
                    state = outputs[..carried.len()].iter().map(carry).collect();
                    let stepped = outputs.into_iter().skip(carried.len());
                    rows.iter_mut().zip(stepped).for_each(|(rows, row)| rows.push(row));
                }
                let declared = &bodies.list[*body].outputs[carried.len()..];
                for ((rows, steps), (_, declared)) in rows.iter().zip(results).zip(declared) {
                    state.push(stack(rows, *steps, declared.as_ref()).map_err(here)?);
                }
                Ok(state)
            }
        }
    }
}

fn attribute<'a>(node: &'a Node, name: &str) -> Option<&'a crate::proto::AttributeProto> {
    node.proto.attribute.iter().find(|attribute| attribute.name == name)
}

/// How a Scan steps through each of its sequences on one `side`.
fn steps(node: &Node, side: &str, count: usize) -> Result<Vec<Steps>> {
    let list = |part: &str| {
        let name = format!("scan_{side}_{part}");
        let values = attribute(node, &name).map_or(vec![0; count], |own| own.ints.clone());
        require!(values.len() == count, "attribute `{name}` must have {count} numbers");
        Ok(values)
    };
    Ok(list("axes")?.into_iter().zip(list("directions")?.into_iter().map(|own| own != 0)).collect())
}

fn scalar<'a>(data: Data) -> Item<'a> {
    let tensor = Tensor::new(Vec::new(), data).expect("it has one element");
    let element = Element::of(tensor.dtype());
    Item::owning(tensor, element)
}

fn count(array: &Array) -> Result<i64> {
    match array.to_shared().data() {
        Data::I64(values) if values.len() == 1 => Ok(values[0]),
        _ => refuse!("its trip count is {}{:?}, not one i64", array.dtype(), array.shape()),
    }
}

fn common_length(sequences: &[(Symbol, Steps)], alive: &Items) -> Result<i64> {
    let lengths = sequences.iter().map(|(symbol, (axis, _))| {
        let shape = alive[symbol].array.shape();
        Ok(shape[axis_position(*axis, shape.len())?])
    });
    let lengths = lengths.collect::<Result<Vec<_>>>()?;
    require!(
        lengths.iter().all(|&own| own == lengths[0]),
        "its sequences have lengths {lengths:?}"
    );
    Ok(lengths[0])
}

/// The bytes in a stretch of memory that runs over these last axes.
fn stretch(dtype: DType, shape: &[i64]) -> usize {
    shape.iter().product::<i64>() as usize * dtype.bytes()
}

/// One step of a sequence.
fn row<'a>(sequence: &Item, (axis, backwards): Steps, step: i64) -> Result<Item<'a>> {
    let (dtype, mut shape) = (sequence.array.dtype(), sequence.array.shape().to_vec());
    let axis = axis_position(axis, shape.len())?;
    let length = shape.remove(axis);
    let first = if backwards { length - 1 - step } else { step } as usize;
    let pieces = sequence.array.bytes().chunks(stretch(dtype, &shape[axis..]).max(1));
    let bytes = pieces.skip(first).step_by(length as usize).collect::<Vec<_>>().concat();
    let tensor = Tensor::from_bytes(dtype, shape, &bytes).expect("it is one step of each stretch");
    Ok(Item::owning(tensor, sequence.element))
}

/// A sequence of these steps. With none, only the file can say what a step would have been like.
fn stack<'a>(
    rows: &[Item],
    (axis, backwards): Steps,
    declared: Option<&Signature>,
) -> Result<Item<'a>> {
    let size = |dim: &Dim| if let Dim::Fixed(size) = dim { *size } else { 0 };
    let (element, mut shape) = match (rows.first(), declared) {
        (Some(first), _) => (first.element, first.array.shape().to_vec()),
        (None, Some(own)) => (own.element, own.dims.iter().flatten().map(size).collect()),
        (None, None) => refuse!("it ran no step, and its body does not declare its outputs' types"),
    };
    let (dtype, axis) = (element.carrier(), axis_position(axis, shape.len() + 1)?);
    for Item { array, .. } in rows {
        let (own_type, own_shape) = (array.dtype(), array.shape());
        let agrees = (own_type, own_shape) == (dtype, &shape[..]);
        require!(agrees, "its steps give both {dtype}{shape:?} and {own_type}{own_shape:?}");
    }
    shape.insert(axis, rows.len() as i64);
    let mut bytes = Vec::new();
    if tensors::count(&shape)? > 0 {
        let length = stretch(dtype, &shape[axis + 1..]);
        for start in (0..rows[0].array.bytes().len()).step_by(length) {
            for step in 0..rows.len() {
                let row = &rows[if backwards { rows.len() - 1 - step } else { step }];
                bytes.extend_from_slice(&row.array.bytes()[start..start + length]);
            }
        }
    }
    Ok(Item::owning(Tensor::from_bytes(dtype, shape, &bytes).expect("each step is there"), element))
}
