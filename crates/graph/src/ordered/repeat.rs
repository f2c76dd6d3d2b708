//! Repeats a recurrence's [`Step`]: in a loop region or, if there are few steps, one after another.
//! Either way each stage has all the threads, and the steps share their code and their weights.

use std::collections::{BTreeSet, HashMap};

use tunesmith_ir::region::{Capture, Carried, Loop, Region, RegionKind, Slices, Trips};
use tunesmith_ir::{Expr, Func, Index, Node, Read, Role, Scalar, Size, Stage, TensorId, Var};

use super::readers::is_of_last_step;
use super::step::{State, Step};
use super::{Splitter, is_ordered};
use crate::expr::stage_over;
use crate::parts::MANY_SLICES;

/// The most steps that are unrolled. Unrolled steps copy no state, but each takes time to load.
const MAX_UNROLLED_STEPS: i64 = 64;

/// A stage that makes `whole` of the `parts`, one after another along an axis.
pub(super) fn concatenation(
    func: &Func,
    whole: TensorId,
    parts: &[TensorId],
    axis: usize,
) -> Stage {
    let (mut placed, mut start) = (Vec::new(), Size::new(0));
    for &part in parts {
        placed.push((start, part));
        start += func.tensor(part).shape[axis];
    }
    let declared = func.tensor(whole);
    let body = Expr::concatenation(&placed, Var(axis), &|&tensor, position| {
        let mut subscripts = point(declared.shape.len());
        subscripts[axis] = position;
        Expr::Read(Read { tensor, subscripts, fill: Some(Scalar::from_int(declared.dtype, 0)) })
    });
    stage_over(func, whole, body)
}

fn point(rank: usize) -> Vec<Index> {
    (0..rank).map(|axis| Var(axis).into()).collect()
}

impl Splitter<'_> {
    /// Returns the stages that must come before the `readers`, and adds any loop to `regions`. Only
    /// the states that those or the `results` need are kept for all steps.
    pub(super) fn repeat(
        &mut self,
        step: Step,
        readers: &mut [Stage],
        results: &[TensorId],
        regions: &mut Vec<Region>,
    ) -> Vec<Stage> {
        readers.iter_mut().for_each(|reader| read_last_from_pasts(&step, reader));
        let is_needed = |state: &State| {
            results.contains(&state.whole)
                || readers.iter().any(|it| it.body.reads_from(state.whole))
        };
        let kept = Vec::from_iter(step.states.iter().copied().filter(is_needed));
        let is_flat = !step.stages.iter().any(Stage::is_recurrent);
        let has_views = step.scanned.iter().all(|&[whole, _]| self.has_views(whole));
        let most = if has_views { MAX_UNROLLED_STEPS } else { MANY_SLICES as i64 - 1 };
        match step.trips.fixed() {
            Some(trips) if is_flat && trips <= most => self.unroll(&step, trips, &kept),
            _ => self.add_loop(step, &kept, regions),
        }
    }

    /// Whether a tensor's slices will be views. Those of an input or of a copy are inlined instead,
    /// and their offsets would make each unrolled step a task of its own.
    fn has_views(&self, tensor: TensorId) -> bool {
        let value = self.values[&tensor];
        let is_arithmetic = |Node { func, .. }: &Node| {
            !is_ordered(func) && !func.stages.iter().all(|it| matches!(it.body, Expr::Read(_)))
        };
        let producer = self.graph.nodes.iter().rfind(|node| node.outputs.contains(&value));
        self.is_constant(tensor) || producer.is_some_and(is_arithmetic)
    }

    fn unroll(&mut self, step: &Step, trips: i64, kept: &[State]) -> Vec<Stage> {
        let mut own =
            HashMap::<_, _>::from_iter(step.pasts.iter().map(|it| (it.current, it.initial)));
        let (mut stages, mut taken) = (Vec::new(), vec![Vec::new(); kept.len()]);
        for number in 0..trips {
            let time = step.time_of(number.into());
            let slices = Vec::from_iter(step.scanned.iter().map(|&[whole, slice]| {
                let mut subscripts = point(self.func.tensor(whole).shape.len());
                subscripts[0] = time.clone();
                stage_over(&self.func, slice, Expr::read(whole, subscripts))
            }));
            for mut stage in slices.into_iter().chain(step.stages.iter().cloned()) {
                own.insert(stage.output, self.twin(stage.output, &time.constant().to_string()));
                stage.renumber(|id| own.get(&id).copied().unwrap_or(id));
                stages.push(stage);
            }
            for past in &step.pasts {
                own.insert(past.current, own[&past.next]);
            }
            taken.iter_mut().zip(kept).for_each(|(all, state)| all.push(own[&state.now]));
        }
        for past in &step.pasts {
            let body =
                Expr::read(own[&past.current], point(self.func.tensor(past.last).shape.len()));
            stages.push(stage_over(&self.func, past.last, body));
        }
        for (mut all, state) in taken.into_iter().zip(kept) {
            if step.time.is_backwards {
                all.reverse();
            }
            stages.push(concatenation(&self.func, state.whole, &all, step.time.axis));
        }
        stages
    }

    fn add_loop(
        &mut self,
        mut step: Step,
        kept: &[State],
        regions: &mut Vec<Region>,
    ) -> Vec<Stage> {
        let captures = self.capture(&mut step);
        let ends = step.pasts.iter().map(|past| past.next).chain(kept.iter().map(|it| it.now));
        let ends = Vec::from_iter(ends);
        // What a trip ends with is computed on every trip, even if it follows from constants alone.
        for &end in &ends {
            let value = self.value(end);
            self.outputs.insert(value);
        }
        let inner_regions = self.add_nodes(step.stages, &ends);
        let carried = Vec::from_iter(step.pasts.iter().map(|past| {
            let [initial, current, next, last] =
                [past.initial, past.current, past.next, past.last].map(|id| self.value(id));
            Carried { initial, current, next, last }
        }));

        // The steps are stacked along a first axis, which a copy moves to its place.
        let (mut stacked, mut copies) = (Vec::new(), Vec::new());
        for &State { whole, now, .. } in kept {
            if step.time.axis == 0 {
                stacked.push([whole, now]);
                continue;
            }
            let stack = self.twin(whole, "steps");
            let shape = &mut self.func.tensors[stack.0].shape;
            let mut subscripts = point(shape.len());
            shape[..=step.time.axis].rotate_right(1);
            subscripts[..=step.time.axis].rotate_right(1);
            copies.push(stage_over(&self.func, whole, Expr::read(stack, subscripts)));
            stacked.push([stack, now]);
        }
        let backwards = step.time.is_backwards;
        let [scanned, stacked] = [step.scanned, stacked].map(|pairs| {
            let pairs = pairs.into_iter().map(|pair| pair.map(|id| self.value(id)));
            pairs.map(|[whole, slice]| Slices { whole, slice, backwards }).collect()
        });
        let kind = RegionKind::Loop(Loop {
            trips: Trips::Size(step.trips),
            condition: None,
            counter: None,
            carried,
            scanned,
            stacked,
            regions: inner_regions,
        });
        let name = format!("{}.{}", self.name, self.func.tensor(step.states[0].whole).name);
        regions.push(Region { name, captures, kind });
        copies
    }

    /// Gives the step its own names for the tensors from outside, other than constants.
    fn capture(&mut self, step: &mut Step) -> Vec<Capture> {
        let reads = step.stages.iter().flat_map(|stage| stage.body.reads());
        // The step's own tensors were all declared from its first state on.
        let outside = reads.map(|read| read.tensor).filter(|&id| id < step.states[0].now);
        let mut captures = Vec::new();
        for outer in BTreeSet::from_iter(outside.filter(|&id| !self.is_constant(id))) {
            let inner = self.twin(outer, "inside");
            self.func.tensors[inner.0].role = Role::Input;
            for stage in &mut step.stages {
                stage.renumber(|id| if id == outer { inner } else { id });
            }
            captures.push(Capture { outer: self.value(outer), inner: self.value(inner) });
        }
        captures
    }
}

/// Makes each read of a state's last step read what the steps leave in a past of that state.
fn read_last_from_pasts(step: &Step, reader: &mut Stage) {
    let ranges = reader.ranges();
    reader.body.rewrite(&mut |node| {
        if let Expr::Read(read) = node
            && let Some(past) = step.pasts.iter().find(|past| past.whole == read.tensor)
            && is_of_last_step(read, &ranges, step.time, step.trips)
        {
            (read.tensor, read.subscripts[step.time.axis]) = (past.last, 0.into());
        }
    });
}
