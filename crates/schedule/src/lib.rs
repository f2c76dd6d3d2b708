//! Schedules: their primitives, the spaces to search for them, and lowering to the loop IR.
//!
//! Internal to Tunesmith: only the `tunesmith` crate's API is stable.

mod bound;
mod lower;
mod narrow;
mod outline;
mod placed;
mod primitives;
mod program;
mod random;
mod schedule;
mod space;

use tunesmith_ir::loops::Routine;
use tunesmith_ir::{Target, Task};

pub use random::{random_layout, random_schedule};
pub use schedule::{Primitive, Schedule, Step};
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
pub fn lower(task: &Task, schedule: &Schedule, target: &Target) -> Result<Routine, Error> {
    let program = space::arrange_conversions(program::Program::replay(task, schedule)?, target);
    let routine = lower::routine(&program, target.isa)?;
    routine.verify().map_err(Error::Invalid)?;
    Ok(routine)
}

/// The rule of thumb's cycles for a schedule, unless it is illegal for the task.
pub fn estimate(task: &Task, schedule: &Schedule, target: &Target) -> Option<f64> {
    let program =
        space::arrange_conversions(program::Program::replay(task, schedule).ok()?, target);
    let outline = outline::outline(&program, target.isa, &[]).ok()?;
    Some(tunesmith_cost::Features::new(&outline, target).cycles)
}
