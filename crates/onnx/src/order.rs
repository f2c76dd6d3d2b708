//! Sorts a graph's nodes topologically.

use std::collections::{BTreeSet, HashMap};

use crate::error::{Result, refuse, require};
use crate::proto::NodeProto;

/// The names that a node reads, including those that its subgraphs capture.
fn reads(node: &NodeProto) -> Vec<&String> {
    let captured = node.subgraphs().flat_map(|graph| {
        let mut local: BTreeSet<_> = graph.node.iter().flat_map(|node| &node.output).collect();
        local.extend(graph.input.iter().map(|input| &input.name));
        local.extend(graph.initializer.iter().map(|tensor| &tensor.name));
        let outputs = graph.output.iter().map(|output| &output.name);
        graph.node.iter().flat_map(reads).chain(outputs).filter(move |name| !local.contains(name))
    });
    node.input.iter().chain(captured).collect()
}

/// Puts each node after the nodes that it reads from, and otherwise keeps the file's order.
pub fn producers_first(nodes: &[NodeProto]) -> Result<Vec<&NodeProto>> {
    let mut producers = HashMap::new();
    for (position, node) in nodes.iter().enumerate() {
        for name in node.output.iter().filter(|name| !name.is_empty()) {
            let first = producers.insert(name, position).is_none();
            require!(first, "{}: `{name}` is defined twice", node.location());
        }
    }
    let read: Vec<_> = nodes.iter().map(reads).collect();
    let sources = |node: usize| read[node].iter().filter_map(|name| producers.get(name));

    let mut readers = vec![Vec::new(); nodes.len()];
    for node in 0..nodes.len() {
        sources(node).for_each(|&source| readers[source].push(node));
    }
    let mut awaited: Vec<usize> = (0..nodes.len()).map(|node| sources(node).count()).collect();
    let mut ready: BTreeSet<usize> = (0..nodes.len()).filter(|&node| awaited[node] == 0).collect();
    let mut order = Vec::new();
    while let Some(node) = ready.pop_first() {
        order.push(&nodes[node]);
        for &reader in &readers[node] {
            awaited[reader] -= 1;
            if awaited[reader] == 0 {
                ready.insert(reader);
            }
        }
    }

    let Some(mut node) = awaited.iter().position(|&count| count > 0) else { return Ok(order) };
    // That node may only be downstream of the cycle: walk upstream until one repeats.
    let mut seen = BTreeSet::new();
    while seen.insert(node) {
        node = sources(node).copied().find(|&source| awaited[source] > 0).unwrap_or(node);
    }
    refuse!("the graph has a cycle through {}", nodes[node].location())
}
