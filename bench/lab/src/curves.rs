//! Follows searches on one operator: when each found a new best, and how fast that really is.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use serde_json::{Value, json};
use tunesmith_cost::{Features, cycles};
use tunesmith_ir::{Target, Task};
use tunesmith_schedule::{Space, outline_of};
use tunesmith_tuner::Candidate;

use crate::Result;
use crate::drift::median;
use crate::measurer::{self, Measurer};
use crate::methods::SearchMethod;

const ROUND: usize = 16;
/// As in the tuner, a candidate is raced if its time is within this ratio of its run's best.
const WORTH_A_RACE: f64 = 1.01;
/// A candidate that seems this many times slower than the overall best is not raced.
const FAR_BEHIND: f64 = 1.5;
/// A candidate that the rule of thumb rates this many times slower than the default may run for
/// seconds. It counts as a failed trial that took no time, which favours the searches that propose
/// such candidates.
const HOPELESS: f64 = 12.0;
const RACES: usize = 2;
/// This many of the best are raced this often, since the minimum of many noisy times is biased low.
const FINALISTS: usize = 10;
const FINAL_RACES: usize = 10;

#[derive(clap::Args)]
pub struct CurvesArgs {
    source: PathBuf,
    /// Each like `gbt=100`: a method and its trials
    #[arg(value_parser = parse_run)]
    runs: Vec<(SearchMethod, usize)>,
    /// Another size of the operator, for the method `database`
    #[arg(long)]
    relative: Option<PathBuf>,
    #[arg(long)]
    threads: usize,
    #[arg(long)]
    seeds: u64,
}

fn parse_run(text: &str) -> std::result::Result<(SearchMethod, usize), String> {
    let (name, trials) = text.split_once('=').ok_or("expected METHOD=TRIALS")?;
    Ok((
        SearchMethod::from_str(name, false)?,
        trials.parse().map_err(|_| "expected a number of trials")?,
    ))
}

struct StudiedTask {
    task: Task,
    target: Target,
    space: Space,
    most_cycles: f64,
}

impl StudiedTask {
    fn is_hopeful(&self, candidate: &Candidate) -> bool {
        let outline = candidate.config.as_ref().and_then(|config| self.space.outline(config));
        outline.is_some_and(|(_, outline)| cycles(&outline, &self.target) < self.most_cycles)
    }
}

struct TimedTrial {
    /// The time since its search began, including the search's setup.
    seconds: f64,
    schedule: String,
    /// Its time over the default schedule's, or infinity if it failed.
    time: f64,
}

pub fn follow(args: &CurvesArgs) -> Result<Value> {
    let measurer = &mut Measurer::default();
    let mut transfer_samples = Vec::new();
    if let Some(relative) = &args.relative {
        let subject @ StudiedTask { task, target, .. } = &select(relative, args.threads, measurer)?;
        let trials = search((SearchMethod::Shipped, 6 * ROUND), subject, &[], 0, measurer);
        transfer_samples.push(Vec::from_iter(trials.iter().filter_map(|trial| {
            let outline = outline_of(task, &trial.schedule.parse().ok()?, target)?;
            Some((Features::new(&outline, target), trial.time))
        })));
    }
    let subject = select(&args.source, args.threads, measurer)?;
    let mut runs = Vec::new();
    // The methods take turns, so that a noisy minute hurts them alike.
    for (seed, &run) in
        (1..=args.seeds).flat_map(|seed| args.runs.iter().map(move |run| (seed, run)))
    {
        let trials = search(run, &subject, &transfer_samples, seed, measurer);
        let (count, seconds, mut best) =
            (trials.len(), trials.last().map(|trial| trial.seconds), f64::MAX);
        let leaders = (1usize..).zip(trials).filter(|(_, trial)| {
            best = best.min(trial.time);
            trial.time.is_finite() && trial.time <= WORTH_A_RACE * best
        });
        runs.push((run.0, count, seconds, Vec::from_iter(leaders)));
    }

    let leaders = runs
        .iter()
        .flat_map(|(.., leaders)| leaders)
        .map(|(_, trial)| (&*trial.schedule, trial.time));
    let speeds = true_speeds(leaders.collect(), &subject.task, subject.target, measurer)?;
    let runs = runs.iter().map(|(method, trials, seconds, leaders)| {
        let steps = leaders.iter().map(|(at, trial)| json!([at, trial.seconds, speeds[&*trial.schedule]]));
        let name = method.to_possible_value().map(|value| value.get_name().to_owned());
        json!({ "method": name, "trials": trials, "seconds": seconds, "steps": Vec::from_iter(steps) })
    });
    Ok(runs.collect())
}

/// Selects a model's heaviest layer for measuring.
fn select(source: &Path, threads: usize, measurer: &mut Measurer) -> Result<StudiedTask> {
    let (task, target) = measurer::heaviest_layer(source, threads)?;
    let space = Space::new(&task, &target);
    let default = space.default_schedule();
    measurer.select(&task, target, &default.to_string())?;
    let most_cycles =
        HOPELESS * cycles(&outline_of(&task, &default, &target).ok_or("no default")?, &target);
    Ok(StudiedTask { task, target, space, most_cycles })
}

fn search(
    (method, count): (SearchMethod, usize),
    subject: &StudiedTask,
    transfer_samples: &[Vec<(Features, f64)>],
    seed: u64,
    measurer: &mut Measurer,
) -> Vec<TimedTrial> {
    let (start, mut trials) = (Instant::now(), Vec::new());
    let mut explorer = method.explorer(&subject.task, subject.target, transfer_samples, seed);
    while trials.len() < count {
        let wanted = ROUND.min(count - trials.len());
        let candidates = explorer.propose(wanted, Duration::from_secs(1), &AtomicBool::new(false));
        if candidates.is_empty() {
            break;
        }
        for candidate in candidates {
            let time = subject
                .is_hopeful(&candidate)
                .then(|| measurer.time(&candidate.schedule))
                .flatten();
            explorer.tell(&candidate, time);
            let (seconds, time) = (start.elapsed().as_secs_f64(), time.unwrap_or(f64::INFINITY));
            trials.push(TimedTrial { seconds, schedule: candidate.schedule, time });
        }
    }
    trials
}

/// Each schedule's speed relative to the best one's, from races against the one that seems fastest.
fn true_speeds<'a>(
    mut times: BTreeMap<&'a str, f64>,
    task: &Task,
    target: Target,
    measurer: &mut Measurer,
) -> Result<BTreeMap<&'a str, f64>> {
    let by_time = |times: &BTreeMap<&'a str, f64>| {
        let mut all: Vec<_> = times.clone().into_iter().collect();
        all.sort_by(|(_, a), (_, b)| a.total_cmp(b));
        all
    };
    let mut race = |schedule: &str, reference: &str, races: usize| -> Result<f64> {
        measurer.select(task, target, reference)?;
        Ok(median((0..races).flat_map(|_| measurer.race(schedule)).collect()))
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
        by_time(&times).iter().take(FINALISTS).find(|(schedule, _)| settled.insert(*schedule))
    {
        times.insert(schedule, race(schedule, reference, FINAL_RACES)?);
    }
    let best = by_time(&times)[0].1;
    Ok(times.into_iter().map(|(schedule, time)| (schedule, best / time)).collect())
}
