//! The layouts in which a task may work on its tensors.

use tunesmith_ir::{Layout, Read, Role, Target, Task, TensorId, Var};

use super::copies::{self, CopyOrder};
use super::dimensions::is_heavy;
use super::gpu::arrange_plainly;
use super::sketch::Sketch;
use crate::scheduled_func::ScheduledFunc;

/// Of the combinations of a user's candidates, only so many are searched.
const MOST_COMBINATIONS: usize = 256;

/// Tensors by name, each with a layout.
pub type Layouts = Vec<(String, Layout)>;

/// The combinations of the user's candidates. If there are none: the layouts as they are, blocked
/// channels everywhere, and blocked channels in all but the inputs.
pub fn choices(task: &Task, sketch: &Sketch) -> Vec<Layouts> {
    if task.candidates.is_empty() && sketch.target.isa.gpu().is_none() {
        let [inputs, outputs, inner] = blocked_channels(&sketch.program, sketch.target.isa.lanes());
        // Between blocked neighbours, an intermediate in plain order would never win.
        let has_blocks = task.layouts.iter().any(|layout| !layout.is_row_major());
        let given = if has_blocks { inner.clone() } else { Vec::new() };
        let mut choices = Vec::new();
        for set in
            [given, [inputs, outputs.clone(), inner.clone()].concat(), [outputs, inner].concat()]
        {
            if !choices.contains(&set) {
                choices.push(set);
            }
        }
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

/// For the row-major inputs, outputs and intermediates around stages that multiply by weights:
/// blocks of one vector along the axis that the weights share.
fn blocked_channels(program: &ScheduledFunc, lanes: i64) -> [Layouts; 3] {
    let (constants, mut found) = (program.constants(), [(); 3].map(|()| Vec::new()));
    let side = |tensor: TensorId| match program.func.tensor(tensor).role {
        Role::Computed if program.func.outputs.contains(&tensor) => 1,
        Role::Computed => 2,
        _ => 0,
    };
    let mut block = |is_heavy: bool, tensor: TensorId, axis: Option<usize>| {
        let (shape, name) = (&program.func.tensor(tensor).shape, program.name(tensor));
        let pays = |&axis: &usize| shape[axis] >= lanes && shape[axis + 1..].iter().any(|&n| n > 1);
        let is_new = found.iter().flatten().all(|other: &(String, _)| other.0 != name);
        if let Some(axis) = axis.filter(pays).filter(|_| is_new)
            && program.layouts[tensor.0].is_row_major()
// A light stage cannot pay for a conversion.
&& (is_heavy || side(tensor) == 2)
        {
            found[side(tensor)].push((name.into(), Layout::blocked(shape.len(), axis, lanes)));
        }
    };
    for stage in &program.func.stages {
        let Some((.., term)) = stage.body.reduction() else { continue };
        let (weights, data): (Vec<_>, Vec<_>) =
            term.reads().into_iter().partition(|read| constants[read.tensor.0]);
        if constants[stage.output.0] {
            continue;
        }
        let is_heavy = is_heavy(program, stage.output);
        let subscripts = |reads: &[&Read]| -> Vec<Var> {
            reads.iter().flat_map(|read| &read.subscripts).filter_map(|at| at.as_var()).collect()
        };
        let channels = subscripts(&weights);
        let rank = program.func.tensor(stage.output).shape.len();
        block(
            is_heavy,
            stage.output,
            channels.iter().map(|var| var.0).filter(|&at| at < rank).max(),
        );
        for read in data {
            let extent = |axis: usize| program.func.tensor(read.tensor).shape[axis];
            let axes = (0..read.subscripts.len()).filter(|&axis| {
                let is_long = |var: Var| stage.axes[var.0].extent >= lanes;
                read.subscripts[axis].any_var(&mut |var| channels.contains(&var) && is_long(var))
            });
            block(is_heavy, read.tensor, axes.max_by_key(|&axis| extent(axis)));
        }
    }
    found
}

/// Gives loops to the conversions that a schedule made and then left alone. On a GPU it does so
/// for every stage that was left alone, since plain loops would run in one thread.
pub fn arrange_conversions(program: ScheduledFunc, target: &Target) -> ScheduledFunc {
    let gpu = target.isa.gpu();
    let is_left = |id: &TensorId| {
        (gpu.is_some() || program.name(*id).ends_with(Layout::CONVERTED))
            && program.require_untouched(*id).is_ok()
    };
    let left: Vec<_> = program.func.stages.iter().map(|s| s.output).filter(is_left).collect();
    let mut sketch = Sketch::new(program, target);
    for stage in left {
        let mut arranged = sketch.clone();
        let done = match gpu {
            Some(gpu) => arrange_plainly(&mut arranged, stage, gpu),
            None => copies::arrange(&mut arranged, stage, CopyOrder::Writes),
        };
        if done.is_some() {
            sketch = arranged;
        }
    }
    sketch.program
}
