//! Reduces in one pass what takes two: a *leader*, such as a maximum, and the *followers* whose
//! terms need its result. Each part of the terms carries several values, which are then merged.
//!
//! ```text
//! M[] = max[j](S[j])                      M.partial[p] = max[j < 512](S[512*p + j])
//! Y[d] = sum[j](exp(S[j] - M[]) * V[j, d])    M.weights[j] = exp(S[j] - M.partial[j / 512])
//!                                         Y.partial[p, d] = sum[j < 512](M.weights * V)
//!     M: online softmax j 512             M.carried[p, v] = Y.partial[p, v], then M.partial[p]
//!                                         M[] = max[p](M.carried[p, D])
//!                                         Y[d] = sum[p](M.carried[p, d] * exp(M.carried[p, D] - M[]))
//! ```
//!
//! Only `M.carried` reads the other new stages, so they can all be computed inside its loop over
//! parts, and a part's terms need never leave the cache.

use tunesmith_ir::{
    Axis, BinaryOp, DType, Expr, Func, Index, Interval, Read, ReduceOp, Size, Stage, TensorId,
    UnaryOp, Var,
};

use super::split_reduction;
use crate::schedule::Merge;
use crate::scheduled_func::{Refusal, ScheduledFunc};

/// A reduction whose term reads the leader in the way that a [`Merge`] needs.
pub struct Follower {
    stage: Stage,
    /// The subscripts at which it reads the leader.
    row: Vec<Index>,
    /// The output axis that the leader lacks, if there is one.
    column: Option<Var>,
    /// The part of the term that depends on the leader.
    dependent: Expr,
    /// The leader's term, over the follower's axes.
    element: Expr,
}

/// The stages that can follow `leader` under this merge.
pub fn followers(func: &Func, leader: TensorId, merge: Merge) -> Vec<Follower> {
    let Some(lead) = func.stage_of(leader).map(|at| &func.stages[at]) else { return Vec::new() };
    let suits = match (merge, lead.body.reduction()) {
        (Merge::Softmax, Some((ReduceOp::Max, _, term))) => term.dtype(&func.tensors).is_float(),
        (Merge::Variance, Some((ReduceOp::Sum, _, term))) => term.dtype(&func.tensors).is_float(),
        (Merge::Position, _) => {
            matches!(lead.body, Expr::Reduce(ReduceOp::Max | ReduceOp::Min, ..))
        }
        _ => false,
    };
    let stages = func.stages.iter().filter(|_| suits && !lead.has_lookup());
    stages.filter_map(|stage| follower(func, lead, stage, merge)).collect()
}

fn follower(func: &Func, lead: &Stage, stage: &Stage, merge: Merge) -> Option<Follower> {
    let ((_, lead_vars, lead_term), (op, vars, term)) =
        (lead.body.reduction()?, stage.body.reduction()?);
    let mut reads = term.reads().into_iter().filter(|read| read.tensor == lead.output);
    let read = reads.next().filter(|read| read.fill.is_none())?.clone();
    let extents = |stage: &Stage, vars: &[Var]| {
        Vec::from_iter(vars.iter().map(|var| stage.axes[var.0].extent))
    };
    let is_alike = reads.all(|other| *other == read)
        && extents(lead, lead_vars) == extents(stage, vars)
        && !stage.has_lookup();
    is_alike.then_some(())?;

    let mut columns = Vec::from_iter((0..func.tensor(stage.output).shape.len()).map(Var));
    columns.retain(|var| stage.axes[var.0].extent != 1);
    for (at, axis) in read.subscripts.iter().zip(&lead.axes).filter(|(_, axis)| axis.extent != 1) {
        let is_row =
            |var: &Var| at.as_var() == Some(*var) && stage.axes[var.0].extent == axis.extent;
        columns.remove(columns.iter().position(is_row)?);
    }
    let column = columns.pop();
    (columns.is_empty() && column.is_none_or(|var| !stage.axes[var.0].extent.is_open()))
        .then_some(())?;

    let ranges = stage.ranges();
    let own = |var: Var| match lead_vars.iter().position(|&other| other == var) {
        Some(at) => vars[at].into(),
        None => read.subscripts[var.0].clone(),
    };
    let simplified = |expr: &Expr| {
        let mut expr = expr.clone();
        expr.map_indices(&|index| index.simplify(&ranges));
        expr
    };
    let mut element = lead_term.clone();
    element.map_indices(&|index| index.substitute(&own, &ranges));
    let (x, result) = (simplified(&element), Expr::Read(read.clone()));
    let is = |expr: &Expr, wanted: &Expr| simplified(expr) == simplified(wanted);
    let centred = x.clone() - result.clone();
    let is_free = |expr: &Expr| !expr.any(&|node| *node == result);
    let dependent = match (merge, op, term) {
        (Merge::Softmax, ReduceOp::Sum, _) => {
            let mut factors = term.factors();
            factors.retain(|factor| !is_free(factor));
            let [weight] = factors[..] else { return None };
            is(weight, &Expr::unary(UnaryOp::Exp, centred)).then_some(weight)?
        }
        (Merge::Variance, ReduceOp::Sum, _) => {
            let two = Expr::number(x.dtype(&func.tensors), 2.0);
            let squares =
                [centred.clone() * centred.clone(), Expr::binary(BinaryOp::Pow, centred, two)];
            squares.iter().any(|square| is(term, square)).then_some(term)?
        }
        (Merge::Position, ReduceOp::Max | ReduceOp::Min, Expr::Select(test, place, none)) => {
            let has_identity = **none == Expr::Const(op.identity(term.dtype(&func.tensors)));
            let is_extreme = is_extreme(&simplified(test), &x, &simplified(&result));
            (has_identity && is_extreme && is_free(place)).then_some(&**test)?
        }
        _ => return None,
    };
    let (stage, dependent) = (stage.clone(), dependent.clone());
    Some(Follower { stage, row: read.subscripts, column, dependent, element })
}

/// Whether a test holds just where `x` equals the extreme, and perhaps also where `x` is NaN.
fn is_extreme(test: &Expr, x: &Expr, extreme: &Expr) -> bool {
    let is_equal = |test: &Expr| {
        [[x, extreme], [extreme, x]]
            .into_iter()
            .any(|[a, b]| *test == Expr::binary(BinaryOp::Eq, a.clone(), b.clone()))
    };
    let is_nan = Expr::binary(BinaryOp::Ne, x.clone(), x.clone());
    match test {
        Expr::Binary(BinaryOp::Or, a, b) => {
            (is_equal(a) && **b == is_nan) || (is_equal(b) && **a == is_nan)
        }
        _ => is_equal(test),
    }
}

pub fn rewrite(
    scheduled: &mut ScheduledFunc,
    leader: TensorId,
    merge: Merge,
    name: &str,
    length: i64,
) -> Result<(), Refusal> {
    let followers = followers(&scheduled.func, leader, merge);
    if followers.is_empty() {
        return Err(format!("no reduction reads it as in {}", merge.example()));
    }
    let stages = || followers.iter().map(|each| each.stage.output).chain([leader]);
    if stages().any(|stage| !scheduled.conditions[stage.0].is_empty()) {
        return Err("an earlier step has rewritten one of its reductions".into());
    }
    stages().try_for_each(|stage| scheduled.require_untouched(stage))?;

    let (mut new, lead) = (scheduled.clone(), scheduled.stage(leader).clone());
    let partial = split_reduction::split(&mut new, leader, name, length)?;
    let (_, vars, _) = lead.body.reduction().expect("it was just split");
    let axis =
        vars.iter().position(|var| lead.axes[var.0].name == name).expect("it was just split");
    let mut parts = Parts { scheduled: new, lead, partial, axis, length, values: Vec::new() };
    let local = match merge {
        Merge::Softmax => parts.add_weights(),
        Merge::Variance => parts.add_centres(),
        Merge::Position => partial,
    };
    for follower in &followers {
        parts.split_follower(follower, merge, local)?;
    }
    let carried = parts.add_carried()?;
    parts.merge_leader(carried);
    followers.iter().for_each(|follower| parts.merge_follower(follower, merge, carried));
    sort_stages(&mut parts.scheduled.func)?;
    *scheduled = parts.scheduled;
    Ok(())
}

/// A rewrite that is under way.
struct Parts {
    scheduled: ScheduledFunc,
    /// The leader as it was, and the tensor of its result for each part.
    lead: Stage,
    partial: TensorId,
    /// The position of the axis that is cut among the reduction's variables, and a part's length.
    axis: usize,
    length: i64,
    /// What a part carries, apart from the leader's own result.
    values: Vec<Carried>,
}

/// A tensor that has a value for each part, or a row of values.
struct Carried {
    follower: TensorId,
    tensor: TensorId,
    /// Its subscripts after the part, over the axes of the stage that gathers all the values.
    subscripts: Vec<Index>,
    /// Its positions among those values.
    start: i64,
    count: i64,
}

impl Parts {
    fn rank(&self) -> usize {
        self.scheduled.func.tensor(self.lead.output).shape.len()
    }

    fn dtype(&self) -> DType {
        self.scheduled.func.tensor(self.partial).dtype
    }

    fn vars(stage: &Stage) -> &[Var] {
        stage.body.reduction().map_or(&[], |(_, vars, _)| vars)
    }

    /// The number of values that are carried so far.
    fn count(&self) -> i64 {
        self.values.iter().map(|value| value.count).sum()
    }

    /// The product of the extents of the reduced axes that are not cut.
    fn breadth(&self) -> Size {
        let vars = Self::vars(&self.lead).iter().enumerate().filter(|&(at, _)| at != self.axis);
        vars.map(|(_, var)| self.lead.axes[var.0].extent).product()
    }

    /// A power of two that is at least the number of terms in a part. Weights are divided by it,
    /// so that a part that later proves negligible cannot overflow.
    fn headroom(&self) -> f64 {
        (self.length as f64 * self.breadth().typical() as f64).log2().ceil().exp2()
    }

    /// The number of terms in a part, as a float.
    fn terms_in(&self, part: Var, ranges: &[Interval]) -> Expr {
        let extent = self.lead.axes[Self::vars(&self.lead)[self.axis].0].extent;
        let length =
            (Index::from(part) * -self.length + extent).min_with(self.length.into(), ranges);
        Expr::Cast(self.dtype(), Expr::Index(length * self.breadth()).into())
    }

    /// The part that holds a stage's current term, followed by `row`.
    fn in_part(&self, stage: &Stage, row: impl IntoIterator<Item = Index>) -> Vec<Index> {
        let position = Index::from(Self::vars(stage)[self.axis]);
        [position.div_floor(self.length, &stage.ranges())].into_iter().chain(row).collect()
    }

    fn add_stage(&mut self, name: &str, axes: Vec<Axis>, body: Expr) -> TensorId {
        self.scheduled.add_stage(self.lead.output, name, axes.len(), axes, body, Vec::new())
    }

    /// Adds the exponentials, each relative to the maximum of its part.
    fn add_weights(&mut self) -> TensorId {
        let (dtype, (.., term)) = (self.dtype(), self.lead.body.reduction().expect("it reduces"));
        let row = (0..self.rank()).map(|axis| Var(axis).into());
        let peak = Expr::read(self.partial, self.in_part(&self.lead, row));
        // A part that is masked throughout has a maximum of minus infinity, and weights of zero.
        let lowest = if dtype == DType::F32 { f32::MIN.into() } else { f64::MIN };
        let peak = Expr::binary(BinaryOp::Max, peak, Expr::number(dtype, lowest));
        let body = Expr::unary(UnaryOp::Exp, term.clone() - peak)
            * Expr::number(dtype, self.headroom().recip());
        self.add_stage("weights", self.lead.axes.clone(), body)
    }

    /// Adds the mean of each part.
    fn add_centres(&mut self) -> TensorId {
        let partial = self.scheduled.stage(self.partial);
        let axes = partial.axes[..=self.rank()].to_vec();
        let sum = Expr::read(self.partial, (0..axes.len()).map(|axis| Var(axis).into()).collect());
        let body = sum / self.terms_in(Var(0), &partial.ranges());
        self.add_stage("centres", axes, body)
    }

    /// Adds a follower's results for each part, in which `local` stands in for the leader.
    fn split_follower(
        &mut self,
        follower: &Follower,
        merge: Merge,
        local: TensorId,
    ) -> Result<(), Refusal> {
        let Follower { stage, row, dependent, element, .. } = follower;
        let (op, vars, term) = stage.body.reduction().expect("a follower reduces");
        let of_part = Expr::read(local, self.in_part(stage, row.clone()));
        let terms = match merge {
            Merge::Softmax => {
                let own =
                    |axis: usize| match Self::vars(&self.lead).iter().position(|v| v.0 == axis) {
                        Some(at) => vars[at].into(),
                        None => row[axis].clone(),
                    };
                let weight = Expr::read(local, (0..self.lead.axes.len()).map(own).collect());
                vec![replaced(term, dependent, &weight)]
            }
            // The plain differences would sum to zero but for rounding, which the merge corrects.
            Merge::Variance => {
                let centred = element.clone() - of_part;
                vec![centred.clone() * centred.clone(), centred]
            }
            Merge::Position => {
                vec![replaced(term, &Expr::read(self.lead.output, row.clone()), &of_part)]
            }
        };
        for term in terms {
            let mut local = stage.clone();
            local.body.replace_reduction(Expr::Reduce(op, vars.to_vec(), term.into()));
            self.scheduled.redefine(local, Vec::new());
            let name = &stage.axes[vars[self.axis].0].name;
            let tensor =
                split_reduction::split(&mut self.scheduled, stage.output, name, self.length)?;

            let (start, value) = (self.count(), Var(self.rank() + 1));
            let subscript = |var: Var| match row.iter().position(|at| at.as_var() == Some(var)) {
                Some(axis) => Var(axis + 1).into(),
                None if follower.column == Some(var) => Index::from(value) - start,
                None => 0.into(),
            };
            let rank = self.scheduled.func.tensor(stage.output).shape.len();
            let subscripts = (0..rank).map(Var).map(subscript).collect();
            let count = follower.column.map_or(1, |var| stage.axes[var.0].extent.typical());
            self.values.push(Carried { follower: stage.output, tensor, subscripts, start, count });
        }
        Ok(())
    }

    /// Adds the stage that gathers each part's values, with the leader's result last.
    fn add_carried(&mut self) -> Result<TensorId, Refusal> {
        let (func, rank) = (&self.scheduled.func, self.rank());
        let tensors = self.values.iter().map(|value| value.tensor).chain([self.partial]);
        let dtypes = Vec::from_iter(tensors.map(|tensor| func.tensor(tensor).dtype));
        let common = match dtypes.iter().all(|&dtype| dtype == dtypes[0]) {
            true => dtypes[0],
            false if dtypes.contains(&DType::I64) => {
                return Err("no type holds both an i64 and its other values".into());
            }
            false => DType::F64,
        };
        let mut stage = self.scheduled.stage(self.partial).clone();
        stage.axes.truncate(rank + 1);
        let value = stage.add_axis("value", self.count() + 1);
        let read = |tensor: TensorId, row: Vec<Index>| {
            let (declared, subscripts) = (func.tensor(tensor), [vec![Var(0).into()], row].concat());
            let mut read = Read { tensor, subscripts, fill: None };
            if !read.stays_inside(&declared.shape, &stage.ranges()) {
                read.fill = Some(ReduceOp::Sum.identity(declared.dtype));
            }
            converted(Expr::Read(read), declared.dtype, common)
        };
        let last = read(self.partial, (1..=rank).map(|axis| Var(axis).into()).collect());
        let body = self.values.iter().rev().fold(last, |later, each| {
            let end = Expr::size(each.start + each.count);
            let is_here = Expr::binary(BinaryOp::Lt, Expr::Index(value.into()), end);
            Expr::Select(
                is_here.into(),
                read(each.tensor, each.subscripts.clone()).into(),
                later.into(),
            )
        });
        Ok(self.add_stage("carried", stage.axes, body))
    }

    /// Reads one value of the part that a merging stage has reached, in the type of `like`.
    fn value(
        &self,
        carried: TensorId,
        stage: &Stage,
        row: &[Index],
        at: Index,
        like: TensorId,
    ) -> Expr {
        let subscripts = [&[Self::vars(stage)[0].into()], row, &[at]].concat();
        let [from, to] = [carried, like].map(|tensor| self.scheduled.func.tensor(tensor).dtype);
        converted(Expr::read(carried, subscripts), from, to)
    }

    fn set_term(&mut self, mut stage: Stage, term: Expr) {
        let (op, vars, _) = stage.body.reduction().expect("it merges parts");
        stage.body.replace_reduction(Expr::Reduce(op, vars.to_vec(), term.into()));
        self.scheduled.redefine(stage, Vec::new());
    }

    fn merge_leader(&mut self, carried: TensorId) {
        let stage = self.scheduled.stage(self.lead.output).clone();
        let row = Vec::from_iter((0..self.rank()).map(|axis| Var(axis).into()));
        let term = self.value(carried, &stage, &row, self.count().into(), self.partial);
        self.set_term(stage, term);
    }

    fn merge_follower(&mut self, follower: &Follower, merge: Merge, carried: TensorId) {
        let (stage, dtype) = (self.scheduled.stage(follower.stage.output).clone(), self.dtype());
        let column = follower.column.map(Index::from).unwrap_or_default();
        let own = self.values.iter().filter(|value| value.follower == stage.output);
        let own = Vec::from_iter(own.map(|value| {
            self.value(carried, &stage, &follower.row, column.clone() + value.start, value.tensor)
        }));
        let local = self.value(carried, &stage, &follower.row, self.count().into(), self.partial);
        let whole = Expr::read(self.lead.output, follower.row.clone());
        let term = match merge {
            Merge::Softmax => {
                let weight = Expr::unary(UnaryOp::Exp, local - whole);
                own[0].clone() * (weight * Expr::number(dtype, self.headroom()))
            }
            // Chan's formula moves a part's squares from its own mean to that of the whole.
            Merge::Variance => {
                let terms = self.terms_in(Self::vars(&stage)[0], &stage.ranges());
                let shift = local / terms.clone() - whole;
                let moved = shift.clone() * (own[1].clone() + own[1].clone() + terms * shift);
                Expr::binary(BinaryOp::Max, own[0].clone() + moved, Expr::number(dtype, 0.0))
            }
            Merge::Position => {
                let is_nan = Expr::binary(BinaryOp::Ne, local.clone(), local.clone());
                let found =
                    Expr::binary(BinaryOp::Or, Expr::binary(BinaryOp::Eq, local, whole), is_nan);
                let (op, _, term) = stage.body.reduction().expect("it merges parts");
                let none = Expr::Const(op.identity(term.dtype(&self.scheduled.func.tensors)));
                Expr::Select(found.into(), own[0].clone().into(), none.into())
            }
        };
        self.set_term(stage, term);
    }
}

fn converted(value: Expr, from: DType, to: DType) -> Expr {
    if from == to { value } else { Expr::Cast(to, value.into()) }
}

fn replaced(expr: &Expr, old: &Expr, new: &Expr) -> Expr {
    let mut expr = expr.clone();
    expr.rewrite(&mut |node| {
        if node == old {
            node.clone_from(new);
        }
    });
    expr
}

/// Moves stages later until each comes after those that it reads.
fn sort_stages(func: &mut Func) -> Result<(), Refusal> {
    for position in 0..func.stages.len() {
        let rest = &mut func.stages[position..];
        let is_pending = |read: &&Read| rest.iter().any(|stage| stage.output == read.tensor);
        let ready = rest.iter().position(|stage| !stage.body.reads().iter().any(is_pending));
        rest[..=ready.ok_or("a follower's term also needs its whole result")?].rotate_right(1);
    }
    Ok(())
}
