//! Chooses each task's schedule from records, earlier plans or the cost model, and compiles it.

use std::sync::Arc;

use tunesmith_ir::Target;
use tunesmith_schedule::{Schedule, estimate};

use crate::cache_folder::CacheFolder;
use crate::program::{Program, ScheduleRequest};
use crate::recall::{Recall, TRUST_IN_TUNING};
use crate::records::{Records, StoredSchedule, shipped, task_text};
use crate::sync::parallel_map;
use crate::tasks::SharedTask;
use crate::{Error, Origin, Result};

/// A task with a borrowed schedule gets a search of its own if that might save this share of the
/// predicted time of all the tasks that borrow.
const WORTH_A_SEARCH: f64 = 0.03;

/// A task's compiled program, and where its schedule came from.
pub type Chosen = (Arc<Program>, Origin);

/// How much a plan is expected to run, which decides how long compiling it may take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ExpectedUse {
    /// The plan is the model's only one, so its schedules need not be remembered for others.
    OnlyPlan,
    /// The plan serves one set of shapes, and may be called only once.
    OneShape,
    /// The plan serves every length in a range, as for a decoder's growing cache.
    GrowingRange,
}

/// Chooses and compiles the schedules of one plan's tasks.
pub struct Chooser<'a> {
    pub expected_use: ExpectedUse,
    pub target: &'a Target,
    pub records: &'a Records,
    pub recall: &'a Recall,
    pub cache: CacheFolder,
    /// A notice for each stored schedule that failed to compile.
    pub skipped: Vec<String>,
}

/// Where a task's schedule is to come from.
enum ScheduleSource {
    /// An earlier plan of this session has compiled the task.
    Recalled(Chosen),
    /// A trusted winner of this very task, which has compiled.
    Tuned(Chosen),
    /// A shipped schedule, or that of a similar task. It is not compiled yet.
    Borrowed(Schedule, Origin),
    /// The cost model searches for a default. An untrusted record, if there is one, is used instead
    /// unless the default is predicted to be clearly faster.
    Search(Option<Rated>),
}

/// A legal schedule, with its predicted cycles.
type Rated = (f64, Schedule, Origin);

impl Chooser<'_> {
    /// Compiles each task with the first of these that exists:
    ///
    /// 1. its code from an earlier plan;
    /// 2. its winner on this device or architecture;
    /// 3. the winner of a task with the same loops;
    /// 4. a shipped winner;
    /// 5. the winner of a nearby shape;
    /// 6. the schedule that its node had at another shape in this session;
    /// 7. the better of an untrusted record and the cost model's default.
    pub fn choose(&mut self, tasks: &[&SharedTask]) -> Result<Vec<Chosen>> {
        let (mut sources, mut cycles, mut savings) = (Vec::new(), 0.0, Vec::new());
        for shared in tasks {
            let mut source = self.look_up(shared)?;
            if let ScheduleSource::Search(_) = source
                && let Some(borrowed) =
                    self.recall.borrow(shared.nodes[0], &shared.task, self.target)
            {
                cycles += borrowed.cycles * shared.count as f64;
                // A search over several stages at once would take too long.
                if shared.task.func.stages.len() == 1 {
                    savings.push((borrowed.doubt * shared.count as f64, sources.len()));
                }
                source = ScheduleSource::Borrowed(borrowed.schedule, Origin::OtherShape);
            }
            sources.push(source);
        }
        // A new shape gets one search at most, which keeps its first call quick. The other doubtful
        // tasks get theirs when later shapes arrive.
        let searches = match self.expected_use {
            ExpectedUse::OnlyPlan | ExpectedUse::OneShape => usize::from(
                !sources.iter().any(|source| matches!(source, ScheduleSource::Search(_))),
            ),
            ExpectedUse::GrowingRange => tasks.len(),
        };
        savings.sort_by(|(a, _), (b, _)| b.total_cmp(a));
        let worthwhile = savings.iter().filter(|(saving, _)| *saving > WORTH_A_SEARCH * cycles);
        for &(_, position) in worthwhile.take(searches) {
            sources[position] = ScheduleSource::Search(None);
        }
        let has_later_plans = self.expected_use != ExpectedUse::OnlyPlan;
        let (target, recall, cache) = (self.target, self.recall, &self.cache);
        let compile = |&(shared, source): &(&SharedTask, &ScheduleSource)| {
            let SharedTask { task, key, nodes, .. } = shared;
            let compile_with = |request, origin| {
                Program::cached(task, request, target, cache)
                    .map(|program| (program.into(), origin))
            };
            let search = |untrusted: Option<&Rated>| -> Result<Chosen> {
                let default = compile_with(ScheduleRequest::Default, Origin::Default);
                let cycles = |(program, _): &Chosen| estimate(task, &program.schedule, target);
                let beats_default = |record: &Chosen| {
                    cycles(record).is_some_and(|record_cycles| {
                        let default_cycles = default.as_ref().ok().and_then(cycles);
                        default_cycles.is_none_or(|most| TRUST_IN_TUNING * record_cycles <= most)
                    })
                };
                let from_record = untrusted.and_then(|(_, schedule, origin)| {
                    let adapted =
                        Program::cached(task, ScheduleRequest::Adapted(schedule), target, cache);
                    Some((Arc::new(adapted.ok()?), *origin)).filter(beats_default)
                });
                from_record.map_or(default, Ok)
            };
            let chosen = match source {
                ScheduleSource::Recalled(chosen) => return Ok(chosen.clone()),
                ScheduleSource::Tuned(chosen) => Ok(chosen.clone()),
                ScheduleSource::Borrowed(schedule, origin) => {
                    // Adapting takes time, so a schedule from an earlier plan is used as it is.
                    let request = match origin {
                        Origin::NearbyShape => ScheduleRequest::Adapted(schedule),
                        _ => ScheduleRequest::Exactly(schedule),
                    };
                    compile_with(request, *origin).or_else(|_| search(None))
                }
                ScheduleSource::Search(untrusted) => search(untrusted.as_ref()),
            };
            let chosen = chosen.map_err(|error| error.within(nodes[0]))?;
            if has_later_plans {
                recall.remember(&key.task, task, nodes, &chosen, target);
            }
            Ok(chosen)
        };
        let decided: Vec<_> = tasks.iter().copied().zip(&sources).collect();
        parallel_map(&decided, target.threads, compile).into_iter().collect()
    }

    /// Looks for the task among the earlier plans' programs, the records and the shipped winners.
    fn look_up(
        &mut self,
        SharedTask { task, key, nodes, .. }: &SharedTask,
    ) -> Result<ScheduleSource> {
        if let Some(chosen) = self.recall.program(&key.task, task.func.numerics) {
            return Ok(ScheduleSource::Recalled(chosen));
        }
        let (trusted, untrusted): (Vec<_>, Vec<_>) = self
            .records
            .winners(key, task, self.target.isa)?
            .into_iter()
            .partition(|record| record.is_trusted);
        // A record may be illegal or stale, so take the first one that compiles.
        for StoredSchedule { schedule, origin, .. } in trusted {
            let skip = |why: &Error| {
                self.skipped.push(format!("{}: a stored schedule is skipped: {why}", nodes[0]))
            };
            let program = schedule.parse().map_err(Error::failed).and_then(|schedule| {
                Program::cached(task, ScheduleRequest::Exactly(&schedule), self.target, &self.cache)
            });
            if let Ok(program) = program.inspect_err(skip) {
                return Ok(ScheduleSource::Tuned((program.into(), origin)));
            }
        }
        let rate = |record: &StoredSchedule| {
            let (cycles, schedule) = record.rate(task, self.target)?;
            Some((cycles, schedule, record.origin))
        };
        let best = |records: &[StoredSchedule]| {
            let rated = records.iter().filter(|record| record.is_trusted).filter_map(rate);
            rated.min_by(|(a, ..), (b, ..)| a.total_cmp(b))
        };
        let shipped = shipped::winners(key, &task_text(task));
        // A shipped winner was timed at this very size, so it ranks above a nearby shape's winner.
        let mut neighbours = self.records.neighbours(key, task, self.target.isa)?;
        let nearby = neighbours
            .extract_if(.., |record| record.origin == Origin::NearbyShape)
            .collect::<Vec<_>>();
        let first_shipped = || shipped.iter().filter(|record| record.is_trusted).find_map(rate);
        Ok(match best(&neighbours).or_else(first_shipped).or_else(|| best(&nearby)) {
            Some((_, schedule, origin)) => ScheduleSource::Borrowed(schedule, origin),
            None => ScheduleSource::Search(untrusted.iter().chain(&shipped).find_map(rate)),
        })
    }
}
