//! Compares two versions of a model by timing whole calls of each in alternation.

use std::time::{Duration, Instant};

use tunesmith_compile::{
    Compiled, Options, Program, Result, Tensor, Tensors, WeightTraffic, random, runs_at_load,
};
use tunesmith_engine::{CallTimer, Executable, Runner, WeightCache, median};
use tunesmith_schedule::Schedule;

use crate::deadline::{Deadline, Halt};
use crate::noise::{MIN_PAIRS, before_and_after};

/// The versions, or sides, take turns at running. Each gets at least this many.
const TURNS: usize = 5;

/// A side repeats its call for this long in each turn.
const TURN: Duration = Duration::from_millis(5);

/// A call cannot be interrupted, so a model with a longer latency than this is not compared whole.
pub const LONGEST_CALL: Duration = Duration::from_millis(500);

/// A call that takes this many seconds is hardly changed by what the caches held before it.
const LONG_CALL: f64 = 50e-3;

/// The second side counts as slower if the median ratio of its time to the first's is over this,
/// and it is the slower one in this share of the turns.
const LOSING_RATIO: f64 = 1.02;
const LOSING_SHARE: f64 = 0.85;

/// The largest relative difference between the two sides' outputs.
const TOLERANCE: f64 = 1e-4;

/// A pessimistic estimate of loading a model: bytes of weights a second, and seconds for each task.
const LOAD_SPEED: f64 = 200e6;
const LOAD_PER_TASK: f64 = 5e-3;

/// The time that a comparison needs in order to measure for about `measuring`, or `None` if one
/// call takes too long.
pub fn time_needed(
    compiled: &Compiled,
    latency: Duration,
    measuring: Duration,
) -> Option<Duration> {
    let load = WeightTraffic::new(&compiled.graph, compiled).bytes as f64 / LOAD_SPEED
        + compiled.layers.len() as f64
            * LOAD_PER_TASK
            * if compiled.target.isa.is_source() { 2.0 } else { 1.0 };
    let turns = measuring.max(latency.max(TURN) * 2 * (2 * TURNS as u32));
    (latency <= LONGEST_CALL).then(|| 2 * Duration::from_secs_f64(load) + turns)
}

/// The times of the first side and of the second. They are equal where neither was steadily faster.
pub struct Latencies {
    pub whole: [Duration; 2],
    /// For each layer, the mean time of its nodes.
    pub layers: Vec<[Duration; 2]>,
}

/// Why the second side must not replace the first.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Regression {
    #[error("whole calls were {:.0}% slower with them", 100.0 * (.0 - 1.0))]
    Slower(f64),
    #[error("on the given inputs they change the output `{0}` by more than {TOLERANCE:e}")]
    OutputDiffers(String),
}

/// Times the model under two choices of schedules. Each lists layers by position, with a schedule
/// for each. There are no times if the deadline left too few turns to compare the two.
pub fn compare(
    mut compiled: Compiled,
    choices: &[Vec<(usize, Schedule)>; 2],
    options: &Options,
    measuring: Duration,
    deadline: Deadline,
) -> Result<(Option<Latencies>, Option<Regression>), Halt> {
    let (runner, weight_cache) =
        (Runner::new(compiled.target.threads, false)?, WeightCache::default());
    // A plan is not compared with itself: any difference would be noise.
    let count = if choices[0] == choices[1] { 1 } else { 2 };
    let mut sides = Vec::new();
    for choice in choices.iter().take(count) {
        deadline.check()?;
        for (position, schedule) in choice {
            let layer = &mut compiled.layers[*position];
            if layer.program.schedule != *schedule {
                layer.program =
                    Program::compile(&layer.task, schedule.clone(), &compiled.target)?.into();
            }
        }
        sides.push(load(&compiled, &runner, &weight_cache)?);
    }
    let Comparison { turns, ratios, regression } =
        time_alternately(&Vec::from_iter(&sides), &runner, options, measuring, deadline)?;
    let has_enough = ratios.len() >= if count == 1 { 1 } else { MIN_PAIRS };
    let ends = [0, count - 1].map(|side| (&sides[side], &turns[side][..]));
    Ok((has_enough.then(|| latencies(&compiled, ends)), regression.or_else(|| slowdown(&ratios))))
}

/// Like [`compare`], for two loaded plans, and with only the times of whole calls.
pub fn whole_calls(
    sides: [&Executable; 2],
    runner: &Runner,
    options: &Options,
    measuring: Duration,
    deadline: Deadline,
) -> Result<(Option<[Duration; 2]>, Option<Regression>), Halt> {
    let Comparison { turns, ratios, regression } =
        time_alternately(&sides, runner, options, measuring, deadline)?;
    let wholes = [0, 1].map(|side| Vec::from_iter(turns[side].iter().map(|turn| turn.whole)));
    let times = before_and_after([&wholes[0], &wholes[1]]).map(Duration::from_secs_f64);
    Ok(((ratios.len() >= MIN_PAIRS).then_some(times), regression.or_else(|| slowdown(&ratios))))
}

/// Loads a model so that its calls end, which a loop on random inputs might not.
fn load(compiled: &Compiled, runner: &Runner, weight_cache: &WeightCache) -> Result<Executable> {
    let mut graph = compiled.graph.clone();
    graph.regions.iter_mut().for_each(tunesmith_ir::region::Region::bound_loops);
    Executable::load(graph, compiled, runner, weight_cache)
}

/// Compares two sides turn by turn, as whole calls and for each layer.
fn latencies(compiled: &Compiled, sides: [(&Executable, &[Turn]); 2]) -> Latencies {
    let nodes = compiled.graph.nodes.iter().zip(&compiled.layer_of);
    let running = nodes.filter(|(node, _)| !runs_at_load(node, &compiled.constant));
    let wholes = sides.map(|(_, turns)| Vec::from_iter(turns.iter().map(|turn| turn.whole)));
    let [first_layers, second_layers] = sides.map(|(executable, turns)| {
        let mut layers = vec![vec![0.0; turns.len()]; compiled.layers.len()];
        for (at, turn) in turns.iter().enumerate() {
            let profile = executable.profile_of(&turn.kernels);
            for (node, (_, &layer)) in profile.iter().zip(running.clone()) {
                layers[layer][at] +=
                    node.time().as_secs_f64() / compiled.layers[layer].count as f64;
            }
        }
        layers
    });
    let paired = |first: &[f64], second: &[f64]| {
        before_and_after([first, second]).map(Duration::from_secs_f64)
    };
    let layers = first_layers.iter().zip(&second_layers);
    Latencies {
        whole: paired(&wholes[0], &wholes[1]),
        layers: layers.map(|(first, second)| paired(first, second)).collect(),
    }
}

/// Whether whole calls of the second plan are clearly faster than the first's, with the same
/// outputs.
pub fn second_wins(
    plans: [Compiled; 2],
    options: &Options,
    measuring: Duration,
    deadline: Deadline,
) -> Result<bool, Halt> {
    let (runner, weight_cache) =
        (Runner::new(plans[0].target.threads, false)?, WeightCache::default());
    let sides = plans.iter().rev().map(|plan| load(plan, &runner, &weight_cache));
    let Comparison { ratios, regression, .. } = time_alternately(
        &Vec::from_iter(&sides.collect::<Result<Vec<_>>>()?),
        &runner,
        options,
        measuring,
        deadline,
    )?;
    match ratios.len() {
        TURNS.. => Ok(regression.is_none() && slowdown(&ratios).is_some()),
        _ => Err(Halt::Deadline),
    }
}

/// What one side did in one turn.
struct Turn {
    /// The median seconds of its calls.
    whole: f64,
    /// For each call, the times of its kernels.
    kernels: Vec<Vec<Duration>>,
}

struct Comparison {
    /// For each side, its turns.
    turns: Vec<Vec<Turn>>,
    /// For each turn, the last side's time over the first's.
    ratios: Vec<f64>,
    /// Set if the sides' outputs differ on the user's inputs.
    regression: Option<Regression>,
}

/// Compares the sides' outputs if the user gave all the inputs, and then times them in turns.
fn time_alternately(
    sides: &[&Executable],
    runner: &Runner,
    options: &Options,
    measuring: Duration,
    deadline: Deadline,
) -> Result<Comparison, Halt> {
    let (mut rng, first) = (fastrand::Rng::with_seed(options.seed), sides[0]);
    let (mut inputs, mut are_given) = (Vec::new(), true);
    for (spec, &index_limit) in first.inputs.iter().zip(&first.index_limits) {
        let given = options
            .inputs
            .get(&spec.name)
            .filter(|tensor| (tensor.0.dtype(), tensor.shape()) == (spec.dtype, &spec.shape));
        are_given &= given.is_some();
        inputs.push(match given {
            Some(given) => given.0.clone(),
            None => {
                random::tensor(spec.dtype, &spec.shape, index_limit, random::unit_float, &mut rng)?
                    .into()
            }
        });
    }
    let inputs: Vec<_> = inputs.iter().map(|input| input.bytes()).collect();
    let run = |side: &Executable| -> Result<Tensors> {
        let outputs = side.outputs.iter().zip(side.call(runner, &inputs, &mut || false)?);
        Ok(outputs.map(|(spec, tensor)| (spec.name.clone(), Tensor(tensor.into()))).collect())
    };
    let regression = match (sides, are_given) {
        ([first, second], true) => output_difference(&run(first)?, &run(second)?),
        // Random integers may be out of range once a model has done arithmetic on them.
        (_, false) if first.index_limits.iter().any(Option::is_some) && run(first).is_err() => {
            return Err(Halt::Deadline);
        }
        _ => None,
    };
    let timers = sides.iter().map(|side| CallTimer::new(side, runner, &inputs));
    let mut timers = timers.collect::<Result<Vec<_>, _>>()?;

    let mut turns: Vec<Vec<Turn>> = sides.iter().map(|_| Vec::new()).collect();
    let (start, mut ratios, mut longest) = (Instant::now(), Vec::new(), Duration::ZERO);
    while (ratios.len() < TURNS || start.elapsed() < measuring) && deadline.time_left() > longest {
        let began = Instant::now();
        for (timer, side_turns) in timers.iter_mut().zip(&mut turns) {
            // The first call of a turn finds the other side's weights in the caches.
            if side_turns.last().is_none_or(|turn| turn.whole < LONG_CALL) {
                timer.time(&mut [])?;
            }
            deadline.check()?;
            let (turn, mut wholes, mut kernels) = (Instant::now(), Vec::new(), Vec::new());
            while wholes.is_empty() || turn.elapsed() < TURN {
                let (whole, calls) = timer.time_kernels()?;
                wholes.push(whole.as_secs_f64());
                kernels.push(calls);
            }
            side_turns.extend(median(wholes).map(|whole| Turn { whole, kernels }));
        }
        let latest = |side: usize| turns[side][ratios.len()].whole;
        ratios.push(latest(sides.len() - 1) / latest(0));
        longest = longest.max(began.elapsed());
    }

    Ok(Comparison { turns, ratios, regression })
}

/// Whether the second side is slower. That must show in nearly every turn, since it would be costly
/// to discard a tuning because of noise.
fn slowdown(ratios: &[f64]) -> Option<Regression> {
    let losses = ratios.iter().filter(|&&ratio| ratio > 1.0).count();
    let is_sure = ratios.len() >= TURNS && losses as f64 >= LOSING_SHARE * ratios.len() as f64;
    median(ratios.iter().copied())
        .filter(|&ratio| is_sure && ratio > LOSING_RATIO)
        .map(Regression::Slower)
}

fn output_difference(expected: &Tensors, found: &Tensors) -> Option<Regression> {
    let (name, _) = expected.iter().find(|(name, tensor)| !agree(tensor, &found[*name]))?;
    Some(Regression::OutputDiffers(name.clone()))
}

/// Floats are compared in the L2 norm. All else, NaNs and infinities too, must be the same.
fn agree(expected: &Tensor, found: &Tensor) -> bool {
    let Some((wanted, got)) = expected.elements::<f32>().zip(found.elements::<f32>()) else {
        return expected == found;
    };
    let (mut errors, mut squares) = (0.0, 0.0);
    for (&wanted, &got) in wanted.iter().zip(got) {
        if wanted.is_finite() && got.is_finite() {
            errors += (f64::from(got) - f64::from(wanted)).powi(2);
            squares += f64::from(wanted).powi(2);
        } else if wanted != got && !(wanted.is_nan() && got.is_nan()) {
            return false;
        }
    }
    errors <= TOLERANCE.powi(2) * squares
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_steady_slowdown_counts() {
        assert_eq!(slowdown(&[1.2, 1.1, 1.3, 1.25, 1.15]), Some(Regression::Slower(1.2)));
        assert_eq!(slowdown(&[1.2, 0.9, 1.3, 1.25, 1.15]), None);
        assert_eq!(slowdown(&[1.01; 9]), None);
        assert_eq!(slowdown(&[2.0; 2]), None);
    }

    #[test]
    fn outputs_agree_up_to_rounding() {
        let floats = |values: [f32; 3]| Tensor::new(&[3], values.into()).unwrap();
        let expected = floats([100.0, 1.0, f32::NAN]);
        assert!(agree(&expected, &floats([100.0, 1.001, f32::NAN])));
        assert!(!agree(&expected, &floats([100.0, 1.1, f32::NAN])));
        assert!(!agree(&expected, &floats([100.0, f32::NAN, f32::NAN])));
        let [one, two] = [1i64, 2].map(|value| Tensor::new(&[], vec![value]).unwrap());
        assert!(agree(&one, &one) && !agree(&one, &two));
    }
}
