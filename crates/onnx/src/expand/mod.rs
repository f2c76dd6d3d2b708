//! Operators that are spelled out in other operators when a file is read.
//!
//! ```text
//! Y = BiasGelu(X, B)    =>    T = Add(X, B);  Y = Gelu(T)
//! ```
//!
//! Most are what an optimizer fused, so the later passes see the model as it was before. An
//! expansion knows a node's attributes, but no shapes or types.

mod classical;
mod encoders;
mod fused;
mod quantized;
mod table;

use std::ops::{Deref, DerefMut};

use tunesmith_ir::{Data, Tensor};

pub use self::table::TABLES;
use crate::attributes::Attributes;
use crate::bodies::{Bodies, BodyNode, Symbol, SymbolInfo, SymbolOrigin};
use crate::builder::int;
use crate::element::Element;
use crate::error::{Result, refuse, require};
use crate::file::Weight;
use crate::proto::{AttributeProto, NodeProto};
use crate::tensors;

/// The opset that expansions are written in.
const OPSET: i64 = 24;

/// A value in an expansion, or `None` for an optional one that is left out.
type Wire = Option<Symbol>;

/// A row of the table. Only the test that writes the docs' table reads `limits`.
#[cfg_attr(not(test), expect(dead_code))]
pub struct Composite {
    pub name: &'static str,
    pub limits: &'static str,
    /// Returns the node's outputs, each of which a node of the expansion must give.
    define: fn(&mut Expansion) -> Result<Vec<Wire>>,
}

struct Expansion<'a> {
    node: &'a BodyNode,
    attributes: Attributes<'a>,
    inputs_asked: Vec<bool>,
    bodies: &'a mut Bodies,
    nodes: Vec<BodyNode>,
}

pub fn find(node: &NodeProto) -> Option<&'static Composite> {
    let (_, table) = TABLES.iter().find(|(domain, _)| *domain == node.domain)?;
    table.iter().find(|row| row.name == node.op_type)
}

/// The nodes that stand for one, in order. They define its outputs.
pub fn expanded(
    operator: &Composite,
    node: &BodyNode,
    bodies: &mut Bodies,
) -> Result<Vec<BodyNode>> {
    let (attributes, inputs_asked) = (Attributes::of(&node.proto), vec![false; node.inputs.len()]);
    let mut x = Expansion { node, attributes, inputs_asked, bodies, nodes: Vec::new() };
    let results = (operator.define)(&mut x)?;
    x.refuse_rest(node.opset)?;
    for (name, is_asked) in node.proto.input.iter().zip(x.inputs_asked) {
        require!(is_asked || name.is_empty(), "input `{name}` is not supported");
    }
    for (position, output) in node.outputs.iter().enumerate() {
        let Some(output) = *output else { continue };
        let name = &node.proto.output[position];
        let Some(&Some(result)) = results.get(position) else {
            refuse!("output `{name}` is one too many")
        };
        let SymbolInfo { is_read, keys, .. } = x.bodies[result].clone();
        (x.bodies[output].is_read, x.bodies[output].keys) = (is_read, keys);
        for BodyNode { inputs, outputs, proto, .. } in &mut x.nodes {
            let ports = inputs.iter_mut().zip(&mut proto.input);
            for (port, port_name) in ports.chain(outputs.iter_mut().zip(&mut proto.output)) {
                if *port == Some(result) {
                    (*port, *port_name) = (Some(output), name.clone());
                }
            }
        }
    }
    Ok(x.nodes)
}

impl<'a> Deref for Expansion<'a> {
    type Target = Attributes<'a>;

    fn deref(&self) -> &Self::Target {
        &self.attributes
    }
}

impl DerefMut for Expansion<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.attributes
    }
}

impl Expansion<'_> {
    fn input(&mut self, position: usize) -> Wire {
        self.inputs_asked.get_mut(position).into_iter().for_each(|asked| *asked = true);
        self.node.input(position)
    }

    /// The node's first inputs.
    fn inputs<const N: usize>(&mut self) -> [Wire; N] {
        std::array::from_fn(|position| self.input(position))
    }

    /// The attributes that were not asked for, to pass on.
    fn other_attributes(&mut self) -> Vec<AttributeProto> {
        self.rest().into_iter().cloned().collect()
    }

    /// Adds a node with `N` outputs. `operator` has its domain in front, unless it is a standard one.
    fn node<const N: usize>(
        &mut self,
        operator: &str,
        inputs: &[Wire],
        attributes: &[AttributeProto],
    ) -> [Wire; N] {
        let (domain, op_type) = operator.rsplit_once('.').unwrap_or(("", operator));
        let name = format!("{}/{op_type}_{}", self.node.proto.label(), self.nodes.len());
        let outputs =
            std::array::from_fn(|at| Some(self.bodies.add_symbol(format!("{name}_{at}"))));
        let given = inputs.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        let inputs = inputs[..given].to_vec();
        inputs.iter().flatten().for_each(|&input| self.bodies[input].is_read = true);
        let name_of = |wire: &Wire| wire.map_or(String::new(), |it| self.bodies[it].name.clone());
        let proto = NodeProto {
            input: inputs.iter().map(name_of).collect(),
            output: outputs.iter().map(name_of).collect(),
            name,
            op_type: op_type.into(),
            domain: domain.into(),
            attribute: attributes.into(),
            overload: String::new(),
        };
        let subgraphs = Vec::new();
        self.nodes.push(BodyNode {
            proto,
            opset: OPSET,
            inputs,
            outputs: outputs.into(),
            subgraphs,
        });
        outputs
    }

    fn op_with(&mut self, operator: &str, inputs: &[Wire], attributes: &[AttributeProto]) -> Wire {
        let [output] = self.node(operator, inputs, attributes);
        output
    }

    fn op(&mut self, operator: &str, inputs: &[Wire]) -> Wire {
        self.op_with(operator, inputs, &[])
    }

    /// Applies a binary operator, unless `other` is left out.
    fn maybe(&mut self, operator: &str, value: Wire, other: Wire) -> Wire {
        if other.is_some() { self.op(operator, &[value, other]) } else { value }
    }

    fn cast(&mut self, value: Wire, to: Element) -> Wire {
        self.op_with("Cast", &[value], &[int("to", to as i64)])
    }

    /// Applies an operator whose second input is a list of integers, such as axes or a shape.
    fn along(
        &mut self,
        operator: &str,
        value: Wire,
        list: &[i64],
        attributes: &[AttributeProto],
    ) -> Wire {
        let list = self.weight(tensors::vector(list.into()));
        self.op_with(operator, &[value, list], attributes)
    }

    fn weight(&mut self, tensor: Tensor) -> Wire {
        let element = Element::of(tensor.dtype());
        self.weight_of(element, tensor)
    }

    fn weight_of(&mut self, element: Element, tensor: Tensor) -> Wire {
        let name = format!("{}/constant_{}", self.node.proto.label(), self.nodes.len());
        let symbol = self.bodies.add_symbol(name);
        self.bodies[symbol].origin = SymbolOrigin::Weight(Weight::new(tensor).into(), element);
        Some(symbol)
    }

    fn scalar(&mut self, data: Data) -> Wire {
        self.weight(Tensor::new(Vec::new(), data).expect("it has one element"))
    }

    /// Applies a binary operator to a value and a number of the value's own float type.
    fn with_number(&mut self, operator: &str, value: Wire, number: f64) -> Wire {
        let number = self.scalar(Data::F64(vec![number]));
        let number = self.op("CastLike", &[number, value]);
        self.op(operator, &[value, number])
    }
}
