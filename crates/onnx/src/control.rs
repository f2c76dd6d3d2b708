//! Reads and checks the nodes that have subgraphs: If, Loop, Scan and SequenceMap.

use tunesmith_ir::{Data, Tensor};

use crate::bodies::{Bodies, BodyNode, Symbol};
use crate::error::{Result, refuse, require};
use crate::proto::{NodeProto, is_standard};

/// What a control-flow node does. Each body is given by its position in [`Bodies::list`].
pub enum Control {
    If {
        condition: Symbol,
        /// The bodies for false and for true, in that order.
        branches: [usize; 2],
    },
    Loop(Loop),
    Scan(Scan),
    /// Runs the body once for each member of the lists among the inputs.
    SequenceMap {
        body: usize,
        inputs: Vec<Symbol>,
    },
}

/// A loop that ends after a number of trips, or when its condition turns false.
pub struct Loop {
    /// The body takes the trip's number, the condition and the carried values. It gives the
    /// condition, the carried values, and then tensors that are stacked over the trips.
    pub body: usize,
    pub max_trips: Option<Symbol>,
    pub condition: Option<Symbol>,
    /// The initial values of the loop-carried variables.
    pub carried: Vec<Symbol>,
}

/// A loop over the slices of some tensors.
pub struct Scan {
    /// The body takes the carried values and a slice of each scanned input. It gives the carried
    /// values, and then tensors that are stacked over the steps.
    pub body: usize,
    /// The initial carried values, and then the scanned inputs.
    pub inputs: Vec<Symbol>,
    /// How each scanned input is sliced.
    pub scanned: Vec<ScanAxis>,
    /// How each output after the carried ones is stacked.
    pub stacked: Vec<ScanAxis>,
    /// Whether every tensor has a batch axis first, as it does before opset 9.
    pub is_batched: bool,
    /// For a batched Scan, the number of steps of each sample.
    pub lengths: Option<Symbol>,
}

/// The axis along which a tensor has its steps, which may count from the end, and their order.
#[derive(Clone, Copy)]
pub struct ScanAxis {
    pub axis: i64,
    pub backwards: bool,
}

pub fn is_control(node: &NodeProto) -> bool {
    matches!(&*node.op_type, "If" | "Loop" | "Scan" | "SequenceMap") && is_standard(&node.domain)
}

/// Reads the condition of an If or a Loop, which must be a single bool.
pub fn condition_value(tensor: &Tensor) -> Result<bool> {
    match tensor.data() {
        Data::Bool(values) if values.len() == 1 => Ok(values[0]),
        _ => refuse!("its condition is {}{:?}, not one bool", tensor.dtype(), tensor.shape()),
    }
}

impl Control {
    /// Reads a node, and checks that its inputs, outputs, attributes and subgraphs agree.
    pub(crate) fn of(node: &BodyNode, bodies: &Bodies) -> Result<Self> {
        let subgraph = |name, inputs, outputs| subgraph(node, bodies, name, [inputs, outputs]);
        let (inputs, outputs) = (&node.inputs[..], node.outputs.len());
        match (&*node.proto.op_type, inputs) {
            ("If", &[Some(condition)]) => {
                let branches =
                    [subgraph("else_branch", 0, outputs)?, subgraph("then_branch", 0, outputs)?];
                Ok(Self::If { condition, branches })
            }
            ("Loop", _) => {
                let (max_trips, condition) = (node.input(0), node.input(1));
                let carried = required(inputs.get(2..).unwrap_or_default())?;
                let body = subgraph("body", carried.len() + 2, outputs.max(carried.len()) + 1)?;
                Ok(Self::Loop(Loop { body, max_trips, condition, carried }))
            }
            ("Scan", _) => Scan::of(node, bodies).map(Self::Scan),
            ("SequenceMap", _) => Ok(Self::SequenceMap {
                body: subgraph("body", inputs.len(), outputs)?,
                inputs: required(inputs)?,
            }),
            _ => refuse!("it must have one input, its condition"),
        }
    }
}

impl Scan {
    fn of(node: &BodyNode, bodies: &Bodies) -> Result<Self> {
        let is_batched = node.opset < 9;
        let (lengths, inputs) = match &node.inputs[..] {
            [lengths, rest @ ..] if is_batched => (*lengths, required(rest)?),
            all => (None, required(all)?),
        };
        let count = node.proto.find("num_scan_inputs").map_or(0, |attribute| attribute.i());
        let fits = (1..=inputs.len() as i64).contains(&count);
        require!(fits, "attribute `num_scan_inputs` must be from 1 to {}", inputs.len());
        let carried = inputs.len() - count as usize;
        let body = subgraph(node, bodies, "body", [inputs.len(), node.outputs.len().max(carried)])?;
        let scanned = scan_axes(node, if is_batched { "" } else { "scan_input_" }, count as usize)?;
        let stacked = scan_axes(node, "scan_output_", bodies.list[body].outputs.len() - carried)?;
        Ok(Self { body, inputs, scanned, stacked, is_batched, lengths })
    }
}

/// Reads the attributes `{prefix}axes` and `{prefix}directions`, which describe `count` tensors.
fn scan_axes(node: &BodyNode, prefix: &str, count: usize) -> Result<Vec<ScanAxis>> {
    let list = |suffix: &str| {
        let name = format!("{prefix}{suffix}");
        let given = node.proto.find(&name).filter(|attribute| !attribute.ints.is_empty());
        let values = given.map_or(vec![0; count], |attribute| attribute.ints.clone());
        require!(values.len() == count, "attribute `{name}` must have {count} numbers");
        Ok(values)
    };
    let pairs = list("axes")?.into_iter().zip(list("directions")?);
    Ok(pairs.map(|(axis, direction)| ScanAxis { axis, backwards: direction != 0 }).collect())
}

/// The body in the attribute `name`. It must take exactly `inputs` and give at least `outputs`.
fn subgraph(
    node: &BodyNode,
    bodies: &Bodies,
    name: &str,
    [inputs, outputs]: [usize; 2],
) -> Result<usize> {
    let Some(&(_, body)) = node.subgraphs.iter().find(|(attribute, _)| attribute == name) else {
        refuse!("attribute `{name}` is missing")
    };
    let (takes, gives) = (bodies.list[body].inputs.len(), bodies.list[body].outputs.len());
    require!(takes == inputs, "its `{name}` takes {takes} inputs, not {inputs}");
    require!(gives >= outputs, "its `{name}` gives {gives} outputs, not {outputs}");
    Ok(body)
}

/// The inputs, or a refusal if any is left out.
fn required(inputs: &[Option<Symbol>]) -> Result<Vec<Symbol>> {
    let Some(symbols) = inputs.iter().copied().collect() else {
        refuse!("one of its inputs is missing")
    };
    Ok(symbols)
}
