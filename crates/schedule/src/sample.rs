//! Cuts a long kernel's outer loops short, so that a part of it can be timed in place of the whole.
//!
//! Only loops around all of a kernel's producers are cut, so that the part has its share of each
//! stage. It runs some of the whole's iterations and no others, so it keeps to the same buffers.

use tunesmith_ir::loops::{Kernel, LoweredFunc, Phase, Stmt};
use tunesmith_ir::outline::{Loop, LoopKind};
use tunesmith_ir::{Interval, Target, Task, TensorId, Var};

use crate::cpu_stage::CpuStage;
use crate::scheduled_func::{ScheduledFunc, iterations};
use crate::{Error, Schedule, lower, replay};

/// A kernel with less than this share of a task's iterations runs whole. Others read what it writes.
const LIGHT_SHARE: f64 = 0.2;

/// Loops that do about `share` of a task's work on a CPU, and compute nothing useful. Each kernel
/// that runs on every call comes with how many times longer its whole would take.
pub fn lower_sample(
    task: &Task,
    schedule: &Schedule,
    target: &Target,
    share: f64,
) -> Result<(LoweredFunc, Vec<f64>), Error> {
    let (mut lowered, scheduled) =
        (lower(task, schedule, target)?, replay(task, schedule, target)?);
    // A scatter has two kernels, and one that is cut short would leave the other nothing to add to.
    // The first rounds of a staggered recurrence have too little work to stand for the others.
    if scheduled.nests.iter().any(|nest| nest.scatter_start.is_some() || nest.stagger.is_some()) {
        let running = lowered.kernels.iter().filter(|kernel| kernel.phase == Phase::Run).count();
        return Ok((lowered, vec![1.0; running]));
    }
    let constants = scheduled.constants();
    let stages = scheduled.func.stages.iter().map(|stage| stage.output);
    let stages = Vec::from_iter(stages.filter(|stage| !constants[stage.0]));
    let work = |stage: &TensorId| iterations(&scheduled.enclosing_loops(*stage)) as f64;
    let (all, mut scales) = (stages.iter().map(work).sum::<f64>(), Vec::new());
    let roots = stages.iter().filter(|stage| scheduled.nests[stage.0].attachment.is_none());
    let kernels = lowered.kernels.iter_mut().filter(|kernel| kernel.phase == Phase::Run);
    for (kernel, &root) in kernels.zip(roots) {
        let own: f64 = stages.iter().filter(|id| scheduled.kernel_of(**id) == root).map(work).sum();
        let share = if own < LIGHT_SHARE * all { 1.0 } else { share };
        scales.push(cut(kernel, &outer_loops(&scheduled, root, target)?, share, target));
    }
    Ok((lowered, scales))
}

/// The loops around the stage's register tile and around all its producers.
fn outer_loops(
    scheduled: &ScheduledFunc,
    root: TensorId,
    target: &Target,
) -> Result<Vec<Loop>, Error> {
    let CpuStage { loops, tile_start, producers, .. } = CpuStage::new(scheduled, root, target.isa)?;
    let depth = producers.iter().map(|&(depth, _)| depth).fold(tile_start, usize::min);
    Ok(loops[..depth].to_vec())
}

/// Shortens the outermost loops, but leaves work for each thread. Returns the time of the whole
/// over that of the part.
fn cut(kernel: &mut Kernel, loops: &[Loop], share: f64, target: &Target) -> f64 {
    let turns = |items: i64| (items as u64).div_ceil(target.threads as u64) as f64;
    let (whole_turns, mut serial_scale) = (turns(kernel.work().typical()), 1.0);
    let scale =
        |kernel: &Kernel, serial: f64| serial * whole_turns / turns(kernel.work().typical());
    for each in loops {
        let wanted = (each.extent as f64 * share * scale(kernel, serial_scale)).ceil() as u64;
        if each.kind == LoopKind::Parallel {
            let others = (kernel.work().typical() / each.extent) as u64;
            let kept = wanted.max(1).next_multiple_of((target.threads as u64).div_ceil(others));
            kernel.ranges[each.var.0] = Interval::below(each.extent.min(kept as i64));
        } else {
            let kept = (wanted as i64).clamp(1, each.extent);
            end_at(&mut kernel.body, each.var, kept, &kernel.ranges);
            serial_scale *= each.extent as f64 / kept as f64;
        }
    }
    scale(kernel, serial_scale)
}

/// Ends every loop over the variable at `limit`, or before.
fn end_at(statements: &mut [Stmt], wanted: Var, limit: i64, ranges: &[Interval]) {
    for statement in statements {
        match statement {
            Stmt::For { var, end, .. } if *var == wanted => {
                *end = end.clone().min_with(limit.into(), ranges);
            }
            Stmt::For { body, .. } => end_at(body, wanted, limit, ranges),
            Stmt::If { then, otherwise, .. } => {
                [then, otherwise].into_iter().for_each(|arm| end_at(arm, wanted, limit, ranges));
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use tunesmith_ir::{Caches, Extensions, Isa, language};

    use super::*;

    #[test]
    fn a_sample_keeps_every_thread_busy_and_every_producer_in_proportion() {
        let (isa, extensions, caches) = (Isa::Avx2, Extensions::NONE, Caches::default());
        let target = Target { isa, extensions, caches, threads: 2, cold: false };
        let source =
            "def f(A: f32[96, 64], B: f32[64, 40]) -> Y { Y[i, j] = sum[k](A[i, k] * B[k, j]) }";
        let task = Task::row_major(language::parse(source).unwrap());
        let sampled = |steps: &str| {
            let schedule = steps.replace("; ", "\n").parse().unwrap();
            let (lowered, scales) = lower_sample(&task, &schedule, &target, 1.0 / 24.0).unwrap();
            (lowered.kernels.last().unwrap().work().typical(), scales)
        };
        assert_eq!(sampled(""), (1, vec![24.0]));
        // Three items take two turns, and the part's two take one.
        let (items, scales) = sampled("Y: split i 32; Y: parallel i.0");
        assert!(items == 2 && (scales[0] - 2.0 * (32.0 / 3.0) * (40.0 / 36.0)).abs() < 1e-9);
        assert_eq!(sampled("Y: pack B"), (1, vec![1.0, 24.0]));
        assert_eq!(sampled("Y: split i 32; Y: pack B; B.packed: compute_at Y i.0"), (1, vec![3.0]));
    }
}
