//! The primitives that decide where values are kept: pack, storage, stream, prefetch, share,
//! pipeline and inline.

use tunesmith_ir::outline::Loop;
use tunesmith_ir::{Axis, DType, Expr, Index, Read, Size, Stage, Task, TensorId, Var};

use crate::scheduled_func::{Refusal, ScheduledFunc, SharedFetch};

const MAX_BUFFERS: i64 = 8;

/// ```text
/// Y[i < 8] = sum[r < 3](X[i + r - 1] ?? 0)    pack X    X.packed[a < 10] = X[a - 1] ?? 0
///                                                       Y[i] = sum[r](X.packed[i + r])
/// ```
pub fn pack(scheduled: &mut ScheduledFunc, stage: TensorId, tensor: &str) -> Result<(), Refusal> {
    let source = read_by(scheduled, stage, tensor)?;
    if scheduled.nests[source.0].attachment.is_some() {
        return Err(format!("{tensor} is in scratch memory already; set its layout"));
    }
    if scheduled.nests[stage.0].prefetches.iter().any(|&(prefetched, _)| prefetched == source) {
        return Err(format!("an earlier step prefetches {tensor}; pack first"));
    }
    let reader = scheduled.stage(stage);
    let (ranges, mut reads) = (reader.ranges(), reader.body.reads());
    reads.retain(|read| read.tensor == source);
    let fill = reads.iter().find_map(|read| read.fill);
    // The copy can include the padding only if all reads agree on the fill value.
    let pads = reads.iter().all(|read| read.fill.is_none() || read.fill == fill);
    let span = |(axis, &extent): (usize, &Size)| {
        let spans = reads.iter().map(|read| read.subscripts[axis].span(&ranges));
        let hull = spans.reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]);
        hull.filter(|_| pads).unwrap_or([0.into(), extent - 1])
    };
    let spans: Vec<_> = scheduled.func.tensor(source).shape.iter().enumerate().map(span).collect();

    let axis = |(at, &[lo, hi]): (usize, &[Size; 2])| Axis::new(format!("a{at}"), hi - lo + 1);
    let axes: Vec<_> = spans.iter().enumerate().map(axis).collect();
    let subscripts = spans.iter().enumerate().map(|(at, s)| Index::from(Var(at)) + s[0]).collect();
    let body = Expr::Read(Read { tensor: source, subscripts, fill: fill.filter(|_| pads) });
    let position = scheduled.func.stage_of(stage).expect("the stage is computed");
    let copy = scheduled.func.define_narrow(&format!("{tensor}.packed"), axes.len(), axes, body);
    scheduled.func.stages[position].body.rewrite(&mut |node| {
        if let Expr::Read(read) = node
            && read.tensor == source
        {
            (read.tensor, read.fill) = (copy, read.fill.filter(|_| !pads));
            for (subscript, span) in read.subscripts.iter_mut().zip(&spans) {
                subscript.add_scaled(&span[0].into(), -1);
            }
        }
    });
    scheduled.func.stages[position..].rotate_right(1);
    scheduled.layouts.push(scheduled.layouts[source.0].clone());
    scheduled.add_default_nests();
    Ok(())
}

pub fn set_storage(
    scheduled: &mut ScheduledFunc,
    stage: TensorId,
    dtype: DType,
) -> Result<(), Refusal> {
    let name = scheduled.name(stage);
    if scheduled.func.outputs.contains(&stage) {
        return Err(format!("{name} is an output, so its type is fixed"));
    }
    if dtype.bits() < 8 {
        return Err("an intermediate tensor needs a whole byte for each element".into());
    }
    if !scheduled.stage(stage).body.fits(dtype, &scheduled.func.tensors) {
        return Err(format!("{dtype} may not hold every value of {name}"));
    }
    scheduled.func.tensors[stage.0].dtype = dtype;
    Ok(())
}

pub fn stream(scheduled: &mut ScheduledFunc, stage: TensorId) -> Result<(), Refusal> {
    let nest = &mut scheduled.nests[stage.0];
    if nest.attachment.is_some() {
        return Err("it is computed inside its reader, which needs it in a cache".into());
    }
    (nest.is_streamed, nest.is_changed) = (true, true);
    Ok(())
}

pub fn prefetch(
    scheduled: &mut ScheduledFunc,
    stage: TensorId,
    tensor: TensorId,
    wanted: Loop,
) -> Result<(), Refusal> {
    if tensor != stage {
        require_read(scheduled, stage, tensor)?;
    }
    if !scheduled.enclosing_loops(stage).contains(&wanted) {
        return Err(format!("{} is not computed inside that loop", scheduled.name(stage)));
    }
    scheduled.nests[stage.0].prefetches.push((tensor, wanted.var));
    Ok(())
}

pub fn share(
    scheduled: &mut ScheduledFunc,
    stage: TensorId,
    position: usize,
    tensors: &[String],
) -> Result<(), Refusal> {
    let at = scheduled.nests[stage.0].loops[position];
    let tensors = tensors.iter().map(|tensor| read_by(scheduled, stage, tensor));
    let tensors = tensors.collect::<Result<_, _>>()?;
    let nest = &mut scheduled.nests[stage.0];
    if nest.shared_fetch.is_some() {
        return Err("a stage shares at one loop, so list all its tensors in one step".into());
    }
    (nest.shared_fetch, nest.is_changed) =
        (Some(SharedFetch { at: at.var, tensors, buffers: 1 }), true);
    Ok(())
}

pub fn pipeline(
    scheduled: &mut ScheduledFunc,
    stage: TensorId,
    buffers: i64,
) -> Result<(), Refusal> {
    let shared_fetch =
        scheduled.nests[stage.0].shared_fetch.as_mut().ok_or("`share` must come before it")?;
    if !(1..=MAX_BUFFERS).contains(&buffers) {
        return Err(format!("a pipeline has 1 to {MAX_BUFFERS} buffers"));
    }
    shared_fetch.buffers = buffers;
    Ok(())
}

pub fn inline(task: &mut Task, stage: TensorId, fallbacks: &mut [Stage]) -> Result<(), Refusal> {
    let renumber = |id: &mut TensorId| id.0 -= usize::from(*id > stage);
    for Stage { output, body, .. } in fallbacks {
        if *output == stage || body.reads().iter().any(|read| read.tensor == stage) {
            return Err("Winograd's algorithm needs it stored; inline it before that step".into());
        }
        renumber(output);
        body.rewrite(&mut |node| {
            if let Expr::Read(read) = node {
                renumber(&mut read.tensor);
            }
        });
    }
    task.func.inline(stage).map_err(|error| error.to_string())?;
    task.layouts.remove(stage.0);
    let stages = task.func.stages.len();
    task.func.normalize();
    match task.func.stages.len() == stages {
        true => Ok(()),
        false => Err("its reader would repeat a reduction, or have two".into()),
    }
}

/// Finds a tensor by name, and refuses it unless the stage reads it.
fn read_by(scheduled: &ScheduledFunc, stage: TensorId, name: &str) -> Result<TensorId, Refusal> {
    let tensor = scheduled.find(name)?;
    require_read(scheduled, stage, tensor).map(|()| tensor)
}

fn require_read(
    scheduled: &ScheduledFunc,
    stage: TensorId,
    tensor: TensorId,
) -> Result<(), Refusal> {
    match scheduled.readers(tensor).any(|reader| reader == stage) {
        true => Ok(()),
        false => Err(format!("{} does not read {}", scheduled.name(stage), scheduled.name(tensor))),
    }
}
