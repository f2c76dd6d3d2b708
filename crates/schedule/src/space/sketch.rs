//! A schedule under construction. Each step is applied at once, so that rules can see the loops.

use std::hash::{Hash, Hasher};

use rustc_hash::FxHasher;
use tunesmith_ir::outline::{Loop, LoopKind};
use tunesmith_ir::{Target, TensorId};

use crate::primitives::loops::{self, Few};
use crate::primitives::{self, compute_at, memory};
use crate::scheduled_func::ScheduledFunc;
use crate::{Primitive, Step};

/// The steps so far, and their result. The methods return `None` when a step is refused.
#[derive(Clone)]
pub struct Sketch {
    pub scheduled: ScheduledFunc,
    pub steps: Vec<Step>,
    pub target: Target,
    pub purpose: SketchPurpose,
    /// Has hashed every step, whether or not it is in `steps`.
    hasher: FxHasher,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SketchPurpose {
    Run,
    /// The sketch is only for the cost model. It keeps no steps, its loops have no names, and
    /// stages that run at load need no schedule.
    Estimate,
}

pub fn ceil_div(a: i64, b: i64) -> i64 {
    (a + b - 1) / b
}

impl Sketch {
    pub fn new(scheduled: ScheduledFunc, target: &Target) -> Self {
        let (steps, hasher) = Default::default();
        Self { scheduled, steps, target: *target, purpose: SketchPurpose::Run, hasher }
    }

    /// Makes the sketch serve only the cost model from here on, which is much quicker.
    pub fn for_estimate(mut self) -> Self {
        self.scheduled.forget_names();
        Self { steps: Vec::new(), purpose: SketchPurpose::Estimate, ..self }
    }

    /// A hash that is equal for sketches with the same steps.
    pub fn hash(&self) -> u64 {
        self.hasher.finish()
    }

    /// Applies a step that names no loop. The others have methods of their own.
    pub fn apply(&mut self, stage: TensorId, primitive: Primitive) -> Option<()> {
        let step = Step { stage: self.scheduled.name(stage).into(), primitive };
        primitives::apply(&mut self.scheduled, &step).ok()?;
        step.hash(&mut self.hasher);
        self.steps.extend((self.purpose == SketchPurpose::Run).then_some(step));
        Some(())
    }

    /// Records a step on loops that has been applied. `key` tells it from any other step.
    fn record(&mut self, stage: TensorId, key: impl Hash, primitive: impl Fn(&Self) -> Primitive) {
        self.scheduled.is_past_rewrites = true;
        (stage, key).hash(&mut self.hasher);
        if self.purpose == SketchPurpose::Run {
            let step =
                Step { stage: self.scheduled.name(stage).into(), primitive: primitive(self) };
            self.steps.push(step);
        }
    }

    pub fn loops(&self, stage: TensorId) -> &[Loop] {
        &self.scheduled.nests[stage.0].loops
    }

    fn name(&self, each: Loop) -> String {
        self.scheduled.names[each.var.0].clone()
    }

    fn names(&self, loops: &[Loop]) -> Vec<String> {
        loops.iter().map(|&each| self.name(each)).collect()
    }

    fn position(&self, stage: TensorId, wanted: Loop) -> Option<usize> {
        self.loops(stage).iter().position(|each| each.var == wanted.var)
    }

    fn positions(&self, stage: TensorId, loops: &[Loop]) -> Option<Few<usize>> {
        loops.iter().map(|&each| self.position(stage, each)).collect()
    }

    /// Splits a loop, with `inner` as the extents of all parts but the first. To keep schedules
    /// readable, a part of extent 1 is not made, and a placeholder loop is returned for it.
    pub fn split(&mut self, stage: TensorId, whole: Loop, inner: &[i64]) -> Option<Vec<Loop>> {
        let tile: i64 = inner.iter().product();
        let extents = [ceil_div(whole.extent, tile)].into_iter().chain(inner.iter().copied());
        let made: Few<i64> = extents.clone().filter(|&extent| extent > 1).collect();
        let mut parts = match made.len() {
            0 | 1 => std::slice::from_ref(&whole),
            _ => self.split_exactly(stage, whole, &made[1..])?,
        }
        .iter()
        .copied();
        let absent = Loop { extent: 1, ..whole };
        let part = |extent: i64| if extent > 1 { parts.next().unwrap_or(absent) } else { absent };
        Some(extents.map(part).collect())
    }

    /// Like [`split`](Self::split), but the first part is a real loop even if it runs once.
    pub fn split_keeping_first(
        &mut self,
        stage: TensorId,
        whole: Loop,
        inner: &[i64],
    ) -> Option<Vec<Loop>> {
        let made: Vec<i64> = inner.iter().copied().filter(|&extent| extent > 1).collect();
        if made.is_empty() {
            return self.split(stage, whole, inner);
        }
        let mut parts = self.split_exactly(stage, whole, &made)?.iter().copied();
        let mut part =
            |is_made: bool| if is_made { parts.next() } else { Some(Loop { extent: 1, ..whole }) };
        [true].into_iter().chain(inner.iter().map(|&extent| extent > 1)).map(&mut part).collect()
    }

    /// Splits a loop into exactly these parts, including those of extent 1.
    pub fn split_exactly(
        &mut self,
        stage: TensorId,
        whole: Loop,
        inner: &[i64],
    ) -> Option<&[Loop]> {
        let position = self.position(stage, whole)?;
        loops::split(&mut self.scheduled, stage, position, inner).ok()?;
        let primitive = |sketch: &Self| Primitive::Split(sketch.name(whole), inner.to_vec());
        self.record(stage, ("split", position, inner), primitive);
        Some(&self.loops(stage)[position..=position + inner.len()])
    }

    /// Fuses those of the loops that run more than once.
    pub fn fuse(&mut self, stage: TensorId, loops: &[Loop]) -> Option<Loop> {
        match non_unit(loops)[..] {
            [] => loops.first().copied(),
            [only] => Some(only),
            ref parts => {
                let positions = self.positions(stage, parts)?;
                loops::fuse(&mut self.scheduled, stage, &positions).ok()?;
                let primitive = |sketch: &Self| Primitive::Fuse(sketch.names(parts));
                self.record(stage, ("fuse", &positions), primitive);
                self.loops(stage).iter().max_by_key(|each| each.var).copied()
            }
        }
    }

    /// Orders the loops, group by group, and marks each group with its kind.
    pub fn arrange(&mut self, stage: TensorId, groups: &[(LoopKind, &[Loop])]) -> Option<()> {
        let is_real = |each: &&Loop| each.extent > 1;
        let all = groups.iter().flat_map(|(_, loops)| *loops);
        let order: Few<Loop> = all.filter(is_real).copied().collect();
        if self.loops(stage).iter().filter(is_real).ne(&order) {
            let positions = self.positions(stage, &order)?;
            loops::reorder(&mut self.scheduled, stage, &positions).ok()?;
            let primitive = |sketch: &Self| Primitive::Reorder(sketch.names(&order));
            self.record(stage, ("reorder", &positions), primitive);
        }
        let mut rest = &order[..];
        for &(kind, group) in groups {
            let group = rest.split_off(..group.iter().filter(is_real).count())?;
            if kind != LoopKind::Serial && !group.is_empty() {
                self.mark(stage, kind, group)?;
            }
        }
        Some(())
    }

    pub fn mark(&mut self, stage: TensorId, kind: LoopKind, group: &[Loop]) -> Option<()> {
        let positions = self.positions(stage, group)?;
        loops::mark(&mut self.scheduled, stage, kind, &positions).ok()?;
        let primitive = |sketch: &Self| Primitive::Mark(kind, sketch.names(group));
        self.record(stage, ("mark", kind, &positions), primitive);
        Some(())
    }

    /// The kind for a stage's outermost loops: parallel for a root stage if there are threads.
    pub fn outermost_kind(&self, stage: TensorId) -> LoopKind {
        let is_shared =
            self.target.threads > 1 && self.scheduled.nests[stage.0].attachment.is_none();
        if is_shared { LoopKind::Parallel } else { LoopKind::Serial }
    }

    /// Computes `producer` inside `around`, which are the outermost loops of `consumer`.
    pub fn compute_at(
        &mut self,
        producer: TensorId,
        consumer: TensorId,
        around: &[Loop],
    ) -> Option<()> {
        let at = around.iter().copied().rfind(|each| each.extent > 1);
        let depth = at.map_or(Some(0), |each| Some(self.position(consumer, each)? + 1))?;
        compute_at::attach(&mut self.scheduled, producer, consumer, depth).ok()?;
        self.record(producer, ("compute_at", consumer, depth), |sketch| {
            let name = sketch.scheduled.name(consumer).into();
            Primitive::ComputeAt(name, at.map(|each| sketch.name(each)))
        });
        Some(())
    }

    /// Prefetches a tensor in one of the stage's loops, or else in one of `consumer`'s.
    pub fn prefetch(
        &mut self,
        stage: TensorId,
        tensor: TensorId,
        consumer: Option<TensorId>,
        each: Loop,
    ) -> Option<()> {
        let owner = consumer.unwrap_or(stage);
        let each = self.loops(owner)[self.position(owner, each)?];
        memory::prefetch(&mut self.scheduled, stage, tensor, each).ok()?;
        self.record(stage, ("prefetch", tensor, each.var), |sketch| {
            let name = |tensor| sketch.scheduled.name(tensor).into();
            Primitive::Prefetch(name(tensor), consumer.map(name), sketch.name(each))
        });
        Some(())
    }

    /// Makes a GPU's block fetch the named tensors into shared memory in each iteration of a loop.
    pub fn share(&mut self, stage: TensorId, each: Loop, tensors: &[String]) -> Option<()> {
        let position = self.position(stage, each)?;
        memory::share(&mut self.scheduled, stage, position, tensors).ok()?;
        let primitive = |sketch: &Self| Primitive::Share(sketch.name(each), tensors.to_vec());
        self.record(stage, ("share", position, tensors), primitive);
        Some(())
    }
}

/// The loops that run more than once.
pub fn non_unit(loops: &[Loop]) -> Vec<Loop> {
    loops.iter().copied().filter(|each| each.extent > 1).collect()
}
