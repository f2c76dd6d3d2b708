//! Finds the instruction for a loop that is marked `dot`.

use tunesmith_ir::outline::{Loop, LoopKind};
use tunesmith_ir::{Dot, Product, ReduceOp, Target, TensorId};

use crate::Error;
use crate::scheduled_func::ScheduledFunc;

#[derive(Clone, Copy)]
pub struct DotInstruction {
    pub kind: Dot,
    /// Whether the term has its factors in the other order.
    pub is_swapped: bool,
}

/// The target's instructions for a stage's term, those with most terms first.
pub fn instructions(
    scheduled: &ScheduledFunc,
    stage: TensorId,
    target: &Target,
) -> Vec<DotInstruction> {
    let func = &scheduled.func;
    let Some((ReduceOp::Sum, _, term)) = scheduled.stage(stage).body.reduction() else {
        return Vec::new();
    };
    let Some(product) = Product::of(term, &func.tensors) else { return Vec::new() };
    let found = product.instructions(&func.tensors, func.numerics, target).into_iter();
    found
        .map(|(kind, [first, _])| DotInstruction {
            kind,
            is_swapped: !std::ptr::eq(first, product.factors[0]),
        })
        .collect()
}

/// The stage's loop that is marked `dot`, if it has one.
pub fn marked_loop(scheduled: &ScheduledFunc, stage: TensorId) -> Option<Loop> {
    let mut loops = scheduled.nests[stage.0].loops.iter().copied();
    loops.find(|each| each.kind == LoopKind::Dot && each.extent > 1)
}

/// The instruction for that loop.
pub fn instruction(
    scheduled: &ScheduledFunc,
    stage: TensorId,
    target: &Target,
) -> Result<Option<DotInstruction>, Error> {
    let Some(Loop { extent, .. }) = marked_loop(scheduled, stage) else { return Ok(None) };
    let mut all = instructions(scheduled, stage, target).into_iter();
    let found = all.find(|each| each.kind.terms() == extent).ok_or_else(|| Error::Stage {
        stage: scheduled.name(stage).into(),
        why: format!(
            "this {} target has no instruction that sums {extent} of its terms exactly",
            target.isa
        ),
    });
    found.map(Some)
}

/// Refuses a `dot` or `matrix` loop for which the target has no instruction.
pub fn check(scheduled: &ScheduledFunc, target: &Target) -> Result<(), Error> {
    scheduled.func.stages.iter().try_for_each(|stage| {
        let mut loops = scheduled.nests[stage.output.0].loops.iter();
        if !target.extensions.amx && loops.any(|each| each.kind == LoopKind::Matrix) {
            let why = format!("this {} target has no matrix registers", target.isa);
            return Err(Error::Stage { stage: scheduled.name(stage.output).into(), why });
        }
        // A GPU's instruction depends on the other loops too, so it is checked with them.
        match target.isa.gpu() {
            Some(_) => Ok(()),
            None => instruction(scheduled, stage.output, target).map(drop),
        }
    })
}
