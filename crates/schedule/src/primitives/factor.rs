//! Hoists the product of two operands out of a reduction's term, into a stage of its own.
//!
//! ```text
//! Y[i, r] = sum[j, k](X[i, j, k] * B[j, r] * C[k, r])    factor B C
//!
//! Y.factor[j, k, r] = B[j, r] * C[k, r]
//! Y[i, r] = sum[j, k](X[i, j, k] * Y.factor[j, k, r])
//! ```

use std::ops::Mul;

use tunesmith_ir::{Expr, Index, Read, TensorId, Var};

use super::over_axes;
use crate::scheduled_func::{Refusal, ScheduledFunc};

pub fn hoist(
    scheduled: &mut ScheduledFunc,
    output: TensorId,
    names: &[String; 2],
) -> Result<(), Refusal> {
    scheduled.require_untouched(output)?;
    let mut stage = scheduled.stage(output).clone();
    let (op, vars, term) = stage.body.reduction().ok_or("the stage has no reduction")?;
    let (vars, mut factors) = (vars.to_vec(), term.factors());
    let mut take = |name: &String| -> Result<Read, Refusal> {
        let tensor = scheduled.find(name)?;
        let is_wanted =
            |factor: &&Expr| matches!(factor, Expr::Read(read) if read.tensor == tensor);
        let at = factors.iter().position(is_wanted);
        let at = at.ok_or_else(|| format!("no read of {name} is left among the term's factors"))?;
        Ok(factors.remove(at).reads()[0].clone())
    };
    let pair = [take(&names[0])?, take(&names[1])?];

    let rank = scheduled.func.tensor(output).shape.len();
    let is_used = |var: &Var| pair.iter().flat_map(|read| &read.subscripts).any(|at| at.uses(*var));
    let axes = vars.iter().copied().chain((0..rank).map(Var));
    let used: Vec<Var> = axes.filter(is_used).collect();
    let [(axes, first), (_, second)] = pair.map(|read| over_axes(&stage, &used, &read, &[]));
    let body = Expr::Read(first) * Expr::Read(second);
    let product = scheduled.add_stage(output, "factor", axes.len(), axes, body, Vec::new());

    let product = Expr::read(product, used.into_iter().map(Index::from).collect());
    let term = factors.into_iter().cloned().chain([product]).reduce(Mul::mul);
    stage.body.replace_reduction(Expr::Reduce(op, vars, term.expect("there is one").into()));
    scheduled.redefine(stage, scheduled.conditions[output.0].clone());
    Ok(())
}
