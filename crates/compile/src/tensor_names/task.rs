//! Translates between a task's canonical tensor names, which records use, and the user's names for
//! them in one node.
//!
//! ```text
//! Y0: pack W0                        conv1_out: pack conv1_weight
//! W0.packed: layout 0/8 1 0    <=>   conv1_weight.packed: layout 0/8 1 0
//! ```

use std::collections::HashSet;

use tunesmith_ir::Task;
use tunesmith_schedule::{Primitive, Schedule, Step};

/// For each of a task's tensors, its canonical name and the user's. The user's names are distinct
/// identifiers, so whatever follows a dot was added by a schedule.
#[derive(Clone, Debug)]
pub struct TaskNames(Vec<[String; 2]>);

impl TaskNames {
    /// `wanted` has the model's name for each of the task's tensors. Names that are identifiers are
    /// kept. The others are turned into identifiers, with a number added if they would clash.
    pub fn new(task: &Task, wanted: &[&str]) -> Self {
        let reserved: HashSet<&str> = wanted.iter().copied().collect();
        let mut taken = HashSet::new();
        let pairs = task.func.tensors.iter().zip(wanted).map(|(tensor, &wanted)| {
            let stem = identifier(wanted);
            let (mut user, mut number) = (stem.clone(), 1);
            while (user != wanted && reserved.contains(&*user)) || !taken.insert(user.clone()) {
                number += 1;
                user = format!("{stem}_{number}");
            }
            [tensor.name.clone(), user]
        });
        Self(pairs.collect())
    }

    /// A copy of the task with the user's names.
    pub fn user_task(&self, task: &Task) -> Task {
        let mut task = task.clone();
        for (tensor, [_, user]) in task.func.tensors.iter_mut().zip(&self.0) {
            tensor.name.clone_from(user);
        }
        task
    }

    /// The user's name for a tensor, or for a stage that a schedule has derived from one.
    pub fn user_name(&self, name: &str) -> String {
        translate(name, self.0.iter().map(|[canonical, user]| (canonical, user)))
    }

    pub fn user_schedule(&self, schedule: &Schedule) -> Schedule {
        renamed(schedule, |name| self.user_name(name))
    }

    pub fn canonical_schedule(&self, schedule: &Schedule) -> Schedule {
        let pairs = || self.0.iter().map(|[canonical, user]| (user, canonical));
        renamed(schedule, |name| translate(name, pairs()))
    }
}

/// `/fc/Gemm_output_0` becomes `fc_Gemm_output_0`, and `12` becomes `_12`.
fn identifier(name: &str) -> String {
    let is_invalid = |c: char| !(c.is_ascii_alphanumeric() || c == '_');
    let name = name.trim_matches(is_invalid).replace(is_invalid, "_");
    if name.starts_with(|c: char| !c.is_ascii_digit()) { name } else { format!("_{name}") }
}

/// Replaces what comes before the first dot. An unknown name stays as it is.
fn translate<'a>(name: &str, mut pairs: impl Iterator<Item = (&'a String, &'a String)>) -> String {
    let (root, parts) = name.split_at(name.find('.').unwrap_or(name.len()));
    pairs.find(|(from, _)| *from == root).map_or(root, |(_, to)| to.as_str()).to_owned() + parts
}

fn renamed(schedule: &Schedule, rename: impl Fn(&str) -> String) -> Schedule {
    let mut schedule = schedule.clone();
    for Step { stage, primitive } in &mut schedule.steps {
        *stage = rename(stage);
        match primitive {
            Primitive::Factor(pair) => *pair = pair.each_ref().map(|tensor| rename(tensor)),
            Primitive::Share(_, tensors) => {
                tensors.iter_mut().for_each(|name| *name = rename(name))
            }
            Primitive::Pack(tensor)
            | Primitive::Im2col(tensor)
            | Primitive::ComputeAt(tensor, _) => *tensor = rename(tensor),
            Primitive::Prefetch(tensor, host, _) => {
                host.iter_mut().chain([tensor]).for_each(|name| *name = rename(name))
            }
            // These are listed so that a new primitive cannot be overlooked.
            Primitive::Split(..)
            | Primitive::SplitEvenly(..)
            | Primitive::Fuse(_)
            | Primitive::Reorder(_)
            | Primitive::Mark(..)
            | Primitive::Layout(_)
            | Primitive::Storage(_)
            | Primitive::Stream
            | Primitive::Inline
            | Primitive::Pipeline(_)
            | Primitive::SplitReduction(..)
            | Primitive::Online(..)
            | Primitive::Phases
            | Primitive::Reverse(_)
            | Primitive::Triangle
            | Primitive::Scatter
            | Primitive::Wavefront
            | Primitive::Stagger(..)
            | Primitive::Fold
            | Primitive::Strassen(_)
            | Primitive::IntegerWinograd(_)
            | Primitive::Winograd(_) => {}
        }
    }
    schedule
}

#[cfg(test)]
mod tests {
    use tunesmith_ir::{DType, Func, Role};

    use super::*;

    fn task_names(wanted: &[&str]) -> TaskNames {
        let mut func = Func::default();
        for number in 0..wanted.len() {
            func.declare(&format!("X{number}"), DType::F32, &[1], Role::Input);
        }
        TaskNames::new(&Task::row_major(func), wanted)
    }

    #[test]
    fn user_names_are_distinct_identifiers_and_proper_ones_are_kept() {
        let task_names = task_names(&["a.b", "a_b", "/a/b", "12", "", "é", "x", "x"]);
        let user: Vec<_> = task_names.0.iter().map(|[_, user]| user).collect();
        assert_eq!(user, ["a_b_2", "a_b", "a_b_3", "_12", "_", "__2", "x", "x_2"]);
    }

    #[test]
    fn tensors_are_renamed_and_loops_of_the_same_name_are_not() {
        let task_names = task_names(&["r", "X0"]);
        let canonical: Schedule =
            "X1: pack X0\nX0.packed: compute_at X1 r\nX1: prefetch X0 r.0".parse().unwrap();
        let user = task_names.user_schedule(&canonical);
        assert_eq!(user.to_string(), "X0: pack r\nr.packed: compute_at X0 r\nX0: prefetch r r.0\n");
        assert_eq!(task_names.canonical_schedule(&user), canonical);
    }
}
