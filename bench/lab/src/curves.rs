//! Follows searches on one operator: when each found a new best, and how fast that really is.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use serde_json::{Value, json};
use tunesmith_compile::{Model, Options};
use tunesmith_cost::{Features, cycles};
use tunesmith_ir::{Target, Task};
use tunesmith_schedule::{Space, outline_of};
use tunesmith_tuner::Candidate;

use crate::Result;
use crate::meter::{self, Meter};
use crate::methods::Method;
use crate::steady::median;

const ROUND: usize = 16;
/// A candidate is raced, as by the tuner, if it seems to come this close to its run's best.
const WORTH_A_RACE: f64 = 1.01;
/// One that seems this many times slower than the best of all keeps the time of its trial.
const FAR_BEHIND: f64 = 1.5;
/// One that the rule of thumb puts this far behind the default may run for seconds. It counts as a
/// failed trial that took no time, which favours the searches that propose such things.
const HOPELESS: f64 = 12.0;
const RACES: usize = 2;
/// The best are raced this often, since the least of many noisy times is too low.
const FINALISTS: usize = 10;
const FINAL_RACES: usize = 10;

#[derive(clap::Args)]
pub struct Plan {
    source: PathBuf,
    /// Each like `gbt=100`: a method and its trials
    #[arg(value_parser = parse_run)]
    runs: Vec<(Method, usize)>,
    /// Another size of the operator, for the method `database`
    #[arg(long)]
    relative: Option<PathBuf>,
    #[arg(long)]
    threads: usize,
    #[arg(long)]
    seeds: u64,
}

fn parse_run(text: &str) -> std::result::Result<(Method, usize), String> {
    let (name, trials) = text.split_once('=').ok_or("expected METHOD=TRIALS")?;
    Ok((Method::from_str(name, false)?, trials.parse().map_err(|_| "expected a number of trials")?))
}

struct Subject {
    task: Task,
    target: Target,
    space: Space,
    most_cycles: f64,
}

impl Subject {
    fn is_hopeful(&self, candidate: &Candidate) -> bool {
        let outline = candidate.config.as_ref().and_then(|config| self.space.outline(config));
        outline.is_some_and(|own| cycles(&own.1, &self.target) < self.most_cycles)
    }
}

struct Trial {
    /// Since its search began, and with the time to set that up.
    seconds: f64,
    schedule: String,
    time: f64,
}

pub fn follow(plan: &Plan) -> Result<Value> {
    let meter = &mut Meter::default();
    let mut lessons = Vec::new();
    if let Some(relative) = &plan.relative {
        let subject @ Subject { task, target, .. } = &select(relative, plan.threads, meter)?;
        let trials = search((Method::Shipped, 6 * ROUND), subject, &[], 0, meter);
        lessons.push(Vec::from_iter(trials.iter().filter_map(|trial| {
            let outline = outline_of(task, &trial.schedule.parse().ok()?, target)?;
            Some((Features::new(&outline, target), trial.time))
        })));
    }
    let subject = select(&plan.source, plan.threads, meter)?;
    let mut runs = Vec::new();
    // The methods take turns, so that a noisy minute hurts them alike.
    for (seed, &run) in
        (1..=plan.seeds).flat_map(|seed| plan.runs.iter().map(move |run| (seed, run)))
    {
        let trials = search(run, &subject, &lessons, seed, meter);
        let (count, seconds, mut best) =
            (trials.len(), trials.last().map(|own| own.seconds), f64::MAX);
        let leaders = (1usize..).zip(trials).filter(|(_, trial)| {
            best = best.min(trial.time);
            trial.time.is_finite() && trial.time <= WORTH_A_RACE * best
        });
        runs.push((run.0, count, seconds, Vec::from_iter(leaders)));
    }

    let leaders = runs.iter().flat_map(|run| &run.3).map(|(_, own)| (&*own.schedule, own.time));
    let speeds = true_speeds(leaders.collect(), &subject.task, subject.target, meter)?;
    let runs = runs.iter().map(|(method, trials, seconds, leaders)| {
        let steps = leaders.iter().map(|(at, own)| json!([at, own.seconds, speeds[&*own.schedule]]));
        let name = method.to_possible_value().map(|own| own.get_name().to_owned());
        json!({ "method": name, "trials": trials, "seconds": seconds, "steps": Vec::from_iter(steps) })
    });
    Ok(runs.collect())
}

/// Turns the meter to a model's heaviest layer.
fn select(source: &Path, threads: usize, meter: &mut Meter) -> Result<Subject> {
    let mut options = Options::default();
    (options.database, options.threads) = (None, Some(threads));
    let (target, layers) = meter::layers(Model::open(source)?, &options)?;
    let tasks = layers.into_iter().map(|layer| layer.1);
    let task = tasks.max_by(|a, b| a.func.flops().total_cmp(&b.func.flops())).ok_or("no layer")?;
    let space = Space::new(&task, &target);
    let default = space.default_schedule();
    meter.select(&task, target, &default.to_string())?;
    let most_cycles =
        HOPELESS * cycles(&outline_of(&task, &default, &target).ok_or("no default")?, &target);
    Ok(Subject { task, target, space, most_cycles })
}

fn search(
    (method, count): (Method, usize),
    subject: &Subject,
    lessons: &[Vec<(Features, f64)>],
    seed: u64,
    meter: &mut Meter,
) -> Vec<Trial> {
    let (start, mut trials) = (Instant::now(), Vec::new());
    let mut explorer = method.explorer(&subject.task, subject.target, lessons, seed);
    while trials.len() < count {
        let wanted = ROUND.min(count - trials.len());
        let candidates = explorer.propose(wanted, Duration::from_secs(1), &AtomicBool::new(false));
        if candidates.is_empty() {
            break;
        }
        for candidate in candidates {
            let time =
                subject.is_hopeful(&candidate).then(|| meter.time(&candidate.schedule)).flatten();
            explorer.tell(&candidate, time);
            let (seconds, time) = (start.elapsed().as_secs_f64(), time.unwrap_or(f64::INFINITY));
            trials.push(Trial { seconds, schedule: candidate.schedule, time });
        }
    }
    trials
}

/// Each schedule's speed over the best one's, from races against the one that seems fastest.
fn true_speeds<'a>(
    mut times: BTreeMap<&'a str, f64>,
    task: &Task,
    target: Target,
    meter: &mut Meter,
) -> Result<BTreeMap<&'a str, f64>> {
    let by_time = |times: &BTreeMap<&'a str, f64>| {
        let mut all: Vec<_> = times.clone().into_iter().collect();
        all.sort_by(|a, b| a.1.total_cmp(&b.1));
        all
    };
    let mut race = |schedule: &str, reference: &str, races: usize| -> Result<f64> {
        meter.select(task, target, reference)?;
        Ok(median((0..races).flat_map(|_| meter.race(schedule)).collect()))
    };
    let &(reference, least) = by_time(&times).first().ok_or("nothing was timed")?;
    for (schedule, time) in &mut times {
        *time = if *time < FAR_BEHIND * least {
            race(schedule, reference, RACES)?
        } else {
            *time / least
        };
    }
    let mut settled = BTreeSet::new();
    while let Some(&(schedule, _)) =
        by_time(&times).iter().take(FINALISTS).find(|own| settled.insert(own.0))
    {
        times.insert(schedule, race(schedule, reference, FINAL_RACES)?);
    }
    let best = by_time(&times)[0].1;
    Ok(times.into_iter().map(|(schedule, time)| (schedule, best / time)).collect())
}
