//! Skips the terms that a comparison of indices rules out, in place of computing and masking them.
//!
//! ```text
//! for j < N: Y[i] += select(j <= i, X[j], 0)    =>    for j < i + 1: Y[i] += X[j]
//! ```

use tunesmith_ir::{BinaryOp, Expr, Index, TensorId};

use crate::scheduled_func::{Refusal, ScheduledFunc};

pub fn skip_terms(scheduled: &mut ScheduledFunc, output: TensorId) -> Result<(), Refusal> {
    let refusal = "its term must be like `select(j <= i, X[j], 0)`";
    let (op, vars, term) = scheduled.stage(output).body.reduction().ok_or(refusal)?;
    let masked = term.as_masked().filter(|&(.., literal)| literal == op.identity(literal.dtype()));
    let (conditions, value, identity) = masked.ok_or(refusal)?;
    let tests = Vec::from_iter(conditions.iter().filter_map(|condition| as_test(condition)));
    if tests.is_empty() {
        return Err(refusal.into());
    }
    let rest = conditions.into_iter().filter(|condition| as_test(condition).is_none()).cloned();
    let reduction = Expr::Reduce(op, vars.to_vec(), value.clone().masked(rest, identity).into());
    let position = scheduled.func.stage_of(output).expect("the stage is computed");
    scheduled.func.stages[position].body.replace_reduction(reduction);
    scheduled.conditions[output.0].extend(tests);
    Ok(())
}

/// The index that is `>= 0` where a comparison of indices holds.
fn as_test(condition: &Expr) -> Option<Index> {
    let Expr::Binary(op @ (BinaryOp::Lt | BinaryOp::Le), a, b) = condition else { return None };
    let [a, b] = [a, b].map(|side| match &**side {
        Expr::Index(index) => Some(index.clone()),
        other => other.as_size().map(Index::from),
    });
    Some(b? - a? - i64::from(*op == BinaryOp::Lt))
}
