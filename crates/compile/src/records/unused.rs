//! Explains to the user why none of the existing records serves a model's tasks.

use tunesmith_ir::{Isa, Task};
use tunesmith_store::{Key, TaskText};

use super::shape_distance::{NEARBY_FACTOR, ShapeDistance};
use super::{Records, task_text};
use crate::Result;

/// How many of the heaviest tasks are looked up.
const MAX_TASKS: usize = 8;
/// How many of the nearest sizes are looked up for each of those tasks.
const MAX_SIZES: usize = 4;

/// Why a winner does not serve a task, from the nearest miss to the widest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Miss {
    Unusable,
    Inexact,
    /// The winner is for this other number of threads, and is not predicted to beat the default.
    Threads(usize),
    Device(String),
    /// The winner is for this other target, at the task's shape or a nearby one.
    Target(String),
    Layouts,
    /// The shapes differ. Holds the arguments of the winner's task, and those of the model's.
    Shape([String; 2]),
    /// Like `Shape`, but the winner is also for this other target.
    TargetAndShape(String, [String; 2]),
    /// Like `Shape`, but the weights' shapes differ too, so it is another model.
    Weights([String; 2]),
}

impl Records {
    /// A clause that says why no record serves these tasks, or `None` if no winner is stored at
    /// all.
    pub fn why_unused(&self, mut tasks: Vec<(&Key, &Task)>, isa: Isa) -> Result<Option<String>> {
        let mut has_winners =
            self.stores.iter().map(|store| store.query(|database| database.has_winners()));
        if !has_winners.try_fold(false, |any, has| has.map(|has| any || has))? {
            return Ok(None);
        }
        tasks.sort_by(|(_, a), (_, b)| b.func.work().total_cmp(&a.func.work()));
        let mut misses = Vec::new();
        for &(key, task) in tasks.iter().take(MAX_TASKS) {
            misses.extend(self.misses(key, task, isa)?.into_iter().min().map(|miss| (miss, key)));
        }
        // The heaviest task decides: other models may well share a light one.
        Ok(Some(match misses.into_iter().next() {
            None => "the records are all for other models".into(),
            Some((Miss::Unusable, _)) => "its stored schedules cannot be used".into(),
            Some((Miss::Inexact, _)) => {
                "its winners change rounding more than is allowed here (see `--exact` and `--strassen`)".into()
            }
            Some((Miss::Threads(threads), key)) => format!(
                "its records are for another thread count ({threads}, not {}), and look no faster \
                 than the default",
                key.threads
            ),
            Some((Miss::Device(device), key)) => {
                format!("its records are for another processor ({device}, not {})", key.device)
            }
            Some((Miss::Target(isa), key)) => {
                format!("its records are for another target ({isa}, not {})", key.isa)
            }
            Some((Miss::Layouts, _)) => "its records are for other layouts (see `--layout`)".into(),
            Some((Miss::Shape([theirs, ours]), _)) => {
                format!("the nearest records are for another shape ({theirs}, not {ours})")
            }
            Some((Miss::TargetAndShape(isa, [theirs, ours]), key)) => format!(
                "its records are for another target ({isa}, not {}), and for another shape \
                 ({theirs}, not {ours})",
                key.isa
            ),
            Some((Miss::Weights([theirs, ours]), _)) => format!(
                "the nearest records are for another model, with weights of another shape \
                 ({theirs}, not {ours})"
            ),
        }))
    }

    /// Why each winner of the task, or of its nearest sizes, does not serve it.
    fn misses(&self, key: &Key, task: &Task, isa: Isa) -> Result<Vec<Miss>> {
        let (text, mut misses) = (task_text(task), Vec::new());
        for store in &self.stores {
            let family = store.query(|database| database.family(&text.expression))?.into_iter();
            let near = family.filter_map(|(hash, other)| {
                // Ignore layouts, so that the records of another target, with other layouts, match.
                let other = TaskText { layouts: text.layouts.clone(), ..other };
                Some((ShapeDistance::between(&text, &other, f64::INFINITY)?, hash, other))
            });
            let mut near: Vec<_> = near.collect();
            near.sort_by(|(a, ..), (b, ..)| a.order(b));
            for (distance, hash, other) in near.into_iter().take(MAX_SIZES) {
                let shapes = || [&other, &text].map(|text| arguments(&text.expression));
                let is_same = other.expression == text.expression;
                let is_near = ShapeDistance::between(&text, &other, NEARBY_FACTOR as f64).is_some();
                for stored_key in store.query(|database| database.winner_keys(&hash))? {
                    let allowed =
                        |database: &_| super::allowed_winner(database, &stored_key, task, isa);
                    misses.push(if !distance.has_same_weights {
                        Miss::Weights(shapes())
                    } else if stored_key.isa != key.isa && is_near {
                        Miss::Target(printable(&stored_key.isa))
                    } else if stored_key.isa != key.isa {
                        Miss::TargetAndShape(printable(&stored_key.isa), shapes())
                    } else if !is_same {
                        Miss::Shape(shapes())
                    } else if hash != key.task {
                        Miss::Layouts
                    } else if stored_key.device != key.device {
                        Miss::Device(printable(&stored_key.device))
                    } else if store.query(allowed)?.is_none() {
                        Miss::Inexact
                    } else if stored_key.threads != key.threads {
                        Miss::Threads(stored_key.threads)
                    } else {
                        Miss::Unusable
                    });
                }
            }
        }
        Ok(misses)
    }
}

/// The shapes of the first two arguments in a task's expression, like `5x24 and 24x40`.
fn arguments(expression: &str) -> String {
    let head = expression.split(") ->").next().unwrap_or_default();
    let shapes = head.split('[').skip(1).filter_map(|rest| Some(rest.split_once(']')?.0));
    let shapes = shapes.filter(|sizes| !sizes.is_empty()).map(|sizes| sizes.replace(", ", "x"));
    printable(&Vec::from_iter(shapes.take(2)).join(" and "))
}

/// Replaces control characters, since text from a record may come from anywhere.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
