//! Describes in words which cache holds each of a schedule's working sets.

use tunesmith_cost::reuse::{self, LEVELS};
use tunesmith_ir::{Target, Task};

use crate::outline::outline;
use crate::{Schedule, replay};

const LEVEL_NAMES: [&str; LEVELS] = ["L1", "L2", "L3", "memory"];

/// A line for each reuse that a loop carries, like `Y: k.0 reuses X after 12 KiB: in L1`. There are
/// none on a GPU, where the schedule itself says what is in shared memory.
pub fn explain(task: &Task, schedule: &Schedule, target: &Target) -> Vec<String> {
    let scheduled = replay(task, schedule, target).ok().filter(|_| target.isa.gpu().is_none());
    let Some(scheduled) = scheduled else { return Vec::new() };
    let Ok(outline) = outline(&scheduled, target.isa, &[]) else { return Vec::new() };
    let mut lines = Vec::new();
    for nest in &outline.nests {
        let name = |access: usize| scheduled.name(nest.accesses[access].tensor);
        for set in reuse::working_sets_of(&outline, nest) {
            // Within the tile, the output is in registers.
            if set.access == 0 && nest.loops[nest.tile_start..].contains(&set.carrier) {
                continue;
            }
            let (stage, carrier) = (name(0), &scheduled.names[set.carrier.var.0]);
            let (operand, size) = (name(set.access), size(set.least));
            let line = format!(
                "{stage}: {carrier} reuses {operand} after {size}: in {}",
                LEVEL_NAMES[reuse::level(set.least, &target.caches)]
            );
            lines.extend((!lines.contains(&line)).then_some(line));
        }
    }
    lines
}

fn size(bytes: f64) -> String {
    match bytes {
        ..1e3 => format!("{bytes:.0} bytes"),
        ..1e6 => format!("{:.1} KiB", bytes / 1024.0),
        _ => format!("{:.1} MiB", bytes / 1048576.0),
    }
}
