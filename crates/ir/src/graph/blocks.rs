//! Divides a graph's nodes into the blocks that run before, inside and after its regions.

use super::region::{Access, Region, RegionKind, Trips};
use super::{Graph, Node, ValueId};

/// The runs of nodes between region borders, numbered in the order in which they are written.
///
/// The graph, a loop's body and a branch's arm each have a block before each of their regions, and
/// one at their end. A node is in the first block that needs its result.
#[derive(Clone, Debug)]
pub struct Blocks {
    of_value: Vec<usize>,
    /// How often each block runs in a typical call. Where data decides that, it counts as once.
    runs: Vec<usize>,
}

impl Blocks {
    /// The result stays true if nodes are later removed or repeated.
    pub fn of(graph: &Graph) -> Self {
        let mut this = Self { of_value: vec![usize::MAX; graph.values.len()], runs: Vec::new() };
        this.add_body(&graph.regions, &graph.outputs, 1);
        let last = this.runs.len() - 1;
        this.of_value.iter_mut().for_each(|block| *block = last.min(*block));
        for node in graph.nodes.iter().rev() {
            let block = node.outputs.iter().map(|id| this.of_value[id.0]).min().unwrap_or(last);
            this.need(node.inputs.iter().chain(&node.outputs).copied(), block);
        }
        this
    }

    pub fn count(&self) -> usize {
        self.runs.len()
    }

    pub fn of_node(&self, node: &Node) -> usize {
        self.of_value[node.outputs[0].0]
    }

    /// How often a node runs in a typical call, unless it runs at load.
    pub fn runs(&self, node: &Node) -> usize {
        self.runs[self.of_node(node)]
    }

    fn need(&mut self, values: impl Iterator<Item = ValueId>, block: usize) {
        values.for_each(|id| self.of_value[id.0] = self.of_value[id.0].min(block));
    }

    fn add_block(&mut self, results: impl Iterator<Item = ValueId>, runs: usize) {
        self.need(results, self.runs.len());
        self.runs.push(runs);
    }

    fn add_body(&mut self, regions: &[Region], results: &[ValueId], runs: usize) {
        for region in regions {
            self.add_block(region.values(Access::Enters), runs);
            match &region.kind {
                RegionKind::Loop(body) => {
                    let trips = match body.trips {
                        Trips::Size(size) => size.typical().max(1) as usize,
                        Trips::Value(_) | Trips::Unlimited => 1,
                    };
                    let runs = runs.saturating_mul(trips).min(u32::MAX as usize);
                    self.add_body(&body.regions, &body.results(), runs);
                }
                RegionKind::Branch(branch) => {
                    for arm in &branch.arms {
                        self.add_body(&arm.regions, &arm.results, runs);
                    }
                }
            }
        }
        self.add_block(results.iter().copied(), runs);
    }
}
