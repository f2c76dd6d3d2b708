//! Random legal schedules, for testing. They reach far beyond what the search spaces hold.

use fastrand::Rng;
use tunesmith_ir::outline::{Loop, LoopKind, Outline};
use tunesmith_ir::{DType, Gpu, Layout, Piece, Read, Target, Task, TensorId};

use crate::outline::outline;
use crate::primitives::winograd::SlidingWindow;
use crate::primitives::{apply, online};
use crate::scheduled_func::{ScheduledFunc, Stagger, iterations};
use crate::{Merge, Primitive, Schedule, Step, dot};

const MAX_ITERATIONS: i64 = 1 << 21;

pub fn random_schedule(task: &Task, target: &Target, rng: &mut Rng) -> Schedule {
    let mut scheduler =
        RandomScheduler { scheduled: ScheduledFunc::new(task), steps: Vec::new(), target, rng };
    for _ in 0..2 {
        let stages = &scheduler.scheduled.func.stages;
        let stage = stages[scheduler.rng.usize(..stages.len())].output;
        let rewrite = match scheduler.rng.u8(..4) {
            0 => Primitive::Inline,
            1 => {
                let window = SlidingWindow::find(&scheduler.scheduled.func, stage);
                let tiles = window.iter().flat_map(|window| {
                    window.tiles().into_iter().map(|tile| window.primitive(tile))
                });
                scheduler.rng.choice(Vec::from_iter(tiles)).unwrap_or(Primitive::Winograd([2, 2]))
            }
            _ => continue,
        };
        scheduler.attempt(stage, [rewrite]);
    }
    scheduler.carry_values();
    scheduler.use_structure();
    for _ in 0..3 {
        scheduler.rewrite_a_stage();
    }
    if scheduler.rng.u8(..4) == 0 {
        let tensor = TensorId(scheduler.rng.usize(..scheduler.scheduled.func.tensors.len()));
        let layout =
            random_layout(scheduler.scheduled.func.tensor(tensor).shape.len(), scheduler.rng);
        scheduler.attempt(tensor, [Primitive::Layout(layout)]);
    }
    // Readers come first, since a stage can be computed only inside loops that are final.
    let mut done = 0;
    while let Some(stage) = scheduler.scheduled.func.stages.iter().rev().nth(done) {
        scheduler.schedule_stage(stage.output);
        done += 1;
    }
    Schedule { steps: scheduler.steps }
}

/// Builds a schedule by trying random steps and keeping the legal ones.
struct RandomScheduler<'a> {
    scheduled: ScheduledFunc,
    steps: Vec<Step>,
    target: &'a Target,
    rng: &'a mut Rng,
}

impl RandomScheduler<'_> {
    /// Keeps the steps only if they are all legal together.
    fn attempt(&mut self, stage: TensorId, primitives: impl IntoIterator<Item = Primitive>) {
        let (mut scheduled, name) = (self.scheduled.clone(), self.scheduled.name(stage));
        let step = |primitive| Step { stage: name.into(), primitive };
        let steps: Vec<_> = primitives.into_iter().map(step).collect();
        if steps.iter().all(|step| apply(&mut scheduled, step).is_ok())
            && dot::check(&scheduled, self.target).is_ok()
            && outline(&scheduled, self.target.isa, &[]).is_ok_and(|outline| is_quick(&outline))
        {
            self.scheduled = scheduled;
            self.steps.extend(steps);
        }
    }

    fn loops(&self, stage: TensorId) -> Vec<(String, Loop)> {
        let loops =
            self.scheduled.nests[stage.0].loops.iter().filter(|it| it.kind != LoopKind::Dot);
        loops.map(|&each| (self.scheduled.names[each.var.0].clone(), each)).collect()
    }

    fn any_loop(&mut self, stage: TensorId) -> Option<(String, Loop)> {
        let loops = self.loops(stage);
        self.rng.choice(loops)
    }

    fn any_operand(&mut self, stage: TensorId) -> Option<String> {
        let read = self.rng.choice(self.scheduled.stage(stage).body.reads())?;
        Some(self.scheduled.name(read.tensor).into())
    }

    /// Makes most of the reductions that can go online do so.
    fn carry_values(&mut self) {
        let stages = Vec::from_iter(self.scheduled.func.stages.iter().map(|stage| stage.output));
        for (stage, merge) in stages.into_iter().flat_map(|id| Merge::ALL.map(|merge| (id, merge)))
        {
            if !online::followers(&self.scheduled.func, stage, merge).is_empty()
                && self.rng.u8(..4) > 0
            {
                let loops = self.loops(stage).into_iter().filter(|(_, each)| each.reduces);
                let name = self.rng.choice(Vec::from_iter(loops)).map(|(name, _)| name);
                let terms = self.rng.i64(1..20);
                self.attempt(stage, name.map(|name| Primitive::Online(merge, name, terms)));
            }
        }
    }

    /// Takes many of the steps that need a recurrence, a scatter or a triangular sum, where there is one.
    fn use_structure(&mut self) {
        for stage in self.scheduled.func.stages.clone() {
            let is_scatter = stage.scatter(&self.scheduled.func.tensors).is_some();
            let is_masked = stage.body.reduction().is_some_and(|(.., it)| it.as_masked().is_some());
            let mut tensor = stage.output;
            if is_scatter && self.rng.bool() {
                let (name, terms) =
                    (self.loops(tensor).pop().map(|(name, _)| name), self.rng.i64(1..9));
                self.attempt(tensor, name.map(|name| Primitive::SplitReduction(name, terms)));
                let partial = format!("{}.partial", self.scheduled.name(tensor));
                tensor = self.scheduled.find(&partial).unwrap_or(tensor);
            }
            let axis = self.rng.choice(&stage.axes).map(|axis| axis.name.clone());
            let lengths = [self.rng.i64(1..20), self.rng.i64(1..6)];
            let stagger = Primitive::Stagger(axis.unwrap_or_default(), lengths);
            let steps = [
                (Primitive::Wavefront, stage.is_recurrent(), 2),
                (stagger, stage.is_recurrent(), 2),
                (Primitive::Fold, stage.is_recurrent(), 2),
                (Primitive::Triangle, is_masked, 2),
                (Primitive::Scatter, is_scatter, 8),
            ];
            for (step, suits, odds) in steps {
                if suits && self.rng.u8(..odds) > 0 {
                    self.attempt(tensor, [step]);
                }
            }
            if let Some(Stagger { band, .. }) = self.scheduled.nests[tensor.0].stagger {
                let name = self.scheduled.names[band.0].clone();
                self.attempt(tensor, [Primitive::Mark(LoopKind::Parallel, vec![name])]);
            }
            let reads_recurrence = |read: &&Read| {
                self.scheduled
                    .func
                    .stages
                    .iter()
                    .any(|it| it.output == read.tensor && it.is_recurrent())
            };
            if stage.body.reads().iter().any(reads_recurrence) && self.rng.u8(..3) == 0 {
                let name = self.any_loop(stage.output).map(|(name, _)| name);
                self.attempt(stage.output, name.map(Primitive::Reverse));
            }
        }
    }

    /// Tries a random algorithm on a random stage. Most are refused, since each suits few stages.
    fn rewrite_a_stage(&mut self) {
        let stages = &self.scheduled.func.stages;
        let stage = stages[self.rng.usize(..stages.len())].output;
        let (operand, other) = (self.any_operand(stage), self.any_operand(stage));
        let primitive = match self.rng.u8(..8) {
            0 => self
                .any_loop(stage)
                .map(|(name, _)| Primitive::SplitReduction(name, self.rng.i64(1..9))),
            1 => operand.filter(|_| self.rng.bool()).map(Primitive::Im2col),
            2 => operand.zip(other).map(|pair| Primitive::Factor(pair.into())),
            3 => Some(Primitive::Strassen(self.rng.i64(1..=2))),
            _ => Some(Primitive::Phases),
        };
        self.attempt(stage, primitive);
    }

    fn schedule_stage(&mut self, stage: TensorId) {
        let reader = self.scheduled.readers(stage).next();
        if let Some(mut consumer) = reader.filter(|_| self.rng.u8(..3) > 0) {
            if let Some(outer) =
                self.scheduled.nests[consumer.0].attachment.as_ref().filter(|_| self.rng.bool())
            {
                consumer = outer.consumer;
            }
            let name =
                self.any_loop(consumer).filter(|_| self.rng.u8(..8) > 0).map(|(name, _)| name);
            self.attempt(stage, [Primitive::ComputeAt(self.scheduled.name(consumer).into(), name)]);
        }
        if self.rng.bool() && !self.scheduled.func.outputs.contains(&stage) {
            let layout = random_layout(self.scheduled.func.tensor(stage).shape.len(), self.rng);
            self.attempt(stage, [Primitive::Layout(layout)]);
        }
        if self.scheduled.func.tensor(stage).dtype.is_narrow() {
            let dtype = DType::ALL[self.rng.usize(..DType::ALL.len())];
            self.attempt(stage, [Primitive::Storage(dtype)]);
        }
        self.add_dot(stage);
        for _ in 0..self.rng.u8(..6) {
            let Some(((name, _), (other, _))) = self.any_loop(stage).zip(self.any_loop(stage))
            else {
                break;
            };
            let sizes = [1, 2, 2, 3, 4, 5, 7, 8, self.target.isa.lanes()];
            let primitive = match self.rng.u8(..6) {
                0 => Primitive::Fuse(vec![name, other]),
                1 => Primitive::Split(
                    name,
                    vec![self.rng.i64(1..4), sizes[self.rng.usize(..sizes.len())]],
                ),
                _ => Primitive::Split(name, vec![sizes[self.rng.usize(..sizes.len())]]),
            };
            self.attempt(stage, [primitive]);
        }
        match self.target.isa.gpu() {
            Some(_) => self.bind(stage),
            None => self.arrange(stage),
        }
        if let Some(tensor) =
            self.any_operand(stage).filter(|name| name.len() < 12 && self.rng.u8(..3) == 0)
        {
            self.attempt(stage, [Primitive::Pack(tensor)]);
        }
        let fetched = self.any_operand(stage).filter(|_| self.rng.u8(..3) > 0);
        let fetched = fetched.unwrap_or_else(|| self.scheduled.name(stage).into());
        let owner = if self.rng.bool() { stage } else { self.scheduled.kernel_of(stage) };
        if let Some((name, _)) = self.any_loop(owner).filter(|_| self.rng.u8(..5) == 0) {
            let consumer = (owner != stage).then(|| self.scheduled.name(owner).into());
            self.attempt(stage, [Primitive::Prefetch(fetched, consumer, name)]);
        }
        if self.rng.u8(..6) == 0 {
            self.attempt(stage, [Primitive::Stream]);
        }
    }

    /// Usually splits a dot product off one of the reduction's loops, if the target has one for it.
    fn add_dot(&mut self, stage: TensorId) {
        let instructions = dot::instructions(&self.scheduled, stage, self.target);
        let Some(instruction) = self.rng.choice(instructions).filter(|_| self.rng.u8(..8) > 0)
        else {
            return;
        };
        let (inner, terms): (Vec<_>, Vec<_>) =
            self.loops(stage).into_iter().partition(|(_, each)| !each.reduces);
        let Some((name, _)) = self.rng.choice(&terms).cloned() else { return };
        let (step, dot) = (self.rng.i64(1..=4), format!("{name}.1"));
        let split = [instruction.kind.terms()].into_iter().chain((step % 2 == 0).then_some(step));
        let split = Vec::from_iter(split);
        let mut order = Vec::from_iter(inner.into_iter().chain(terms).map(|(name, _)| name));
        order.retain(|other| *other != name);
        order.extend([0, 2].into_iter().take(split.len()).map(|part| format!("{name}.{part}")));
        order.push(dot.clone());
        let mark = Primitive::Mark(LoopKind::Dot, vec![dot]);
        self.attempt(stage, [Primitive::Split(name, split), Primitive::Reorder(order), mark]);
    }

    /// Marks the loops at random for a GPU, and puts some operands in shared memory.
    fn bind(&mut self, stage: TensorId) {
        let mut loops = self.loops(stage);
        self.rng.shuffle(&mut loops);
        loops.sort_by_key(|(_, each)| each.reduces);
        let names: Vec<_> = loops.iter().map(|(name, _)| name.clone()).collect();
        self.attempt(stage, (!names.is_empty()).then_some(Primitive::Reorder(names)));
        let (mut copies, mut steps) = (1, Vec::new());
        for (name, each) in loops {
            let kind = match (self.rng.u8(..6), each.reduces) {
                (0 | 1, _) => LoopKind::Thread,
                (2 | 3, true) | (2, false) if copies * each.extent <= 32 => LoopKind::Unrolled,
                (3, false) if copies * each.extent <= 32 => LoopKind::Virtual,
                (..5, false) => LoopKind::Block,
                _ => {
                    steps.extend(each.reduces.then_some(name));
                    continue;
                }
            };
            if matches!(kind, LoopKind::Unrolled | LoopKind::Virtual) {
                copies *= each.extent;
            }
            self.attempt(stage, [Primitive::Mark(kind, vec![name])]);
        }
        let operands: Vec<_> = (0..3).filter_map(|_| self.any_operand(stage)).collect();
        for count in (1..=operands.len()).rev() {
            if let Some(step) = self.rng.choice(&steps) {
                self.attempt(stage, [Primitive::Share(step.clone(), operands[..count].to_vec())]);
            }
        }
        let has_async_copy = self.target.isa.gpu().is_some_and(Gpu::has_async_copy);
        let buffers = self.rng.i64(1..=if has_async_copy { 4 } else { 2 });
        self.attempt(stage, [Primitive::Pipeline(buffers)]);
    }

    /// Shuffles the loops for a CPU, then unrolls or vectorizes some inner ones and makes some
    /// outer ones parallel.
    fn arrange(&mut self, stage: TensorId) {
        let mut loops = self.loops(stage);
        self.rng.shuffle(&mut loops);
        let lanes = self.target.isa.lanes();
        if let Some(at) = loops.iter().position(|(_, each)| (2..=lanes).contains(&each.extent)) {
            loops[at..].rotate_left(1);
        }
        if !loops.is_empty() {
            self.attempt(
                stage,
                [Primitive::Reorder(loops.iter().map(|(name, _)| name.clone()).collect())],
            );
        }
        let (mut copies, inner) = (1, self.rng.usize(..5));
        for (at, (name, each)) in loops.iter().rev().take(inner).enumerate() {
            let kind = match self.rng.u8(..5) {
                1.. if at == 0 => LoopKind::Vector,
                0 | 1 if each.reduces => LoopKind::Interleaved,
                _ => LoopKind::Unrolled,
            };
            copies *= if kind == LoopKind::Vector { 1 } else { each.extent };
            if copies <= 64 {
                self.attempt(stage, [Primitive::Mark(kind, vec![name.clone()])]);
            }
        }
        for (name, _) in loops.into_iter().take(self.rng.usize(..3)) {
            self.attempt(stage, [Primitive::Mark(LoopKind::Parallel, vec![name])]);
        }
    }
}

/// Whether a test can wait for the schedule. Nested producers may be recomputed very often.
fn is_quick(outline: &Outline) -> bool {
    outline.nests.iter().all(|nest| iterations(&nest.loops) <= MAX_ITERATIONS)
}

/// A layout with the axes in random order, some of them blocked.
pub fn random_layout(rank: usize, rng: &mut Rng) -> Layout {
    let mut layout = Layout::row_major(rank);
    for axis in 0..rank {
        if rng.u8(..3) == 0 {
            layout.0.push(Piece { axis, step: [2, 3, 8, 16][rng.usize(..4)] });
        }
    }
    rng.shuffle(&mut layout.0);
    layout
}
