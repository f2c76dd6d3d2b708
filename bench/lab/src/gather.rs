//! Measures what the shipped model most needs to know: the schedules that it would itself pick,
//! their neighbours, and those that a search goes on to find. A held-out network gets only the last
//! kind, from a search that knows nothing of the shipped model.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::{Value, json};
use tunesmith_compile::{Model, Options};
use tunesmith_cost::{Correction, Prior};
use tunesmith_ir::{Isa, Target, Task};
use tunesmith_schedule::Space;
use tunesmith_search::Strategy;
use tunesmith_tuner::{Candidate, Explorer, search};

use crate::measurer::{self, Measurer};
use crate::samples::{self, TaskRecord, TaskText};
use crate::{Result, drift};

const NEIGHBOURS: usize = 20;
/// The number of rounds in the search, and of trials in each. The first round is its starting
/// points.
const ROUNDS: usize = 3;
const ROUND: usize = 16;
const SEARCH_TIME: Duration = Duration::from_millis(350);
/// One trial is enough for a schedule that takes this many times as long as the default.
const HOPELESS: f64 = 1.6;
/// A neighbour that seems this many times slower than the default would never be picked.
const PLAUSIBLE: f64 = 1.4;
/// Kernels outside this range of seconds matter little to a network, or cost too much to time.
const WORTH_TIMING: std::ops::Range<f64> = 6e-6..8e-3;
const WORTH_SCORING: std::ops::Range<f64> = 20e-6..25e-3;
/// How often each schedule is timed, for learning and for scoring.
const PASSES: [usize; 2] = [3, 5];

#[derive(clap::Args)]
pub struct GatherArgs {
    samples: PathBuf,
    models: Vec<PathBuf>,
    #[arg(long)]
    seconds: u64,
    /// The folder of the trees that pick what is measured [default: none, the rule of thumb]
    #[arg(long)]
    trees: Option<PathBuf>,
    /// Measure the models for scoring, and not for learning
    #[arg(long)]
    held_out: bool,
    /// Models whose layers are left out, since they are for scoring
    #[arg(long, num_args = 1..)]
    except: Vec<PathBuf>,
}

pub fn gather(args: &GatherArgs) -> Result<Value> {
    let (mut seen, mut trials) = (HashSet::new(), 0);
    let (mut measurer, rng) = (Measurer::default(), &mut Rng::new());
    for path in &args.except {
        let layers = measurer::layers(Model::open(path)?, &random_options(rng))?.1;
        seen.extend(layers.iter().map(|(_, task)| task.func.to_string()));
    }
    let deadline = Instant::now() + Duration::from_secs(args.seconds);
    for path in args.models.iter().take_while(|_| Instant::now() < deadline) {
        let (target, layers) = measurer::layers(Model::open(path)?, &random_options(rng))?;
        let stored = args.trees.as_ref().map(|it| fs::read(it.join(format!("{}.bin", target.isa))));
        let correction = stored.transpose()?.and_then(|bytes| Correction::from_bytes(&bytes));
        let prior = correction.map_or_else(Prior::default, Prior::corrected_by);
        for (_, task) in layers.iter().filter(|(_, task)| seen.insert(task.func.to_string())) {
            let Some(text) = TaskText::of(task) else { continue };
            // Most layers are in networks whose weights do not stay in the caches.
            let threads = random_options(rng).threads.unwrap_or(1);
            let target = Target { cold: rng.f32() < 0.65, threads, ..target };
            let mut space = Space::new(task, &target);
            space.prior = prior.clone();
            let Some((seconds, timed)) =
                measure(task, target, space, args.held_out, &mut measurer, rng)
            else {
                continue;
            };
            trials += timed.len();
            let record = TaskRecord {
                network: path.file_stem().unwrap_or_default().to_string_lossy().into(),
                is_held_out: args.held_out,
                task: text,
                target,
                seconds,
                trials: timed,
            };
            samples::append(&args.samples, &record)?;
        }
    }
    Ok(json!({ "trials": trials }))
}

/// Options with a random one of the instruction sets and thread counts that this machine has.
fn random_options(rng: &mut Rng) -> Options {
    let (mut options, cores) = (Options::default(), std::thread::available_parallelism());
    (options.database, options.threads) = (None, Some(rng.usize(1..=cores.map_or(1, usize::from))));
    if rng.f32() < 0.35 {
        options.target = tunesmith_compile::Target::Avx2;
    }
    options
}

/// The default schedule's seconds, and each schedule's time over that.
fn measure(
    task: &Task,
    target: Target,
    schedules: Space,
    is_held_out: bool,
    measurer: &mut Measurer,
    rng: &mut Rng,
) -> Option<(f64, Vec<(String, f32)>)> {
    let default =
        schedules.default_config().filter(|_| matches!(target.isa, Isa::Avx512 | Isa::Avx2))?;
    let reference = schedules.schedule(&default)?.to_string();
    let wanted = if is_held_out { WORTH_SCORING } else { WORTH_TIMING };
    let seconds =
        measurer.select(task, target, &reference).ok().filter(|it| wanted.contains(it))?;

    let start = Instant::now();
    let mut chosen = vec![Candidate { schedule: reference, config: Some(default.clone()) }];
    if !is_held_out {
        chosen.extend(neighbours(&schedules, &default, &target, rng));
    }
    let model = tunesmith_search::LearnedModel::new(schedules.prior.clone());
    let space = search::Space::new(schedules, target);
    let mut explorer = Explorer::built_in(space, Strategy::Anneal, model, ROUND, rng.u64(..));
    let mut slow = Vec::new();
    for _ in (0..ROUNDS).take_while(|_| is_held_out || start.elapsed() < SEARCH_TIME) {
        for candidate in explorer.propose(ROUND, Duration::from_millis(30), &AtomicBool::new(false))
        {
            let time = measurer.time(&candidate.schedule);
            explorer.tell(&candidate, time);
            match time {
                Some(time @ HOPELESS..) => slow.push((candidate.schedule, time)),
                Some(_) if chosen.iter().all(|other| other.schedule != candidate.schedule) => {
                    chosen.push(candidate)
                }
                _ => {}
            }
        }
    }
    // A trial's one or two samples are too noisy to tell the good from the best.
    let times = drift::times(
        &Vec::from_iter(chosen.iter().map(|candidate| &*candidate.schedule)),
        PASSES[usize::from(is_held_out)],
        measurer,
        rng,
    )?;
    let timed = chosen.into_iter().zip(&times).map(|(it, time)| (it.schedule, time / times[0]));
    let rounded = |(schedule, time): (String, f64)| (schedule, (time * 1e3).round() as f32 / 1e3);
    let trials = Vec::from_iter(timed.chain(slow).map(rounded));
    (trials.len() >= ROUND).then_some((seconds, trials))
}

/// Plausible configurations one or two knobs away.
fn neighbours(space: &Space, centre: &[u16], target: &Target, rng: &mut Rng) -> Vec<Candidate> {
    let choices = space.choices(centre[0]);
    let free: Vec<_> = (1..choices.len()).filter(|&knob| choices[knob] > 1).collect();
    let rate = |config: &[u16]| {
        space
            .outline(config)
            .map(|(schedule, outline)| (schedule, space.prior.estimate(&outline, target)))
    };
    let Some((schedule, cycles)) = rate(centre) else { return Vec::new() };
    let mut seen = HashSet::from([schedule]);
    let draws = (0..10 * NEIGHBOURS).filter_map(|_| {
        let mut config = centre.to_vec();
        for _ in 0..rng.usize(1..=2) {
            let knob = *rng.choice(&free)?;
            config[knob] = rng.usize(..choices[knob]) as u16;
        }
        rate(&config)
            .filter(|&(hash, estimate)| estimate < PLAUSIBLE * cycles && seen.insert(hash))?;
        Some(Candidate { schedule: space.schedule(&config)?.to_string(), config: Some(config) })
    });
    draws.take(NEIGHBOURS).collect()
}
