//! Turns a schedule for a task's typical sizes into one for all of its sizes.
//!
//! Searches and records know only fixed sizes. The register tile and the order of the loops carry
//! over as they are, and three things change:
//!
//! ```text
//! Y[b < $0, i < $1, j < $2]    for $0 = 1, $1 = 128, $2 = 16
//!
//! split i 8 8        split_evenly i 2 10 8     blocks shrink, so that threads stay even
//! vectorize j        split j 16                an open loop cannot be unrolled or vectorized
//!                    vectorize j.1
//! parallel i.0       parallel i.0 b            a loop that ran once needs a place
//! ```

use std::collections::HashMap;

use tunesmith_ir::outline::{Loop, LoopKind};
use tunesmith_ir::{Layout, Piece, Target, Task, TensorId};

use crate::scheduled_func::ScheduledFunc;
use crate::{Error, Primitive, Schedule, Step};
use crate::{order, primitives};

/// The schedule for `task`, given one for [`Task::at_typical_sizes`].
pub fn generalize(task: &Task, schedule: &Schedule, target: &Target) -> Result<Schedule, Error> {
    let mut generalizer = Generalizer {
        scheduled: ScheduledFunc::new(task),
        typical: primitives::replay(&task.at_typical_sizes(), schedule)?,
        steps: Vec::new(),
        threads: target.threads as i64,
        is_gpu: target.isa.gpu().is_some(),
        renamed: HashMap::new(),
        settled: Vec::new(),
        varying_blocks: Vec::new(),
    };
    for (at, step) in schedule.steps.iter().enumerate() {
        generalizer.step(step, &schedule.steps[at + 1..])?;
    }
    for stage in Vec::from_iter(generalizer.scheduled.func.stages.iter().map(|stage| stage.output))
    {
        generalizer.settle(stage)?;
    }
    Ok(Schedule { steps: generalizer.steps })
}

struct Generalizer {
    scheduled: ScheduledFunc,
    /// The task at its typical sizes, under the whole schedule.
    typical: ScheduledFunc,
    steps: Vec<Step>,
    threads: i64,
    is_gpu: bool,
    /// The inner parts of the loops that had to be split, by the names of the stage and the loop.
    renamed: HashMap<(String, String), String>,
    /// The stages whose loops all have their place.
    settled: Vec<TensorId>,
    /// The lengths that the blocks had which now vary.
    varying_blocks: Vec<i64>,
}

impl Generalizer {
    fn apply(&mut self, stage: &str, primitive: Primitive) -> Result<(), Error> {
        let step = Step { stage: stage.into(), primitive };
        let applied = primitives::apply(&mut self.scheduled, &step);
        applied.map_err(|why| Error::Step { step: step.to_string(), why })?;
        self.steps.push(step);
        Ok(())
    }

    fn name(&self, stage: &str, old: &str) -> String {
        self.renamed.get(&(stage.into(), old.into())).map_or(old, String::as_str).into()
    }

    /// The typical extent of a loop, if the loop exists and is open.
    fn open_loop(&self, stage: &str, name: &str) -> Option<(Loop, i64)> {
        let stage = self.scheduled.find_stage(stage).ok()?;
        let each =
            self.scheduled.nests[stage.0].loops[self.scheduled.find_loop(stage, name).ok()?];
        let extent = self.scheduled.extent(each);
        extent.is_open().then_some((each, extent.typical()))
    }

    /// A loop's extent when its schedule was chosen. That is less than its typical extent if only
    /// fixed sizes bound the part of the stage that its reader needs.
    fn chosen_extent(&self, stage: &str, name: &str) -> Option<i64> {
        let stage = self.typical.find_stage(stage).ok()?;
        Some(self.typical.nests[stage.0].loops[self.typical.find_loop(stage, name).ok()?].extent)
    }

    /// Applies one step in its general form. `later` are the steps that follow it.
    fn step(&mut self, Step { stage, primitive }: &Step, later: &[Step]) -> Result<(), Error> {
        let general = match primitive {
            Primitive::Split(name, extents) => self.split(stage, name, extents, later),
            Primitive::Mark(kind, names) => {
                let may_be_open = matches!(kind, LoopKind::Parallel | LoopKind::Block);
                for name in names.iter().filter(|_| !may_be_open) {
                    if let Some((_, typical)) = self.open_loop(stage, name) {
                        let extent =
                            self.chosen_extent(stage, name).map_or(typical, |it| it.min(typical));
                        self.apply(stage, Primitive::Split(name.clone(), vec![extent]))?;
                        self.renamed.insert((stage.clone(), name.clone()), format!("{name}.1"));
                    }
                }
                Primitive::Mark(*kind, names.iter().map(|name| self.name(stage, name)).collect())
            }
            Primitive::Reorder(names) => {
                Primitive::Reorder(names.iter().map(|name| self.name(stage, name)).collect())
            }
            Primitive::ComputeAt(consumer, at) => {
                let Ok(id) = self.scheduled.find_stage(consumer) else {
                    return self.apply(stage, primitive.clone());
                };
                self.settle(id)?;
                Primitive::ComputeAt(consumer.clone(), self.attachment_point(id, at.as_deref()))
            }
            Primitive::Prefetch(tensor, consumer, name) => {
                let name = self.name(consumer.as_ref().unwrap_or(stage), name);
                Primitive::Prefetch(tensor.clone(), consumer.clone(), name)
            }
            Primitive::Share(name, tensors) => {
                self.scheduled.find_stage(stage).map_or(Ok(()), |id| self.settle(id))?;
                Primitive::Share(self.name(stage, name), tensors.clone())
            }
            Primitive::Layout(layout) => Primitive::Layout(self.layout(stage, layout.clone())),
            // A reader of the last few steps at one size may read many at another.
            Primitive::Fold => return self.apply(stage, Primitive::Fold).or(Ok(())),
            _ => primitive.clone(),
        };
        self.apply(stage, general)
    }

    /// A split into blocks of tiles becomes an even one. Its blocks may grow a little beyond those
    /// that were chosen, or to twice that if one block held everything.
    fn split(&mut self, stage: &str, name: &str, extents: &[i64], later: &[Step]) -> Primitive {
        let plain = Primitive::Split(name.into(), extents.into());
        let open = self.open_loop(stage, name).filter(|_| !self.is_gpu);
        let Some((whole, typical)) = open else { return plain };
        let of_stage = || later.iter().filter(|step| step.stage == stage).map(|s| &s.primitive);
        let [outer, tiles] = [0, 1].map(|part| format!("{name}.{part}"));
        let is_serial = |part: &String| {
            !of_stage().any(|primitive| match primitive {
                Primitive::Mark(_, names) | Primitive::Fuse(names) => names.contains(part),
                Primitive::Split(name, _) => name == part,
                _ => false,
            })
        };
        let is_parallel = of_stage().any(|primitive| {
            matches!(primitive, Primitive::Mark(LoopKind::Parallel, names) if names.contains(&outer))
        });
        let length: i64 = extents.iter().product();
        let blocks = (typical + length - 1) / length;
        if whole.reduces || extents[0] == 1 || !is_serial(&tiles) || !(is_parallel || blocks == 1) {
            return plain;
        }
        self.varying_blocks.push(length);
        let multiple = (1..=self.threads).rfind(|n| blocks % n == 0 && self.threads % n == 0);
        let most = if blocks == 1 { 2 * extents[0] } else { extents[0] + extents[0] / 4 };
        Primitive::SplitEvenly(
            name.into(),
            multiple.unwrap_or(1),
            [&[most], &extents[1..]].concat(),
        )
    }

    /// A layout for the open form of a tensor.
    fn layout(&self, tensor: &str, mut layout: Layout) -> Layout {
        let (Ok(open), Ok(typical)) = (self.scheduled.find(tensor), self.typical.find(tensor))
        else {
            return layout;
        };
        let shape = &self.scheduled.func.tensor(open).shape;
        // A stage that a rewrite made may have lacked the axes that ran once. They go outermost.
        if shape.len() > self.typical.func.tensor(typical).shape.len() {
            let (axes, fewer) =
                (&self.scheduled.stage(open).axes, &self.typical.stage(typical).axes);
            for piece in &mut layout.0 {
                let name = &fewer[piece.axis].name;
                piece.axis = axes.iter().position(|axis| axis.name == *name).unwrap_or(piece.axis);
            }
            let missing = (0..shape.len()).filter(|&axis| layout.steps(axis).is_empty());
            let missing = Vec::from_iter(missing.map(|axis| Piece { axis, step: 1 }));
            layout.0.splice(..0, missing);
        }
        // A piece that followed a block which now varies would put a division into every address.
        let is_open = |axis: usize| shape.get(axis).is_some_and(|size| size.is_open());
        layout.0.retain(|piece| !is_open(piece.axis) || !self.varying_blocks.contains(&piece.step));
        layout
    }

    /// The loop to attach a producer at. Loops that were moved outward are now around it.
    fn attachment_point(&self, consumer: TensorId, at: Option<&str>) -> Option<String> {
        let loops = &self.scheduled.nests[consumer.0].loops;
        let named = at.map(|name| self.name(self.scheduled.name(consumer), name));
        let position =
            named.as_ref().and_then(|name| self.scheduled.find_loop(consumer, name).ok());
        let is_outer = |each: &Loop| match self.is_gpu {
            true => each.kind == LoopKind::Block,
            false => each.kind == LoopKind::Parallel || self.is_batch(consumer, *each),
        };
        match loops.iter().rposition(is_outer).filter(|&last| Some(last) > position) {
            Some(last) => Some(self.scheduled.names[loops[last].var.0].clone()),
            None => named,
        }
    }

    /// Whether a loop is open, but runs only once at the typical sizes, so that no step names it.
    fn ran_once(&self, each: Loop) -> bool {
        let extent = self.scheduled.extent(each);
        each.extent > 1 && extent.is_open() && extent.typical() <= 1
    }

    /// Whether a loop over outputs ran once, and is not the rest of one that was written out whole.
    fn is_batch(&self, stage: TensorId, each: Loop) -> bool {
        let whole = self.scheduled.names[each.var.0].strip_suffix(".0").unwrap_or_default();
        let was_whole =
            self.renamed.contains_key(&(self.scheduled.name(stage).into(), whole.into()));
        self.ran_once(each) && !each.reduces && !was_whole
    }

    /// Places the loops that ran once, for a GPU. Those over outputs become blocks, unless each block
    /// would then compute the same producers. Those over terms go around the other terms.
    fn settle_on_gpu(&mut self, stage: TensorId) -> Result<(), Error> {
        // A stage that no step has touched gets its loops when it is lowered.
        if !self.scheduled.is_touched(stage) && self.typical_has_no_producers(stage) {
            return Ok(());
        }
        let nest = &self.scheduled.nests[stage.0];
        let loops = Vec::from_iter(nest.loops.iter().copied().filter(|each| each.extent > 1));
        let is_new = |each: Loop| each.kind == LoopKind::Serial && self.ran_once(each);
        let is_new_block = |&each: &Loop| {
            is_new(each)
                && !each.reduces
                && nest.attachment.is_none()
                && order::is_free(&self.scheduled, stage, each)
                && (self.is_batch(stage, each) || self.typical_has_no_producers(stage))
        };
        let mut order = loops.clone();
        order.sort_by_key(|each| match each.kind {
            _ if is_new_block(each) => 0,
            LoopKind::Block => 1,
            LoopKind::Serial if !each.reduces => 2,
            _ if is_new(*each) => 3,
            _ => 4,
        });
        let name = |each: &Loop| self.scheduled.names[each.var.0].clone();
        let blocks = Vec::from_iter(order.iter().filter(|each| is_new_block(each)).map(name));
        let (names, stage) =
            (order.iter().map(name).collect(), self.scheduled.name(stage).to_owned());
        if order != loops {
            self.apply(&stage, Primitive::Reorder(names))?;
        }
        match blocks.is_empty() {
            true => Ok(()),
            false => self.apply(&stage, Primitive::Mark(LoopKind::Block, blocks)),
        }
    }

    fn typical_has_no_producers(&self, stage: TensorId) -> bool {
        let own = self.typical.find_stage(self.scheduled.name(stage));
        !own.is_ok_and(|own| self.typical.attached_to(own).next().is_some())
    }

    /// Places the loops that ran once. A batch goes outermost. The rest of a loop that was written
    /// out goes just outside the register tile, so that its tiles share their other operands. Terms
    /// go just outside the unrolled loops. A lone stage that was too small for threads gets them.
    fn settle(&mut self, stage: TensorId) -> Result<(), Error> {
        if self.settled.contains(&stage) {
            return Ok(());
        }
        self.settled.push(stage);
        if self.is_gpu {
            return self.settle_on_gpu(stage);
        }
        let nest = &self.scheduled.nests[stage.0];
        let loops = Vec::from_iter(nest.loops.iter().copied().filter(|each| each.extent > 1));
        let is_rolled = |each: &Loop| matches!(each.kind, LoopKind::Serial | LoopKind::Parallel);
        // A loop inside the unrolled ones ran once too, as when its consumer read a single row.
        let unrolled = &loops[loops.iter().take_while(|each| is_rolled(each)).count()..];
        let is_new = |each: &Loop| {
            each.kind == LoopKind::Serial && (self.ran_once(*each) || unrolled.contains(each))
        };
        let tile_start = loops.iter().rposition(|l| is_rolled(l) && !is_new(l) && !l.reduces);
        let rank = |(at, each): &(usize, Loop)| match is_new(each) {
            true if self.is_batch(stage, *each) => 0,
            false if Some(*at) <= tile_start => 1,
            true if !each.reduces => 2,
            false if is_rolled(each) => 3,
            true => 4,
            false => 5,
        };
        let mut ranked = Vec::from_iter(loops.iter().copied().enumerate());
        ranked.sort_by_key(rank);
        let is_lone = self.scheduled.func.stages.len() == 1;
        let is_shared = |(position, entry): &(usize, &(usize, Loop))| {
            let each = entry.1;
            let is_first = is_lone && *position == 0 && self.scheduled.extent(each).is_open();
            let may_share = each.kind == LoopKind::Serial
                && !each.reduces
                && self.threads > 1
                && order::is_free(&self.scheduled, stage, each);
            may_share && nest.attachment.is_none() && (rank(entry) == 0 || is_first)
        };
        let shared = ranked.iter().enumerate().filter(is_shared).map(|(_, (_, each))| each);
        let order = Vec::from_iter(ranked.iter().map(|&(_, each)| each));
        let name = |each: &Loop| self.scheduled.names[each.var.0].clone();
        let (names, shared) = (order.iter().map(name), shared.map(name));
        let (names, shared) = (Vec::from_iter(names), Vec::from_iter(shared));
        let stage = self.scheduled.name(stage).to_owned();
        if order != loops {
            self.apply(&stage, Primitive::Reorder(names))?;
        }
        match shared.is_empty() {
            true => Ok(()),
            false => self.apply(&stage, Primitive::Mark(LoopKind::Parallel, shared)),
        }
    }
}
