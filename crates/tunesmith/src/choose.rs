//! Where each task's schedule comes from, and compiling it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use tunesmith_ir::{Target, Task};
use tunesmith_schedule::{Schedule, Space};
use tunesmith_store::{Database, Key};

use crate::program::Program;
use crate::recall::Recall;
use crate::{Error, Origin, Result};

/// A borrowed schedule is worth a search if that might save this share of the model's time.
const WORTH_A_SEARCH: f64 = 0.03;

pub(crate) type Chosen = (Arc<Program>, Origin);

/// A distinct task.
pub(crate) struct Job<'a> {
    pub task: &'a Task,
    pub key: &'a Key,
    /// The names of the nodes that run it, and how many of them do on every call.
    pub nodes: Vec<&'a str>,
    pub count: usize,
}

/// What a plan is for, which decides how long its compiling may take.
#[derive(Clone, Copy)]
pub(crate) enum Lifetime {
    /// The calls with one shape, which may be just one.
    Calls,
    /// Every step of a growing range.
    Range,
}

pub(crate) struct Chooser<'a> {
    pub lifetime: Lifetime,
    pub target: &'a Target,
    pub exact: bool,
    pub database: Option<&'a Database>,
    pub recall: &'a Recall,
    /// Why some of the database's records were skipped.
    pub skipped: Vec<String>,
}

enum Choice {
    Recalled(Chosen),
    Tuned(Chosen),
    Borrowed(Schedule),
    Search,
}

impl Chooser<'_> {
    /// Each task gets the first of: the code that it had in an earlier plan, a stored winner, the
    /// schedule of another shape, and the rules of thumb's.
    pub fn choose(&mut self, jobs: &[Job]) -> Result<Vec<Chosen>> {
        let (mut choices, mut cycles, mut doubts) = (Vec::new(), 0.0, Vec::new());
        for job in jobs {
            choices.push(if let Some(chosen) = self.recall.program(&job.key.task) {
                Choice::Recalled(chosen)
            } else if let Some(chosen) = self.tuned(job)? {
                Choice::Tuned(chosen)
            } else if let Some(borrowed) = self.recall.borrow(job.nodes[0], job.task, self.target) {
                cycles += borrowed.cycles * job.count as f64;
                // A search over several stages at once would take too long.
                if job.task.func.stages.len() == 1 {
                    doubts.push((borrowed.doubt * job.count as f64, choices.len()));
                }
                Choice::Borrowed(borrowed.schedule)
            } else {
                Choice::Search
            });
        }
        // One search for each new shape keeps its first call quick. Later shapes get to the others.
        let searches = match self.lifetime {
            Lifetime::Calls => {
                usize::from(!choices.iter().any(|own| matches!(own, Choice::Search)))
            }
            Lifetime::Range => jobs.len(),
        };
        doubts.sort_by(|a, b| b.0.total_cmp(&a.0));
        let worthwhile = doubts.iter().filter(|own| own.0 > WORTH_A_SEARCH * cycles);
        worthwhile.take(searches).for_each(|own| choices[own.1] = Choice::Search);
        let (target, exact, recall) = (self.target, self.exact, self.recall);
        let compile = |at: usize| {
            let Job { task, key, nodes, .. } = &jobs[at];
            let with = |schedule, origin| {
                Program::compile(task, schedule, target).map(|own| (own.into(), origin))
            };
            let search =
                || with(Space::new(task, target, exact).default_schedule(), Origin::Default);
            let chosen = match &choices[at] {
                Choice::Recalled(chosen) => return Ok(chosen.clone()),
                Choice::Tuned(chosen) => Ok(chosen.clone()),
                Choice::Borrowed(schedule) => {
                    with(schedule.clone(), Origin::OtherShape).or_else(|_| search())
                }
                Choice::Search => search(),
            };
            chosen
                .inspect(|chosen| recall.remember(&key.task, task, nodes, chosen, target))
                .map_err(|e| e.within(nodes[0]))
        };
        in_parallel(jobs.len(), target.threads, compile).into_iter().collect()
    }

    /// The first stored schedule that works, for a record is only data: at the key's thread count
    /// first, then at ever farther ones.
    fn tuned(&mut self, Job { task, key, nodes, .. }: &Job) -> Result<Option<Chosen>> {
        let Some(database) = self.database else { return Ok(None) };
        let mut counts = database.other_thread_counts(key)?;
        counts.push(key.threads);
        // A schedule for more threads runs well on fewer, but one for fewer may leave some idle.
        counts.sort_by_key(|&threads| (threads < key.threads, threads.abs_diff(key.threads)));
        for threads in counts {
            let Some(winner) = database.winner(&Key { threads, ..Key::clone(key) }, self.exact)?
            else {
                continue;
            };
            let origin =
                if threads == key.threads { Origin::Tuned } else { Origin::OtherThreads(threads) };
            let skip = |why: &Error| {
                self.skipped.push(format!("{}: a stored schedule is skipped: {why}", nodes[0]))
            };
            let program = Program::from_text(task, &winner.schedule, self.target).inspect_err(skip);
            if let Some(program) = program.ok().filter(|own| !self.exact || own.schedule.is_exact())
            {
                return Ok(Some((program.into(), origin)));
            }
        }
        Ok(None)
    }
}

/// `work(0)`, `work(1)` and so on, in order. Threads that cannot be started are done without.
fn in_parallel<T: Send>(count: usize, threads: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    /// As large as a main thread's, since passes recurse over expressions.
    const STACK_BYTES: usize = 8 << 20;
    let next = AtomicUsize::new(0);
    let share = || {
        let taken = std::iter::from_fn(|| {
            Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&at| at < count)
        });
        taken.map(|at| (at, work(at))).collect::<Vec<_>>()
    };
    let mut results = thread::scope(|scope| {
        let spawn =
            |_| thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, share).ok();
        let helpers: Vec<_> = (1..threads.min(count)).filter_map(spawn).collect();
        let mut results = share();
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_by_key(|result| result.0);
    results.into_iter().map(|result| result.1).collect()
}
