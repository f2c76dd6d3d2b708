//! Runs a recurrence as a loop region, as the recurrent layers are run. Its step is then a graph of
//! ordinary stages, each with all the threads.
//!
//! ```text
//! H[t, j] = tanh(X[t, j] + sum[k](H[t - 1, k] ?? 0 * W[k, j]))
//!
//! loop over t: scans X as x, carries past from 0, stacks h as H
//!     h[j] = tanh(x[j] + sum[k](past[k] * W[k, j]))
//! ```
//!
//! The step keeps the carried axis, with an extent of 1.

use tunesmith_ir::region::{Capture, Carried, Loop, Region, RegionKind, Slices, Trips};
use tunesmith_ir::{
    Axis, BinaryOp, CarriedAxis, Expr, Index, Read, Role, Scalar, Size, Stage, TensorId, Var,
};

use super::Splitter;
use crate::expr::points;

/// A step with this many independent terms repays the wait for all threads after it.
const HEAVY_STEP: i64 = 1 << 16;

/// The steps before the current one, the latest first. Before the first step they hold `fill`.
struct Past {
    fill: Scalar,
    tensor: TensorId,
}

/// The parts of a loop that is being built.
struct StepLoop {
    carried: CarriedAxis,
    /// The recurrence's own axes and tensor.
    axes: Vec<Axis>,
    whole: TensorId,
    step: TensorId,
    history: i64,
    pasts: Vec<Past>,
    scanned: Vec<Slices>,
    /// What each scanned tensor holds, with a read of its slice.
    tables: Vec<(Expr, Expr)>,
    /// The axes that lookups of the step's number have added.
    added: Vec<Axis>,
}

impl Splitter<'_> {
    pub(super) fn needs_region(&self, stage: &Stage) -> bool {
        let Some(recurrence) = stage.recurrence() else { return false };
        let rank = self.func.tensor(stage.output).shape.len();
        let is_inner =
            |&axis: &usize| !recurrence.is_free(axis) && recurrence.carries(axis).is_none();
        let inner = Vec::from_iter((0..rank).filter(is_inner).map(Var));
        let terms = stage.body.reduction().map_or(&[][..], |(_, vars, _)| vars);
        let is_heavy = points(&stage.axes, [&inner, terms].concat()) >= HEAVY_STEP;
        !stage.is_normal(rank) || (!inner.is_empty() && (is_heavy || self.isa.gpu().is_some()))
    }

    pub(super) fn add_region(&mut self, stage: Stage) -> Region {
        let recurrence = stage.recurrence().expect("only a recurrence needs a region");
        let (carried, whole) = (recurrence.carried[0], stage.output);
        let (rank, trips) = (self.func.tensor(whole).shape.len(), stage.axes[carried.axis].extent);
        let step = self.like(whole, "step", carried.axis, 1.into());
        let history = recurrence.history().min(trips.most());
        let (axes, (pasts, scanned, tables, added)) = (stage.axes.clone(), Default::default());
        let mut this =
            StepLoop { carried, axes, whole, step, history, pasts, scanned, tables, added };

        let mut body = stage.body.clone();
        body.rewrite(&mut |node| match node {
            Expr::Read(read) if read.tensor == whole => {
                let offset =
                    stage.offsets(read)[carried.axis].expect("it is constant on this axis");
                *node = self.own_read(&mut this, read.clone(), offset.abs());
            }
            Expr::Read(_) | Expr::Index(_) if node.uses(Var(carried.axis)) => {
                *node = self.slice_of(&mut this, node);
            }
            _ => {}
        });
        let mut axes = [&this.axes[..], &this.added].concat();
        axes[carried.axis].extent = 1.into();
        let mut step_stage = Stage { output: step, axes, body };
        let captures = self.capture(&mut step_stage, &this);

        self.func.stages = vec![step_stage];
        self.func.normalize();
        let stages = std::mem::take(&mut self.func.stages);
        let regions = self.add_nodes(stages, &[step]);
        let carried_values = this.pasts.iter().map(|past| self.carry(&this, past)).collect();

        // The steps are stacked along a first axis, which a copy moves to its place.
        let order = Vec::from_iter(first_then_rest(Var(carried.axis), (0..rank).map(Var)));
        let shape = Vec::from_iter(order.iter().map(|var| this.axes[var.0].extent));
        let (name, dtype) = (self.part_name(whole, "steps"), self.func.tensor(whole).dtype);
        let stack = self.func.declare(&name, dtype, &shape, Role::Computed);
        let body = Expr::read(stack, order.into_iter().map(Index::from).collect());
        self.add_node(&[Stage { output: whole, axes: this.axes[..rank].to_vec(), body }]);

        let backwards = carried.is_backwards;
        let stacked = vec![Slices { whole: self.value(stack), slice: self.value(step), backwards }];
        let (trips, carried, scanned) = (Trips::Size(trips), carried_values, this.scanned);
        let kind =
            Loop { trips, condition: None, counter: None, carried, scanned, stacked, regions };
        let name = format!("{}.{}", self.name, self.func.tensor(whole).name);
        Region { name, captures, kind: RegionKind::Loop(kind) }
    }

    fn part_name(&self, tensor: TensorId, part: &str) -> String {
        format!("{}_{part}", self.func.tensor(tensor).name)
    }

    /// Declares a tensor like `source`, but for its extent on one axis.
    fn like(&mut self, source: TensorId, part: &str, axis: usize, extent: Size) -> TensorId {
        let (name, mut declared) = (self.part_name(source, part), self.func.tensor(source).clone());
        declared.shape[axis] = extent;
        self.func.declare(&name, declared.dtype, &declared.shape, Role::Computed)
    }

    /// Rewrites a read of the recurrence that goes so many steps back.
    fn own_read(&mut self, this: &mut StepLoop, mut read: Read, steps_back: i64) -> Expr {
        let time = Var(this.carried.axis);
        read.tensor = this.step;
        if let Some(fill) = read.fill.filter(|_| steps_back > 0) {
            if this.pasts.iter().all(|past| past.fill != fill) {
                let tensor = self.like(this.whole, "past", time.0, this.history.into());
                this.pasts.push(Past { fill, tensor });
            }
            read.tensor =
                this.pasts.iter().find(|past| past.fill == fill).expect("it is there").tensor;
            read.subscripts[time.0] = (steps_back - 1).into();
            let ranges =
                Stage { output: this.step, axes: this.axes.clone(), body: Expr::float(0.0) }
                    .ranges();
            let mut axes = read.subscripts.iter().zip(&self.func.tensor(read.tensor).shape);
            read.fill = read.fill.filter(|_| !axes.all(|(at, &size)| at.is_below(size, &ranges)));
        }
        let others = |read: &Read| {
            read.subscripts.iter().enumerate().any(|(axis, at)| axis != time.0 && at.uses(time))
        };
        if !others(&read) {
            return Expr::Read(read);
        }
        // Another subscript needs the step's number, which only data can bring into the loop.
        let number = Var(this.axes.len() + this.added.len());
        this.added.push(Axis::new(format!("step_number{}", number.0), this.axes[time.0].extent));
        let axes = [&this.axes[..], &this.added].concat();
        let ranges = Stage { output: this.step, axes, body: Expr::float(0.0) }.ranges();
        for (_, at) in read.subscripts.iter_mut().enumerate().filter(|&(axis, _)| axis != time.0) {
            *at = at.substitute(&|var| if var == time { number } else { var }.into(), &ranges);
        }
        let position = self.slice_of(this, &Expr::Index(time.into()));
        Expr::Lookup(number, position.into(), Expr::Read(read).into())
    }

    /// Computes a read or an index for all steps before the loop. Returns a read of one step's slice.
    fn slice_of(&mut self, this: &mut StepLoop, leaf: &Expr) -> Expr {
        if let Some((_, read)) = this.tables.iter().find(|(known, _)| known == leaf) {
            return read.clone();
        }
        let time = Var(this.carried.axis);
        let vars = Vec::from_iter(first_then_rest(time, leaf.free_vars(this.axes.len())));
        let name = self.part_name(this.whole, "operand");
        let (table, _) = self.func.tabulate(&name, &vars, &this.axes, leaf);
        let slice = self.like(table.output, "slice", 0, 1.into());
        let [whole, slice_value] = [table.output, slice].map(|id| self.value(id));
        this.scanned.push(Slices {
            whole,
            slice: slice_value,
            backwards: this.carried.is_backwards,
        });
        self.add_node(&[table]);
        let read = Expr::read(slice, vars.into_iter().map(Index::from).collect());
        this.tables.push((leaf.clone(), read.clone()));
        read
    }

    /// Gives the step its own names for the tensors from outside, other than weights.
    fn capture(&mut self, stage: &mut Stage, this: &StepLoop) -> Vec<Capture> {
        let mut outside = Vec::from_iter(stage.body.reads().iter().map(|read| read.tensor));
        outside.sort_unstable();
        outside.dedup();
        let mut captures = Vec::new();
        // The loop's own tensors were all declared after the step's.
        for tensor in outside.into_iter().filter(|&id| id < this.step) {
            let outer = self.value(tensor);
            if self.graph.value(outer).data.is_none() {
                let (name, declared) =
                    (self.part_name(tensor, "inside"), self.func.tensor(tensor).clone());
                let inner = self.func.declare(&name, declared.dtype, &declared.shape, Role::Input);
                stage.renumber(|id| if id == tensor { inner } else { id });
                captures.push(Capture { outer, inner: self.value(inner) });
            }
        }
        captures
    }

    /// Adds the nodes that start a past and move it on by a step.
    fn carry(&mut self, this: &StepLoop, &Past { fill, tensor }: &Past) -> Carried {
        let (axis, rank) = (this.carried.axis, self.func.tensor(tensor).shape.len());
        let [initial, next, last] = ["start", "next", "last"]
            .map(|part| self.like(tensor, part, axis, this.history.into()));
        let mut axes = this.axes[..rank].to_vec();
        axes[axis].extent = this.history.into();
        let at = |position: Index| {
            Vec::from_iter(
                (0..rank).map(|it| if it == axis { position.clone() } else { Var(it).into() }),
            )
        };
        let mut body = Expr::read(this.step, at(0.into()));
        if this.history > 1 {
            let older =
                Read { tensor, subscripts: at(Index::from(Var(axis)) - 1), fill: Some(fill) };
            let is_latest =
                Expr::binary(BinaryOp::Eq, Expr::Index(Var(axis).into()), Expr::size(0));
            body = Expr::Select(is_latest.into(), body.into(), Expr::Read(older).into());
        }
        self.add_node(&[Stage { output: initial, axes: axes.clone(), body: Expr::Const(fill) }]);
        self.add_node(&[Stage { output: next, axes, body }]);
        let [initial, current, next, last] = [initial, tensor, next, last].map(|id| self.value(id));
        Carried { initial, current, next, last }
    }
}

fn first_then_rest(first: Var, all: impl IntoIterator<Item = Var>) -> impl Iterator<Item = Var> {
    [first].into_iter().chain(all.into_iter().filter(move |&var| var != first))
}
