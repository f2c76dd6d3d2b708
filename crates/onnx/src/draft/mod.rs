//! A graph under construction, whose values can be evaluated on import if a shape depends on them.

mod regions;
mod sized;
mod symbolic;
mod term;
mod uniform;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use tunesmith_ir::{Func, Graph, Node, Shape, Size, Stage, Tensor, ValueId, interpret};

use self::sized::SizedValue;
use crate::error::{Error, Result};
use crate::values::LiveTensor;
use crate::witness::Witness;

/// The most operations in one node that the interpreter runs on import to avoid ending a segment.
pub const MAX_EVALUATED_WORK: f64 = (1 << 18) as f64;
/// The most elements of a value that is followed as sizes, or that stays known in the next segment.
pub const MAX_SMALL_ELEMENTS: i64 = 64;

#[derive(Clone)]
pub struct Draft<'a> {
    pub graph: Graph,
    pub witness: &'a Witness,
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
    sized: HashMap<ValueId, SizedValue>,
    /// The values that will be known at load.
    constants: HashSet<ValueId>,
}

impl<'a> Draft<'a> {
    pub fn new(live: &'a [LiveTensor<'a>], witness: &'a Witness) -> Self {
        let (graph, feeds, work, producers, elements, sized, constants) = Default::default();
        Self { graph, witness, live, feeds, work, producers, elements, sized, constants }
    }

    /// Adds a graph input for the request's tensor at `index`.
    pub fn add_input(&mut self, name: &str, index: usize, shape: &[Size]) -> ValueId {
        let id = self.graph.add_value(name, self.live[index].array.dtype(), shape);
        self.graph.inputs.push(id);
        self.feeds.push(index);
        if self.live[index].is_fixed && !shape.is_open() {
            self.work.insert(id, 0.0);
            self.add_sized_input(id, index);
        }
        id
    }

    pub fn add_weight(&mut self, name: &str, tensor: Arc<Tensor>) -> ValueId {
        let id = self.graph.add_weight(name, Arc::clone(&tensor));
        self.work.insert(id, 0.0);
        self.elements.insert(id, tensor);
        self.constants.insert(id);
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
        if let Some(before) = before
            && self.can_follow(id, &func, &inputs, before)
        {
            self.work.insert(id, before.max(func.work()));
        }
        // A recurrence may become a loop, which never runs at load.
        let may_loop = func.stages.iter().any(Stage::is_recurrent);
        if inputs.iter().all(|it| self.constants.contains(it)) && !func.is_open() && !may_loop {
            self.constants.insert(id);
        }
        self.producers.insert(id, self.graph.nodes.len());
        self.graph.nodes.push(Node { name: name.to_owned(), func, inputs, outputs: vec![id] });
        id
    }

    /// Whether a node can be evaluated on import, given that its inputs can with this much work.
    fn can_follow(&mut self, id: ValueId, func: &Func, inputs: &[ValueId], work: f64) -> bool {
        let is_open = || func.is_open() || inputs.iter().any(|&input| self.is_sized(input));
        if !self.witness.is_open() || !is_open() {
            return true;
        }
        let mut axes = func.stages.iter().flat_map(|stage| &stage.axes);
        work <= MAX_EVALUATED_WORK
            && !axes.any(|axis| axis.extent.is_open())
            && self.add_sized(id, func, inputs)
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
    /// they depend on gets a guard, and each open size is pinned.
    pub fn evaluate(&mut self, id: ValueId) -> Result<Arc<Tensor>> {
        if self.is_sized(id) {
            return self.pinned(id);
        }
        let (mut pending, mut needed) = (vec![id], BTreeSet::new());
        while let Some(value) = pending.pop() {
            if self.elements.contains_key(&value) {
                continue;
            }
            if let Some(index) = self.request_index_of(value) {
                let array = &self.live[index].array;
                if array.shape() != self.witness.fixed_shape(&self.graph.value(value).shape) {
                    return Err(Error::Undecided);
                }
                let tensor = array.to_shared();
                self.witness.assume_elements(index, &tensor);
                self.elements.insert(value, tensor);
                self.work.insert(value, 0.0);
            } else if needed.insert(self.producers[&value]) {
                pending.extend(&self.graph.nodes[self.producers[&value]].inputs);
            }
        }
        for Node { name, func, inputs, outputs } in
            needed.into_iter().map(|at| &self.graph.nodes[at])
        {
            let arguments: Vec<_> = inputs.iter().map(|id| &*self.elements[id]).collect();
            let results = interpret::run(func, &arguments);
            let results =
                results.map_err(|cause| Error::Refused(format!("node `{name}`: {cause}")))?;
            self.elements.extend(outputs.iter().copied().zip(results.into_iter().map(Arc::new)));
        }
        Ok(Arc::clone(&self.elements[&id]))
    }
}
