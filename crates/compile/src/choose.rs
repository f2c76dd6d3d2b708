//! Chooses each task's schedule from records or the cost model, and compiles it.

use std::sync::Arc;

use tunesmith_ir::Target;
use tunesmith_schedule::{Schedule, estimate};

use crate::cache_folder::CacheFolder;
use crate::program::{Program, ScheduleRequest};

use crate::records::{Records, StoredSchedule, shipped, task_text};
use crate::samples::{TaskVariant, VariantSource};
use crate::sync::parallel_map;
use crate::tasks::SharedTask;
use crate::{Error, Origin, Result};

/// A prediction does not see all that tuning has found, so that of a record is scaled by this.
const TRUST_IN_TUNING: f64 = 0.85;

/// A task's compiled program, and where its schedule came from.
pub type Chosen = (Arc<Program>, Origin);

/// Chooses and compiles the schedules of one plan's tasks.
pub struct Chooser<'a> {
    pub target: &'a Target,
    pub records: &'a Records,
    pub cache: CacheFolder,
    /// A notice for each stored schedule that failed to compile.
    pub skipped: Vec<String>,
}

/// Where a task's schedule is to come from.
enum ScheduleSource {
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
    /// 1. its winner on this device or architecture;
    /// 2. the winner of a task with the same loops;
    /// 3. a shipped winner;
    /// 4. the winner of a nearby shape;
    /// 5. the better of an untrusted record and the cost model's default.
    ///
    /// A sample of an open task has no records but the one that its [`VariantSource`] names.
    pub fn choose(&mut self, tasks: &[&SharedTask]) -> Result<Vec<Chosen>> {
        let sources =
            tasks.iter().map(|shared| self.look_up(shared)).collect::<Result<Vec<_>>>()?;
        let (target, cache) = (self.target, &self.cache);
        let compile = |&(shared, source): &(&SharedTask, &ScheduleSource)| {
            let SharedTask { variant: TaskVariant { task, .. }, typical, nodes, .. } = shared;
            let compile_with = |request, origin| {
                Program::cached(task, request, target, cache)
                    .map(|program| (program.into(), origin))
            };
            let search = |untrusted: Option<&Rated>| -> Result<Chosen> {
                let default = compile_with(ScheduleRequest::Default, Origin::Default);
                let cycles = |(program, _): &Chosen| estimate(typical, &program.schedule, target);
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
                ScheduleSource::Tuned(chosen) => Ok(chosen.clone()),
                ScheduleSource::Borrowed(schedule, origin) => {
                    let request = match origin {
                        Origin::NearbyShape => ScheduleRequest::Adapted(schedule),
                        _ => ScheduleRequest::Exactly(schedule),
                    };
                    compile_with(request, *origin).or_else(|_| search(None))
                }
                ScheduleSource::Search(untrusted) => search(untrusted.as_ref()),
            };
            chosen.map_err(|error| error.within(nodes[0]))
        };
        let decided: Vec<_> = tasks.iter().copied().zip(&sources).collect();
        parallel_map(&decided, target.threads, compile).into_iter().collect()
    }

    /// Looks for the task among the records and the shipped winners.
    fn look_up(
        &mut self,
        SharedTask { variant, typical: task, key, nodes, .. }: &SharedTask,
    ) -> Result<ScheduleSource> {
        let (open, none) = (&variant.task, Records::default());
        let records = if variant.source == VariantSource::Records { self.records } else { &none };
        let mut winners = records.winners(key, task, self.target.isa)?;
        if let VariantSource::Stored(schedule, origin) = variant.source.clone() {
            winners.push(StoredSchedule { schedule, origin, is_trusted: true });
        }
        let (trusted, untrusted): (Vec<_>, Vec<_>) =
            winners.into_iter().partition(|record| record.is_trusted);
        // A record may be illegal or stale, so take the first one that compiles.
        for StoredSchedule { schedule, origin, .. } in trusted {
            let skip = |why: &Error| {
                self.skipped.push(format!("{}: a stored schedule is skipped: {why}", nodes[0]))
            };
            let program = schedule.parse().map_err(Error::failed).and_then(|schedule| {
                Program::cached(open, ScheduleRequest::Exactly(&schedule), self.target, &self.cache)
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
        let mut neighbours = records.neighbours(key, task, self.target.isa)?;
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
