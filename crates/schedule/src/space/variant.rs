//! One recipe with the knobs of its stages.

use std::ops::Range;

use tunesmith_ir::{Target, TensorId};

use super::copies::{self, CopyOrder};
use super::direct::{DirectKnobs, FusionRole};
use super::gpu::GpuKnobs;
use super::knobs::{Knob, Knobs};
use super::recipes::Recipe;
use super::sketch::{Sketch, SketchPurpose};
use super::tiling::Tiled;
use super::winograd::WinogradKnobs;

pub struct Variant {
    pub recipe: Recipe,
    /// The first stands for the choice of the variant itself.
    pub knobs: Knobs,
    /// Readers first, since a stage can be computed only inside loops that are final.
    pub parts: Vec<StageKnobs>,
}

/// A stage that runs on every call.
pub struct StageKnobs {
    pub stage: TensorId,
    pub knobs: Range<usize>,
    method: StageStrategy,
}

enum StageStrategy {
    Copy(Knob<CopyOrder>),
    Direct(Box<DirectKnobs>, Knob<ComputeLocation>),
    Winograd(Box<WinogradKnobs>),
    Gpu(Box<GpuKnobs>),
}

/// Where a stage is computed, relative to the kernel that holds its readers.
#[derive(Clone, Copy)]
enum ComputeLocation {
    Root,
    InBlocks,
    /// In the blocks of that kernel's reduction too.
    InPasses,
}

impl Variant {
    pub fn new(recipe: Recipe, target: &Target) -> Self {
        let (mut knobs, mut parts) = (Knobs::default(), Vec::new());
        knobs.add([()]);
        let (program, with_knobs) = (&recipe.sketch.program, recipe.stages());
        let constants = program.constants();
        for stage in program.func.stages.iter().rev().map(|stage| stage.output) {
            if recipe.operands.contains(&stage) || constants[stage.0] {
                continue;
            }
            let first = knobs.sizes.len();
            let method = if let Some(gpu) = target.isa.gpu() {
                StageStrategy::Gpu(GpuKnobs::new(&recipe.sketch, stage, gpu, &mut knobs).into())
            } else if !with_knobs.contains(&stage) {
                StageStrategy::Copy(knobs.add([CopyOrder::Writes, CopyOrder::Reads]))
            } else if let Some((_, window)) = recipe.windows.iter().find(|own| own.0 == stage) {
                let winograd =
                    WinogradKnobs::new(program, stage, window.clone(), target.isa, &mut knobs);
                StageStrategy::Winograd(winograd.into())
            } else {
                let is_guest = recipe.is_fused && !program.func.outputs.contains(&stage);
                let setting = match (recipe.is_fused, is_guest) {
                    (_, true) => FusionRole::Producer,
                    (true, _) => FusionRole::Consumer,
                    _ => FusionRole::Alone,
                };
                let places =
                    [ComputeLocation::InBlocks, ComputeLocation::InPasses, ComputeLocation::Root];
                let place = knobs.add(places.into_iter().skip(if is_guest { 0 } else { 2 }));
                StageStrategy::Direct(
                    DirectKnobs::new(&recipe, stage, setting, &mut knobs).into(),
                    place,
                )
            };
            parts.push(StageKnobs { stage, knobs: first..knobs.sizes.len(), method });
        }
        Self { recipe, knobs, parts }
    }

    /// The recipe, with these of the variant's parts scheduled.
    pub fn sketch(
        &self,
        parts: &[StageKnobs],
        config: &[u16],
        purpose: SketchPurpose,
    ) -> Option<Sketch> {
        let mut sketch = Sketch { purpose, ..self.recipe.sketch.clone() };
        for StageKnobs { stage, method, .. } in parts {
            if let StageStrategy::Winograd(winograd) = method {
                sketch.apply(*stage, winograd.rewrite(config))?;
            }
        }
        let mut kernels = Vec::new();
        for &StageKnobs { stage, ref method, .. } in parts {
            match method {
                StageStrategy::Copy(order) => {
                    copies::arrange(&mut sketch, stage, order.get(config))?
                }
                StageStrategy::Winograd(winograd) => winograd.apply(&mut sketch, stage, config)?,
                StageStrategy::Gpu(grid) => grid.apply(&mut sketch, stage, config)?,
                StageStrategy::Direct(direct, place) => {
                    place.get(config).apply(&mut sketch, stage, &kernels)?;
                    kernels.push((stage, direct.apply(&mut sketch, stage, config)?));
                }
            }
        }
        // A GPU's stages that are left alone get a plain arrangement when they are lowered.
        if sketch.target.isa.gpu().is_some() {
            return Some(sketch);
        }
        let (program, constants) = (&self.recipe.sketch.program, sketch.program.constants());
        let stages = program.func.stages.iter().map(|stage| stage.output);
        for stage in stages.filter(|id| constants[id.0] && !self.recipe.operands.contains(id)) {
            copies::arrange(&mut sketch, stage, CopyOrder::Writes)?;
        }
        Some(sketch)
    }
}

impl ComputeLocation {
    /// A stage whose readers are in several kernels stays apart.
    fn apply(
        self,
        sketch: &mut Sketch,
        stage: TensorId,
        tiled: &[(TensorId, Tiled)],
    ) -> Option<()> {
        let program = &sketch.program;
        let mut kernels = program.readers(stage).map(|reader| program.kernel_of(reader));
        let host = kernels.next().filter(|&first| kernels.all(|other| other == first));
        drop(kernels);
        match (self, tiled.iter().find(|own| Some(own.0) == host)) {
            (Self::Root, _) | (_, None) => Some(()),
            (Self::InBlocks, Some((host, tiled))) => sketch.compute_at(stage, *host, &tiled.blocks),
            (Self::InPasses, Some((host, tiled))) => {
                sketch.compute_at(stage, *host, &tiled.around_tiles())
            }
        }
    }
}
