//! Evaluates small constant nodes with the interpreter, which takes less time than compiling them.
//!
//! ```text
//! before   N[] = 64    S[] = 1 / sqrt(f32(N[]))    Y[i] = X[i] * S[]
//! after                S[] = 0.125                 Y[i] = X[i] * S[]
//! ```

use tunesmith_ir::{Graph, interpret};

/// The most operations and stores in a node that is interpreted.
const MAX_WORK: f64 = 2048.0;

pub fn evaluate_small_constants(graph: &mut Graph) {
    let is_output = graph.output_flags();
    for node in std::mem::take(&mut graph.nodes) {
        let arguments = node.inputs.iter().map(|&input| graph.value(input).data.as_deref());
        let is_inner = !node.outputs.iter().any(|output| is_output[output.0]);
        let known = arguments.collect::<Option<Vec<_>>>();
        let known =
            known.filter(|_| is_inner && !node.func.is_open() && node.func.work() <= MAX_WORK);
        // If a lookup is out of range, keep the node, which reports the error when it runs.
        match known.and_then(|arguments| interpret::run(&node.func, &arguments).ok()) {
            Some(results) => {
                for (output, tensor) in node.outputs.iter().zip(results) {
                    graph.values[output.0].data = Some(tensor.into());
                }
            }
            None => graph.nodes.push(node),
        }
    }
}
