//! Random configurations, and random changes to a configuration.

use fastrand::Rng;

use crate::{Config, Problem};

/// Draws a variant uniformly, and then each of that variant's knobs.
pub fn random(problem: &impl Problem, rng: &mut Rng) -> Config {
    let Some(&variants) = problem.knobs().first() else { return Vec::new() };
    let first = rng.usize(..variants) as u16;
    let others = problem.choices(first)[1..].iter().map(|choices| rng.usize(..*choices) as u16);
    [first].into_iter().chain(others).collect()
}

/// Changes one random knob, unless no knob has a second choice. Half of the time it moves to an
/// adjacent value, since those give similar schedules.
pub fn mutate_one_knob(config: &mut [u16], problem: &impl Problem, rng: &mut Rng) {
    let knobs = config.first().map_or(&[][..], |&first| problem.choices(first));
    let free = || (0..knobs.len()).filter(|knob| knobs[*knob] > 1);
    let Some(knob) = free().nth(rng.usize(..free().count().max(1))) else { return };
    let (old, choices) = (usize::from(config[knob]), knobs[knob]);
    let new = if rng.bool() {
        (old + rng.usize(1..choices)) % choices
    } else if old == 0 || (old + 1 < choices && rng.bool()) {
        old + 1
    } else {
        old - 1
    };
    match knob {
        0 => config.copy_from_slice(&problem.moved(config, new as u16)),
        _ => config[knob] = new as u16,
    }
}

/// Changes one knob, or sometimes two, since a tile can often grow along one axis only by shrinking
/// along another.
pub fn mutate(config: &[u16], problem: &impl Problem, rng: &mut Rng) -> Config {
    let mut next = config.to_vec();
    for _ in 0..if rng.u8(..4) == 0 { 2 } else { 1 } {
        mutate_one_knob(&mut next, problem, rng);
    }
    next
}
