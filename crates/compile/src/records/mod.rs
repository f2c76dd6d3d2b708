//! Which stored schedules a task may use, and in what order.

pub mod device_similarity;
pub mod layout_choice;
mod loop_signature;
pub mod shape_distance;
pub mod shipped;
mod store;
mod unused;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use tunesmith_ir::{Isa, Shape, Target, Task, language};
use tunesmith_schedule::{Schedule, estimate};
use tunesmith_store::{Database, Key, Record, Tally, TaskText, Winner};

use self::device_similarity::{ELSEWHERE, Similarity};
use self::loop_signature::LoopSignature;
use self::shape_distance::{NEARBY_FACTOR, ShapeDistance};
use self::store::RecordStore;
use crate::message::list;
use crate::{Error, Options, Origin, Result, text_file};

/// A schedule that a device has never timed is assumed to take this many times its winner's time.
const UNTIMED_SLOWDOWN: f64 = 1.25;
/// How many winners of similar tasks are considered for one task.
const MAX_NEIGHBOURS: usize = 3;

/// A schedule from a record. It is unchecked text until it has been compiled.
pub struct StoredSchedule {
    pub schedule: String,
    pub origin: Origin,
    /// Whether it was measured on the same loops, with the same threads and kind of core. Any other
    /// is used only if it is predicted to be as fast as the default.
    pub is_trusted: bool,
}

impl StoredSchedule {
    /// Parses the schedule and predicts its cycles. Returns `None` if it is illegal for the task,
    /// or changes rounding more than the task allows.
    pub fn rate(&self, task: &Task, target: &Target) -> Option<(f64, Schedule)> {
        let schedule = self.schedule.parse::<Schedule>().ok();
        let schedule = schedule.filter(|schedule| schedule.is_allowed(task, target.isa))?;
        Some((estimate(task, &schedule, target)?, schedule))
    }
}

/// Everywhere that records are read from: the user's files of records, and then the database.
#[derive(Default)]
pub struct Records {
    stores: Vec<RecordStore>,
    /// A notice for each line of those files that could not be read.
    faults: Vec<String>,
}

/// Schedules as text, each with its measured time in seconds.
type TimedSchedules = Vec<(String, f64)>;

/// A winner, with the key that it is filed under and the store that has it.
struct FiledWinner<'a> {
    store: &'a RecordStore,
    key: Key,
    winner: Winner,
}

/// A task as the database describes it: its expression, and its arguments' and outputs' layouts.
pub fn task_text(task: &Task) -> TaskText {
    let tensors = task.func.arguments().chain(task.func.outputs.iter().copied());
    let layouts =
        tensors.map(|id| format!("{} [{}]", task.func.tensor(id).name, task.layouts[id.0]));
    TaskText { expression: task.func.to_string(), layouts: list(layouts) }
}

/// Adds a file of records to a database. Returns the counts, and a notice for each skipped line.
pub fn import(database: &Database, path: &Path) -> Result<(Tally, Vec<String>)> {
    let file =
        text_file::open(path).map_err(|error| Error::refused(error).within(path.display()))?;
    let tally = database.import(path, file)?;
    let faults = tally
        .faults
        .iter()
        .map(|(line, why)| format!("{}: line {line} is skipped: {why}", path.display()));
    let faults = faults.collect();
    Ok((tally, faults))
}

impl Records {
    pub fn open(options: &Options) -> Result<Self> {
        let (mut stores, mut faults) = (Vec::new(), Vec::new());
        for path in &options.records {
            let database = Database::in_memory(path)?;
            let (_, skipped) = import(&database, path)?;
            faults.extend(skipped);
            stores.push(RecordStore::required(database));
        }
        stores.extend(
            options.database.as_deref().map(|path| RecordStore::open(path, options)).transpose()?,
        );
        Ok(Self { stores, faults })
    }

    /// Notices about the lines and the databases that could not be read so far.
    pub fn notices(&self) -> Vec<String> {
        self.faults
            .iter()
            .cloned()
            .chain(self.stores.iter().filter_map(RecordStore::notice))
            .collect()
    }

    /// The text that is stored under a key: a graph's layout choices, or an open task's thresholds.
    pub fn layouts(&self, key: &Key) -> Result<Option<String>> {
        self.stores
            .iter()
            .find_map(|store| store.query(|database| database.layouts(key)).transpose())
            .transpose()
    }

    pub fn for_each(&self, mut visit: impl FnMut(Record)) -> Result<()> {
        self.stores.iter().try_for_each(|store| {
            store.query(|database| {
                database.for_each_record(|record| {
                    visit(record);
                    Ok(())
                })
            })
        })
    }

    /// The task's winners on all devices, from the most similar device and thread count to the
    /// least. Those of equally similar devices are ordered by how well they do on all of them.
    pub fn winners(&self, key: &Key, task: &Task, isa: Isa) -> Result<Vec<StoredSchedule>> {
        let mut found: Vec<FiledWinner> = Vec::new();
        for store in &self.stores {
            let keys = store.query(|database| database.winner_keys(&key.task))?;
            for key in keys.into_iter().filter(|other| other.isa == key.isa) {
                let winner = store.query(|database| allowed_winner(database, &key, task, isa))?;
                found.extend(winner.map(|winner| FiledWinner { store, key, winner }));
            }
        }
        let similarity = |filed: &FiledWinner| Similarity::between(&key.device, &filed.key.device);
        let thread_gap = |filed: &FiledWinner| thread_gap(key.threads, filed.key.threads);
        found.sort_by_key(|filed| (similarity(filed), thread_gap(filed)));

        let mut records = Vec::new();
        for group in
            found.chunk_by(|a, b| (similarity(a), thread_gap(a)) == (similarity(b), thread_gap(b)))
        {
            let (similarity, threads) = (similarity(&group[0]), group[0].key.threads);
            let (origin, is_trusted) = match similarity {
                Similarity::Device if threads == key.threads => (Origin::Tuned, true),
                Similarity::Device => (Origin::OtherThreads(threads), false),
                Similarity::Architecture => (Origin::SameArchitecture, threads == key.threads),
                Similarity::Vendor => (Origin::SameVendor, false),
                Similarity::Generic => (Origin::OtherVendor, key.device == ELSEWHERE),
            };
            let mut rated = Vec::new();
            for FiledWinner { winner, .. } in group {
                let cost = if similarity == Similarity::Device {
                    0.0
                } else {
                    total_slowdown(group, &winner.schedule)?
                };
                rated.push((cost, winner.schedule.clone()));
            }
            rated.sort_by(|(a, _), (b, _)| a.total_cmp(b));
            records.extend(rated.into_iter().map(|(_, schedule)| StoredSchedule {
                schedule,
                origin,
                is_trusted,
            }));
        }
        Ok(records)
    }

    /// The stored tasks that are the same operator at another size, each with its distance, hash
    /// and text. No number in them differs from the task's by more than a factor of `farthest`.
    fn other_sizes(
        &self,
        key: &Key,
        task: &Task,
        farthest: f64,
    ) -> Result<Vec<(ShapeDistance, String, TaskText)>> {
        let (text, mut near) = (task_text(task), Vec::new());
        for store in &self.stores {
            let family = store
                .query(|database| database.family(&text.expression))?
                .into_iter()
                .filter(|(hash, _)| *hash != key.task);
            near.extend(family.filter_map(|(hash, other)| {
                Some((ShapeDistance::between(&text, &other, farthest)?, hash, other))
            }));
        }
        Ok(near)
    }

    /// The shapes, by tensor name, at which the task has a trusted winner: its own, and those of
    /// its other sizes with the same weights.
    pub fn tuned_shapes(
        &self,
        key: &Key,
        task: &Task,
        isa: Isa,
    ) -> Result<BTreeSet<BTreeMap<String, Vec<i64>>>> {
        let others = self.other_sizes(key, task, f64::INFINITY)?.into_iter();
        let others = others.filter(|(distance, ..)| distance.has_same_weights);
        let others = others
            .filter_map(|(_, hash, text)| Some((hash, language::parse(&text.expression).ok()?)));
        let mut shapes = BTreeSet::new();
        for (hash, func) in others.chain([(key.task.clone(), task.func.clone())]) {
            let winners = self.winners(&Key { task: hash, ..key.clone() }, task, isa)?;
            if winners.iter().any(|winner| winner.is_trusted) {
                shapes.insert(
                    func.tensors.iter().map(|t| (t.name.clone(), t.shape.typical())).collect(),
                );
            }
        }
        Ok(shapes)
    }

    /// Up to `count` of the nearest other sizes of the task that have trials on the key's device,
    /// instruction set and thread count. Each comes with its successful trials.
    pub fn trials_of_other_sizes(
        &self,
        key: &Key,
        task: &Task,
        count: usize,
    ) -> Result<Vec<(Task, TimedSchedules)>> {
        let (mut family, mut relatives) = (self.other_sizes(key, task, f64::INFINITY)?, Vec::new());
        family.sort_by(|(a, a_hash, _), (b, b_hash, _)| {
            a.distance.total_cmp(&b.distance).then(a_hash.cmp(b_hash))
        });
        family.dedup_by(|(_, a_hash, _), (_, b_hash, _)| a_hash == b_hash);
        for (_, hash, text) in family {
            let (key, mut timed) = (Key { task: hash, ..key.clone() }, Vec::new());
            for store in &self.stores {
                let trials = store.query(|database| database.trials(&key))?.into_iter();
                timed
                    .extend(trials.filter_map(|trial| Some((trial.schedule, trial.outcome.ok()?))));
            }
            // Rebuild the other task with this one's layouts. Its key shows whether that is right.
            if !timed.is_empty()
                && let Ok(func) = language::parse(&text.expression)
                && let relative = (Task { func, ..task.clone() })
                && relative.func.tensors.len() == relative.layouts.len()
                && relative.key() == key.task
            {
                relatives.push((relative, timed));
            }
            if relatives.len() == count {
                break;
            }
        }
        Ok(relatives)
    }

    /// Winners of similar tasks, one for each: first of tasks with the same loop signature, and
    /// then of the nearest sizes of the same operator.
    pub fn neighbours(&self, key: &Key, task: &Task, isa: Isa) -> Result<Vec<StoredSchedule>> {
        let mut near = self.other_sizes(key, task, NEARBY_FACTOR as f64)?;
        near.sort_by(|(a, ..), (b, ..)| a.order(b));
        let near = near.into_iter().map(|(_, hash, _)| (hash, Origin::NearbyShape));
        let same_loops = self.same_loops(key, task)?.into_iter().map(|it| (it, Origin::SameLoops));
        let records = same_loops.chain(near).map(|(hash, origin)| {
            let winners = self.winners(&Key { task: hash, ..key.clone() }, task, isa)?;
            Ok(winners.into_iter().next().map(|record| {
                let is_trusted = record.is_trusted && origin == Origin::SameLoops;
                StoredSchedule { origin, is_trusted, ..record }
            }))
        });
        records.filter_map(Result::transpose).take(MAX_NEIGHBOURS).collect()
    }

    /// The hashes of the other stored tasks with the same loop signature.
    fn same_loops(&self, key: &Key, task: &Task) -> Result<Vec<String>> {
        let (text, mut same_loops) = (task_text(task), Vec::new());
        let has_same_loops = LoopSignature::matcher(&text);
        for store in &self.stores {
            let others = store
                .query(|database| database.tasks_with(LoopSignature::search_text(&text)))?
                .into_iter();
            let alike = others.filter(|(hash, other)| *hash != key.task && has_same_loops(other));
            same_loops.extend(alike.map(|(hash, _)| hash));
        }
        Ok(same_loops)
    }
}

/// The key's winner, or its best exact one if the task does not allow the winner's algorithm.
pub fn allowed_winner(
    database: &Database,
    key: &Key,
    task: &Task,
    isa: Isa,
) -> Result<Option<Winner>, tunesmith_store::Error> {
    let is_barred = |winner: &Winner| {
        winner.schedule.parse().is_ok_and(|schedule: Schedule| !schedule.is_allowed(task, isa))
    };
    Ok(match database.winner(key, task.func.numerics.keeps_terms())? {
        Some(winner) if is_barred(&winner) => database.winner(key, true)?,
        winner => winner,
    })
}

/// A sort key for how well a thread count suits, the best first. A schedule for more threads runs
/// well on fewer, but one for fewer may leave some idle.
pub fn thread_gap(wanted: usize, tuned_for: usize) -> (bool, usize) {
    (tuned_for < wanted, tuned_for.abs_diff(wanted))
}

/// The sum, over a group of devices, of a schedule's time divided by that device's winner's.
fn total_slowdown(group: &[FiledWinner], schedule: &str) -> Result<f64> {
    let ratios = group.iter().map(|FiledWinner { store, key, winner }| {
        Ok(store
            .query(|database| database.seconds_of(key, schedule))?
            .map_or(UNTIMED_SLOWDOWN, |seconds| (seconds / winner.seconds).max(1.0)))
    });
    ratios.sum()
}
