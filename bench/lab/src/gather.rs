//! Measures what the shipped model most needs to know: the schedules that it would itself pick, their
//! neighbours, and those that a search goes on to find.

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

use crate::meter::{self, Meter};
use crate::samples::Record;
use crate::{Result, steady};

const NEIGHBOURS: usize = 24;
/// The search has so many rounds of so many trials, of which the first is its starting points.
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
pub struct Plan {
    samples: PathBuf,
    models: Vec<PathBuf>,
    #[arg(long)]
    seconds: u64,
    /// The trees that pick what is measured [default: none, the rule of thumb]
    #[arg(long)]
    trees: Option<PathBuf>,
}

pub fn gather(plan: &Plan) -> Result<Value> {
    let deadline = Instant::now() + Duration::from_secs(plan.seconds);
    let trees = plan.trees.as_ref().map(fs::read).transpose()?;
    let prior =
        trees.map_or_else(Prior::default, |own| Prior::corrected_by(Ranker::from_bytes(&own)));
    let mut file = File::options().append(true).create(true).open(&plan.samples)?;
    let (held_out, mut meter, rng) = (benchmark_layers()?, Meter::default(), &mut Rng::new());
    let (mut seen, mut trials) = (HashSet::new(), 0);
    for path in plan.models.iter().take_while(|_| Instant::now() < deadline) {
        let (target, layers) = meter::layers(Model::open(path)?, &machine(rng))?;
        let model = path.file_stem().unwrap_or_default().to_string_lossy();
        for (name, task) in layers {
            // Most layers are in networks whose weights do not stay in the caches.
            let target = Target { cold: rng.f32() < 0.65, ..target };
            if held_out.contains(&task.func.to_string()) || !seen.insert((task.key(), target)) {
                continue;
            }
            if let Some(timed) = measure(&task, target, &prior, &mut meter, rng) {
                trials += timed.len();
                let (model, kind) =
                    (model.to_string(), name.split('.').next().unwrap_or_default().into());
                let record = Record { model, kind, task, target, trials: timed };
                writeln!(file, "{}", serde_json::to_string(&record)?)?;
            }
        }
    }
    Ok(json!({ "trials": trials }))
}

/// The corpus avoids the benchmarks' sizes. This makes sure of it for those of the zoo.
fn benchmark_layers() -> Result<HashSet<String>> {
    let (mut expressions, mut options) = (HashSet::new(), Options::default());
    options.database = None;
    for (name, _) in zoo::entries() {
        let layers = meter::layers(Model::open(format!("zoo:{name}"))?, &options)?.1;
        expressions.extend(layers.iter().map(|layer| layer.1.func.to_string()));
    }
    Ok(expressions)
}

/// One of the instruction sets and thread counts that this machine has.
fn machine(rng: &mut Rng) -> Options {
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
    meter: &mut Meter,
    rng: &mut Rng,
) -> Option<Vec<(Vec<u16>, f64)>> {
    let (start, mut schedules) = (Instant::now(), Space::new(task, &target));
    schedules.prior = prior.clone();
    let default =
        schedules.default_config().filter(|_| matches!(target.isa, Isa::Avx512 | Isa::Avx2))?;
    let reference = schedules.schedule(&default)?.to_string();
    meter.select(task, target, &reference).ok().filter(|own| WORTH_TIMING.contains(own))?;

    let mut chosen = vec![Candidate { schedule: reference, config: Some(default.clone()) }];
    chosen.extend(neighbours(&schedules, &default, &target, rng));
    let (space, model) =
        (search::Space::new(schedules, target), tunesmith_search::LearnedModel::new(prior.clone()));
    let mut explorer = Explorer::built_in(space, Strategy::Anneal, model, ROUND, rng.u64(..));
    let mut slow = Vec::new();
    for _ in (0..ROUNDS).take_while(|_| start.elapsed() < SEARCH_TIME) {
        for candidate in explorer.propose(ROUND, Duration::from_millis(30), &AtomicBool::new(false))
        {
            let time = meter.time(&candidate.schedule);
            explorer.tell(&candidate, time);
            match time {
                Some(time @ HOPELESS..) => slow.extend(candidate.config.map(|own| (own, time))),
                Some(_) if chosen.iter().all(|own| own.schedule != candidate.schedule) => {
                    chosen.push(candidate)
                }
                _ => {}
            }
        }
    }
    // A trial's one or two samples are too noisy to tell the good from the best.
    let times =
        steady::times(&Vec::from_iter(chosen.iter().map(|own| &*own.schedule)), meter, rng)?;
    let timed = chosen
        .into_iter()
        .zip(&times)
        .filter_map(|(own, time)| Some((own.config?, time / times[0])));
    Some(timed.chain(slow).collect()).filter(|trials: &Vec<_>| trials.len() >= ROUND)
}

/// Plausible configurations one or two knobs away.
fn neighbours(space: &Space, centre: &[u16], target: &Target, rng: &mut Rng) -> Vec<Candidate> {
    let choices = space.choices(centre[0]);
    let free: Vec<_> = (1..choices.len()).filter(|&knob| choices[knob] > 1).collect();
    let rate = |config: &[u16]| {
        space.outline(config).map(|(schedule, own)| (schedule, space.prior.estimate(&own, target)))
    };
    let Some((schedule, cycles)) = rate(centre) else { return Vec::new() };
    let mut seen = HashSet::from([schedule]);
    let draws = (0..10 * NEIGHBOURS).filter_map(|_| {
        let mut config = centre.to_vec();
        for _ in 0..rng.usize(1..=2) {
            let knob = *rng.choice(&free)?;
            config[knob] = rng.usize(..choices[knob]) as u16;
        }
        rate(&config).filter(|own| own.1 < PLAUSIBLE * cycles && seen.insert(own.0))?;
        Some(Candidate { schedule: space.schedule(&config)?.to_string(), config: Some(config) })
    });
    draws.take(NEIGHBOURS).collect()
}
