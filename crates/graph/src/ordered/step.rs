//! Takes one step out of a recurrence, or out of several states that take turns. The step is a list
//! of ordinary stages, which keep the carried axis with an extent of 1.
//!
//! ```text
//! H[t, j] = tanh(X[t, j] + sum[k](select(t == 0, Start[k], H[t - 1, k] ?? 0) * W[k, j]))
//!
//! scans X as x, and carries past from Start
//!     h[t < 1, j] = tanh(x[t, j] + sum[k](past[0, k] * W[k, j]))
//! ```

use tunesmith_ir::{BinaryOp, CarriedAxis, Expr, Index, Read, Scalar, Size, Stage, TensorId, Var};

use super::Splitter;
use crate::expr::{decide, is_pointwise, stage_over, substitute};

pub(super) struct Step {
    pub time: CarriedAxis,
    pub trips: Size,
    pub states: Vec<State>,
    pub pasts: Vec<Past>,
    /// Each tensor whose first axis is time, with its slice for the step.
    pub scanned: Vec<[TensorId; 2]>,
    /// The definitions of those that had to be made for the loop.
    tables: Vec<Stage>,
    pub stages: Vec<Stage>,
}

#[derive(Clone, Copy)]
pub(super) struct State {
    /// Its tensor for all steps, and that for one.
    pub whole: TensorId,
    pub now: TensorId,
    /// The most steps that a read of it goes back.
    history: i64,
}

/// A state's steps before the current one, the latest first.
pub(super) struct Past {
    pub whole: TensorId,
    /// What they hold before the first step.
    start: Expr,
    pub initial: TensorId,
    pub current: TensorId,
    pub next: TensorId,
    pub last: TensorId,
}

impl Step {
    fn state(&self, whole: TensorId) -> Option<State> {
        self.states.iter().copied().find(|state| state.whole == whole)
    }

    /// The position along time of the step with this number.
    pub fn time_of(&self, number: Index) -> Index {
        if self.time.is_backwards { Index::from(self.trips - 1) - number } else { number }
    }
}

fn steps_back(stage: &Stage, read: &Read, time: CarriedAxis) -> i64 {
    let offset = (read.subscripts[time.axis].clone() - Var(time.axis)).simplify(&stage.ranges());
    offset.as_constant().expect("it is constant on a carried axis").abs()
}

impl Splitter<'_> {
    /// Also adds the nodes for what the first step needs.
    pub(super) fn step_of(&mut self, stages: Vec<Stage>, time: CarriedAxis) -> Step {
        let trips = stages[0].axes[time.axis].extent;
        let state = |whole| {
            let reads = stages.iter().flat_map(|stage| {
                let own = stage.body.reads().into_iter().filter(move |read| read.tensor == whole);
                own.map(move |read| steps_back(stage, read, time))
            });
            let history = reads.max().unwrap_or(0).min(trips.most());
            State { whole, now: self.like(whole, "step", time.axis, 1.into()), history }
        };
        let states = stages.iter().map(|stage| stage.output).map(state).collect();
        let (pasts, scanned, tables) = Default::default();
        let mut step = Step { time, trips, states, pasts, scanned, tables, stages: Vec::new() };
        let stages = stages.into_iter().map(|it| self.stage_of_step(&mut step, it)).collect();
        // What moves a past on comes after the states.
        step.stages.splice(..0, self.normalized(stages));
        step
    }

    fn stage_of_step(&mut self, step: &mut Step, mut stage: Stage) -> Stage {
        let (mut body, time) = (stage.body.clone(), Var(step.time.axis));
        body.rewrite(&mut |node| {
            if let Some((mut read, start)) = self.started_read(step, &stage, node) {
                (read.tensor, read.subscripts[time.0]) =
                    (self.past(step, read.tensor, start), 0.into());
                *node = Expr::Read(Read { fill: None, ..read });
            }
        });
        body.rewrite(&mut |node| match node {
            Expr::Read(read) if step.state(read.tensor).is_some() => {
                *node = self.own_read(step, &mut stage, read.clone());
            }
            Expr::Read(_) | Expr::Index(_) if node.uses(time) => {
                *node = self.operand(step, &stage, node);
            }
            _ => {}
        });
        stage.axes[time.0].extent = 1.into();
        let output = step.state(stage.output).expect("each stage is a state").now;
        Stage { output, axes: stage.axes, body }
    }

    /// Matches a read of the step before, which the first step replaces by other data. Returns the
    /// read, and that data as an expression over the axes of the state.
    fn started_read(&self, step: &Step, stage: &Stage, node: &Expr) -> Option<(Read, Expr)> {
        let (Expr::Select(test, yes, no), time) = (node, Var(step.time.axis)) else { return None };
        let outcome = |number: Index| {
            let (mut test, at) = (Expr::clone(test), step.time_of(number));
            let replace = |var: Var| if var == time { at.clone() } else { var.into() };
            substitute(&mut test, &stage.axes, replace);
            decide(&test, &stage.ranges())
        };
        let (start, later): (&Expr, &Expr) =
            match (outcome(0.into())?, outcome(Index::from(time) + 1)?) {
                (true, false) => (yes, no),
                (false, true) => (no, yes),
                _ => return None,
            };
        let Expr::Read(read) = later else { return None };
        step.state(read.tensor).filter(|_| steps_back(stage, read, step.time) == 1)?;
        let is_state = |read: &&Read| step.state(read.tensor).is_some();
        (is_pointwise(start) && !start.reads().iter().any(is_state)).then_some(())?;
        // A value that is bound outside the choice is not known before the first step.
        (!start.any(&|node| matches!(node, Expr::Bound(_)))).then_some(())?;

        let shape = &self.func.tensor(read.tensor).shape;
        let mut places =
            Vec::from_iter(stage.axes.iter().map(|it| (it.extent == 1).then(Index::default)));
        for (axis, at) in read.subscripts.iter().enumerate().filter(|&(axis, _)| axis != time.0) {
            (at.is_below(shape[axis], &stage.ranges()) && !at.uses(time)).then_some(())?;
            if let Some(var) = at.as_var().filter(|var| stage.axes[var.0].extent == shape[axis]) {
                places[var.0] = Some(Var(axis).into());
            }
        }
        start.free_vars(places.len()).iter().all(|var| places[var.0].is_some()).then_some(())?;
        let mut start = stage_over(&self.func, read.tensor, Expr::clone(start));
        substitute(&mut start.body, &start.axes, |var| places[var.0].clone().unwrap_or_default());
        Some((read.clone(), start.body))
    }

    /// The tensor from which a step reads a state's earlier steps.
    fn past(&mut self, step: &mut Step, whole: TensorId, start: Expr) -> TensorId {
        if let Some(past) = step.pasts.iter().find(|it| it.whole == whole && it.start == start) {
            return past.current;
        }
        let (State { now, history, .. }, time) =
            (step.state(whole).expect("only a state has a past"), step.time.axis);
        let [initial, current, last] =
            ["start", "past", "last"].map(|part| self.like(whole, part, time, history.into()));
        self.add_node(&[stage_over(&self.func, initial, start.clone())]);
        let next = if history > 1 { self.twin(current, "next") } else { now };
        if next != now {
            let rank = self.func.tensor(whole).shape.len();
            let at = |position: Index| {
                let subscript = |it| if it == time { position.clone() } else { Var(it).into() };
                Vec::from_iter((0..rank).map(subscript))
            };
            let fill = Some(Scalar::from_int(self.func.tensor(whole).dtype, 0));
            let older = Read { tensor: current, subscripts: at(Index::from(Var(time)) - 1), fill };
            let is_latest =
                Expr::binary(BinaryOp::Eq, Expr::Index(Var(time).into()), Expr::size(0));
            let latest = Expr::read(now, at(0.into()));
            let body = Expr::Select(is_latest.into(), latest.into(), Expr::Read(older).into());
            step.stages.push(stage_over(&self.func, next, body));
        }
        step.pasts.push(Past { whole, start, initial, current, next, last });
        current
    }

    /// Rewrites a read of a state. It may add an axis to the stage.
    fn own_read(&mut self, step: &mut Step, stage: &mut Stage, mut read: Read) -> Expr {
        let (time, back) = (Var(step.time.axis), steps_back(stage, &read, step.time));
        match read.fill.filter(|_| back > 0) {
            Some(fill) => {
                read.tensor = self.past(step, read.tensor, Expr::Const(fill));
                read.subscripts[time.0] = (back - 1).into();
                if read.stays_inside(&self.func.tensor(read.tensor).shape, &stage.ranges()) {
                    read.fill = None;
                }
            }
            None => read.tensor = step.state(read.tensor).expect("it reads a state").now,
        }
        let others = read.subscripts.iter_mut().enumerate().filter(|(axis, _)| *axis != time.0);
        let moving = Vec::from_iter(others.map(|(_, at)| at).filter(|at| at.uses(time)));
        if moving.is_empty() {
            return Expr::Read(read);
        }
        // Another subscript needs the step's number, which only data can bring into the loop.
        let (number, ranges) = (stage.add_axis("step_number", step.trips), stage.ranges());
        for at in moving {
            *at = at.substitute(&|var| if var == time { number } else { var }.into(), &ranges);
        }
        let position = self.operand(step, stage, &Expr::Index(time.into()));
        Expr::Lookup(number, position.into(), Expr::Read(read).into())
    }

    /// Rewrites a read or an index that depends on time, as a read of the step's slice of a tensor.
    /// Unless that is one whose first axis is time, it is a table that is made before the first step.
    fn operand(&mut self, step: &mut Step, stage: &Stage, leaf: &Expr) -> Expr {
        let time = Var(step.time.axis);
        if let Expr::Read(read @ Read { tensor, subscripts, .. }) = leaf
            && subscripts[0].as_var() == Some(time)
            && !subscripts[1..].iter().any(|at| at.uses(time))
            && self.func.tensor(*tensor).shape[0] == step.trips
            && !self.func.tensor(*tensor).dtype.is_narrow()
            && !self.is_constant(*tensor)
        {
            return Expr::Read(Read { tensor: self.scan(step, *tensor), ..read.clone() });
        }
        let mut others = leaf.free_vars(stage.axes.len());
        others.retain(|&var| var != time);
        let vars = [vec![time], others].concat();
        let name = format!("{}_operand", self.func.tensor(stage.output).name);
        let (table, _) = self.func.tabulate(&name, &vars, &stage.axes, leaf);
        let shape_of = |table: &Stage| &self.func.tensor(table.output).shape;
        let is_same =
            |known: &&Stage| known.body == table.body && shape_of(known) == shape_of(&table);
        let whole = step.tables.iter().find(is_same).unwrap_or(&table).output;
        if whole == table.output {
            self.add_node(std::slice::from_ref(&table));
            step.tables.push(table);
        }
        Expr::read(self.scan(step, whole), vars.into_iter().map(Index::from).collect())
    }

    fn scan(&mut self, step: &mut Step, whole: TensorId) -> TensorId {
        if let Some(&[_, slice]) = step.scanned.iter().find(|pair| pair[0] == whole) {
            return slice;
        }
        let slice = self.like(whole, "slice", 0, 1.into());
        step.scanned.push([whole, slice]);
        slice
    }
}
