//! A model's graph and subgraphs, as lists of nodes over one table of symbols.

use std::collections::{BTreeSet, HashMap};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use tunesmith_ir::Tensor;

use crate::Signature;
use crate::element::Element;
use crate::error::{Error, Result, refuse, require};
use crate::proto::NodeProto;

/// A value of the model. Unlike a name, it means the same in every subgraph and function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Symbol(usize);

impl Symbol {
    pub(crate) fn number(self) -> i64 {
        self.0 as i64
    }
}

#[derive(Clone)]
pub struct SymbolInfo {
    pub name: String,
    pub origin: SymbolOrigin,
    pub is_read: bool,
}

#[derive(Clone)]
pub enum SymbolOrigin {
    /// An input of a body, or an output of one of its nodes.
    Body,
    Weight(Arc<Tensor>, Element),
    /// An output of this one of [`Bodies::constants`].
    Constant(usize),
}

#[derive(Clone)]
pub struct BodyNode {
    /// Without its subgraphs.
    pub(crate) proto: NodeProto,
    pub(crate) opset: i64,
    pub inputs: Vec<Option<Symbol>>,
    pub outputs: Vec<Option<Symbol>>,
    /// Each subgraph's attribute, and its position among the bodies. A recurrent layer has the
    /// body for its pieces.
    pub(crate) regions: Vec<(String, usize)>,
}

pub struct Body {
    pub inputs: Vec<Symbol>,
    /// In an order in which they can run.
    pub nodes: Vec<BodyNode>,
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
    pub(crate) constants: Vec<BodyNode>,
    /// For each of those, the body that the file has it in, once that is complete.
    homes: Vec<Option<usize>>,
    /// The initializers that are inputs of the model's graph instead, after its own.
    pub(crate) fed: Vec<Symbol>,
    symbols: Vec<SymbolInfo>,
}

impl BodyNode {
    /// The input at a position, unless it is left out.
    pub fn input(&self, position: usize) -> Option<Symbol> {
        self.inputs.get(position).copied().flatten()
    }

    /// The input at a position, or a refusal if it is left out.
    pub fn required_input(&self, position: usize) -> Result<Symbol> {
        let Some(symbol) = self.input(position) else {
            refuse!("its input number {} is missing", position + 1)
        };
        Ok(symbol)
    }

    /// Puts the node's operator and name in front of a refusal's message.
    pub fn locate(&self, error: Error) -> Error {
        error.within(self.proto.location())
    }
}

impl Body {
    pub(crate) fn new(
        inputs: Vec<Symbol>,
        nodes: Vec<BodyNode>,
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
    pub(crate) fn add_symbol(&mut self, name: String) -> Symbol {
        self.symbols.push(SymbolInfo { name, origin: SymbolOrigin::Body, is_read: false });
        Symbol(self.symbols.len() - 1)
    }

    /// The elements of the initializers that are read, and of the `Constant` nodes.
    pub(crate) fn weight_elements(&self) -> usize {
        let stored = self.symbols.iter().filter_map(|info| match &info.origin {
            SymbolOrigin::Weight(tensor, _) => Some(tensor.shape()),
            _ => None,
        });
        let attributes = self.constants.iter().flat_map(|node| &node.proto.attribute);
        let inline = attributes.filter_map(|own| Some(&own.t.as_ref()?.dims[..]));
        let elements = |shape: &[i64]| shape.iter().map(|&size| size as f64).product::<f64>();
        stored.chain(inline).map(elements).sum::<f64>() as usize
    }

    pub(crate) fn add_constant(&mut self, node: BodyNode) {
        for &output in node.outputs.iter().flatten() {
            self[output].origin = SymbolOrigin::Constant(self.constants.len());
        }
        self.constants.push(node);
        self.homes.push(None);
    }

    /// Adds a body. It is the home of the constants from `first` on that no inner body is.
    pub(crate) fn add_body(&mut self, body: Body, first: usize) -> usize {
        self.homes[first..].iter_mut().for_each(|home| _ = home.get_or_insert(self.list.len()));
        self.list.push(body);
        self.list.len() - 1
    }

    /// The same model, with these initializers of its graph as inputs. The constants that depend on
    /// them go back to their bodies.
    pub(crate) fn feeding(&self, names: &[&str]) -> Self {
        // The graph's initializers have the first symbols.
        let find = |name: &&str| self.symbols.iter().position(|own| own.name == *name).map(Symbol);
        let newly_fed: Vec<_> = names.iter().filter_map(find).collect();
        let (symbols, fed) = (self.symbols.clone(), [&self.fed[..], &newly_fed].concat());
        let (mut new, mut moved) =
            (Self { symbols, fed, ..Self::default() }, vec![Vec::new(); self.list.len()]);
        newly_fed.iter().for_each(|&symbol| new[symbol].origin = SymbolOrigin::Body);
        for (node, &home) in self.constants.iter().zip(&self.homes) {
            if node.inputs.iter().flatten().all(|&input| new.is_constant(input)) {
                new.add_constant(node.clone());
                new.homes[new.constants.len() - 1] = home;
            } else {
                node.outputs.iter().flatten().for_each(|&own| new[own].origin = SymbolOrigin::Body);
                moved[home.unwrap_or(self.main())].push(node.clone());
            }
        }
        for (at, (body, mut nodes)) in self.list.iter().zip(moved).enumerate() {
            let added = if at == self.main() { &newly_fed[..] } else { &[] };
            nodes.extend_from_slice(&body.nodes);
            let body = Body::new([&body.inputs, added].concat(), nodes, body.outputs.clone(), &new);
            new.list.push(body);
        }
        new
    }

    pub fn is_constant(&self, symbol: Symbol) -> bool {
        !matches!(self[symbol].origin, SymbolOrigin::Body)
    }

    /// Whether any node or output of the model reads the symbol.
    pub fn is_read(&self, symbol: Symbol) -> bool {
        self[symbol].is_read
    }

    /// Refuses a node that gave only `results` results, if the model reads a later output of it.
    pub fn check_outputs(&self, node: &BodyNode, results: usize) -> Result<()> {
        for &symbol in node.outputs.iter().skip(results).flatten() {
            let SymbolInfo { name, is_read, .. } = &self[symbol];
            require!(!is_read, "its output `{name}` is not supported, but the model uses it");
        }
        Ok(())
    }

    /// The position of the model's own graph.
    pub fn main(&self) -> usize {
        self.list.len() - 1
    }
}

impl Index<Symbol> for Bodies {
    type Output = SymbolInfo;

    fn index(&self, symbol: Symbol) -> &SymbolInfo {
        &self.symbols[symbol.0]
    }
}

impl IndexMut<Symbol> for Bodies {
    fn index_mut(&mut self, symbol: Symbol) -> &mut SymbolInfo {
        &mut self.symbols[symbol.0]
    }
}
