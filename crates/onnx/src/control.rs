//! Nodes with subgraphs: what they say, and running them.

use tunesmith_ir::{Data, Tensor};

use crate::bodies::{Bodies, Node, Symbol};
use crate::element::Element;
use crate::error::{Error, Result, refuse, require};
use crate::flow::{Alive, Engine, run_body};
use crate::proto::{NodeProto, is_standard};
use crate::scan::{Scan, stack};
use crate::values::{Datum, Item, List};

pub fn is_control(node: &NodeProto) -> bool {
    matches!(&*node.op_type, "If" | "Loop" | "Scan" | "SequenceMap") && is_standard(&node.domain)
}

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
    Scan(Scan),
    /// Runs the body on each member of the lists among the inputs.
    Map {
        body: usize,
        inputs: Vec<Symbol>,
    },
}

pub fn truth(tensor: &Tensor) -> Result<bool> {
    match tensor.data() {
        Data::Bool(values) if values.len() == 1 => Ok(values[0]),
        _ => refuse!("its condition is {}{:?}, not one bool", tensor.dtype(), tensor.shape()),
    }
}

/// The body of a subgraph, which must take so many inputs and give at least so many outputs.
pub fn region(
    node: &Node,
    bodies: &Bodies,
    name: &str,
    [inputs, outputs]: [usize; 2],
) -> Result<usize> {
    let Some(&(_, at)) = node.regions.iter().find(|region| region.0 == name) else {
        refuse!("attribute `{name}` is missing")
    };
    let (takes, gives) = (bodies.list[at].inputs.len(), bodies.list[at].outputs.len());
    require!(takes == inputs, "its `{name}` takes {takes} inputs, not {inputs}");
    require!(gives >= outputs, "its `{name}` gives {gives} outputs, not {outputs}");
    Ok(at)
}

pub fn required(inputs: &[Option<Symbol>]) -> Result<Vec<Symbol>> {
    let Some(symbols) = inputs.iter().copied().collect() else {
        refuse!("one of its inputs is missing")
    };
    Ok(symbols)
}

impl Control {
    /// Checks that the node's inputs, outputs, attributes and subgraphs agree.
    pub fn of(node: &Node, bodies: &Bodies) -> Result<Self> {
        let region = |name, inputs, outputs| region(node, bodies, name, [inputs, outputs]);
        let (inputs, outputs) = (&node.inputs[..], node.outputs.len());
        match (&*node.proto.op_type, inputs) {
            ("If", &[Some(condition)]) => {
                let branches =
                    [region("else_branch", 0, outputs)?, region("then_branch", 0, outputs)?];
                Ok(Self::If { condition, branches })
            }
            ("Loop", _) => {
                let [trips, condition] = [0, 1].map(|at| inputs.get(at).copied().flatten());
                let carried = required(inputs.get(2..).unwrap_or_default())?;
                let body = region("body", carried.len() + 2, outputs.max(carried.len()) + 1)?;
                Ok(Self::Loop { body, trips, condition, carried })
            }
            ("Scan", _) => Scan::of(node, bodies).map(Self::Scan),
            ("SequenceMap", _) => Ok(Self::Map {
                body: region("body", inputs.len(), outputs)?,
                inputs: required(inputs)?,
            }),
            _ => refuse!("it must have one input, its condition"),
        }
    }

    pub fn run<'a, E: Engine>(
        &self,
        node: &Node,
        bodies: &Bodies,
        alive: &Alive<'a>,
        engine: &mut E,
    ) -> std::result::Result<Vec<Datum<'a>>, E::Error> {
        let here = |error: Error| error.within(node.proto.place());
        let holds =
            |own: &Datum| own.tensor().and_then(|own| truth(&own.array.to_shared())).map_err(here);
        match self {
            Self::If { condition, branches } => {
                let branch = branches[usize::from(holds(&alive[condition])?)];
                run_body(bodies, branch, Vec::new(), alive, engine)
            }
            Self::Loop { body, trips, condition, carried } => {
                let most = trips.map(|own| count(&alive[&own])).transpose().map_err(here)?;
                let mut goes_on = condition.map_or(Ok(true), |own| holds(&alive[&own]))?;
                let declared = &bodies.list[*body].outputs[1 + carried.len()..];
                // A plan that relied on carried elements would be compiled anew for each step.
                let mut state: Vec<_> = carried.iter().map(|own| alive[own].unfixed()).collect();
                let (mut rows, mut trip) = (vec![Vec::new(); declared.len()], 0);
                while goes_on && most.is_none_or(|most| trip < most) {
                    let counters =
                        [Data::I64(vec![trip]), Data::Bool(vec![true])].map(Item::scalar);
                    let inputs = counters.into_iter().map(Datum::Tensor).chain(state).collect();
                    let results = run_body(bodies, *body, inputs, alive, engine)?;
                    goes_on = (condition.is_none() && most.is_some()) || holds(&results[0])?;
                    state = results[1..=carried.len()].iter().map(Datum::unfixed).collect();
                    let stepped = results.into_iter().skip(1 + carried.len());
                    rows.iter_mut().zip(stepped).for_each(|(rows, row)| rows.push(row));
                    trip += 1;
                }
                for (rows, (_, declared)) in rows.iter().zip(declared) {
                    state.push(stack(rows, (0, false), declared.as_ref()).map_err(here)?);
                }
                Ok(state)
            }
            Self::Scan(scan) => scan.run(node, bodies, alive, engine),
            Self::Map { body, inputs } => {
                let inputs: Vec<_> = inputs.iter().map(|own| &alive[own]).collect();
                let declared = bodies.list[*body].outputs.iter().map(|(_, own)| own.as_ref());
                let elements = declared.map(|own| own.map_or(Element::Float, |own| own.element));
                let mut lists: Vec<_> = elements.map(|own| List::new(own, Vec::new())).collect();
                for at in 0..common_length(&inputs).map_err(here)? {
                    let members = inputs.iter().map(|&input| match input {
                        Datum::List(list) => Datum::Tensor(list.member(at)),
                        other => other.clone(),
                    });
                    let results = run_body(bodies, *body, members.collect(), alive, engine)?;
                    for (list, result) in lists.iter_mut().zip(results) {
                        *list = list.inserted(at, result.tensor().map_err(here)?);
                    }
                }
                Ok(lists.into_iter().map(Datum::List).collect())
            }
        }
    }
}

fn count(trips: &Datum) -> Result<i64> {
    let array = &trips.tensor()?.array;
    match array.to_shared().data() {
        Data::I64(values) if values.len() == 1 => Ok(values[0]),
        _ => refuse!("its trip count is {}{:?}, not one i64", array.dtype(), array.shape()),
    }
}

fn common_length(inputs: &[&Datum]) -> Result<usize> {
    let length =
        |input: &&Datum| if let Datum::List(list) = input { Some(list.len()) } else { None };
    let Some(first) = inputs.first().and_then(length) else {
        refuse!("its first input must be a sequence")
    };
    let lengths: Vec<_> = inputs.iter().filter_map(length).collect();
    require!(lengths.iter().all(|&own| own == first), "its sequences have lengths {lengths:?}");
    Ok(first)
}
