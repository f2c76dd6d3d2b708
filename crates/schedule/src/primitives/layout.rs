//! Gives a tensor another layout. The caller's arrays keep theirs, so those are converted.
//!
//! ```text
//! Y[i, j] = f(X[i, j])    X: layout 1 0    X.converted[i, j] = X[i, j]      by columns
//!                         Y: layout 1 0    Y[i, j] = f(X.converted[i, j])   by columns
//!                                          Y.converted[i, j] = Y[i, j]      the output
//! ```

use tunesmith_ir::{Expr, Layout, Role, TensorId};

use crate::scheduled_func::{Refusal, ScheduledFunc};

pub fn set(
    scheduled: &mut ScheduledFunc,
    tensor: TensorId,
    layout: &Layout,
) -> Result<(), Refusal> {
    layout.check(scheduled.func.tensor(tensor).shape.len())?;
    let is_argument = scheduled.func.tensor(tensor).role != Role::Computed;
    let output = scheduled.func.outputs.iter().position(|&output| output == tensor);
    if *layout == scheduled.layouts[tensor.0] || (!is_argument && output.is_none()) {
        scheduled.layouts[tensor.0] = layout.clone();
        return Ok(());
    }
    let mut prefetches = scheduled.nests.iter().flat_map(|nest| &nest.prefetches);
    if prefetches.any(|&(prefetched, _)| prefetched == tensor) {
        return Err(format!("an earlier step prefetches {}", scheduled.name(tensor)));
    }

    let name = scheduled.name(tensor).to_owned() + Layout::CONVERTED;
    let copy = scheduled.func.define_copy(&name, tensor);
    scheduled.layouts.push(layout.clone());
    if let Some(output) = output {
        scheduled.func.outputs[output] = copy;
        scheduled.layouts.swap(tensor.0, copy.0);
    } else {
        scheduled.func.stages.rotate_right(1);
        for reader in &mut scheduled.func.stages[1..] {
            reader.body.rewrite(&mut |node| match node {
                Expr::Read(read) if read.tensor == tensor => read.tensor = copy,
                _ => {}
            });
        }
    }
    scheduled.add_default_nests();
    Ok(())
}
