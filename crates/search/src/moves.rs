//! Steps through a space of configurations.

use fastrand::Rng;

use crate::{Config, Problem};

pub fn random(problem: &impl Problem, rng: &mut Rng) -> Config {
    let Some(&variants) = problem.knobs().first() else { return Vec::new() };
    let first = rng.usize(..variants) as u16;
    let others = problem.choices(first)[1..].iter().map(|choices| rng.usize(..*choices) as u16);
    [first].into_iter().chain(others).collect()
}

/// Gives one knob another value, if any knob has one. Half of the time it is an adjacent value,
/// since those are near in meaning.
pub fn redraw_one(config: &mut [u16], problem: &impl Problem, rng: &mut Rng) {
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
    config[knob] = new as u16;
    let knobs = problem.choices(config[0]);
    config
        .iter_mut()
        .zip(knobs)
        .for_each(|(value, &choices)| *value = (*value).min(choices as u16 - 1));
}

/// Redraws one knob, or sometimes two: a tile can often grow one way only by shrinking another.
pub fn mutate(config: &[u16], problem: &impl Problem, rng: &mut Rng) -> Config {
    let mut next = config.to_vec();
    for _ in 0..if rng.u8(..4) == 0 { 2 } else { 1 } {
        redraw_one(&mut next, problem, rng);
    }
    next
}
