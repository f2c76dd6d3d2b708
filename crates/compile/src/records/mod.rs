//! Which stored schedules a task may use, and in what order.

pub mod device_similarity;
pub mod layout_choice;
mod loop_signature;
pub mod shape_distance;
pub mod shipped;
mod store;
mod unused;

use std::path::Path;

use tunesmith_ir::{Isa, Target, Task, language};
use tunesmith_schedule::{Schedule, estimate};
use tunesmith_store::{Database, Key, Record, Tally, TaskText, Winner};

use self::device_similarity::{ELSEWHERE, Similarity};
use self::loop_signature::LoopSignature;
use self::shape_distance::{FARTHEST, ShapeDistance};
use self::store::RecordStore;
use crate::message::list;
use crate::{Error, Options, Origin, Result, text_file};

/// A device that never timed a schedule is taken to run it this many times slower than its best.
const UNTIMED: f64 = 1.25;
const MOST_NEIGHBOURS: usize = 3;

/// A stored schedule, which is only text until it has been compiled.
pub struct Offer {
    pub schedule: String,
    pub origin: Origin,
    /// Otherwise it was tuned too far away to be used on trust.
    pub is_sure: bool,
}

impl Offer {
    /// The predicted cycles and the schedule, if that is legal and as exact as it must be.
    pub fn rate(&self, task: &Task, target: &Target) -> Option<(f64, Schedule)> {
        let schedule = self.schedule.parse::<Schedule>().ok();
        let schedule = schedule.filter(|own| own.is_allowed(task, target.isa))?;
        Some((estimate(task, &schedule, target)?, schedule))
    }
}

/// The user's files of records, and then the database.
pub struct Records {
    sources: Vec<RecordStore>,
    /// About lines that could not be read.
    faults: Vec<String>,
}

/// Schedules, and their seconds.
type Timed = Vec<(String, f64)>;

/// A key's winner, and the source that has it.
type Holder<'a> = (&'a RecordStore, Key, Winner);

/// A task as the database describes it: its expression, and its arguments' and outputs' layouts.
pub fn task_text(task: &Task) -> TaskText {
    let ends = task.func.arguments().chain(task.func.outputs.iter().copied());
    let layouts = ends.map(|id| format!("{} [{}]", task.func.tensor(id).name, task.layouts[id.0]));
    TaskText { expression: task.func.to_string(), layouts: list(layouts) }
}

/// Adds a file of records to a database, and gives a sentence for each line that is left out.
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
        let (mut sources, mut faults) = (Vec::new(), Vec::new());
        for path in &options.records {
            let database = Database::in_memory(path)?;
            faults.extend(import(&database, path)?.1);
            sources.push(RecordStore::required(database));
        }
        sources.extend(
            options.database.as_deref().map(|path| RecordStore::open(path, options)).transpose()?,
        );
        Ok(Self { sources, faults })
    }

    /// What could not be read so far.
    pub fn notices(&self) -> Vec<String> {
        self.faults
            .iter()
            .cloned()
            .chain(self.sources.iter().filter_map(RecordStore::notice))
            .collect()
    }

    pub fn layouts(&self, key: &Key) -> Result<Option<String>> {
        self.sources
            .iter()
            .find_map(|source| source.ask(|own| own.layouts(key)).transpose())
            .transpose()
    }

    pub fn for_each(&self, mut visit: impl FnMut(Record)) -> Result<()> {
        self.sources.iter().try_for_each(|source| {
            source.ask(|own| {
                own.for_each_record(|record| {
                    visit(record);
                    Ok(())
                })
            })
        })
    }

    /// This device's winners by thread count, then the best of each wider circle of devices.
    pub fn winners(&self, key: &Key, task: &Task, isa: Isa) -> Result<Vec<Offer>> {
        let mut holders: Vec<Holder> = Vec::new();
        for source in &self.sources {
            let keys = source.ask(|own| own.winner_keys(&key.task))?;
            for key in keys.into_iter().filter(|own| own.isa == key.isa) {
                let winner = source.ask(|own| allowed_winner(own, &key, task, isa))?;
                holders.extend(winner.map(|winner| (source, key, winner)));
            }
        }
        let similarity = |holder: &Holder| Similarity::between(&key.device, &holder.1.device);
        let thread_gap = |holder: &Holder| thread_gap(key.threads, holder.1.threads);
        holders.sort_by_key(|holder| (similarity(holder), thread_gap(holder)));

        let mut offers = Vec::new();
        for circle in holders
            .chunk_by(|a, b| (similarity(a), thread_gap(a)) == (similarity(b), thread_gap(b)))
        {
            let (similarity, threads) = (similarity(&circle[0]), circle[0].1.threads);
            let (origin, is_sure) = match similarity {
                Similarity::Device if threads == key.threads => (Origin::Tuned, true),
                Similarity::Device => (Origin::OtherThreads(threads), true),
                Similarity::Architecture => (Origin::SameArchitecture, threads >= key.threads),
                Similarity::Vendor => (Origin::SameVendor, false),
                Similarity::Generic => (Origin::OtherVendor, key.device == ELSEWHERE),
            };
            let mut rated = Vec::new();
            for (.., winner) in circle {
                let cost = if similarity == Similarity::Device {
                    0.0
                } else {
                    cost_across(circle, &winner.schedule)?
                };
                rated.push((cost, winner.schedule.clone()));
            }
            rated.sort_by(|a, b| a.0.total_cmp(&b.0));
            offers.extend(rated.into_iter().map(|(_, schedule)| Offer {
                schedule,
                origin,
                is_sure,
            }));
        }
        Ok(offers)
    }

    /// The other sizes of the same operator in which no number is off by more than `farthest` times.
    fn family(
        &self,
        key: &Key,
        task: &Task,
        farthest: f64,
    ) -> Result<Vec<(ShapeDistance, String, TaskText)>> {
        let (text, mut near) = (task_text(task), Vec::new());
        for source in &self.sources {
            let family = source
                .ask(|own| own.family(&text.expression))?
                .into_iter()
                .filter(|own| own.0 != key.task);
            near.extend(family.filter_map(|(hash, other)| {
                Some((ShapeDistance::between(&text, &other, farthest)?, hash, other))
            }));
        }
        Ok(near)
    }

    /// Up to `count` of the nearest sizes that have trials under the key's conditions, each with the
    /// schedules and seconds of those that worked.
    pub fn relatives(&self, key: &Key, task: &Task, count: usize) -> Result<Vec<(Task, Timed)>> {
        let (mut family, mut relatives) = (self.family(key, task, f64::INFINITY)?, Vec::new());
        family.sort_by(|a, b| a.0.distance.total_cmp(&b.0.distance).then(a.1.cmp(&b.1)));
        family.dedup_by(|a, b| a.1 == b.1);
        for (_, hash, text) in family {
            let (key, mut timed) = (Key { task: hash, ..key.clone() }, Vec::new());
            for source in &self.sources {
                let trials = source.ask(|own| own.trials(&key))?.into_iter();
                timed.extend(trials.filter_map(|own| Some((own.schedule, own.outcome.ok()?))));
            }
            // Its layouts are the task's own, and its key says whether it has been read rightly.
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

    /// The first winner of each of the other tasks with the same nest, and then of the nearest sizes
    /// of the same operator.
    pub fn neighbours(&self, key: &Key, task: &Task, isa: Isa) -> Result<Vec<Offer>> {
        let mut near = self.family(key, task, FARTHEST as f64)?;
        near.sort_by(|(a, ..), (b, ..)| a.order(b));
        let near = near.into_iter().map(|own| (own.1, Origin::NearbyShape, own.0.has_same_weights));
        let twins = self.twins(key, task)?.into_iter().map(|own| (own, Origin::SameLoops, true));
        let offers = twins.chain(near).map(|(hash, origin, is_alike)| {
            Ok(self.winners(&Key { task: hash, ..key.clone() }, task, isa)?.into_iter().next().map(
                |offer| {
                    let has_enough_threads =
                        !matches!(offer.origin, Origin::OtherThreads(n) if n < key.threads);
                    Offer {
                        origin,
                        is_sure: offer.is_sure && has_enough_threads && is_alike,
                        ..offer
                    }
                },
            ))
        });
        offers.filter_map(Result::transpose).take(MOST_NEIGHBOURS).collect()
    }

    /// The keys of the other tasks with the same nest.
    fn twins(&self, key: &Key, task: &Task) -> Result<Vec<String>> {
        let (text, mut twins) = (task_text(task), Vec::new());
        for source in &self.sources {
            let others = source.ask(|own| own.tasks_with(LoopSignature::mark(&text)))?.into_iter();
            let alike =
                others.filter(|own| own.0 != key.task && LoopSignature::is_shared(&text, &own.1));
            twins.extend(alike.map(|own| own.0));
        }
        Ok(twins)
    }
}

/// The key's winner. If the task does not allow that one's algorithm, the best exact one.
pub fn allowed_winner(
    database: &Database,
    key: &Key,
    task: &Task,
    isa: Isa,
) -> Result<Option<Winner>, tunesmith_store::Error> {
    let is_barred = |winner: &Winner| {
        winner.schedule.parse().is_ok_and(|own: Schedule| !own.is_allowed(task, isa))
    };
    Ok(match database.winner(key, task.func.numerics.keeps_terms())? {
        Some(winner) if is_barred(&winner) => database.winner(key, true)?,
        winner => winner,
    })
}

/// The smaller the better. A schedule for more threads runs well on fewer, but one for fewer may
/// leave some idle.
pub fn thread_gap(wanted: usize, tuned_for: usize) -> (bool, usize) {
    (tuned_for < wanted, tuned_for.abs_diff(wanted))
}

/// The sum, over the devices, of a schedule's time over the best one's.
fn cost_across(circle: &[Holder], schedule: &str) -> Result<f64> {
    let ratios = circle.iter().map(|(source, key, best)| {
        Ok(source
            .ask(|own| own.seconds_of(key, schedule))?
            .map_or(UNTIMED, |own| (own / best.seconds).max(1.0)))
    });
    ratios.sum()
}
