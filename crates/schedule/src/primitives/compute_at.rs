//! Computes a stage inside a loop that encloses all its readers, in scratch memory.
//!
//! ```text
//! for i < 66: T[i] = ..                        for j.0 < 8:
//! for j.0 < 8: for j.1 < 8:            =>          for i < 10: T[i] = .. at 8*j.0 + i
//!     Y[j] = T[j] + T[j + 2]                       for j.1 < 8: Y[j] = T[j.1] + T[j.1 + 2]
//! ```

use tunesmith_ir::{Index, Interval, TensorId, Var};

use crate::scheduled_func::{Attachment, LoopGuard, Refusal, ScheduledFunc, range_tests};

/// With no loop, the stage goes just before the host's outermost one.
pub fn attach(
    program: &mut ScheduledFunc,
    stage: TensorId,
    host: &str,
    name: Option<&str>,
) -> Result<(), Refusal> {
    let host = program.find_stage(host)?;
    let depth = name.map_or(Ok(0), |name| program.find_loop(host, name).map(|at| at + 1))?;
    check(program, stage, host, depth)?;
    let mut around = program.enclosing_loops(host);
    around.truncate(around.len() - program.nests[host.0].loops.len() + depth);
    let around: Vec<Var> = around.iter().map(|each| each.var).collect();
    let whole = program.func.tensor(stage).shape.clone();
    let (origin, shape): (Vec<_>, Vec<_>) =
        (0..whole.len()).map(|axis| region(program, stage, axis, &around)).unzip();

    let mut nest = program.plain_nest(stage, &shape);
    for ((axis, start), extent) in nest.axes.iter_mut().zip(&origin).zip(whole) {
        axis.add_scaled(start, 1);
        let tests = range_tests(axis, extent);
        let open = tests.into_iter().filter(|test| test.bounds(&program.ranges).lo < 0);
        nest.guards.extend(open.map(|test| LoopGuard { test, reduces: false }));
    }
    nest.host = Some(Attachment { tensor: host, depth, origin, shape });
    program.nests[stage.0] = nest;
    Ok(())
}

fn check(
    program: &ScheduledFunc,
    stage: TensorId,
    host: TensorId,
    depth: usize,
) -> Result<(), Refusal> {
    program.require_untouched(stage)?;
    let name = program.name(stage);
    if program.func.outputs.contains(&stage) {
        return Err(format!("{name} is an output, so all of it must be kept"));
    }
    if program.readers(stage).next().is_none() {
        return Err(format!("nothing reads {name}"));
    }
    let constants = program.constants();
    if constants[stage.0] && !constants[host.0] {
        return Err(format!("{name} is constant, so it is computed once, at load"));
    }
    let is_inside = |reader: &TensorId| {
        let next = |at: &&Attachment| program.nests[at.tensor.0].host.as_ref();
        let mut hosts = std::iter::successors(program.nests[reader.0].host.as_ref(), next);
        *reader == host || hosts.any(|at| at.tensor == host && at.depth >= depth)
    };
    match program.readers(stage).find(|reader| !is_inside(reader)) {
        Some(reader) => Err(format!("{} reads {name} outside that loop", program.name(reader))),
        None => Ok(()),
    }
}

/// The start and the length of what is read along one axis while the loops `around` stand still.
fn region(program: &ScheduledFunc, tensor: TensorId, axis: usize, around: &[Var]) -> (Index, i64) {
    let mut spans: Vec<(Index, Interval)> = Vec::new();
    for reader in program.readers(tensor) {
        for read in program.stage(reader).body.reads().iter().filter(|r| r.tensor == tensor) {
            let subscript = program.in_loops(reader, &read.subscripts[axis]);
            let (inner, outer) = subscript.partition(|var| !around.contains(&var));
            let span = (inner + outer.constant()).bounds(&program.ranges);
            spans.push((outer.without_constant(), span));
        }
    }
    let (outer, whole) = (&spans[0].0, program.func.tensor(tensor).shape[axis]);
    let span = spans.iter().fold(spans[0].1, |hull, span| hull.hull(span.1));
    match spans.iter().all(|span| span.0 == *outer) && span.count() < whole {
        true => (outer.clone() + span.lo, span.count()),
        false => (0.into(), whole),
    }
}
