//! Random legal schedules, for testing. They reach far beyond what the search spaces hold.

use fastrand::Rng;
use tunesmith_ir::outline::{Loop, LoopKind};
use tunesmith_ir::{Layout, Piece, Target, Task, TensorId};

use crate::placed::outline;
use crate::program::Program;
use crate::{Primitive, Schedule, Step};

pub fn random_schedule(task: &Task, target: &Target, rng: &mut Rng) -> Schedule {
    let mut walk = Walk { program: Program::new(task), steps: Vec::new(), target, rng };
    for _ in 0..2 {
        let stages = &walk.program.func.stages;
        let stage = stages[walk.rng.usize(..stages.len())].output;
        let rewrite = match walk.rng.u8(..4) {
            0 => Primitive::Inline,
            1 => Primitive::Winograd([walk.rng.i64(2..=4), walk.rng.i64(2..=4)]),
            _ => continue,
        };
        walk.attempt(stage, [rewrite]);
    }
    // Readers come first, since a stage can be computed only inside loops that are final.
    let mut done = 0;
    while let Some(stage) = walk.program.func.stages.iter().rev().nth(done) {
        walk.schedule_stage(stage.output);
        done += 1;
    }
    Schedule { steps: walk.steps }
}

struct Walk<'a> {
    program: Program,
    steps: Vec<Step>,
    target: &'a Target,
    rng: &'a mut Rng,
}

impl Walk<'_> {
    /// Keeps the steps only if they are all legal together.
    fn attempt(&mut self, stage: TensorId, primitives: impl IntoIterator<Item = Primitive>) {
        let (mut program, name) = (self.program.clone(), self.program.name(stage));
        let step = |primitive| Step { stage: name.into(), primitive };
        let steps: Vec<_> = primitives.into_iter().map(step).collect();
        if steps.iter().all(|step| program.apply(step).is_ok())
            && outline(&program, self.target.isa).is_ok()
        {
            self.program = program;
            self.steps.extend(steps);
        }
    }

    fn loops(&self, stage: TensorId) -> Vec<(String, Loop)> {
        let loops = self.program.nests[stage.0].loops.iter();
        loops.map(|&each| (self.program.names[each.var.0].clone(), each)).collect()
    }

    fn any_loop(&mut self, stage: TensorId) -> Option<(String, Loop)> {
        let loops = self.loops(stage);
        self.rng.choice(loops)
    }

    fn any_operand(&mut self, stage: TensorId) -> Option<String> {
        let read = self.rng.choice(self.program.stage(stage).body.reads())?;
        Some(self.program.name(read.tensor).into())
    }

    fn schedule_stage(&mut self, stage: TensorId) {
        let reader = self.program.readers(stage).next();
        if let Some(mut host) = reader.filter(|_| self.rng.u8(..3) > 0) {
            if let Some(outer) =
                self.program.nests[host.0].host.as_ref().filter(|_| self.rng.bool())
            {
                host = outer.tensor;
            }
            let name = self.any_loop(host).filter(|_| self.rng.u8(..8) > 0).map(|each| each.0);
            self.attempt(stage, [Primitive::ComputeAt(self.program.name(host).into(), name)]);
        }
        if self.rng.bool() {
            let layout = random_layout(self.program.func.tensor(stage).shape.len(), self.rng);
            self.attempt(stage, [Primitive::Layout(layout)]);
        }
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
        self.arrange(stage);
        if let Some(tensor) =
            self.any_operand(stage).filter(|name| name.len() < 12 && self.rng.u8(..3) == 0)
        {
            self.attempt(stage, [Primitive::Pack(tensor)]);
        }
        if let Some((tensor, (name, _))) =
            self.any_operand(stage).zip(self.any_loop(stage)).filter(|_| self.rng.u8(..6) == 0)
        {
            self.attempt(stage, [Primitive::Prefetch(tensor, name)]);
        }
    }

    /// Shuffles the loops, then marks some from the innermost outward and some from the outermost in.
    fn arrange(&mut self, stage: TensorId) {
        let mut loops = self.loops(stage);
        self.rng.shuffle(&mut loops);
        let lanes = self.target.isa.lanes();
        if let Some(at) = loops.iter().position(|each| (2..=lanes).contains(&each.1.extent)) {
            loops[at..].rotate_left(1);
        }
        if !loops.is_empty() {
            self.attempt(
                stage,
                [Primitive::Reorder(loops.iter().map(|each| each.0.clone()).collect())],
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

/// The axes in any order, some of them in blocks.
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
