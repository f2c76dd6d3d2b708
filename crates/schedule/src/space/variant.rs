//! One recipe with the knobs of its stages.

use std::ops::Range;

use tunesmith_ir::{Target, TensorId};

use super::copies::{self, Order};
use super::direct::{Direct, Setting};
use super::gpu::Grid;
use super::knobs::{Knob, Knobs};
use super::recipes::Recipe;
use super::sketch::{Purpose, Sketch};
use super::tiling::Tiled;
use super::winograd::Winograd;

pub struct Variant {
    pub recipe: Recipe,
    /// The first stands for the choice of the variant itself.
    pub knobs: Knobs,
    /// Readers first, since a stage can be computed only inside loops that are final.
    pub parts: Vec<Part>,
}

/// A stage that runs on every call.
pub struct Part {
    pub stage: TensorId,
    pub knobs: Range<usize>,
    method: Method,
}

enum Method {
    Copy(Knob<Order>),
    Direct(Box<Direct>, Knob<Place>),
    Winograd(Box<Winograd>),
    Grid(Box<Grid>),
}

/// Where a stage is computed, relative to the kernel that holds its readers.
#[derive(Clone, Copy)]
enum Place {
    Apart,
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
                Method::Grid(Grid::new(&recipe.sketch, stage, gpu, &mut knobs).into())
            } else if !with_knobs.contains(&stage) {
                Method::Copy(knobs.add([Order::Writes, Order::Reads]))
            } else if let Some((_, window)) = recipe.windows.iter().find(|own| own.0 == stage) {
                let winograd =
                    Winograd::new(program, stage, window.clone(), target.isa, &mut knobs);
                Method::Winograd(winograd.into())
            } else {
                let is_guest = recipe.is_fused && !program.func.outputs.contains(&stage);
                let setting = match (recipe.is_fused, is_guest) {
                    (_, true) => Setting::Guest,
                    (true, _) => Setting::Host,
                    _ => Setting::Alone,
                };
                let places = [Place::InBlocks, Place::InPasses, Place::Apart];
                let place = knobs.add(places.into_iter().skip(if is_guest { 0 } else { 2 }));
                Method::Direct(Direct::new(&recipe, stage, setting, &mut knobs).into(), place)
            };
            parts.push(Part { stage, knobs: first..knobs.sizes.len(), method });
        }
        Self { recipe, knobs, parts }
    }

    /// The recipe, with these of the variant's parts scheduled.
    pub fn sketch(&self, parts: &[Part], config: &[u16], purpose: Purpose) -> Option<Sketch> {
        let mut sketch = Sketch { purpose, ..self.recipe.sketch.clone() };
        for Part { stage, method, .. } in parts {
            if let Method::Winograd(winograd) = method {
                sketch.apply(*stage, winograd.rewrite(config))?;
            }
        }
        let mut kernels = Vec::new();
        for &Part { stage, ref method, .. } in parts {
            match method {
                Method::Copy(order) => copies::arrange(&mut sketch, stage, order.get(config))?,
                Method::Winograd(winograd) => winograd.apply(&mut sketch, stage, config)?,
                Method::Grid(grid) => grid.apply(&mut sketch, stage, config)?,
                Method::Direct(direct, place) => {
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
            copies::arrange(&mut sketch, stage, Order::Writes)?;
        }
        Some(sketch)
    }
}

impl Place {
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
            (Self::Apart, _) | (_, None) => Some(()),
            (Self::InBlocks, Some((host, tiled))) => sketch.compute_at(stage, *host, &tiled.blocks),
            (Self::InPasses, Some((host, tiled))) => {
                sketch.compute_at(stage, *host, &tiled.around_tiles())
            }
        }
    }
}
