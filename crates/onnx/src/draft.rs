//! A graph under construction, whose values can be evaluated on import if a shape depends on them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use tunesmith_ir::{Func, Graph, Node, Tensor, ValueId, interpret};

use crate::error::{Error, Result};
use crate::values::LiveTensor;

/// The most operations in one node that the interpreter runs on import to avoid ending a segment.
pub const MAX_EVALUATED_WORK: f64 = (1 << 18) as f64;

/// A record of a node that was evaluated on import. `func` is `None` for a host routine.
pub struct Evaluation {
    pub func: Option<Func>,
    pub arguments: Vec<Arc<Tensor>>,
    pub results: Vec<Arc<Tensor>>,
}

pub struct Draft<'a> {
    pub graph: Graph,
    /// The request's tensors whose elements were used, by position, with those elements.
    pub guards: Vec<(usize, Arc<Tensor>)>,
    pub evaluations: Vec<Evaluation>,
    /// The request's tensors.
    live: &'a [LiveTensor<'a>],
    /// For each of the graph's inputs, the position of its tensor in the request.
    pub feeds: Vec<usize>,
    /// For each value that can be evaluated on import, the most operations in any one node on the
    /// way to it.
    work: HashMap<ValueId, f64>,
    producers: HashMap<ValueId, usize>,
    /// The elements of the weights, and of the values that have been evaluated.
    elements: HashMap<ValueId, Arc<Tensor>>,
}

impl<'a> Draft<'a> {
    pub fn new(live: &'a [LiveTensor<'a>]) -> Self {
        let (graph, guards, evaluations, feeds, work, producers, elements) = Default::default();
        Self { graph, guards, evaluations, live, feeds, work, producers, elements }
    }

    /// Adds a graph input for the request's tensor at `index`.
    pub fn add_input(&mut self, name: &str, index: usize, shape: &[i64]) -> ValueId {
        let id = self.graph.add_value(name, self.live[index].array.dtype(), shape);
        self.graph.inputs.push(id);
        self.feeds.push(index);
        self.work.extend(self.live[index].is_fixed.then_some((id, 0.0)));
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

    /// If the value is a graph input, the position of its tensor in the request.
    pub fn request_index_of(&self, id: ValueId) -> Option<usize> {
        Some(self.feeds[self.graph.inputs.binary_search(&id).ok()?])
    }

    /// Whether [`Self::evaluate`] can compute the value with at most `limit` operations in each
    /// node.
    pub fn is_decided(&self, id: ValueId, limit: f64) -> bool {
        self.work.get(&id).is_some_and(|&work| work <= limit)
    }

    /// Computes the elements of a value that is decided or is a graph input. Each graph input that
    /// they depend on gets a guard.
    pub fn evaluate(&mut self, id: ValueId) -> Result<Arc<Tensor>> {
        let (mut pending, mut needed) = (vec![id], BTreeSet::new());
        while let Some(value) = pending.pop() {
            if self.elements.contains_key(&value) {
                continue;
            }
            if let Some(index) = self.request_index_of(value) {
                let array = &self.live[index].array;
                if array.shape() != self.graph.value(value).shape {
                    return Err(Error::Undecided);
                }
                let tensor = array.to_shared();
                self.guards.push((index, Arc::clone(&tensor)));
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
                interpret::run(func, &arguments.iter().map(|tensor| &**tensor).collect::<Vec<_>>());
            let results =
                results.map_err(|cause| Error::Refused(format!("node `{name}`: {cause}")))?;
            let results: Vec<_> = results.into_iter().map(Arc::new).collect();
            self.elements.extend(outputs.iter().copied().zip(results.iter().cloned()));
            self.evaluations.push(Evaluation { func: Some(func.clone()), arguments, results });
        }
        Ok(Arc::clone(&self.elements[&id]))
    }
}
