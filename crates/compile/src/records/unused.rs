//! Why the records that exist serve none of a model's tasks.

use tunesmith_ir::{Isa, Task};
use tunesmith_store::{Key, TaskText};

use super::shape_distance::ShapeDistance;
use super::{Records, task_text};
use crate::Result;

/// Only so many of the heaviest tasks are looked up.
const MOST_TASKS: usize = 8;
/// And for each of them, so many of the nearest sizes.
const MOST_SIZES: usize = 4;

/// How a winner misses a task, from the nearest miss to the widest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Miss {
    Unusable,
    Inexact,
    Device(String),
    Target(String),
    Layouts,
    /// With the arguments of the winner's task, and those of the model's.
    Shape([String; 2]),
    Weights([String; 2]),
}

impl Records {
    /// A clause that says why, unless there is no winner at all.
    pub fn why_unused(&self, mut tasks: Vec<(&Key, &Task)>, isa: Isa) -> Result<Option<String>> {
        let mut sources = self.sources.iter().map(|source| source.ask(|own| own.has_winners()));
        if !sources.try_fold(false, |any, has| has.map(|has| any || has))? {
            return Ok(None);
        }
        tasks.sort_by(|a, b| b.1.func.work().total_cmp(&a.1.func.work()));
        let mut misses = Vec::new();
        for &(key, task) in tasks.iter().take(MOST_TASKS) {
            misses.extend(self.misses(key, task, isa)?.into_iter().min().map(|miss| (miss, key)));
        }
        // The heaviest task decides: other models may well share a light one.
        Ok(Some(match misses.into_iter().next() {
            None => "the records are all for other models".into(),
            Some((Miss::Unusable, _)) => "its stored schedules cannot be used".into(),
            Some((Miss::Inexact, _)) => {
                "its winners change rounding more than is allowed here (see `--exact` and `--strassen`)".into()
            }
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
            Some((Miss::Weights([theirs, ours]), _)) => format!(
                "the nearest records are for another model, with weights of another shape \
                 ({theirs}, not {ours})"
            ),
        }))
    }

    fn misses(&self, key: &Key, task: &Task, isa: Isa) -> Result<Vec<Miss>> {
        let (text, mut misses) = (task_text(task), Vec::new());
        for source in &self.sources {
            let family = source.ask(|own| own.family(&text.expression))?.into_iter();
            let near = family.filter_map(|(hash, other)| {
                // Another target has other layouts.
                let other = TaskText { layouts: text.layouts.clone(), ..other };
                Some((ShapeDistance::between(&text, &other, f64::INFINITY)?, hash, other))
            });
            let mut near: Vec<_> = near.collect();
            near.sort_by(|(a, ..), (b, ..)| a.order(b));
            for (distance, hash, other) in near.into_iter().take(MOST_SIZES) {
                let shapes = || [&other, &text].map(|own| arguments(&own.expression));
                let is_same = other.expression == text.expression;
                for holder in source.ask(|own| own.winner_keys(&hash))? {
                    misses.push(match () {
                        () if !distance.has_same_weights => Miss::Weights(shapes()),
                        () if !is_same => Miss::Shape(shapes()),
                        () if holder.isa != key.isa => Miss::Target(printable(&holder.isa)),
                        () if hash != key.task => Miss::Layouts,
                        () if holder.device != key.device => {
                            Miss::Device(printable(&holder.device))
                        }
                        () if source
                            .ask(|own| super::allowed_winner(own, &holder, task, isa))?
                            .is_none() =>
                        {
                            Miss::Inexact
                        }
                        () => Miss::Unusable,
                    });
                }
            }
        }
        Ok(misses)
    }
}

/// The shapes in the head of a task's expression, like `5x24 and 24x40`.
fn arguments(expression: &str) -> String {
    let head = expression.split(") ->").next().unwrap_or_default();
    let shapes = head.split('[').skip(1).filter_map(|rest| Some(rest.split_once(']')?.0));
    let shapes = shapes.filter(|sizes| !sizes.is_empty()).map(|sizes| sizes.replace(", ", "x"));
    printable(&Vec::from_iter(shapes.take(2)).join(" and "))
}

/// Records may come from anywhere.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
