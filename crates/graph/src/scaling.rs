//! Decides whether a constant factor can be moved within a product without risking an overflow.

use std::borrow::Cow;

use tunesmith_ir::{Axis, Expr, Func, Index, Role, Size, Tensor, TensorId, Var, interpret};

use crate::expr::{substitute, variables};
use crate::stage_graph::StageGraph;

/// Moving a factor larger than this, or smaller than its inverse, could cause an overflow.
const MAX_FACTOR: f64 = 65536.0;
/// The most that moving factors may enlarge the terms of a sum. Enlarged terms could overflow even
/// though the sum does not.
const MAX_GAIN: f64 = 32.0;
/// A constant that takes more operations and stores than this to evaluate is not moved.
const MAX_WORK: f64 = 262_144.0;
/// Nor is one that is computed through more stages than this.
const MAX_STAGES: usize = 32;

/// Whether the terms of a sum may be multiplied by factors of at most this size. Only the largest
/// counts, since a tensor of scales may well hold zeros or tiny numbers for some channels.
pub fn is_safe_gain(gain: f64) -> bool {
    (1.0 / MAX_FACTOR..=MAX_GAIN).contains(&gain)
}

/// Whether a division by a constant scalar may become a multiplication by its inverse.
pub fn may_invert(graph: &StageGraph, divisor: &Expr, axes: &[Axis]) -> bool {
    (1.0 / MAX_FACTOR..=MAX_FACTOR).contains(&gain(graph, divisor, axes, true))
}

/// The most that multiplying by a pointwise constant, or with `divides` dividing by it, enlarges
/// any number. It is infinite if that is not known.
pub fn gain(graph: &StageGraph, constant: &Expr, axes: &[Axis], divides: bool) -> f64 {
    let mut evaluator = Evaluator { graph, work_left: MAX_WORK, stages_left: MAX_STAGES };
    let Some(values) = evaluator.values_of(constant, axes) else { return f64::INFINITY };
    let count = values.shape().iter().product::<i64>() as usize;
    let gains = (0..count).map(|at| match values.get(at).as_float().map_or(1.0, f64::abs) {
        size if size.is_nan() => f64::INFINITY,
        size if divides => size.recip(),
        size => size,
    });
    gains.fold(0.0, f64::max)
}

/// Interprets constants that would otherwise be computed only at load.
struct Evaluator<'a> {
    graph: &'a StageGraph,
    work_left: f64,
    stages_left: usize,
}

impl<'a> Evaluator<'a> {
    /// A tensor that holds every value of `expr`.
    fn values_of(&mut self, expr: &Expr, axes: &[Axis]) -> Option<Cow<'a, Tensor>> {
        let vars = variables(expr);
        let axes: Vec<Axis> = vars.iter().map(|var| axes[var.0].clone()).collect();
        if let Expr::Read(read) = expr
            && read.fill.is_none()
            && read.subscripts.iter().all(|at| at.as_var().is_some() || *at == Index::from(0))
            && self.graph.tensor(read.tensor).elements()
                == axes.iter().map(|a| a.extent).product::<Size>()
        {
            return self.tensor(read.tensor);
        }
        let mut body = expr.clone();
        substitute(&mut body, &axes, |var| Var(vars.partition_point(|&v| v < var)).into());
        self.run(axes.len(), axes, body).map(Cow::Owned)
    }

    fn tensor(&mut self, id: TensorId) -> Option<Cow<'a, Tensor>> {
        if let Some(stored) = self.graph.stored(id) {
            return Some(Cow::Borrowed(stored));
        }
        self.stages_left = self.stages_left.checked_sub(1)?;
        // A constant is usually defined just before its reader.
        let mut stages = self.graph.groups.iter().rev().flat_map(|group| &group.stages);
        let stage = stages.find(|stage| stage.output == id)?;
        let rank = self.graph.tensor(id).shape.len();
        self.run(rank, stage.axes.clone(), stage.body.clone()).map(Cow::Owned)
    }

    /// Evaluates a stage whose output has the first `rank` of `axes`.
    fn run(&mut self, rank: usize, axes: Vec<Axis>, mut body: Expr) -> Option<Tensor> {
        let (mut func, mut ids) = (Func::default(), Vec::new());
        body.rewrite(&mut |node| {
            let Expr::Read(read) = node else { return };
            let known = ids.iter().position(|&id| id == read.tensor).map(TensorId);
            read.tensor = known.unwrap_or_else(|| {
                let declared = self.graph.tensor(read.tensor);
                ids.push(read.tensor);
                func.declare(
                    &format!("X{}", ids.len()),
                    declared.dtype,
                    &declared.shape,
                    Role::Input,
                )
            });
        });
        func.name = "scale".into();
        func.outputs = vec![func.define("Y", rank, axes, body)];
        self.work_left -= func.work();
        (self.work_left >= 0.0).then_some(())?;
        let arguments = ids.into_iter().map(|id| self.tensor(id)).collect::<Option<Vec<_>>>()?;
        interpret::run(&func, &Vec::from_iter(arguments.iter().map(|tensor| &**tensor))).ok()?.pop()
    }
}
