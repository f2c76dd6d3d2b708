//! Chooses the addresses to prefetch in one iteration of a loop, for the next iteration to use.

use tunesmith_ir::outline::Loop;
use tunesmith_ir::{Index, TensorId, Var};

use super::indices::all_values;
use crate::cpu_stage::CpuStage;
use crate::scheduled_func::{ScheduledFunc, iterations};

const LINE_BYTES: i64 = 64;
const MAX_PREFETCHES: usize = 32;

/// Whether the prefetches belong in the block of the reduction's terms, and the offsets to prefetch
/// each time that their block runs.
pub fn offsets(
    scheduled: &ScheduledFunc,
    stage: &CpuStage,
    tensor: TensorId,
    var: Var,
) -> (bool, Vec<Index>) {
    let term = stage.body.reduction().map(|(.., term)| term);
    let [in_term, anywhere] = [term, Some(&stage.body)]
        .map(|expr| expr?.reads().into_iter().find(|read| read.tensor == tensor));
    let read = in_term.or(anywhere);
    let subscripts = read.map_or(stage.subscripts(scheduled), |read| &read.subscripts);
    let offset = scheduled.offset(tensor, &scheduled.stored_subscripts(tensor, subscripts));

    // A dot product's terms lie side by side, so the first stands for them all.
    let first = Index::default();
    let is_dot = |var| stage.dot.is_some_and(|dot| dot.var == var);
    let offset = offset.substitute_some(&|var| is_dot(var).then_some(&first), &scheduled.ranges);
    let rolled = &stage.loops[..stage.unrolled_start];
    let enclosing = scheduled.enclosing_loops(stage.tensor);
    let is_lookup = offset.any_var(&mut |var| !enclosing.iter().any(|each| each.var == var));
    let line = LINE_BYTES / scheduled.func.tensor(tensor).dtype.bytes() as i64;
    let is_in_stage = scheduled.nests[stage.tensor.0].loops.iter().any(|each| each.var == var);
    let position = match rolled.iter().position(|each| each.var == var) {
        Some(position) if !is_lookup => position,
        None if !is_lookup && !is_in_stage => {
            return (in_term.is_some(), lines_of_block(scheduled, stage, &offset, var, line));
        }
        _ => return (false, Vec::new()),
    };

    let inner = &stage.loops[position + 1..];
    let is_inner = |var| inner.iter().any(|each| each.var == var);
    let (moving, start) = offset.partition(is_inner);
    // A prefetch may go anywhere, so it can assume that open loops have their typical extents.
    let typical = |each: &Loop| Loop { extent: scheduled.extent(*each).typical().max(1), ..*each };
    let inner = Vec::from_iter(inner.iter().map(typical));
    let touched = iterations(inner.iter().filter(|each| offset.uses(each.var)).chain(&stage.dot));
    let [lo, hi] = moving.span(&scheduled.ranges);
    let is_dense = |&stride: &i64| (hi - lo).typical() < stride && stride / 2 <= touched;
    let offsets = match offset.stride(var).filter(is_dense) {
        Some(stride) if in_term.is_some() => {
            share_of_range(start + stride, stride, &inner[..rolled.len() - position - 1], line)
        }
        _ => lines_of_block(scheduled, stage, &offset, var, line),
    };
    (in_term.is_some(), offsets)
}

/// Spreads the prefetches for a contiguous range evenly over the iterations of `loops`.
fn share_of_range(start: Index, length: i64, loops: &[Loop], line: i64) -> Vec<Index> {
    let run = loops.iter().fold(Index::default(), |run, each| run * each.extent + each.var);
    let share = (length + iterations(loops) - 1) / iterations(loops);
    let lines = (0..share).step_by(line as usize).take(MAX_PREFETCHES);
    lines.map(|within| start.clone() + run.clone() * share + within).collect()
}

/// The cache lines that the innermost block will touch one iteration of `var` later.
fn lines_of_block(
    scheduled: &ScheduledFunc,
    stage: &CpuStage,
    offset: &Index,
    var: Var,
    line: i64,
) -> Vec<Index> {
    let written_out = &stage.loops[stage.unrolled_start..];
    let is_written_out = |var| written_out.iter().any(|each| each.var == var);
    let (mut within, rest) = offset.partition(is_written_out);
    if within.any_var(&mut |var| !is_written_out(var)) || within.is_open() {
        within = Index::default();
    }
    let next = |other| Index::from(other) + i64::from(other == var);
    let start = rest.substitute(&next, &scheduled.ranges);
    let mut places = all_values(&within, &scheduled.ranges);
    places.sort_unstable();
    places.dedup_by(|later, first| *later < *first + line);
    places.into_iter().take(MAX_PREFETCHES).map(|place| start.clone() + place).collect()
}
