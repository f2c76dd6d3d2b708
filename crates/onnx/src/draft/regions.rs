//! Adds regions to a draft, and takes back an attempt at one that has failed.

use std::collections::{BTreeMap, HashSet};
use std::mem;
use std::ops::Range;

use tunesmith_ir::region::{Access, Capture, Region, RegionKind};
use tunesmith_ir::{Func, Node, Role, ValueId};

use super::Draft;

/// A draft as it was at some point. It has only the number of nodes, since none changes later.
pub struct DraftCheckpoint<'a> {
    rest: Draft<'a>,
    nodes: usize,
}

impl<'a> Draft<'a> {
    pub fn checkpoint(&mut self) -> DraftCheckpoint<'a> {
        let nodes = mem::take(&mut self.graph.nodes);
        let checkpoint = DraftCheckpoint { rest: self.clone(), nodes: nodes.len() };
        self.graph.nodes = nodes;
        checkpoint
    }

    pub fn roll_back(&mut self, DraftCheckpoint { mut rest, nodes }: DraftCheckpoint<'a>) {
        self.graph.nodes.truncate(nodes);
        rest.graph.nodes = mem::take(&mut self.graph.nodes);
        *self = rest;
    }

    /// Adds a node that copies a value.
    pub fn add_copy(&mut self, id: ValueId, name: &str) -> ValueId {
        let value = self.graph.value(id);
        let mut func = Func::copy(value.dtype, &value.shape);
        if value.data.is_some() {
            func.tensors[0].role = Role::Constant;
        }
        self.add_node(name, func, vec![id], name)
    }

    /// Whether a region may rely on the value's being known at load. It then cannot be an output of
    /// the graph, which every call computes.
    pub fn must_stay_constant(&self, id: ValueId) -> bool {
        !self.graph.regions.is_empty() && self.constants.contains(&id)
    }

    /// Adds a region around the nodes in the range `inside`. It captures what they read from
    /// outside, and gets a copy of its own of each constant that it reads itself.
    pub fn add_region(&mut self, name: &str, kind: RegionKind, inside: Range<usize>) {
        let mut region = Region { name: name.to_owned(), captures: Vec::new(), kind };
        let mut inner: HashSet<_> =
            region.nested().into_iter().flat_map(|it| it.values(Access::Defines)).collect();
        inner.extend(self.graph.nodes[inside.clone()].iter().flat_map(|node| &node.outputs));

        // Most arithmetic on shapes is dead, and must not keep values outside alive.
        let of_children = region.children().into_iter().flat_map(Region::nested);
        let mut live: HashSet<_> = of_children.flat_map(Region::ports).map(|(_, id)| id).collect();
        live.extend(region.values(Access::Leaves));
        let (mut captures, graph) = (BTreeMap::new(), &mut self.graph);
        let mut capture = |id: &mut ValueId| {
            if !inner.contains(id) && !self.constants.contains(id) {
                *id = *captures.entry(*id).or_insert_with(|| {
                    graph.values.push(graph.values[id.0].clone());
                    ValueId(graph.values.len() - 1)
                });
            }
        };
        for Node { inputs, outputs, .. } in graph.nodes[inside].iter_mut().rev() {
            if live.contains(&outputs[0]) {
                live.extend(inputs.iter());
                inputs.iter_mut().for_each(&mut capture);
            }
        }
        for child in region.children_mut() {
            let ports = child.ports_mut().into_iter();
            ports.filter(|(access, _)| *access == Access::Enters).for_each(|(_, id)| capture(id));
        }
        let ports = region.ports_mut().into_iter();
        ports.filter(|(access, _)| *access == Access::Leaves).for_each(|(_, id)| capture(id));

        for (_, id) in region.ports_mut() {
            if self.constants.contains(id) {
                *id = self.add_copy(*id, &format!("{}.copy", self.graph.value(*id).name));
                self.constants.remove(id);
            }
        }
        region.captures =
            captures.into_iter().map(|(outer, inner)| Capture { outer, inner }).collect();
        self.graph.regions.push(region);
    }
}
