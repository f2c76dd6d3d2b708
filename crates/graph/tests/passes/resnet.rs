//! Which nodes remain of a whole network.

use std::collections::HashSet;

use tunesmith_graph::optimize;
use tunesmith_ir::{Layout, ReduceOp, Stage};
use tunesmith_onnx::{Shapes, zoo};

use crate::{TARGET, keys, run_nodes};

#[test]
fn resnet18_is_twenty_convolutions_two_pools_and_a_dense_layer() {
    let imported = zoo::build("resnet18", 0).unwrap().import(&Shapes::default()).unwrap().unwrap();
    let graph = optimize(imported, &TARGET).graph;
    graph.verify().unwrap();
    let nodes = run_nodes(&graph);
    let reduction = |stage: &Stage| stage.body.reduction().map(|(op, vars, _)| (op, vars.len()));
    let mut expected = vec![Some((ReduceOp::Sum, 3)); 20];
    expected.insert(1, Some((ReduceOp::Max, 2)));
    expected.extend([Some((ReduceOp::Sum, 2)), Some((ReduceOp::Sum, 1))]);
    assert_eq!(nodes[0].name, "conv1+maxpool");
    assert_eq!(
        nodes.iter().flat_map(|node| &node.func.stages).map(reduction).collect::<Vec<_>>(),
        expected,
        "{graph}"
    );
    for node in &nodes[..20] {
        assert_eq!(graph.value(node.outputs[0]).layout, Layout::blocked(4, 1, 8), "{}", node.name);
    }
    // Each width has a 3x3 convolution with a residual and one without, and all but the first
    // have two strided ones.
    assert_eq!(keys(&graph).into_iter().collect::<HashSet<_>>().len(), 1 + 4 * 2 + 3 * 2 + 2);
}
