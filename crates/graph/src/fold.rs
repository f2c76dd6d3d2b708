//! Folds constant factors that follow a sum of products into its constant operand, and the constant
//! terms around them into one. This is what removes a batch normalization after a convolution.
//!
//! ```text
//! before   run:   Y[k, i] = (sum[c](X[c, i] * W[k, c]) + B[k]) * S[k] + T[k]
//!
//! after    load:  V[k, c] = W[k, c] * S[k]
//!          load:  C[k] = B[k] * S[k] + T[k]
//!          run:   Y[k, i] = sum[c](X[c, i] * V[k, c]) + C[k]
//! ```

use tunesmith_ir::{
    Axis, BinaryOp, DType, Expr, Index, Numerics, Read, ReduceOp, Size, Stage, Var,
};

use crate::expr::{is_pointwise, substitute, variables};
use crate::quantized::is_large_and_narrow;
use crate::scaling::{self, is_safe_gain, may_invert};
use crate::sensitivity;
use crate::stage_graph::StageGraph;

pub fn fold_scales(graph: &mut StageGraph) {
    let numerics = sensitivity::numerics(graph);
    for mut group in std::mem::take(&mut graph.groups) {
        for stage in
            group.stages.iter_mut().filter(|stage| numerics[stage.output.0] > Numerics::Exact)
        {
            fold_stage(graph, &group.name, stage);
            invert_divisors(graph, &group.name, stage);
        }
        graph.groups.push(group);
    }
}

fn fold_stage(graph: &mut StageGraph, group_name: &str, stage: &mut Stage) {
    let Some(weights) = constant_operand(graph, stage) else { return };
    let rank = graph.tensor(stage.output).shape.len();
    let shape = &graph.tensor(weights.tensor).shape;
    let channel = |(subscript, &extent): (&Index, &Size)| {
        subscript.as_var().filter(|var| var.0 < rank && stage.axes[var.0].extent == extent)
    };
    let channels = weights.subscripts.iter().zip(shape).map(channel).collect();
    let mut folder = ScaleFolder { graph, group_name, axes: &stage.axes, weights, channels };
    folder.fold_within(&mut stage.body);
}

/// Replaces a division by a constant scalar with a multiplication by its inverse, which is many
/// times faster. This applies only to a sum of products, whose last bit depends on the schedule
/// anyway.
fn invert_divisors(graph: &mut StageGraph, group_name: &str, stage: &mut Stage) {
    let is_product =
        matches!(stage.body.reduction(), Some((ReduceOp::Sum, _, Expr::Binary(BinaryOp::Mul, ..))));
    if !is_product || graph.is_constant(stage.output) {
        return;
    }
    let Stage { body, axes, .. } = stage;
    body.rewrite(&mut |node| {
        if let Expr::Binary(BinaryOp::Div, dividend, divisor) = node
            && dividend.any(&|inner| matches!(inner, Expr::Reduce(..) | Expr::Bound(_)))
            && is_pointwise(divisor)
            && graph.is_known_at_load(divisor, axes)
            && !divisor.any(&|inner| matches!(inner, Expr::Bound(_)))
            && variables(divisor).is_empty()
            && may_invert(graph, divisor, axes)
        {
            let inverse = Expr::number(divisor.dtype(&graph.tensors), 1.0) / Expr::clone(divisor);
            *node = Expr::clone(dividend)
                * graph.tabulate(format!("{group_name}.inverse"), inverse, axes);
        }
    });
}

/// The read of the weights, if the stage is an `f32` sum of products that runs on every call.
fn constant_operand(graph: &StageGraph, stage: &Stage) -> Option<Read> {
    let (ReduceOp::Sum, _, term @ Expr::Binary(BinaryOp::Mul, ..)) = stage.body.reduction()? else {
        return None;
    };
    if term.dtype(&graph.tensors) != DType::F32 || graph.is_constant(stage.output) {
        return None;
    }
    term.children().find_map(|factor| match factor {
        Expr::Read(read @ Read { fill: None, .. })
            if graph.is_constant(read.tensor) && !is_large_and_narrow(graph, read.tensor) =>
        {
            Some(read.clone())
        }
        _ => None,
    })
}

/// `sum * scale + shift`, where the scale and the shift are constant for each channel.
struct Affine {
    sum: Expr,
    scale: Option<Expr>,
    shift: Option<Expr>,
    /// A bound on the size of the scale.
    gain: f64,
}

struct ScaleFolder<'a> {
    graph: &'a mut StageGraph,
    group_name: &'a str,
    axes: &'a [Axis],
    weights: Read,
    /// For each axis of the weights, the output axis that runs over it, if one does.
    channels: Vec<Option<Var>>,
}

impl ScaleFolder<'_> {
    /// Rewrites the largest part of `expr` that is affine in the sum.
    fn fold_within(&mut self, expr: &mut Expr) {
        let Some(Affine { mut sum, scale, shift, .. }) = self.affine(expr) else {
            return expr.children_mut().for_each(|child| self.fold_within(child));
        };
        if let (Some(scale), Expr::Reduce(_, _, term)) = (scale, &mut sum) {
            let weights = Expr::Read(self.weights.clone());
            let factor = term.children_mut().find(|factor| **factor == weights);
            *factor.expect("the weights are a factor of the term") = self.scaled_weights(scale);
        }
        *expr = match shift {
            Some(shift) => {
                sum + self.graph.tabulate(format!("{}.bias", self.group_name), shift, self.axes)
            }
            None => sum,
        };
    }

    /// Writes `expr` as an affine function of the sum, if it is one and its scales are safe to
    /// move.
    fn affine(&self, expr: &Expr) -> Option<Affine> {
        use BinaryOp::{Add, Div, Mul, Sub};
        let (op, inner, constant) = match expr {
            Expr::Reduce(..) => {
                return Some(Affine { sum: expr.clone(), scale: None, shift: None, gain: 1.0 });
            }
            Expr::Binary(op @ (Add | Mul), left, right) if is_pointwise(left) => (*op, right, left),
            Expr::Binary(op @ (Add | Sub | Mul | Div), left, right) => (*op, left, right),
            _ => return None,
        };
        let constant = self.per_channel(constant)?;
        let Affine { sum, scale, shift, mut gain } = self.affine(inner)?;
        if matches!(op, Mul | Div) {
            gain *= scaling::gain(self.graph, &constant, self.axes, op == Div);
            is_safe_gain(gain).then_some(())?;
        }
        let apply = |value| Expr::binary(op, value, constant.clone());
        let apply_or = |value: Option<Expr>, identity| match (value, op) {
            (None, Add | Mul) => Some(constant.clone()),
            (value, _) => Some(apply(value.unwrap_or(Expr::float(identity)))),
        };
        Some(match op {
            Add | Sub => Affine { sum, scale, shift: apply_or(shift, 0.0), gain },
            _ => Affine { sum, scale: apply_or(scale, 1.0), shift: shift.map(apply), gain },
        })
    }

    /// `expr` in terms of the channels alone, if it is constant along every other axis.
    fn per_channel(&self, expr: &Expr) -> Option<Expr> {
        let is_channel = |var| self.channels.contains(&Some(var));
        let allowed = |var: Var| is_channel(var) || self.axes[var.0].extent == 1;
        let constant = is_pointwise(expr) && self.graph.is_known_at_load(expr, self.axes);
        (constant && variables(expr).into_iter().all(allowed)).then(|| {
            let mut expr = expr.clone();
            let replace = |var| if is_channel(var) { Index::from(var) } else { Index::from(0) };
            substitute(&mut expr, self.axes, replace);
            expr
        })
    }

    /// Defines a copy of the weights multiplied by `scale`, and returns the matching read of it.
    fn scaled_weights(&mut self, scale: Expr) -> Expr {
        let mut scale = self.graph.tabulate(format!("{}.scale", self.group_name), scale, self.axes);
        let shape = self.graph.tensor(self.weights.tensor).shape.iter().enumerate();
        let axes: Vec<Axis> =
            shape.map(|(axis, &extent)| Axis { name: format!("i{axis}"), extent }).collect();
        substitute(&mut scale, &axes, |var| {
            let axis = self.channels.iter().position(|&channel| channel == Some(var));
            Var(axis.expect("a scale depends on channels only")).into()
        });
        let identity = (0..axes.len()).map(|axis| Var(axis).into()).collect();
        let body = Expr::read(self.weights.tensor, identity) * scale;
        let scaled = self.graph.define(format!("{}.weights", self.group_name), axes, body);
        Expr::read(scaled, self.weights.subscripts.clone())
    }
}
