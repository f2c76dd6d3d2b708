//! A model: operators joined by the tensors that they pass.

mod blocks;
mod print;
pub mod region;
mod verify;

use std::sync::Arc;

pub use self::blocks::Blocks;
use self::region::{Access, Region};
use crate::{DType, Func, Layout, Role, Size, Tensor, TensorDecl, sizes};

/// A position in [`Graph::values`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ValueId(pub usize);

/// A tensor between nodes: a graph input, a weight, or the result of exactly one node or region.
#[derive(Clone, Debug)]
pub struct Value {
    /// The name from the model file, which need not be an identifier.
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<Size>,
    /// The graph's inputs, outputs and weights are always row-major.
    pub layout: Layout,
    /// The elements of a weight.
    pub data: Option<Arc<Tensor>>,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    pub func: Func,
    /// The value for each of the function's arguments.
    pub inputs: Vec<ValueId>,
    /// The value for each of the function's outputs.
    pub outputs: Vec<ValueId>,
}

#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub values: Vec<Value>,
    /// The nodes in topological order: each reads only inputs, weights and earlier nodes' outputs.
    pub nodes: Vec<Node>,
    pub inputs: Vec<ValueId>,
    /// The values that the graph returns. Each comes from a node or a region, and is listed once.
    pub outputs: Vec<ValueId>,
    /// The outputs that feed a later segment of the model, which may magnify their rounding errors.
    pub segment_outputs: Vec<ValueId>,
    /// The outermost loops and branches, in the order in which they run.
    pub regions: Vec<Region>,
}

impl Graph {
    /// A graph of one node. `constants` become weights, for the constant arguments in order;
    /// [`Graph::verify`] reports any that are missing or do not fit.
    pub fn from_func(func: Func, constants: Vec<Arc<Tensor>>) -> Self {
        let (mut graph, mut constants) = (Self::default(), constants.into_iter());
        let mut add = |TensorDecl { name, dtype, shape, role }: &TensorDecl| {
            let id = graph.add_value(name, *dtype, shape);
            match role {
                Role::Input => graph.inputs.push(id),
                Role::Constant => graph.values[id.0].data = constants.next(),
                Role::Computed => graph.outputs.push(id),
            }
            id
        };
        let inputs = func.arguments().map(|id| add(func.tensor(id))).collect();
        let outputs = func.outputs.iter().map(|&id| add(func.tensor(id))).collect();
        graph.nodes.push(Node { name: func.name.clone(), func, inputs, outputs });
        graph
    }

    /// Adds the nodes and values of another graph, without connecting the two.
    pub fn append(&mut self, mut other: Self) {
        let nodes =
            other.nodes.iter_mut().flat_map(|node| node.inputs.iter_mut().chain(&mut node.outputs));
        nodes
            .chain(&mut other.inputs)
            .chain(&mut other.outputs)
            .chain(&mut other.segment_outputs)
            .for_each(|id| id.0 += self.values.len());
        for region in &mut other.regions {
            region.renumber(|id| ValueId(id.0 + self.values.len()));
        }
        self.regions.extend(other.regions);
        self.values.extend(other.values);
        self.nodes.extend(other.nodes);
        self.inputs.extend(other.inputs);
        self.outputs.extend(other.outputs);
        self.segment_outputs.extend(other.segment_outputs);
    }

    pub fn value(&self, id: ValueId) -> &Value {
        &self.values[id.0]
    }

    fn region_ports(&self) -> impl Iterator<Item = (Access, ValueId)> {
        self.regions.iter().flat_map(Region::nested).flat_map(Region::ports)
    }

    /// The values that regions define. To the nodes, they are like inputs of the graph.
    pub fn region_definitions(&self) -> impl Iterator<Item = ValueId> {
        self.region_ports().filter_map(|(access, id)| (access == Access::Defines).then_some(id))
    }

    /// The values that regions read. To the nodes, they are like outputs of the graph.
    pub fn region_reads(&self) -> impl Iterator<Item = ValueId> {
        self.region_ports().filter_map(|(access, id)| (access != Access::Defines).then_some(id))
    }

    /// The values that must be whole and row-major: the inputs, the outputs, and those that regions
    /// read or define.
    pub fn ports(&self) -> impl Iterator<Item = ValueId> {
        let of_regions = self.region_ports().map(|(_, id)| id);
        self.inputs.iter().chain(&self.outputs).copied().chain(of_regions)
    }

    /// For each value, whether it is an output of the graph or a region reads it.
    pub fn output_flags(&self) -> Vec<bool> {
        let mut flags = vec![false; self.values.len()];
        self.outputs.iter().copied().chain(self.region_reads()).for_each(|id| flags[id.0] = true);
        flags
    }

    /// Adds a row-major value with no data.
    pub fn add_value(
        &mut self,
        name: &str,
        dtype: DType,
        shape: &[impl Into<Size> + Copy],
    ) -> ValueId {
        let (name, layout) = (name.to_owned(), Layout::row_major(shape.len()));
        self.values.push(Value { name, dtype, shape: sizes(shape), layout, data: None });
        ValueId(self.values.len() - 1)
    }

    pub fn add_weight(&mut self, name: &str, tensor: Arc<Tensor>) -> ValueId {
        let id = self.add_value(name, tensor.dtype(), tensor.shape());
        self.values[id.0].data = Some(tensor);
        id
    }
}
