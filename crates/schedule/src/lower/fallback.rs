//! The direct convolution that Winograd's algorithm falls back on.
//!
//! Winograd's transforms spread a NaN or an infinity to all outputs of a tile, and may overflow
//! where the direct sum does not. So the last transform flags sums that are not finite, and those
//! are recomputed directly:
//!
//! ```text
//! for each tile:
//!     Y.columns = ..
//!     for i, j: s = sum[b](A[j, b] * Y.columns[i, b]); flag unless s is finite; Y[i, j] = f(s)
//!     if flagged:
//!         for i, j: Y[i, j] = f(sum[c, r, s](X[c, i + r, j + s] * W[c, r, s]))
//! ```

use tunesmith_ir::outline::{Loop, LoopKind};
use tunesmith_ir::{Isa, TensorId};

use crate::scheduled_func::{ScheduledFunc, iterations, value_of};

/// How many of a stage's loops enclose its fallback: the parallel ones, and those around its
/// producers.
pub fn depth(scheduled: &ScheduledFunc, tensor: TensorId) -> usize {
    let loops = &scheduled.nests[tensor.0].loops;
    let parallel =
        loops.iter().rposition(|each| each.kind == LoopKind::Parallel && each.extent > 1);
    let producers = scheduled.attached_to(tensor).map(|(_, attachment)| attachment.depth);
    producers.fold(parallel.map_or(0, |at| at + 1), usize::max)
}

/// A copy of the function in which each Winograd stage has its direct definition again, and only
/// the loops inside its [`depth`]. All variables keep their meaning. `None` if no stage uses
/// Winograd's algorithm.
pub fn direct_form(original: &ScheduledFunc, isa: Isa) -> Option<ScheduledFunc> {
    original.fallbacks.first()?;
    let mut scheduled = original.clone();
    for fallback in std::mem::take(&mut scheduled.fallbacks) {
        let tensor = fallback.output;
        let rank = scheduled.func.tensor(tensor).shape.len();
        let mut nest = scheduled.nests[tensor.0].clone();
        // A GPU's thread keeps its place in the grid, and recomputes its own outputs one by one.
        let is_gpu = isa.gpu().is_some();
        nest.loops.drain(..if is_gpu { 0 } else { depth(original, tensor) });
        nest.loops.retain(|each| !each.reduces && each.extent > 1);
        nest.guards.retain(|guard| !guard.reduces);
        nest.prefetches.clear();
        nest.shared_fetch = None;
        nest.axes.truncate(rank);

        let is_unrolled = |kind| matches!(kind, LoopKind::Unrolled | LoopKind::Virtual);
        let copies = iterations(nest.loops.iter().filter(|each| is_unrolled(each.kind)));
        if is_gpu || copies > isa.accumulators() as i64 {
            let unrolled = nest.loops.iter_mut().filter(|each| is_unrolled(each.kind));
            unrolled.for_each(|each| each.kind = LoopKind::Serial);
        }
        let is_rolled = |each: &&Loop| is_gpu || each.kind == LoopKind::Serial;
        let rolled = nest.loops.iter().take_while(is_rolled).count();
        for (at, axis) in (rolled..).zip(&fallback.axes[rank..]) {
            let terms = scheduled.add_loop(axis.name.clone(), axis.extent, true);
            nest.loops.insert(at, terms);
            nest.axes.push(value_of(terms));
        }

        let position = scheduled.func.stage_of(tensor).expect("the tensor is computed");
        let stage = &mut scheduled.func.stages[position];
        stage.body.replace_reduction(fallback.body);
        stage.axes = fallback.axes;
        scheduled.conditions[tensor.0].clear();
        scheduled.nests[tensor.0] = nest;
        for attachment in scheduled.nests.iter_mut().filter_map(|nest| nest.attachment.as_mut()) {
            if attachment.consumer == tensor {
                attachment.depth = 0;
            }
        }
    }
    Some(scheduled)
}
