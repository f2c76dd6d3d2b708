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
    /// A schedule that was measured on the same loops and threads. It is not compiled yet.
    Borrowed(Schedule, Origin),
    /// The cost model searches for a default. An untrusted record, if there is one, is used instead
    /// if it is predicted to be at least as fast.
    Search(Option<Rated>),
}

/// A legal schedule, with its predicted cycles.
type Rated = (f64, Schedule, Origin);

impl Chooser<'_> {
    /// Compiles each task with the first of these that exists:
    ///
    /// 1. its winner on this device or architecture, at this thread count;
    /// 2. such a winner of a task with the same loops;
    /// 3. a shipped winner;
    /// 4. the better of the cost model's default and any other record.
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
                        default_cycles.is_none_or(|most| record_cycles <= most)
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
                    compile_with(ScheduleRequest::Exactly(schedule), *origin)
                        .or_else(|_| search(None))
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
        let by_cycles = |(a, ..): &Rated, (b, ..): &Rated| a.total_cmp(b);
        let (shipped, neighbours) = (
            shipped::winners(key, &task_text(task)),
            records.neighbours(key, task, self.target.isa)?,
        );
        let is_trusted = |record: &&StoredSchedule| record.is_trusted;
        let same_loops = neighbours.iter().filter(is_trusted).filter_map(rate).min_by(by_cycles);
        if let Some((_, schedule, origin)) =
            same_loops.or_else(|| shipped.iter().filter(is_trusted).find_map(rate))
        {
            return Ok(ScheduleSource::Borrowed(schedule, origin));
        }
        let nearest = untrusted.iter().chain(&shipped).find_map(rate);
        let others = nearest.into_iter().chain(neighbours.iter().filter_map(rate));
        Ok(ScheduleSource::Search(others.min_by(by_cycles)))
    }
}
