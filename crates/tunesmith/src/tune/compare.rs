//! The last word: whole calls of the untuned and the tuned model, in alternation.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tunesmith_runtime::Pool;
use tunesmith_schedule::Schedule;

use super::lab::Limit;
use crate::pipeline::{Compiled, runs_at_load};
use crate::program::Program;
use crate::session::{Stopwatch, median};
use crate::worker::client::Halt;
use crate::{Error, Options, Session};

/// The fewest turns that each side gets.
const TURNS: usize = 5;

/// How long a turn lasts, if a call is shorter.
const TURN: Duration = Duration::from_millis(5);

/// A call cannot be interrupted, so a model with a longer latency than this is not compared whole.
const LONGEST_CALL: Duration = Duration::from_millis(500);

/// Cautious figures for loading a model: bytes of weights a second, and seconds for each task.
const LOAD_SPEED: f64 = 200e6;
const LOAD_PER_TASK: f64 = 5e-3;

/// The time that a comparison needs if its turns are to last about `measuring`.
pub fn time_needed(
    compiled: &Compiled,
    latency: Duration,
    measuring: Duration,
) -> Option<Duration> {
    let load =
        compiled.weight_bytes() as f64 / LOAD_SPEED + compiled.layers.len() as f64 * LOAD_PER_TASK;
    let turns = measuring.max(latency.max(TURN) * 2 * (2 * TURNS as u32));
    (latency <= LONGEST_CALL).then(|| 2 * Duration::from_secs_f64(load) + turns)
}

/// One side's times.
#[derive(Clone)]
pub struct Latency {
    pub whole: Duration,
    /// For each layer, the mean over its nodes.
    pub layers: Vec<Duration>,
}

/// Times the model under two choices of schedules, each a list of layers and what they are to use.
pub fn compare(
    mut compiled: Compiled,
    choices: [Vec<(usize, Schedule)>; 2],
    options: &Options,
    measuring: Duration,
    limit: Limit,
) -> Result<[Latency; 2], Halt> {
    let pool = Arc::new(Pool::new(compiled.target.threads).map_err(Error::failed)?);
    // A plan is not compared with itself: any difference would be noise.
    let sides = if choices[0] == choices[1] { 1 } else { 2 };
    let mut sessions = Vec::new();
    for choice in choices.into_iter().take(sides) {
        limit.check()?;
        for (position, schedule) in choice {
            let layer = &mut compiled.layers[position];
            if layer.program.schedule != schedule {
                layer.program = Program::compile(&layer.task, schedule, &compiled.target)?;
            }
        }
        sessions.push(Session::load(compiled.graph.clone(), &compiled, Arc::clone(&pool))?);
    }
    let mut inputs = sessions[0].random_inputs(options.seed)?;
    for (name, input) in &mut inputs {
        options.inputs.get(name).inspect(|given| input.clone_from(given));
    }
    let stopwatches = sessions.iter().map(|session| Stopwatch::new(session, &inputs));
    let mut stopwatches = stopwatches.collect::<Result<Vec<_>, _>>()?;

    let mut runs = vec![(Vec::new(), Vec::new()); sides];
    let (start, mut turns, mut longest) = (Instant::now(), 0, Duration::ZERO);
    while (turns < TURNS || start.elapsed() < measuring) && limit.time_left() > longest {
        let began = Instant::now();
        for (stopwatch, (wholes, kernels)) in stopwatches.iter_mut().zip(&mut runs) {
            // The first call of a turn finds the other side's weights in the caches.
            stopwatch.time(&mut [])?;
            limit.check()?;
            let turn = Instant::now();
            while turn.elapsed() < TURN {
                let (whole, calls) = stopwatch.time_kernels()?;
                wholes.push(whole.as_secs_f64());
                kernels.push(calls);
            }
        }
        (turns, longest) = (turns + 1, longest.max(began.elapsed()));
    }

    let nodes = compiled.graph.nodes.iter().zip(&compiled.layer_of);
    let running = nodes.filter(|(node, _)| !runs_at_load(node, &compiled.constant));
    let latency = |side: usize| {
        let (wholes, kernels) = &runs[side];
        let mut layers = vec![Duration::ZERO; compiled.layers.len()];
        for (node, (_, &layer)) in sessions[side].profile_of(kernels).iter().zip(running.clone()) {
            layers[layer] += node.time() / compiled.layers[layer].count as u32;
        }
        let whole = median(wholes.iter().copied()).map(Duration::from_secs_f64);
        whole.map(|whole| Latency { whole, layers }).ok_or(Halt::Limit)
    };
    Ok([latency(0)?, latency(sides - 1)?])
}
