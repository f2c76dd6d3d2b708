//! A schedule under construction. Each step is applied at once, so that rules can see the loops.

use tunesmith_ir::outline::{Loop, LoopKind};
use tunesmith_ir::{Target, TensorId};

use crate::scheduled_func::ScheduledFunc;
use crate::{Primitive, Step, primitives};

/// The steps so far, and their result. The methods return `None` when a step is refused.
#[derive(Clone)]
pub struct Sketch {
    pub scheduled: ScheduledFunc,
    pub steps: Vec<Step>,
    pub target: Target,
    pub purpose: SketchPurpose,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SketchPurpose {
    Run,
    /// The sketch is only for the cost model, so stages that run at load need no schedule.
    Estimate,
}

pub fn ceil_div(a: i64, b: i64) -> i64 {
    (a + b - 1) / b
}

impl Sketch {
    pub fn new(scheduled: ScheduledFunc, target: &Target) -> Self {
        Self { scheduled, steps: Vec::new(), target: *target, purpose: SketchPurpose::Run }
    }

    pub fn apply(&mut self, stage: TensorId, primitive: Primitive) -> Option<()> {
        let step = Step { stage: self.scheduled.name(stage).into(), primitive };
        primitives::apply(&mut self.scheduled, &step).ok()?;
        self.steps.push(step);
        Some(())
    }

    pub fn loops(&self, stage: TensorId) -> &[Loop] {
        &self.scheduled.nests[stage.0].loops
    }

    pub fn name(&self, each: Loop) -> String {
        self.scheduled.names[each.var.0].clone()
    }

    fn names(&self, loops: &[Loop]) -> Vec<String> {
        loops.iter().map(|&each| self.name(each)).collect()
    }

    /// Splits a loop, with `inner` as the extents of all parts but the first. To keep schedules
    /// readable, a part of extent 1 is not made, and a placeholder loop is returned for it.
    pub fn split(&mut self, stage: TensorId, whole: Loop, inner: &[i64]) -> Option<Vec<Loop>> {
        let tile: i64 = inner.iter().product();
        let extents: Vec<i64> =
            [ceil_div(whole.extent, tile)].iter().chain(inner).copied().collect();
        let made: Vec<i64> = extents.iter().copied().filter(|&extent| extent > 1).collect();
        let mut parts = match made.len() {
            0 | 1 => vec![whole],
            _ => self.split_exactly(stage, whole, &made[1..])?,
        }
        .into_iter();
        let absent = Loop { extent: 1, ..whole };
        let part = |&extent: &i64| if extent > 1 { parts.next().unwrap_or(absent) } else { absent };
        Some(extents.iter().map(part).collect())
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
        let mut parts = self.split_exactly(stage, whole, &made)?.into_iter();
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
    ) -> Option<Vec<Loop>> {
        let position = self.loops(stage).iter().position(|each| each.var == whole.var)?;
        self.apply(stage, Primitive::Split(self.name(whole), inner.to_vec()))?;
        Some(self.loops(stage)[position..=position + inner.len()].to_vec())
    }

    /// Fuses those of the loops that run more than once.
    pub fn fuse(&mut self, stage: TensorId, loops: &[Loop]) -> Option<Loop> {
        match non_unit(loops)[..] {
            [] => loops.first().copied(),
            [only] => Some(only),
            ref parts => {
                self.apply(stage, Primitive::Fuse(self.names(parts)))?;
                self.loops(stage).iter().max_by_key(|each| each.var).copied()
            }
        }
    }

    /// Orders the loops, group by group, and marks each group with its kind.
    pub fn arrange(&mut self, stage: TensorId, groups: &[(LoopKind, &[Loop])]) -> Option<()> {
        let order: Vec<Loop> = groups.iter().flat_map(|(_, loops)| non_unit(loops)).collect();
        if non_unit(self.loops(stage)) != order {
            self.apply(stage, Primitive::Reorder(self.names(&order)))?;
        }
        for &(kind, loops) in groups.iter().filter(|(kind, _)| *kind != LoopKind::Serial) {
            let loops = non_unit(loops);
            if !loops.is_empty() {
                self.apply(stage, Primitive::Mark(kind, self.names(&loops)))?;
            }
        }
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
        let at = non_unit(around).pop().map(|each| self.name(each));
        self.apply(producer, Primitive::ComputeAt(self.scheduled.name(consumer).into(), at))
    }
}

/// The loops that run more than once.
pub fn non_unit(loops: &[Loop]) -> Vec<Loop> {
    loops.iter().copied().filter(|each| each.extent > 1).collect()
}
