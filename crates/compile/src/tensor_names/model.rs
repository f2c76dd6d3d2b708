//! The user's names for a model's tensors and nodes.

use std::collections::{HashMap, HashSet};

use tunesmith_graph::{Optimized, constant_values};
use tunesmith_ir::Graph;

/// The names of a model's tensors, before any is fused away.
#[derive(Clone)]
pub struct ModelNames {
    all: HashSet<String>,
    constants: HashSet<String>,
    /// Maps each `NODE.TENSOR` that the graph passes use to the tensor's name in the formula.
    formula_names: HashMap<String, String>,
}

impl ModelNames {
    pub fn of(graph: &Graph, is_formula: bool) -> Self {
        let mut formula_names = HashMap::new();
        for node in graph.nodes.iter().filter(|_| is_formula) {
            let names = node.func.tensors.iter().map(|tensor| &tensor.name);
            formula_names.extend(names.map(|name| (format!("{}.{name}", node.name), name.clone())));
        }
        let values = graph.values.iter().map(|value| value.name.clone());
        let constants = values.clone().zip(constant_values(graph));
        Self {
            all: values.chain(formula_names.values().cloned()).collect(),
            constants: constants.filter_map(|(name, constant)| constant.then_some(name)).collect(),
            formula_names,
        }
    }

    /// Renames a formula's intermediate tensors back to their names in the formula.
    pub fn restore(&self, optimized: &mut Optimized) {
        for name in optimized.names.iter_mut().flatten() {
            if let Some(original) = self.formula_names.get(name) {
                name.clone_from(original);
            }
        }
    }

    pub fn contains(&self, name: &str) -> bool {
        self.all.contains(name)
    }

    /// Strips `NODE.` from the name that the passes gave a tensor inside a node, unless either form
    /// is a name in the model.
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
