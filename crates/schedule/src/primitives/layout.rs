//! Gives a tensor another layout. The caller's arrays keep theirs, so those are converted.
//!
//! ```text
//! Y[i, j] = f(X[i, j])    X: layout 1 0    X.converted[i, j] = X[i, j]      by columns
//!                         Y: layout 1 0    Y[i, j] = f(X.converted[i, j])   by columns
//!                                          Y.converted[i, j] = Y[i, j]      the output
//! ```

use tunesmith_ir::{Expr, Layout, Role, TensorId};

use crate::scheduled_func::{Refusal, ScheduledFunc};

pub fn set(program: &mut ScheduledFunc, tensor: TensorId, layout: &Layout) -> Result<(), Refusal> {
    layout.check(program.func.tensor(tensor).shape.len())?;
    let is_argument = program.func.tensor(tensor).role != Role::Computed;
    let output = program.func.outputs.iter().position(|&output| output == tensor);
    if *layout == program.layouts[tensor.0] || (!is_argument && output.is_none()) {
        program.layouts[tensor.0] = layout.clone();
        return Ok(());
    }
    if program.nests.iter().flat_map(|nest| &nest.prefetches).any(|fetched| fetched.0 == tensor) {
        return Err(format!("an earlier step prefetches {}", program.name(tensor)));
    }

    let name = program.name(tensor).to_owned() + Layout::CONVERTED;
    let copy = program.func.define_copy(&name, tensor);
    program.layouts.push(layout.clone());
    if let Some(output) = output {
        program.func.outputs[output] = copy;
        program.layouts.swap(tensor.0, copy.0);
    } else {
        program.func.stages.rotate_right(1);
        for reader in &mut program.func.stages[1..] {
            reader.body.rewrite(&mut |node| match node {
                Expr::Read(read) if read.tensor == tensor => read.tensor = copy,
                _ => {}
            });
        }
    }
    program.add_plain_nests();
    Ok(())
}
