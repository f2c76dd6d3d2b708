//! Copies an operand once for each term that reads it, which turns a sliding window into a plain
//! matrix product.
//!
//! ```text
//! Y[k, i] = sum[r](X[2*i + r] * W[k, r])   im2col X   Y.unfolded[i, r] = X[2*i + r]
//!                                                     Y[k, i] = sum[r](Y.unfolded[i, r] * W[k, r])
//! ```

use tunesmith_ir::{Expr, Index, Read, TensorId, Var};

use super::over_axes;
use crate::scheduled_func::{Refusal, ScheduledFunc};

pub fn unfold(
    scheduled: &mut ScheduledFunc,
    output: TensorId,
    tensor: &str,
) -> Result<(), Refusal> {
    scheduled.require_untouched(output)?;
    let (source, mut stage) = (scheduled.find(tensor)?, scheduled.stage(output).clone());
    let (op, vars, term) = stage.body.reduction().ok_or("the stage has no reduction")?;
    let (vars, mut term) = (vars.to_vec(), term.clone());
    let reads: Vec<_> = term.reads().into_iter().filter(|read| read.tensor == source).collect();
    let [read] = reads[..] else {
        return Err(format!("the reduction must read {tensor} exactly once"));
    };
    let is_used = |var: &Var| read.subscripts.iter().any(|at| at.uses(*var));
    let used: Vec<Var> = (0..stage.axes.len()).map(Var).filter(is_used).collect();
    let rank = scheduled.func.tensor(output).shape.len();
    if used.iter().any(|var| var.0 >= rank && !vars.contains(var)) {
        return Err(format!("{tensor} is read at a position that is looked up"));
    }

    let (axes, read) = over_axes(&stage, &used, read, &[]);
    let storage = Expr::Read(read.clone()).storage(&scheduled.func.tensors);
    let copy =
        scheduled.add_stage(output, "unfolded", axes.len(), axes, Expr::Read(read), Vec::new());
    scheduled.func.tensors[copy.0].dtype = storage;
    let subscripts: Vec<_> = used.into_iter().map(Index::from).collect();
    term.rewrite(&mut |node| {
        if matches!(node, Expr::Read(Read { tensor, .. }) if *tensor == source) {
            *node = Expr::read(copy, subscripts.clone());
        }
    });
    stage.body.replace_reduction(Expr::Reduce(op, vars, term.into()));
    scheduled.redefine(stage, scheduled.conditions[output.0].clone());
    Ok(())
}
