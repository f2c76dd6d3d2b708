//! How much of a model's weights each node reads, and which nodes read the same.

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
    /// For each layer, the size of one node's weights, and of those read between two uses of them.
    pub own: Vec<usize>,
    pub between_uses: Vec<usize>,
}

impl WeightTraffic {
    pub fn new(graph: &Graph, compiled: &Compiled) -> Self {
        let (mut users, mut own) = (HashMap::<_, usize>::new(), vec![0; compiled.layers.len()]);
        for (node, &layer) in graph.nodes.iter().zip(&compiled.layer_of) {
            if !runs_at_load(node, &compiled.constant) {
                *users.entry(sharing_key(node, layer, &compiled.constant)).or_default() += 1;
                let bytes = weight_bytes(node, &compiled.layers[layer].program, &compiled.constant);
                own[layer] = bytes.max(own[layer]);
            }
        }
        let bytes = users.keys().map(|key| own[key.0]).sum();
        let mut between_uses = vec![bytes; own.len()];
        for (key, _) in users.iter().filter(|user| *user.1 > 1) {
            between_uses[key.0] = own[key.0];
        }
        Self { bytes, own, between_uses }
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
