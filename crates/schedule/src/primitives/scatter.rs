//! Runs a reduction over its terms alone, and lets each update the one output that it counts for.
//!
//! ```text
//! for s: for d:                                          for s: for d: Y.scattered[s, d] = 0
//!     Y[s, d] = sum[i](select(S[i] == s, X[i, d], 0))    for d: for i: Y.scattered[S[i], d] += X[i, d]
//!                                                        for s: for d: Y[s, d] = Y.scattered[s, d]
//! ```
//!
//! The update keeps the term's test, so a position outside the axis adds nothing to the nearest
//! element.

use tunesmith_ir::{
    BinaryOp, DType, Expr, Index, MAX_CHAIN, ReduceOp, Scalar, Scatter, Size, Stage, TensorId, Var,
};

use crate::scheduled_func::{LoopGuard, Refusal, ScheduledFunc};

pub fn rewrite(scheduled: &mut ScheduledFunc, output: TensorId) -> Result<(), Refusal> {
    scheduled.require_untouched(output)?;
    let mut stage = scheduled.stage(output).clone();
    let Scatter { targets, otherwise } = stage.scatter(&scheduled.func.tensors).ok_or(
        "its term must be like `select(S[i] == s, X[i], 0)`, where `s` is an index of the output",
    )?;
    let (op, vars, term) = stage.body.reduction().expect("a scatter is a reduction");
    let terms: Size = vars.iter().map(|var| stage.axes[var.0].extent).product();
    let (dtype, identity) = (otherwise.dtype(), op.identity(otherwise.dtype()));
    if otherwise != identity && !scheduled.conditions[output.0].is_empty() {
        return Err("it must count its terms, and an earlier step has ruled some out".into());
    }
    let mut add = |part, op, term| add_update(scheduled, &stage, &targets, part, op, term);
    let result = if otherwise != identity {
        // The literal takes part in an extreme, unless every term counts for that output.
        let counts = if terms.typical() < i32::MAX.into() { DType::I32 } else { DType::I64 };
        let [zero, one] = [0, 1].map(|number| Scalar::from_int(counts, number));
        let count = add("count", ReduceOp::Sum, remasked(term, Some(one), zero));
        let extreme = add("scattered", op, remasked(term, None, identity));
        let has_all = Expr::binary(BinaryOp::Eq, count, Expr::from_index(terms.into(), counts));
        let with_literal = Expr::binary(op.combiner(), extreme.clone(), Expr::Const(otherwise));
        Expr::Select(has_all.into(), extreme.into(), with_literal.into())
    } else if (op, dtype) == (ReduceOp::Sum, DType::F32) && terms.most() > MAX_CHAIN {
        // Any number of terms may land on one element, so the sum cannot be cut into short chains.
        let wide = add("scattered", op, Expr::Cast(DType::F64, term.clone().into()));
        Expr::Cast(DType::F32, wide.into())
    } else {
        add("scattered", op, term.clone())
    };
    stage.body.replace_reduction(result);
    scheduled.redefine(stage, Vec::new());
    Ok(())
}

/// A scatter's term with another literal where it does not count, and perhaps where it does.
fn remasked(term: &Expr, counted: Option<Scalar>, otherwise: Scalar) -> Expr {
    if let Expr::Lookup(var, position, body) = term {
        return Expr::Lookup(*var, position.clone(), remasked(body, counted, otherwise).into());
    }
    let (conditions, value, _) = term.as_masked().expect("a scatter's term has a test");
    counted
        .map_or_else(|| value.clone(), Expr::Const)
        .masked(conditions.into_iter().cloned(), otherwise)
}

/// Adds a stage that each term updates, and returns a read of it.
fn add_update(
    scheduled: &mut ScheduledFunc,
    stage: &Stage,
    targets: &[(Var, Expr)],
    part: &str,
    op: ReduceOp,
    term: Expr,
) -> Expr {
    let (_, vars, _) = stage.body.reduction().expect("a scatter is a reduction");
    let (rank, dtype) =
        (scheduled.func.tensor(stage.output).shape.len(), term.dtype(&scheduled.func.tensors));
    let reduction = Expr::Reduce(op, vars.to_vec(), term.clone().into());
    let tensor =
        scheduled.add_stage(stage.output, part, rank, stage.axes.clone(), reduction, Vec::new());

    let element = Expr::read(tensor, (0..rank).map(|axis| Index::from(Var(axis))).collect());
    let mut update = Expr::binary(op.combiner(), element.clone(), term);
    for (axis, position) in targets {
        let position = position.clone().clamped(stage.axes[axis.0].extent, &scheduled.func.tensors);
        update = Expr::Lookup(*axis, position.into(), update.into());
    }
    let position = scheduled.func.stage_of(tensor).expect("it was just added");
    scheduled.func.stages[position].body = update;

    let tests =
        scheduled.conditions[stage.output.0].iter().map(|test| scheduled.in_loops(tensor, test));
    let guards = tests.map(|test| LoopGuard { test, reduces: false }).collect();
    let nest = &mut scheduled.nests[tensor.0];
    let is_target = |var: Var| targets.iter().any(|(axis, _)| nest.axes[axis.0].uses(var));
    nest.loops.retain(|each| !is_target(each.var));
    nest.loops.iter_mut().for_each(|each| each.reduces = false);
    (nest.guards, nest.scatter_start, nest.is_changed) = (guards, Some(op.identity(dtype)), true);
    element
}

/// The function in which a stage that is updated instead gets its starting value.
pub fn start_form(scheduled: &ScheduledFunc, tensor: TensorId) -> Option<ScheduledFunc> {
    let (start, rank) =
        (scheduled.nests[tensor.0].scatter_start?, scheduled.func.tensor(tensor).shape.len());
    let (mut form, axes) = (scheduled.clone(), scheduled.stage(tensor).axes[..rank].to_vec());
    form.nests.iter_mut().for_each(|nest| _ = nest.attachment.take_if(|at| at.consumer == tensor));
    form.redefine(Stage { output: tensor, axes, body: Expr::Const(start) }, Vec::new());
    Some(form)
}
