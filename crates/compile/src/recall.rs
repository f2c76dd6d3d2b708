//! What a session's earlier plans teach the next: their code, and their schedules.
//!
//! Searching for a default schedule takes far longer than compiling one, so a task starts from the
//! schedules that its node had at other shapes.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use hashlink::LruCache;
use tunesmith_ir::{Numerics, Target, Task};
use tunesmith_schedule::{Schedule, estimate};

use crate::Origin;
use crate::program::Program;
use crate::sync::lock;

const MAX_PROGRAMS: usize = 256;
const MAX_SCHEDULES: usize = 8;
/// A schedule has not been chosen for a task with more than this many times its own task's work.
const MAX_GROWTH: f64 = 20.0;
/// It needs no second thought within this factor, or if it loses less than this share of its rate.
const NEAR: f64 = 1.5;
const SMALL_LOSS: f64 = 0.15;
/// A prediction does not see all that tuning has found.
pub const TRUST_IN_TUNING: f64 = 0.85;

/// A task's key, and its numerics, which the key leaves out.
type TaskId = (String, Numerics);

/// A schedule and the task that it was chosen for.
struct Lesson {
    schedule: Schedule,
    is_tuned: bool,
    work: f64,
    cycles: f64,
}

/// Another shape's schedule.
pub struct Borrowed {
    pub schedule: Schedule,
    pub cycles: f64,
    /// How many of those cycles a search might save.
    pub doubt: f64,
}

pub struct Recall {
    programs: Mutex<LruCache<TaskId, (Arc<Program>, Origin)>>,
    /// By the name of a node.
    lessons: Mutex<HashMap<String, VecDeque<Arc<Lesson>>>>,
}

impl Default for Recall {
    fn default() -> Self {
        Self { programs: LruCache::new(MAX_PROGRAMS).into(), lessons: Mutex::default() }
    }
}

impl Recall {
    pub fn program(&self, key: &str, numerics: Numerics) -> Option<(Arc<Program>, Origin)> {
        lock(&self.programs).get(&(key.to_owned(), numerics)).cloned()
    }

    /// `nodes` are the names of those that run the task.
    pub fn remember(
        &self,
        key: &str,
        task: &Task,
        nodes: &[&str],
        chosen: &(Arc<Program>, Origin),
        target: &Target,
    ) {
        let (program, origin) = chosen.clone();
        let schedule = program.schedule.clone();
        let key = (key.to_owned(), task.func.numerics);
        lock(&self.programs).insert(key, (program, origin));
        if origin != Origin::OtherShape
            && let Some(cycles) = estimate(task, &schedule, target)
        {
            let (is_tuned, work) = (origin != Origin::Default, task.func.work());
            let (lesson, mut lessons) =
                (Arc::new(Lesson { schedule, is_tuned, work, cycles }), lock(&self.lessons));
            for &node in nodes {
                let known = lessons.entry(node.to_owned()).or_default();
                if known.len() == MAX_SCHEDULES {
                    known.pop_front();
                }
                known.push_back(Arc::clone(&lesson));
            }
        }
    }

    /// The one of the node's earlier schedules that suits the task best, if any does.
    pub fn borrow(&self, node: &str, task: &Task, target: &Target) -> Option<Borrowed> {
        let (lessons, work) = (lock(&self.lessons).get(node)?.clone(), task.func.work());
        let usable = lessons.iter().filter(|lesson| {
            work <= MAX_GROWTH * lesson.work && lesson.schedule.is_allowed(task, target.isa)
        });
        let rated = usable.filter_map(|lesson| {
            let trust = if lesson.is_tuned { TRUST_IN_TUNING } else { 1.0 };
            Some((trust * estimate(task, &lesson.schedule, target)?, lesson))
        });
        let rated: Vec<_> = rated.collect();
        let distance = |lesson: &Lesson| (work / lesson.work).max(lesson.work / work);
        let nearest =
            rated.iter().map(|own| own.1).min_by(|a, b| distance(a).total_cmp(&distance(b)))?;
        let &(cycles, best) = rated.iter().min_by(|a, b| a.0.total_cmp(&b.0))?;
        let loss = cycles - nearest.cycles * work / nearest.work;
        let doubt = if distance(nearest) > NEAR && loss > SMALL_LOSS * cycles { loss } else { 0.0 };
        Some(Borrowed { schedule: best.schedule.clone(), cycles, doubt })
    }
}
