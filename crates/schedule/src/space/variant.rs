//! A variant is one recipe together with the knobs of its stages.

use std::iter::successors;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use rustc_hash::FxHashMap;
use tunesmith_ir::{Gpu, Target, TensorId};

use super::copies::{self, CopyOrder};
use super::direct::{DirectKnobs, FusionRole};
use super::gpu::{GpuKnobs, terms_for_tensor_cores, thread_per_item, thread_per_output};
use super::gpu_fusion::FusionKnobs;
use super::knobs::{Knob, Knobs, has_few_threads};
use super::online::Online;
use super::recipes::Recipe;
use super::shortlist::Shortlist;
use super::sketch::{Sketch, SketchPurpose};
use super::tables::{self, Grid, TableKnobs, TableSum};
use super::tiling::Tiled;
use crate::{Primitive, order};

/// Each stage that Winograd's algorithm computes multiplies the number of rewrites by nine.
const MAX_KEPT_SKETCHES: usize = 128;

pub struct Variant {
    /// The recipe with the first choice of each rewrite. The other choices make the same stages.
    pub recipe: Recipe,
    before_rewrites: Sketch,
    rewrites: Vec<(TensorId, Knob<Primitive>)>,
    /// A configuration that the rule of thumb likes. It is found when a search first moves here.
    pub good_point: OnceLock<Vec<u16>>,
    /// All of the variant's knobs. The first stands for the choice of the variant itself.
    pub knobs: Knobs,
    /// Consumers come first, since a producer can be attached only to loops that are final.
    pub stage_knobs: Vec<StageKnobs>,
    /// The sketches that estimates start from, by the rewrites that they add to the recipe.
    rewritten: Mutex<FxHashMap<Rewrites, Arc<Sketch>>>,
}

/// The steps that rewrite stages, and depend on knobs.
type Rewrites = Vec<(TensorId, Primitive)>;

/// The knobs of one stage that runs on every call.
pub struct StageKnobs {
    pub stage: TensorId,
    pub knobs: Range<usize>,
    /// A stage without one is a kernel of its own.
    location: Option<Knob<ComputeLocation>>,
    strategy: StageStrategy,
    /// For a stage that a rewrite made: whether its items come first in memory.
    has_items_first: Option<Knob<bool>>,
}

/// How a stage is scheduled, with the knobs for that.
enum StageStrategy {
    Copy(Knob<CopyOrder>),
    Direct(Box<DirectKnobs>),
    Table(Box<TableKnobs>),
    Gpu(Box<GpuKnobs>),
    /// A recurrence or a scatter on a GPU, which gets a thread for each of its independent parts.
    Threads(Gpu),
    /// A sum with a table on a GPU.
    Items(Gpu),
    Fused(Box<FusionKnobs>),
}

/// Where a stage is computed, relative to the kernel that holds its readers.
#[derive(Clone, Copy, Hash)]
enum ComputeLocation {
    /// In a kernel of its own.
    Root,
    /// Inside that kernel's loops over blocks of outputs.
    InBlocks,
    /// Inside that kernel's loops over blocks of its reduction too.
    InPasses,
}

impl Variant {
    pub fn new(recipe: Recipe, target: &Target) -> Self {
        let (mut knobs, mut stage_knobs, mut rewrites) = (Knobs::default(), Vec::new(), Vec::new());
        knobs.add([()]);
        let (before_rewrites, recipe) = (recipe.sketch.clone(), recipe.with_first_rewrites());
        let (scheduled, with_knobs) = (&recipe.sketch.scheduled, recipe.stages());
        let constants = scheduled.constants();
        for stage in scheduled.func.stages.iter().rev().map(|stage| stage.output) {
            if recipe.operands.contains(&stage) || constants[stage.0] {
                continue;
            }
            let (first, is_inner) = (knobs.sizes.len(), recipe.inner.contains(&stage));
            knobs.about(scheduled.name(stage));
            let choices = recipe.rewrites.iter().find(|(id, _)| *id == stage);
            if let Some((_, choices)) = choices {
                let is_last = |choice: &Primitive| Some(choice) == choices.last();
                rewrites.push((stage, knobs.add_starting_at(choices.clone(), is_last)));
            }
            let has_table = TableSum::of(scheduled, stage).is_some();
            let locations = ComputeLocation::choices(&recipe, stage, has_table)
                .filter(|_| target.isa.gpu().is_none());
            let location = locations.map(|locations| knobs.add(locations.iter().copied()));
            let has_items_first = is_inner.then(|| knobs.add([false, true]));
            let strategy = if let Some(gpu) = target.isa.gpu() {
                let fusion =
                    recipe.is_fused.then(|| FusionKnobs::new(&recipe, stage, gpu, &mut knobs));
                match fusion.flatten() {
                    Some(fusion) => StageStrategy::Fused(fusion.into()),
                    None if order::is_ordered(scheduled, stage) => StageStrategy::Threads(gpu),
                    None if has_table && !scheduled.fallbacks.is_empty() => {
                        StageStrategy::Items(gpu)
                    }
                    None => {
                        let Recipe { ref sketch, has_tensor_cores, is_open, .. } = recipe;
                        let dots =
                            has_tensor_cores.then(|| terms_for_tensor_cores(sketch, stage, gpu));
                        let own =
                            GpuKnobs::new(sketch, stage, gpu, dots.flatten(), is_open, &mut knobs);
                        StageStrategy::Gpu(own.into())
                    }
                }
            } else if !with_knobs.contains(&stage) {
                StageStrategy::Copy(knobs.add([CopyOrder::Writes, CopyOrder::Reads]))
            } else if has_table && (is_inner || choices.is_some()) {
                let table = TableKnobs::new(&recipe.sketch, stage, !is_inner, &mut knobs);
                StageStrategy::Table(table.into())
            } else {
                let role = match (recipe.is_fused, location.is_some()) {
                    (_, true) => FusionRole::Producer,
                    (true, _) => FusionRole::Consumer,
                    _ => FusionRole::Alone,
                };
                StageStrategy::Direct(DirectKnobs::new(&recipe, stage, role, &mut knobs).into())
            };
            let knobs = first..knobs.sizes.len();
            stage_knobs.push(StageKnobs { stage, knobs, location, strategy, has_items_first });
        }
        let (good_point, rewritten) = Default::default();
        Self { recipe, before_rewrites, rewrites, good_point, knobs, stage_knobs, rewritten }
    }

    /// Extends the recipe with the steps that `config` gives the stages in `stage_knobs`.
    pub fn sketch(
        &self,
        stage_knobs: &[StageKnobs],
        config: &[u16],
        purpose: SketchPurpose,
    ) -> Option<Sketch> {
        let rewrites = self.rewrites.iter().map(|(stage, knob)| (*stage, knob.get(config)));
        let mut sketch = match purpose {
            SketchPurpose::Run => self.rewrite(&rewrites.collect())?,
            SketchPurpose::Estimate => Sketch::clone(&*self.rewrite_once(rewrites.collect())?),
        };
        let (mut kernels, carrier) = (Vec::new(), self.recipe.online.map(|online| online.carrier));
        for each @ &StageKnobs { stage, .. } in stage_knobs {
            if let Some(location) = &each.location {
                location.get(config).apply(&mut sketch, stage, &kernels, carrier)?;
            }
            match &each.strategy {
                StageStrategy::Copy(order) => {
                    copies::arrange(&mut sketch, stage, order.get(config))?
                }
                StageStrategy::Gpu(gpu_knobs) => gpu_knobs.apply(&mut sketch, stage, config)?,
                StageStrategy::Threads(gpu) => _ = thread_per_output(&mut sketch, stage, *gpu),
                StageStrategy::Items(gpu) => thread_per_item(&mut sketch, stage, *gpu)?,
                StageStrategy::Fused(fusion) => fusion.apply(&mut sketch, stage, config)?,
                StageStrategy::Table(table) => {
                    kernels.push((stage, table.apply(&mut sketch, stage, config)?))
                }
                StageStrategy::Direct(direct) => {
                    kernels.push((stage, direct.apply(&mut sketch, stage, config)?))
                }
            }
            if let Some(has_items_first) = &each.has_items_first {
                tables::pad_rows(&mut sketch, stage, has_items_first.get(config))?;
            }
        }
        // A GPU's stages that are left alone get a plain arrangement when they are lowered.
        if sketch.target.isa.gpu().is_some() || purpose == SketchPurpose::Estimate {
            return Some(sketch);
        }
        let (scheduled, constants) = (&self.recipe.sketch.scheduled, sketch.scheduled.constants());
        let stages = scheduled.func.stages.iter().map(|stage| stage.output);
        for stage in stages.filter(|id| constants[id.0] && !self.recipe.operands.contains(id)) {
            copies::arrange(&mut sketch, stage, CopyOrder::Writes)?;
        }
        Some(sketch)
    }

    /// The choices of a knob that are worth an estimate. `sketch` is that of `config`.
    pub fn shortlist(&self, knob: usize, config: &[u16], sketch: &Sketch) -> Shortlist {
        let all = Shortlist::all(self.knobs.sizes[knob]);
        let owner = self.stage_knobs.iter().find(|each| each.knobs.contains(&knob));
        match owner.map(|each| (&each.strategy, (sketch, each.stage))) {
            Some((StageStrategy::Direct(direct), at)) => direct.narrow(all, knob, config, at),
            Some((StageStrategy::Table(table), _)) => {
                Shortlist { is_scale: table.is_scale(knob), ..all }
            }
            _ => all,
        }
    }

    fn rewrite(&self, rewrites: &Rewrites) -> Option<Sketch> {
        let mut sketch = self.before_rewrites.clone();
        for (stage, primitive) in rewrites {
            sketch.apply(*stage, primitive.clone())?;
        }
        Some(sketch)
    }

    /// Like [`rewrite`](Self::rewrite), but for estimates, many of which share their rewrites.
    fn rewrite_once(&self, rewrites: Rewrites) -> Option<Arc<Sketch>> {
        let mut known = self.rewritten.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(sketch) = known.get(&rewrites) {
            return Some(sketch.clone());
        }
        let sketch = Arc::new(self.rewrite(&rewrites)?.for_estimate());
        if known.len() < MAX_KEPT_SKETCHES {
            known.insert(rewrites, sketch.clone());
        }
        Some(sketch)
    }
}

/// The positions of these stages' knobs.
pub fn knobs_of<'a>(stages: impl IntoIterator<Item = &'a StageKnobs>) -> Vec<usize> {
    stages.into_iter().flat_map(|each| each.knobs.clone()).collect()
}

impl ComputeLocation {
    /// Where the stage may be computed, or `None` if it is no producer in the recipe.
    fn choices(recipe: &Recipe, stage: TensorId, has_table: bool) -> Option<&'static [Self]> {
        let func = &recipe.sketch.scheduled.func;
        // Apart, an online reduction's stages would store what it is meant to save.
        let is_online = recipe.online.is_some_and(|Online { carrier, is_heavy, .. }| {
            is_heavy || func.stage_of(stage) < func.stage_of(carrier)
        });
        let is_producer =
            recipe.is_fused && !func.outputs.contains(&stage) && !recipe.copies.contains(&stage);
        match (recipe.inner.contains(&stage), is_producer) {
            // Several blocks of channels may share one transform of the input.
            (true, _) if has_table => {
                let Sketch { scheduled, target, .. } = &recipe.sketch;
                let mut chain = successors(Some(stage), |&id| scheduled.readers(id).next());
                let last = chain.find(|id| !recipe.inner.contains(id));
                let is_shared = last
                    .and_then(|last| Grid::of(scheduled, last))
                    .is_some_and(|grid| grid.shares_out_channels(target));
                Some(match has_few_threads(target) && !is_shared {
                    true => &[Self::InBlocks, Self::Root],
                    false => &[Self::Root, Self::InBlocks],
                })
            }
            (true, _) => Some(&[Self::InBlocks]),
            (_, true) if is_online || recipe.sliding.is_some() => Some(&[Self::InBlocks]),
            (_, true) => Some(&[Self::InBlocks, Self::InPasses, Self::Root]),
            _ => None,
        }
    }

    /// Attaches the stage to its consumer: the `carrier` if that holds its readers, or else their
    /// kernel. A stage with readers in several of those stays a root.
    fn apply(
        self,
        sketch: &mut Sketch,
        stage: TensorId,
        tiled: &[(TensorId, Tiled)],
        carrier: Option<TensorId>,
    ) -> Option<()> {
        let scheduled = &sketch.scheduled;
        let mut kernels = scheduled.readers(stage).map(|reader| {
            let around = scheduled.nests[reader.0].attachment.as_ref().map(|at| at.consumer);
            let is_inside = |&carrier: &TensorId| reader == carrier || around == Some(carrier);
            carrier.filter(is_inside).unwrap_or_else(|| scheduled.kernel_of(reader))
        });
        let consumer = kernels.next().filter(|&first| kernels.all(|other| other == first));
        drop(kernels);
        match (self, tiled.iter().find(|&&(id, _)| Some(id) == consumer)) {
            (Self::Root, _) | (_, None) => Some(()),
            (Self::InBlocks, Some((consumer, tiled))) => {
                sketch.compute_at(stage, *consumer, &tiled.blocks)
            }
            (Self::InPasses, Some((consumer, tiled))) => {
                sketch.compute_at(stage, *consumer, &tiled.around_tiles())
            }
        }
    }
}
