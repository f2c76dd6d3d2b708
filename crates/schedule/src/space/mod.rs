//! The schedules worth searching for a task, derived from its expression.

mod copies;
mod direct;
mod knobs;
mod sketch;
mod start;
mod tiling;
mod winograd;

use std::hash::{BuildHasher, Hash};
use std::ops::Range;

use rustc_hash::FxBuildHasher;
use tunesmith_ir::outline::Outline;
use tunesmith_ir::{Target, Task, TensorId};

use crate::primitives::winograd::Window;
use crate::program::Program;
use crate::{Schedule, placed};
use direct::Direct;
use knobs::{Knob, Knobs};
use sketch::Sketch;
use winograd::Winograd;

/// A configuration gives one number for each knob. Not all are valid, and several may give one
/// schedule.
pub struct Space {
    program: Program,
    target: Target,
    knobs: Knobs,
    stages: Vec<StageSpace>,
}

/// A stage that runs on every call.
struct StageSpace {
    tensor: TensorId,
    /// A position in `algorithms`.
    algorithm: Knob<usize>,
    /// Each with the positions of its knobs.
    algorithms: Vec<(Algorithm, Range<usize>)>,
}

enum Algorithm {
    Direct(Box<Direct>),
    Winograd(Box<Winograd>),
}

impl StageSpace {
    fn new(
        program: &Program,
        tensor: TensorId,
        target: &Target,
        exact: bool,
        knobs: &mut Knobs,
    ) -> Self {
        let first = knobs.sizes.len();
        let direct = Algorithm::Direct(Direct::new(program, tensor, target.isa, knobs).into());
        let mut algorithms = vec![(direct, first..knobs.sizes.len())];
        if let Some(window) = Window::find(&program.func, tensor).filter(|_| !exact) {
            let first = knobs.sizes.len();
            let winograd = Winograd::new(program, tensor, window, target.isa, knobs);
            algorithms.push((Algorithm::Winograd(winograd.into()), first..knobs.sizes.len()));
        }
        Self { tensor, algorithm: knobs.add(0..algorithms.len()), algorithms }
    }

    fn chosen(&self, config: &[u16]) -> &Algorithm {
        &self.algorithms[self.algorithm.get(config)].0
    }
}

impl Space {
    /// An `exact` space has no algorithm that changes the terms that are added up.
    pub fn new(task: &Task, target: &Target, exact: bool) -> Self {
        let (program, mut knobs) = (Program::new(task), Knobs::default());
        let constants = program.constants();
        let tensors =
            task.func.stages.iter().map(|stage| stage.output).filter(|id| !constants[id.0]);
        let stages =
            tensors.map(|id| StageSpace::new(&program, id, target, exact, &mut knobs)).collect();
        Self { program, target: *target, knobs, stages }
    }

    /// The number of choices of each knob.
    pub fn knobs(&self) -> Vec<usize> {
        self.knobs.sizes.clone()
    }

    pub fn schedule(&self, config: &[u16]) -> Option<Schedule> {
        let sketch = self.sketch(&self.program, &self.stages, config)?;
        placed::outline(&sketch.program, self.target.isa).ok()?;
        Some(Schedule { steps: sketch.steps })
    }

    /// The schedule's loops, and a number that is the same wherever the schedule is.
    pub fn outline(&self, config: &[u16]) -> Option<(u64, Outline)> {
        self.sketch(&self.program, &self.stages, config).and_then(|sketch| describe(&sketch))
    }

    fn sketch(
        &self,
        program: &Program,
        stages: &[StageSpace],
        config: &[u16],
    ) -> Option<Sketch<'_>> {
        let fits = |(&choice, &size): (&u16, &usize)| usize::from(choice) < size;
        if config.len() != self.knobs.sizes.len() || !config.iter().zip(&self.knobs.sizes).all(fits)
        {
            return None;
        }
        let mut sketch =
            Sketch { program: program.clone(), steps: Vec::new(), target: &self.target };
        for stage in stages {
            if let Algorithm::Winograd(winograd) = stage.chosen(config) {
                sketch.apply(stage.tensor, winograd.rewrite(config))?;
            }
        }
        for stage in &program.func.stages {
            let tensor = stage.output;
            match stages.iter().find(|own| own.tensor == tensor).map(|own| own.chosen(config)) {
                Some(Algorithm::Direct(direct)) => direct.apply(&mut sketch, tensor, config),
                Some(Algorithm::Winograd(winograd)) => winograd.apply(&mut sketch, tensor, config),
                None => copies::write_in_order(&mut sketch, tensor),
            }?;
        }
        Some(sketch)
    }
}

fn describe(sketch: &Sketch) -> Option<(u64, Outline)> {
    let outline = placed::outline(&sketch.program, sketch.target.isa).ok()?;
    Some((identity(&sketch.steps), outline))
}

fn identity(steps: &impl Hash) -> u64 {
    FxBuildHasher.hash_one(steps)
}
