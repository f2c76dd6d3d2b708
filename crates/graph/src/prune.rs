//! Drops what no output needs.
//!
//! ```text
//! before   A = exp(X)    B = A + 1    Y = X * 2    output Y
//! after                               Y = X * 2    output Y
//! ```

use crate::program::Program;

pub fn prune(program: &mut Program) {
    let mut needed = vec![false; program.tensors.len()];
    program.outputs.iter().for_each(|output| needed[output.0] = true);
    for group in program.groups.iter_mut().rev() {
        for stage in group.stages.iter().rev() {
            if needed[stage.output.0] {
                stage.body.reads().iter().for_each(|read| needed[read.tensor.0] = true);
            }
        }
        group.stages.retain(|stage| needed[stage.output.0]);
    }
    program.groups.retain(|group| !group.stages.is_empty());
}
