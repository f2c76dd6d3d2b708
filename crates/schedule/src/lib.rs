//! Schedules: their primitives, the spaces to search for them, and lowering to the loop IR.
//!
//! Internal to Tunesmith: only the `tunesmith` crate's API is stable.

mod adapt;
mod arithmetic;
mod copy_on_write;
mod cpu_stage;
mod dot;
mod explain;
mod generalize;
mod gpu_stage;
mod lower;
mod narrow;
mod order;
mod outline;
mod primitives;
mod random;
mod sample;
mod schedule;
mod scheduled_func;
mod space;

use tunesmith_cost::Prior;
use tunesmith_ir::loops::LoweredFunc;
use tunesmith_ir::outline::Outline;
use tunesmith_ir::{Target, Task};

pub use adapt::adapt;
pub use explain::explain;
pub use generalize::generalize;
pub use random::{random_layout, random_schedule};
pub use sample::lower_sample;
pub use schedule::{Merge, Primitive, Schedule, Step};
pub use space::Space;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("line {line} of the schedule: {why}")]
    Syntax { line: usize, why: String },
    #[error("the step `{step}` is illegal: {why}")]
    Step { step: String, why: String },
    #[error("stage {stage} cannot run as scheduled: {why}")]
    Stage { stage: String, why: String },
    #[error("internal error: lowering made invalid loops: {0}")]
    Invalid(String),
}

/// Replays a schedule on a task, checking each step, and returns the verified loops.
pub fn lower(task: &Task, schedule: &Schedule, target: &Target) -> Result<LoweredFunc, Error> {
    let lowered = lower::lowered(&replay(task, schedule, target)?, target)?;
    lowered.verify().map_err(Error::Invalid)?;
    Ok(lowered)
}

/// The cycles that the shipped cost model predicts, or `None` if the schedule is illegal. Like
/// a [`Space`], it needs a task with fixed sizes.
pub fn estimate(task: &Task, schedule: &Schedule, target: &Target) -> Option<f64> {
    Some(Prior::shipped(target.isa).estimate(&outline_of(task, schedule, target)?, target))
}

/// The outline of a schedule's loop nests for a cost model, or `None` if the schedule is illegal.
pub fn outline_of(task: &Task, schedule: &Schedule, target: &Target) -> Option<Outline> {
    outline::outline(&replay(task, schedule, target).ok()?, target.isa, &[]).ok()
}

/// Applies the schedule, and gives default loops to the stages that need them and were left alone.
fn replay(
    task: &Task,
    schedule: &Schedule,
    target: &Target,
) -> Result<scheduled_func::ScheduledFunc, Error> {
    let scheduled = primitives::replay(task, schedule)?;
    dot::check(&scheduled, target)?;
    Ok(space::arrange_conversions(scheduled, target))
}
