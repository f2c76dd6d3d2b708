//! Where values are kept: pack, share, inline and prefetch.

use tunesmith_ir::{Axis, Expr, Index, Interval, Read, Stage, Task, TensorId, Var};

use crate::scheduled_func::{Refusal, ScheduledFunc, SharedFetch};

const MOST_BUFFERS: i64 = 8;

/// ```text
/// Y[i < 8] = sum[r < 3](X[i + r - 1] ?? 0)    pack X    X.packed[a < 10] = X[a - 1] ?? 0
///                                                       Y[i] = sum[r](X.packed[i + r])
/// ```
pub fn pack(program: &mut ScheduledFunc, stage: TensorId, tensor: &str) -> Result<(), Refusal> {
    let source = read_by(program, stage, tensor)?;
    if program.nests[source.0].host.is_some() {
        return Err(format!("{tensor} is in scratch memory already; set its layout"));
    }
    if program.nests[stage.0].prefetches.iter().any(|prefetch| prefetch.0 == source) {
        return Err(format!("an earlier step prefetches {tensor}; pack first"));
    }
    let reader = program.stage(stage);
    let (ranges, mut reads) = (reader.ranges(), reader.body.reads());
    reads.retain(|read| read.tensor == source);
    let fill = reads.iter().find_map(|read| read.fill);
    // The copy can hold the border only if all reads agree on it.
    let pads = reads.iter().all(|read| read.fill.is_none() || read.fill == fill);
    let span = |(axis, &extent): (usize, &i64)| {
        let spans = reads.iter().map(|read| read.subscripts[axis].bounds(&ranges));
        spans.reduce(Interval::hull).filter(|_| pads).unwrap_or(Interval::below(extent))
    };
    let spans: Vec<_> = program.func.tensor(source).shape.iter().enumerate().map(span).collect();

    let axis =
        |(at, span): (usize, &Interval)| Axis { name: format!("a{at}"), extent: span.count() };
    let axes: Vec<_> = spans.iter().enumerate().map(axis).collect();
    let subscripts = spans.iter().enumerate().map(|(at, s)| Index::from(Var(at)) + s.lo).collect();
    let body = Expr::Read(Read { tensor: source, subscripts, fill: fill.filter(|_| pads) });
    let position = program.func.stage_of(stage).expect("the stage is computed");
    let copy = program.func.define(&format!("{tensor}.packed"), axes.len(), axes, body);
    program.func.stages[position].body.rewrite(&mut |node| {
        if let Expr::Read(read) = node
            && read.tensor == source
        {
            (read.tensor, read.fill) = (copy, read.fill.filter(|_| !pads));
            for (subscript, span) in read.subscripts.iter_mut().zip(&spans) {
                subscript.add_scaled(&span.lo.into(), -1);
            }
        }
    });
    program.func.stages[position..].rotate_right(1);
    program.layouts.push(program.layouts[source.0].clone());
    program.add_plain_nests();
    Ok(())
}

pub fn prefetch(
    program: &mut ScheduledFunc,
    stage: TensorId,
    tensor: &str,
    host: Option<&str>,
    name: &str,
) -> Result<(), Refusal> {
    let is_own = program.name(stage) == tensor;
    let tensor = if is_own { stage } else { read_by(program, stage, tensor)? };
    let owner = host.map_or(Ok(stage), |host| program.find_stage(host))?;
    let wanted = program.nests[owner.0].loops[program.find_loop(owner, name)?];
    if !program.enclosing_loops(stage).contains(&wanted) {
        return Err(format!("{} is not computed inside that loop", program.name(stage)));
    }
    program.nests[stage.0].prefetches.push((tensor, wanted.var));
    Ok(())
}

pub fn share(
    program: &mut ScheduledFunc,
    stage: TensorId,
    name: &str,
    tensors: &[String],
) -> Result<(), Refusal> {
    let at = program.nests[stage.0].loops[program.find_loop(stage, name)?];
    let tensors = tensors.iter().map(|tensor| read_by(program, stage, tensor));
    let tensors = tensors.collect::<Result<_, _>>()?;
    let nest = &mut program.nests[stage.0];
    if nest.sharing.is_some() {
        return Err("a stage shares at one loop, so list all its tensors in one step".into());
    }
    (nest.sharing, nest.is_changed) = (Some(SharedFetch { at: at.var, tensors, buffers: 1 }), true);
    Ok(())
}

pub fn pipeline(program: &mut ScheduledFunc, stage: TensorId, buffers: i64) -> Result<(), Refusal> {
    let sharing = program.nests[stage.0].sharing.as_mut().ok_or("`share` must come before it")?;
    if !(1..=MOST_BUFFERS).contains(&buffers) {
        return Err(format!("a pipeline has 1 to {MOST_BUFFERS} buffers"));
    }
    sharing.buffers = buffers;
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

fn read_by(program: &ScheduledFunc, stage: TensorId, name: &str) -> Result<TensorId, Refusal> {
    let tensor = program.find(name)?;
    match program.readers(tensor).any(|reader| reader == stage) {
        true => Ok(tensor),
        false => Err(format!("{} does not read {name}", program.name(stage))),
    }
}
