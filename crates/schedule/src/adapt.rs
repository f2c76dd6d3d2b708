//! Refits a schedule that was tuned for other sizes or other caches.
//!
//! Its layouts, order and algorithm stay. Only the sizes of its tiles and blocks move, so that
//! they divide the new extents more evenly, or fit the new caches.

use tunesmith_ir::{Target, Task};

use crate::{Primitive, Schedule, estimate};

/// The stored schedule was measured and a change is only estimated, so a change must bring the
/// estimate below this fraction of what it was.
const REQUIRED_RATIO: f64 = 0.95;
/// Limits the time that adapting adds to a model's first call.
const MAX_ESTIMATES: usize = 64;

/// The estimated cycles and the best schedule nearby, or `None` if the given schedule is illegal.
pub fn adapt(task: &Task, mut schedule: Schedule, target: &Target) -> Option<(f64, Schedule)> {
    let (mut cycles, mut allowed) = (estimate(task, &schedule, target)?, 0..MAX_ESTIMATES);
    for at in 0..schedule.steps.len() {
        let Primitive::Split(name, extents) = schedule.steps[at].primitive.clone() else {
            continue;
        };
        let (mut trial, threshold) = (schedule.clone(), REQUIRED_RATIO * cycles);
        for (extents, _) in nearby(&extents).zip(&mut allowed) {
            trial.steps[at].primitive = Primitive::Split(name.clone(), extents);
            if let Some(faster) =
                estimate(task, &trial, target).filter(|&new| new < threshold.min(cycles))
            {
                (cycles, schedule) = (faster, trial.clone());
            }
        }
    }
    Some((cycles, schedule))
}

/// Copies of a split's extents, each with one extent made smaller or larger.
fn nearby(extents: &[i64]) -> impl Iterator<Item = Vec<i64>> {
    extents.iter().enumerate().flat_map(move |(at, &extent)| {
        let step = (extent / 8).max(1);
        let others =
            [extent - step, extent.saturating_add(step), extent / 2, extent.saturating_mul(2)];
        let with = move |other| [&extents[..at], &[other], &extents[at + 1..]].concat();
        others.into_iter().filter(|&other| other > 0).map(with)
    })
}

#[cfg(test)]
mod tests {
    use tunesmith_ir::{Caches, Isa, language};

    use super::*;

    #[test]
    fn a_block_shrinks_until_every_thread_has_one_and_a_fitting_one_stays() {
        let target = Target {
            isa: Isa::Neon,
            extensions: tunesmith_ir::Extensions::NONE,
            caches: Caches::default(),
            threads: 2,
            cold: true,
        };
        let adapted = |rows: i64, text: &str| {
            let source = format!("def f(A: f32[{rows}, 512]) -> Y {{ Y[i] = sum[k](A[i, k]) }}");
            let task = Task::row_major(language::parse(&source).unwrap());
            adapt(&task, text.parse().unwrap(), &target).map(|(_, adapted)| adapted.to_string())
        };
        let text = "Y: split i 256\nY: parallel i.0\n";
        assert_eq!(adapted(512, text).unwrap(), text);
        assert_eq!(adapted(256, text).unwrap(), text.replace("256", "128"));
        assert_eq!(adapted(256, "Y: parallel k"), None);
    }
}
