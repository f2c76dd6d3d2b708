//! A graph in the making, whose values can be worked out early if a shape depends on them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use tunesmith_ir::{Func, Graph, Node, Tensor, ValueId, interpret};

use crate::error::{Error, Result};
use crate::values::Item;

/// The most operations in a node that the interpreter runs to save splitting the plan.
pub const MOST_WORK: f64 = (1 << 18) as f64;

/// Elements that the importer worked out, and how. A plain routine has no function.
pub struct Evaluation {
    pub func: Option<Func>,
    pub arguments: Vec<Arc<Tensor>>,
    pub results: Vec<Arc<Tensor>>,
}

pub struct Draft<'a> {
    pub graph: Graph,
    /// The items whose elements the graph holds for, by position.
    pub guards: Vec<(usize, Arc<Tensor>)>,
    pub evaluations: Vec<Evaluation>,
    items: &'a [Item<'a>],
    /// For each of the graph's inputs, the position of its item.
    pub feeds: Vec<usize>,
    /// For each value that depends on no input's elements, the most work in one node before it.
    work: HashMap<ValueId, f64>,
    producers: HashMap<ValueId, usize>,
    elements: HashMap<ValueId, Arc<Tensor>>,
}

impl<'a> Draft<'a> {
    pub fn new(items: &'a [Item<'a>]) -> Self {
        let (graph, guards, evaluations, feeds, work, producers, elements) = Default::default();
        Self { graph, guards, evaluations, items, feeds, work, producers, elements }
    }

    pub fn add_input(&mut self, name: &str, item: usize, shape: &[i64]) -> ValueId {
        let id = self.graph.add_value(name, self.items[item].array.dtype(), shape);
        self.graph.inputs.push(id);
        self.feeds.push(item);
        self.work.extend(self.items[item].is_fixed.then_some((id, 0.0)));
        id
    }

    pub fn add_weight(&mut self, name: &str, tensor: Arc<Tensor>) -> ValueId {
        let id = self.graph.add_weight(name, Arc::clone(&tensor));
        self.work.insert(id, 0.0);
        self.elements.insert(id, tensor);
        id
    }

    /// Adds a node with one output.
    pub fn add_node(
        &mut self,
        name: &str,
        func: Func,
        inputs: Vec<ValueId>,
        output: &str,
    ) -> ValueId {
        let result = func.tensor(func.outputs[0]);
        let id = self.graph.add_value(output, result.dtype, &result.shape);
        let before =
            inputs.iter().try_fold(0f64, |most, input| Some(most.max(*self.work.get(input)?)));
        self.work.extend(before.map(|before| (id, before.max(func.work()))));
        self.producers.insert(id, self.graph.nodes.len());
        self.graph.nodes.push(Node { name: name.to_owned(), func, inputs, outputs: vec![id] });
        id
    }

    /// The position of the item that a value is.
    pub fn item_of(&self, id: ValueId) -> Option<usize> {
        Some(self.feeds[self.graph.inputs.binary_search(&id).ok()?])
    }

    /// Whether [`Self::evaluate`] can work the value out within a limit for each node.
    pub fn is_decided(&self, id: ValueId, limit: f64) -> bool {
        self.work.get(&id).is_some_and(|&work| work <= limit)
    }

    /// The elements of a value that is decided, or is an input. Each input that they depend on gets
    /// a guard.
    pub fn evaluate(&mut self, id: ValueId) -> Result<Arc<Tensor>> {
        let (mut pending, mut needed) = (vec![id], BTreeSet::new());
        while let Some(value) = pending.pop() {
            if self.elements.contains_key(&value) {
                continue;
            }
            if let Some(item) = self.item_of(value) {
                let array = &self.items[item].array;
                if array.shape() != self.graph.value(value).shape {
                    return Err(Error::Undecided);
                }
                let tensor = array.to_shared();
                self.guards.push((item, Arc::clone(&tensor)));
                self.elements.insert(value, tensor);
                self.work.insert(value, 0.0);
            } else if needed.insert(self.producers[&value]) {
                pending.extend(&self.graph.nodes[self.producers[&value]].inputs);
            }
        }
        for Node { name, func, inputs, outputs } in
            needed.into_iter().map(|at| &self.graph.nodes[at])
        {
            let arguments: Vec<_> =
                inputs.iter().map(|id| Arc::clone(&self.elements[id])).collect();
            let results =
                interpret::run(func, &arguments.iter().map(|own| &**own).collect::<Vec<_>>());
            let results =
                results.map_err(|cause| Error::Refused(format!("node `{name}`: {cause}")))?;
            let results: Vec<_> = results.into_iter().map(Arc::new).collect();
            self.elements.extend(outputs.iter().copied().zip(results.iter().cloned()));
            self.evaluations.push(Evaluation { func: Some(func.clone()), arguments, results });
        }
        Ok(Arc::clone(&self.elements[&id]))
    }
}
