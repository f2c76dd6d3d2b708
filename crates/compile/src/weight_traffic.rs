//! How many bytes of weights each layer reads, and how many are read between two uses of them.

use std::collections::HashMap;

use tunesmith_ir::loops::{BufferKind, Phase};
use tunesmith_ir::{Graph, Node, ValueId};

use crate::compiled::{Compiled, runs_at_load};
use crate::program::{ALIGN, Program};

/// Nodes with one layer and the same constants, like the steps of a loop, share packed weights.
type SharingKey = (usize, Vec<ValueId>);

fn sharing_key(node: &Node, layer: usize, constant: &[bool]) -> SharingKey {
    (layer, node.inputs.iter().copied().filter(|value| constant[value.0]).collect())
}

pub struct WeightTraffic {
    /// The size of all the weights that a call reads.
    pub bytes: usize,
    /// For each layer, the size of one node's weights.
    pub per_node: Vec<usize>,
    /// For each layer, the bytes of weights read from one use of its weights to the next. That is
    /// all of the model's, unless several nodes share the layer's.
    pub between_uses: Vec<usize>,
}

impl WeightTraffic {
    pub fn new(graph: &Graph, compiled: &Compiled) -> Self {
        let (mut users, mut per_node) =
            (HashMap::<_, usize>::new(), vec![0; compiled.layers.len()]);
        for (node, &layer) in graph.nodes.iter().zip(&compiled.layer_of) {
            if !runs_at_load(node, &compiled.constant) {
                *users.entry(sharing_key(node, layer, &compiled.constant)).or_default() +=
                    compiled.blocks.runs(node);
                let bytes = weight_bytes(node, &compiled.layers[layer].program, &compiled.constant);
                per_node[layer] = bytes.max(per_node[layer]);
            }
        }
        let bytes = users.keys().map(|&(layer, _)| per_node[layer]).sum();
        let mut between_uses = vec![bytes; per_node.len()];
        for (&(layer, _), _) in users.iter().filter(|&(_, &count)| count > 1) {
            between_uses[layer] = per_node[layer];
        }
        Self { bytes, per_node, between_uses }
    }
}

/// The size of the weights that a node reads on every call, packed or as they came.
fn weight_bytes(node: &Node, program: &Program, constant: &[bool]) -> usize {
    let weights = program.buffers(Phase::Run).filter(|(_, buffer)| match buffer.kind {
        BufferKind::Argument(number) => constant[node.inputs[number].0],
        kind => kind == BufferKind::Packed,
    });
    weights.map(|(_, buffer)| buffer.bytes().next_multiple_of(ALIGN)).sum()
}
