//! Measures what the shipped model most needs to know: the schedules that it would itself pick,
//! their neighbours, and those that a search goes on to find.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::{Value, json};
use tunesmith_compile::{Model, Options, zoo};
use tunesmith_cost::{Prior, Ranker};
use tunesmith_ir::{Isa, Target, Task};
use tunesmith_schedule::Space;
use tunesmith_search::Strategy;
use tunesmith_tuner::{Candidate, Explorer, search};

use crate::measurer::{self, Measurer};
use crate::samples::TaskRecord;
use crate::{Result, drift};

const NEIGHBOURS: usize = 24;
/// The number of rounds in the search, and of trials in each. The first round is its starting
/// points.
const ROUNDS: usize = 3;
const ROUND: usize = 16;
const SEARCH_TIME: Duration = Duration::from_millis(600);
/// One trial is enough for a schedule that takes this many times as long as the default.
const HOPELESS: f64 = 2.0;
/// A neighbour that seems this many times slower than the default would never be picked.
const PLAUSIBLE: f64 = 1.5;
/// Kernels outside this range of seconds matter little to a network, or cost too much to time.
const WORTH_TIMING: std::ops::Range<f64> = 6e-6..2.5e-3;

#[derive(clap::Args)]
pub struct GatherArgs {
    samples: PathBuf,
    models: Vec<PathBuf>,
    #[arg(long)]
    seconds: u64,
    /// The trees that pick what is measured [default: none, the rule of thumb]
    #[arg(long)]
    trees: Option<PathBuf>,
}

pub fn gather(args: &GatherArgs) -> Result<Value> {
    let deadline = Instant::now() + Duration::from_secs(args.seconds);
    let trees = args.trees.as_ref().map(fs::read).transpose()?;
    let prior =
        trees.map_or_else(Prior::default, |bytes| Prior::corrected_by(Ranker::from_bytes(&bytes)));
    let mut file = File::options().append(true).create(true).open(&args.samples)?;
    let (held_out, mut measurer, rng) = (benchmark_layers()?, Measurer::default(), &mut Rng::new());
    let (mut seen, mut trials) = (HashSet::new(), 0);
    for path in args.models.iter().take_while(|_| Instant::now() < deadline) {
        let (target, layers) = measurer::layers(Model::open(path)?, &random_options(rng))?;
        let model = path.file_stem().unwrap_or_default().to_string_lossy();
        for (name, task) in layers {
            // Most layers are in networks whose weights do not stay in the caches.
            let target = Target { cold: rng.f32() < 0.65, ..target };
            if held_out.contains(&task.func.to_string()) || !seen.insert((task.key(), target)) {
                continue;
            }
            if let Some(timed) = measure(&task, target, &prior, &mut measurer, rng) {
                trials += timed.len();
                let (model, kind) =
                    (model.to_string(), name.split('.').next().unwrap_or_default().into());
                let record = TaskRecord { model, kind, task, target, trials: timed };
                writeln!(file, "{}", serde_json::to_string(&record)?)?;
            }
        }
    }
    Ok(json!({ "trials": trials }))
}

/// The expressions of the zoo's layers, which are left out so that no benchmark is trained on.
fn benchmark_layers() -> Result<HashSet<String>> {
    let (mut expressions, mut options) = (HashSet::new(), Options::default());
    options.database = None;
    for (name, _) in zoo::entries() {
        let layers = measurer::layers(Model::open(format!("zoo:{name}"))?, &options)?.1;
        expressions.extend(layers.iter().map(|(_, task)| task.func.to_string()));
    }
    Ok(expressions)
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

fn measure(
    task: &Task,
    target: Target,
    prior: &Prior,
    measurer: &mut Measurer,
    rng: &mut Rng,
) -> Option<Vec<(Vec<u16>, f64)>> {
    let (start, mut schedules) = (Instant::now(), Space::new(task, &target));
    schedules.prior = prior.clone();
    let default =
        schedules.default_config().filter(|_| matches!(target.isa, Isa::Avx512 | Isa::Avx2))?;
    let reference = schedules.schedule(&default)?.to_string();
    measurer
        .select(task, target, &reference)
        .ok()
        .filter(|seconds| WORTH_TIMING.contains(seconds))?;

    let mut chosen = vec![Candidate { schedule: reference, config: Some(default.clone()) }];
    chosen.extend(neighbours(&schedules, &default, &target, rng));
    let (space, model) =
        (search::Space::new(schedules, target), tunesmith_search::LearnedModel::new(prior.clone()));
    let mut explorer = Explorer::built_in(space, Strategy::Anneal, model, ROUND, rng.u64(..));
    let mut slow = Vec::new();
    for _ in (0..ROUNDS).take_while(|_| start.elapsed() < SEARCH_TIME) {
        for candidate in explorer.propose(ROUND, Duration::from_millis(30), &AtomicBool::new(false))
        {
            let time = measurer.time(&candidate.schedule);
            explorer.tell(&candidate, time);
            match time {
                Some(time @ HOPELESS..) => {
                    slow.extend(candidate.config.map(|config| (config, time)))
                }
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
        measurer,
        rng,
    )?;
    let timed = chosen
        .into_iter()
        .zip(&times)
        .filter_map(|(candidate, time)| Some((candidate.config?, time / times[0])));
    Some(timed.chain(slow).collect()).filter(|trials: &Vec<_>| trials.len() >= ROUND)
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
