//! A model's graph and subgraphs, as lists of nodes over one table of symbols.

use std::collections::{BTreeSet, HashMap};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use crate::element::Element;
use crate::error::{Error, Result, refuse, require};
use crate::file::Weight;
use crate::proto::NodeProto;
use crate::{Keys, Signature, Strings};

/// A value of the model. Unlike a name, it means the same in every subgraph and function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Symbol(usize);

impl Symbol {
    pub(crate) fn number(self) -> i64 {
        self.0 as i64
    }
}

/// A symbol's row in the table of symbols.
#[derive(Clone)]
pub struct SymbolInfo {
    pub name: String,
    pub origin: SymbolOrigin,
    pub is_read: bool,
    /// Present if the value is a sequence of maps.
    pub keys: Option<Arc<Keys>>,
}

#[derive(Clone)]
pub enum SymbolOrigin {
    /// The symbol is an input of a body, or an output of one of its nodes.
    Body,
    /// The symbol is an initializer, or the tensor of a `Constant` node.
    Weight(Arc<Weight>, Element),
    /// The symbol is an output of the node at this position in [`Bodies::constants`].
    Constant(usize),
}

/// A node whose names are resolved to symbols. `None` is an input or output that is left out.
#[derive(Clone)]
pub struct BodyNode {
    /// The node's message, with its subgraphs removed.
    pub(crate) proto: NodeProto,
    pub(crate) opset: i64,
    pub inputs: Vec<Option<Symbol>>,
    pub outputs: Vec<Option<Symbol>>,
    /// Each subgraph's attribute name, and its position among the bodies.
    pub(crate) subgraphs: Vec<(String, usize)>,
}

/// The model's graph, or one subgraph.
pub struct Body {
    pub inputs: Vec<Symbol>,
    /// The nodes in topological order.
    pub nodes: Vec<BodyNode>,
    /// The outputs, each with the type that the file declares, which may be stale.
    pub outputs: Vec<(Symbol, Option<Signature>)>,
    /// The symbols of enclosing bodies that this one reads, other than constants.
    pub captured: Vec<Symbol>,
    /// The position of the last node that reads each symbol. Outputs count as read after all nodes.
    last_reads: HashMap<Symbol, usize>,
}

/// All of a model's bodies, with their shared constants and symbols.
#[derive(Default)]
pub struct Bodies {
    /// The bodies. A subgraph comes before the body that contains it.
    pub list: Vec<Body>,
    /// The nodes that depend on weights alone, in topological order. They belong to no body, and
    /// are imported wherever they are needed, so they are hoisted out of every loop.
    pub(crate) constants: Vec<BodyNode>,
    /// For each constant node, the body in which the file has it. `None` until that body is added.
    homes: Vec<Option<usize>>,
    /// The initializers that the caller feeds. They follow the main graph's other inputs.
    pub(crate) fed: Vec<Symbol>,
    pub strings: Strings,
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
            let inner = node.subgraphs.iter().flat_map(|&(_, body)| &bodies.list[body].captured);
            last_reads.extend(
                node.inputs.iter().flatten().chain(inner).map(|&symbol| (symbol, position)),
            );
        }
        last_reads.extend(outputs.iter().map(|&(symbol, _)| (symbol, nodes.len())));

        let mut captured: BTreeSet<Symbol> = last_reads.keys().copied().collect();
        let defined = nodes.iter().flat_map(|node| node.outputs.iter().flatten());
        defined.chain(&inputs).for_each(|symbol| _ = captured.remove(symbol));
        let captured = captured.into_iter().filter(|&symbol| !bodies.is_constant(symbol)).collect();
        Self { inputs, nodes, outputs, captured, last_reads }
    }

    /// Whether the node at `position` or anything after it reads the symbol.
    pub fn needs(&self, symbol: Symbol, position: usize) -> bool {
        self.last_reads.get(&symbol).is_some_and(|&last| last >= position)
    }
}

impl Bodies {
    pub(crate) fn add_symbol(&mut self, name: String) -> Symbol {
        self.symbols.push(SymbolInfo {
            name,
            origin: SymbolOrigin::Body,
            is_read: false,
            keys: None,
        });
        Symbol(self.symbols.len() - 1)
    }

    pub(crate) fn weights(&self) -> impl Iterator<Item = &Weight> {
        self.symbols.iter().filter_map(|info| match &info.origin {
            SymbolOrigin::Weight(weight, _) => Some(&**weight),
            _ => None,
        })
    }

    /// Lets the large weights leave memory once no graph holds them. A later import reads them from
    /// the model's files again.
    pub fn release_weights(&self) {
        self.weights().for_each(Weight::release);
    }

    /// The bytes of the initializers that are read and of the `Constant` nodes, at 4 or fewer for
    /// each element.
    pub(crate) fn weight_bytes(&self) -> usize {
        let stored = self.weights().map(|weight| (&weight.shape[..], weight.dtype.bits().min(32)));
        let attributes = self.constants.iter().flat_map(|node| &node.proto.attribute);
        let inline = attributes.filter_map(|attribute| Some((&attribute.t.as_ref()?.dims[..], 32)));
        let bytes = |(shape, bits): (&[i64], usize)| {
            shape.iter().fold(bits as f64 / 8.0, |bytes, &size| bytes * size as f64)
        };
        stored.chain(inline).map(bytes).sum::<f64>() as usize
    }

    pub(crate) fn add_constant(&mut self, node: BodyNode) {
        for &output in node.outputs.iter().flatten() {
            self[output].origin = SymbolOrigin::Constant(self.constants.len());
        }
        self.constants.push(node);
        self.homes.push(None);
    }

    /// Adds a body and returns its position. It becomes the home of the constant nodes from
    /// position `first` on that no inner body has claimed.
    pub(crate) fn add_body(&mut self, body: Body, first: usize) -> usize {
        self.homes[first..].iter_mut().for_each(|home| _ = home.get_or_insert(self.list.len()));
        self.list.push(body);
        self.list.len() - 1
    }

    /// A copy in which the named initializers of the main graph are inputs. The constant nodes that
    /// depend on them move back to their home bodies.
    pub(crate) fn feeding(&self, names: &[&str]) -> Self {
        // The main graph's initializers have the first symbols, so the first match is theirs.
        let find =
            |name: &&str| self.symbols.iter().position(|info| info.name == *name).map(Symbol);
        let newly_fed: Vec<_> = names.iter().filter_map(find).collect();
        let (symbols, fed) = (self.symbols.clone(), [&self.fed[..], &newly_fed].concat());
        let (mut new, mut moved) =
            (Self { symbols, fed, ..Self::default() }, vec![Vec::new(); self.list.len()]);
        new.strings = self.strings.clone();
        newly_fed.iter().for_each(|&symbol| new[symbol].origin = SymbolOrigin::Body);
        for (node, &home) in self.constants.iter().zip(&self.homes) {
            if node.inputs.iter().flatten().all(|&input| new.is_constant(input)) {
                new.add_constant(node.clone());
                new.homes[new.constants.len() - 1] = home;
            } else {
                node.outputs
                    .iter()
                    .flatten()
                    .for_each(|&symbol| new[symbol].origin = SymbolOrigin::Body);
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

    /// Whether the symbol is a weight, or depends on weights alone.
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

    /// The position of the model's top-level graph.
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
