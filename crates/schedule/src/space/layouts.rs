//! The layouts in which a task may work on its tensors.

use tunesmith_ir::{Layout, Read, Role, Shape, Target, Task, TensorId, Var};

use super::copies::{self, CopyOrder};
use super::dimensions::is_heavy;
use super::gpu::thread_per_output;
use super::sketch::Sketch;
use crate::scheduled_func::ScheduledFunc;

/// The most combinations of a user's candidate layouts that are searched.
const MAX_COMBINATIONS: usize = 256;

/// Tensors by name, each with a layout.
pub type Layouts = Vec<(String, Layout)>;

/// The sets of layouts to search, which are the combinations of the user's candidates. With no
/// candidates, a CPU gets up to three sets: the layouts as given, blocked channels everywhere, and
/// blocked channels in all but the inputs.
pub fn choices(task: &Task, sketch: &Sketch) -> Vec<Layouts> {
    if task.candidates.is_empty() && sketch.target.isa.gpu().is_none() {
        let [inputs, outputs, inner] =
            blocked_channels(&sketch.scheduled, sketch.target.isa.lanes());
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
        layouts.iter().flat_map(with).take(MAX_COMBINATIONS).collect()
    })
}

/// Layouts for the row-major inputs, outputs and intermediates, in that order, of stages that
/// multiply by weights. Each has blocks of one vector along the axis shared with the weights.
fn blocked_channels(scheduled: &ScheduledFunc, lanes: i64) -> [Layouts; 3] {
    let (constants, mut found) = (scheduled.constants(), [(); 3].map(|()| Vec::new()));
    let side = |tensor: TensorId| match scheduled.func.tensor(tensor).role {
        Role::Computed if scheduled.func.outputs.contains(&tensor) => 1,
        Role::Computed => 2,
        _ => 0,
    };
    let mut block = |is_heavy: bool, tensor: TensorId, axis: Option<usize>| {
        let (shape, name) = (scheduled.func.tensor(tensor).shape.typical(), scheduled.name(tensor));
        let dtype = scheduled.func.tensor(tensor).dtype;
        let pays = |&axis: &usize| shape[axis] >= lanes && shape[axis + 1..].iter().any(|&n| n > 1);
        let is_new = found.iter().flatten().all(|(other, _): &(String, _)| other != name);
        // A light stage cannot pay for a conversion, and only an intermediate needs none.
        let is_affordable = is_heavy || side(tensor) == 2;
        if let Some(axis) = axis.filter(pays).filter(|_| is_new)
            && scheduled.layouts[tensor.0].is_row_major()
            && is_affordable
        {
            found[side(tensor)]
                .push((name.into(), Layout::for_channels(shape.len(), axis, dtype, lanes)));
        }
    };
    for stage in &scheduled.func.stages {
        let Some((.., term)) = stage.body.reduction() else { continue };
        let (weights, data): (Vec<_>, Vec<_>) =
            term.reads().into_iter().partition(|read| constants[read.tensor.0]);
        if constants[stage.output.0] {
            continue;
        }
        let is_heavy = is_heavy(scheduled, stage.output);
        let subscripts = |reads: &[&Read]| -> Vec<Var> {
            reads.iter().flat_map(|read| &read.subscripts).filter_map(|at| at.as_var()).collect()
        };
        let channels = subscripts(&weights);
        let rank = scheduled.func.tensor(stage.output).shape.len();
        block(
            is_heavy,
            stage.output,
            channels.iter().map(|var| var.0).filter(|&at| at < rank).max(),
        );
        for read in data {
            let extent = |axis: usize| scheduled.func.tensor(read.tensor).shape[axis].typical();
            let axes = (0..read.subscripts.len()).filter(|&axis| {
                let is_long = |var: Var| stage.axes[var.0].extent.typical() >= lanes;
                read.subscripts[axis].any_var(&mut |var| channels.contains(&var) && is_long(var))
            });
            block(is_heavy, read.tensor, axes.max_by_key(|&axis| extent(axis)));
        }
    }
    found
}

/// Gives loops to the conversions that a schedule made and then left alone. On a GPU it does so
/// for every stage that was left alone, since plain loops would run in one thread.
pub fn arrange_conversions(scheduled: ScheduledFunc, target: &Target) -> ScheduledFunc {
    let gpu = target.isa.gpu();
    let is_left = |id: &TensorId| {
        (gpu.is_some() || scheduled.name(*id).ends_with(Layout::CONVERTED))
            && scheduled.require_untouched(*id).is_ok()
    };
    let left: Vec<_> = scheduled.func.stages.iter().map(|s| s.output).filter(is_left).collect();
    arrange_plainly(scheduled, &left, target)
}

/// Gives these stages threads and lanes in the order of their memory, where that is legal.
pub fn arrange_plainly(
    scheduled: ScheduledFunc,
    stages: &[TensorId],
    target: &Target,
) -> ScheduledFunc {
    let (mut sketch, gpu) = (Sketch::new(scheduled, target), target.isa.gpu());
    for &stage in stages {
        let mut arranged = sketch.clone();
        let done = match gpu {
            Some(gpu) => thread_per_output(&mut arranged, stage, gpu),
            None => copies::arrange(&mut arranged, stage, CopyOrder::Writes),
        };
        if done.is_some() {
            sketch = arranged;
        }
    }
    sketch.scheduled
}
