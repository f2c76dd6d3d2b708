//! Classification losses.

use tunesmith_ir::{Expr, Index, ReduceOp, TensorId};

use super::reduce::{Reduction, log_probabilities};
use super::terms::*;
use crate::axes::{TensorRef, read};
use crate::error::{Result, require};
use crate::op_call::{OpCall, OpOutput};

pub fn negative_log_likelihood(call: &mut OpCall) -> Result<OpOutput> {
    let (x, _) = call.input_with_channels()?;
    loss(call, x).map(OpOutput::Computed)
}

pub fn softmax_cross_entropy(call: &mut OpCall) -> Result<OpOutput> {
    let (x, _) = call.input_with_channels()?;
    let row = Reduction::new(x.shape, |axis| axis == 1, false);
    let id = log_probabilities(call, x, &row)?;
    Ok(OpOutput::Stages(vec![loss(call, TensorRef { id, ..x })?, id]))
}

/// `x` holds the logarithms of probabilities, with the classes on its second axis.
fn loss(call: &mut OpCall, x: TensorRef) -> Result<TensorId> {
    let (target, classes) = (call.integers(1, "Target")?, x.shape[1]);
    let fits = classes != 0
        && call.witness.same_shape(target.shape, &[&x.shape[..1], &x.shape[2..]].concat());
    require!(fits, "targets of shape {:?} do not fit scores of shape {:?}", target.shape, x.shape);
    let weights = call.optional(2, |call, at| call.shaped_operand(at, "Weights", &[classes]))?;
    let wide = convert(target.dtype, tunesmith_ir::DType::I64, target.here());
    let is_counted = call.int("ignore_index")?.map(|ignored| ne(wide.clone(), index(ignored)));

    // Adds a stage with the weighted `value` of each target's class, or 0 for an ignored target.
    let mut per_target = |name, value: &dyn Fn(Vec<Index>) -> Expr| {
        call.stage_over(name, target.shape, |axes| {
            let (mut point, class) = (axes.point(), axes.bind(classes));
            point.insert(1, class.into());
            let term = weights.into_iter().fold(value(point), |term, all| term * all.at([class]));
            let picked =
                lookup(class, select_if_all(is_counted.clone(), wide.clone(), index(0)), term);
            select_if_all(is_counted.clone(), picked, float(0.0))
        })
    };
    let losses = per_target("Losses", &|point| neg(x.at(point)))?;
    let target_weights = per_target("Shares", &|_| literal(x.dtype, 1))?;
    let modes = [("mean", Some(true)), ("sum", Some(false)), ("none", None)];
    let Some(averages) = call.choice("reduction", &modes)? else { return Ok(losses) };
    let all = Reduction::new(target.shape, |_| true, false);
    let total = |tensor| all.of(ReduceOp::Sum, read(tensor, all.source.clone()));
    let divisor =
        averages.then(|| all.stage(call, "Divisor", total(target_weights))).transpose()?;
    all.stage(
        call,
        "Y",
        divisor.into_iter().fold(total(losses), |sum, by| sum / all.read_result(by)),
    )
}
