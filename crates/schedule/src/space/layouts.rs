//! The layouts in which a task may work on its tensors.

use tunesmith_ir::{Layout, Read, Target, Task, TensorId, Var};

use super::copies::{self, Order};
use super::dimensions::is_heavy;
use super::sketch::Sketch;
use crate::primitives::layout::CONVERTED;
use crate::program::Program;

/// Of the combinations of a user's candidates, only so many are searched.
const MOST_COMBINATIONS: usize = 256;

/// Tensors by name, each with a layout.
pub type Layouts = Vec<(String, Layout)>;

/// The combinations of the user's candidates. If there are none: the layouts as they are, blocked
/// channels everywhere, and blocked channels in outputs only.
pub fn choices(task: &Task, sketch: &Sketch) -> Vec<Layouts> {
    if task.candidates.is_empty() {
        let [inputs, outputs] = blocked_channels(&sketch.program, sketch.target.isa.lanes());
        let mut choices = vec![Vec::new(), [inputs, outputs.clone()].concat(), outputs];
        choices.dedup();
        choices.retain(|set| !set.is_empty());
        choices.insert(0, Vec::new());
        return choices;
    }
    task.candidates.iter().fold(vec![Vec::new()], |sets, (tensor, layouts)| {
        let name = &task.func.tensor(*tensor).name;
        let with = |layout: &Layout| {
            let entry = [(name.clone(), layout.clone())];
            sets.iter().map(move |set| [set, &entry[..]].concat())
        };
        layouts.iter().flat_map(with).take(MOST_COMBINATIONS).collect()
    })
}

/// For the row-major inputs and outputs of stages that multiply by weights: blocks of one vector
/// along the axis that the weights share.
fn blocked_channels(program: &Program, lanes: i64) -> [Layouts; 2] {
    let (constants, mut found) = (program.constants(), [Vec::new(), Vec::new()]);
    let mut block = |side: usize, tensor: TensorId, axis: Option<usize>| {
        let (shape, name) = (&program.func.tensor(tensor).shape, program.name(tensor));
        let pays = |&axis: &usize| shape[axis] >= lanes && shape[axis + 1..].iter().any(|&n| n > 1);
        let is_new = found.iter().flatten().all(|other: &(String, _)| other.0 != name);
        if let Some(axis) = axis.filter(pays).filter(|_| is_new)
            && program.layouts[tensor.0].is_row_major()
        {
            found[side].push((name.into(), Layout::blocked(shape.len(), axis, lanes)));
        }
    };
    for stage in &program.func.stages {
        let Some((.., term)) = stage.body.reduction() else { continue };
        let (weights, data): (Vec<_>, Vec<_>) =
            term.reads().into_iter().partition(|read| constants[read.tensor.0]);
        if constants[stage.output.0] || !is_heavy(program, stage.output) {
            continue;
        }
        let subscripts = |reads: &[&Read]| -> Vec<Var> {
            reads.iter().flat_map(|read| &read.subscripts).filter_map(|at| at.as_var()).collect()
        };
        let channels = subscripts(&weights);
        let rank = program.func.tensor(stage.output).shape.len();
        block(1, stage.output, channels.iter().map(|var| var.0).filter(|&at| at < rank).max());
        for read in data {
            let extent = |axis: usize| program.func.tensor(read.tensor).shape[axis];
            let axes = (0..read.subscripts.len()).filter(|&axis| {
                let is_long = |var: Var| stage.axes[var.0].extent >= lanes;
                read.subscripts[axis].any_var(&mut |var| channels.contains(&var) && is_long(var))
            });
            block(0, read.tensor, axes.max_by_key(|&axis| extent(axis)));
        }
    }
    found
}

/// Gives loops to the conversions that a schedule made and then left alone.
pub fn arrange_conversions(program: Program, target: &Target) -> Program {
    let is_left = |id: &TensorId| {
        program.name(*id).ends_with(CONVERTED) && program.require_untouched(*id).is_ok()
    };
    let left: Vec<_> = program.func.stages.iter().map(|s| s.output).filter(is_left).collect();
    let mut sketch = Sketch::new(program, target);
    for stage in left {
        let mut arranged = sketch.clone();
        if copies::arrange(&mut arranged, stage, Order::Writes).is_some() {
            sketch = arranged;
        }
    }
    sketch.program
}
