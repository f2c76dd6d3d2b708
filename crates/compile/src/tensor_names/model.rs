//! What the user calls a model's tensors and nodes.

use std::collections::{HashMap, HashSet};

use tunesmith_graph::{Optimized, constant_values};
use tunesmith_ir::Graph;

/// The names of a model's tensors, before any is fused away.
#[derive(Clone)]
pub struct ModelNames {
    all: HashSet<String>,
    constants: HashSet<String>,
    /// A formula's own name for each tensor that the graph passes call `NODE.TENSOR`.
    spellings: HashMap<String, String>,
}

impl ModelNames {
    pub fn of(graph: &Graph, is_formula: bool) -> Self {
        let mut spellings = HashMap::new();
        for node in graph.nodes.iter().filter(|_| is_formula) {
            let names = node.func.tensors.iter().map(|tensor| &tensor.name);
            spellings.extend(names.map(|name| (format!("{}.{name}", node.name), name.clone())));
        }
        let values = graph.values.iter().map(|value| value.name.clone());
        let constants = values.clone().zip(constant_values(graph));
        Self {
            all: values.chain(spellings.values().cloned()).collect(),
            constants: constants.filter_map(|(name, constant)| constant.then_some(name)).collect(),
            spellings,
        }
    }

    /// Gives a formula's intermediates their own names back.
    pub fn restore(&self, optimized: &mut Optimized) {
        for name in optimized.names.iter_mut().flatten() {
            if let Some(own) = self.spellings.get(name) {
                name.clone_from(own);
            }
        }
    }

    pub fn contains(&self, name: &str) -> bool {
        self.all.contains(name)
    }

    /// For a tensor inside a node: a name that the passes made up loses its `NODE.`.
    pub fn shorten<'a>(&self, name: &'a str, node: &str) -> &'a str {
        let short = name.strip_prefix(node).and_then(|rest| rest.strip_prefix('.'));
        short.filter(|short| !self.contains(name) && !self.contains(short)).unwrap_or(name)
    }

    pub fn is_constant(&self, name: &str) -> bool {
        self.constants.contains(name)
    }
}

/// A distinct label for each node: its name, with `@2`, `@3` and so on after it if that is taken.
pub fn labels(graph: &Graph) -> Vec<String> {
    let (mut taken, mut numbers) = (HashSet::new(), HashMap::new());
    let labels = graph.nodes.iter().map(|node| {
        let (mut label, number) = (node.name.clone(), numbers.entry(&node.name).or_insert(1));
        while !taken.insert(label.clone()) {
            *number += 1;
            label = format!("{}@{number}", node.name);
        }
        label
    });
    labels.collect()
}
