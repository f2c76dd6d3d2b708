//! A model's graph and subgraphs, as lists of nodes over one table of symbols.

use std::collections::{BTreeSet, HashMap};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use tunesmith_ir::Tensor;

use crate::Signature;
use crate::element::Element;
use crate::proto::NodeProto;

/// A tensor of the model. Unlike a name, it means the same in every subgraph and function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Symbol(usize);

pub struct Entry {
    pub name: String,
    pub origin: Origin,
    pub is_read: bool,
}

pub enum Origin {
    /// An input of a body, or an output of one of its nodes.
    Body,
    Weight(Arc<Tensor>, Element),
    /// An output of this one of [`Bodies::constants`].
    Constant(usize),
}

pub struct Node {
    /// Without its subgraphs.
    pub proto: NodeProto,
    pub opset: i64,
    pub inputs: Vec<Option<Symbol>>,
    pub outputs: Vec<Option<Symbol>>,
    /// Each subgraph's attribute, and its position among the bodies.
    pub regions: Vec<(String, usize)>,
}

pub struct Body {
    pub inputs: Vec<Symbol>,
    /// In an order in which they can run.
    pub nodes: Vec<Node>,
    /// Each with what the file declares of it, which may be stale.
    pub outputs: Vec<(Symbol, Option<Signature>)>,
    /// What it reads of the bodies around it, constants aside.
    pub captured: Vec<Symbol>,
    /// The last node that reads each symbol. The outputs are read after all nodes.
    last_reads: HashMap<Symbol, usize>,
}

#[derive(Default)]
pub struct Bodies {
    /// A subgraph comes before the body that has it.
    pub list: Vec<Body>,
    /// The nodes that depend on weights alone, in an order in which they can run. They belong to
    /// no body, and are imported wherever they are needed, so they are hoisted out of every loop.
    pub constants: Vec<Node>,
    entries: Vec<Entry>,
}

impl Body {
    pub fn new(
        inputs: Vec<Symbol>,
        nodes: Vec<Node>,
        outputs: Vec<(Symbol, Option<Signature>)>,
        bodies: &Bodies,
    ) -> Self {
        let mut last_reads = HashMap::new();
        for (position, node) in nodes.iter().enumerate() {
            let inner = node.regions.iter().flat_map(|region| &bodies.list[region.1].captured);
            last_reads
                .extend(node.inputs.iter().flatten().chain(inner).map(|&own| (own, position)));
        }
        last_reads.extend(outputs.iter().map(|output| (output.0, nodes.len())));

        let mut captured: BTreeSet<Symbol> = last_reads.keys().copied().collect();
        let defined = nodes.iter().flat_map(|node| node.outputs.iter().flatten());
        defined.chain(&inputs).for_each(|own| _ = captured.remove(own));
        let captured = captured.into_iter().filter(|&own| !bodies.is_constant(own)).collect();
        Self { inputs, nodes, outputs, captured, last_reads }
    }

    /// Whether the node at `position` or anything after it reads the symbol.
    pub fn needs(&self, symbol: Symbol, position: usize) -> bool {
        self.last_reads.get(&symbol).is_some_and(|&last| last >= position)
    }
}

impl Bodies {
    pub fn add_symbol(&mut self, name: String) -> Symbol {
        self.entries.push(Entry { name, origin: Origin::Body, is_read: false });
        Symbol(self.entries.len() - 1)
    }

    /// The elements of the initializers that are read, and of the `Constant` nodes.
    pub fn weight_elements(&self) -> usize {
        let stored = self.entries.iter().filter_map(|entry| match &entry.origin {
            Origin::Weight(tensor, _) => Some(tensor.shape()),
            _ => None,
        });
        let attributes = self.constants.iter().flat_map(|node| &node.proto.attribute);
        let inline = attributes.filter_map(|own| Some(&own.t.as_ref()?.dims[..]));
        let elements = |shape: &[i64]| shape.iter().map(|&size| size as f64).product::<f64>();
        stored.chain(inline).map(elements).sum::<f64>() as usize
    }

    pub fn add_constant(&mut self, node: Node) {
        for &output in node.outputs.iter().flatten() {
            self[output].origin = Origin::Constant(self.constants.len());
        }
        self.constants.push(node);
    }

    pub fn is_constant(&self, symbol: Symbol) -> bool {
        !matches!(self[symbol].origin, Origin::Body)
    }

    /// The position of the model's own graph.
    pub fn main(&self) -> usize {
        self.list.len() - 1
    }
}

impl Index<Symbol> for Bodies {
    type Output = Entry;

    fn index(&self, symbol: Symbol) -> &Entry {
        &self.entries[symbol.0]
    }
}

impl IndexMut<Symbol> for Bodies {
    fn index_mut(&mut self, symbol: Symbol) -> &mut Entry {
        &mut self.entries[symbol.0]
    }
}
