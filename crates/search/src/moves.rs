//! Steps through a space of configurations.

use fastrand::Rng;

use crate::Config;

pub fn random(knobs: &[usize], rng: &mut Rng) -> Config {
    knobs.iter().map(|choices| rng.usize(..*choices) as u16).collect()
}

/// Gives one knob another value, if any knob has one. Half of the time it is an adjacent value,
/// since those are near in meaning.
pub fn redraw_one(config: &mut [u16], knobs: &[usize], rng: &mut Rng) {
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
}

/// Redraws one knob, or sometimes two: a tile can often grow one way only by shrinking another.
pub fn mutate(config: &[u16], knobs: &[usize], rng: &mut Rng) -> Config {
    let mut next = config.to_vec();
    for _ in 0..if rng.u8(..4) == 0 { 2 } else { 1 } {
        redraw_one(&mut next, knobs, rng);
    }
    next
}
