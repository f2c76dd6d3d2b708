//! Random search, which also detects when a space has no new schedules left.

use fastrand::Rng;

use crate::batch::Batch;
use crate::{Config, Problem, moves};

/// Spaces of up to this many configurations are sampled without replacement until none is left.
const SMALL_SPACE: usize = 1 << 13;
/// A larger space counts as exhausted after this many draws in a row give nothing new.
const MAX_MISSES: usize = 1 << 12;

pub enum Sampler {
    /// The numbers of the configurations not yet drawn.
    Small(Vec<usize>),
    Large {
        misses: usize,
    },
}

impl Sampler {
    pub fn new(knobs: &[usize]) -> Self {
        match knobs.iter().fold(1usize, |size, choices| size.saturating_mul(*choices)) {
            size @ ..=SMALL_SPACE => Self::Small((0..size).collect()),
            _ => Self::Large { misses: 0 },
        }
    }

    /// Whether every configuration has been drawn.
    pub fn is_complete(&self) -> bool {
        matches!(self, Self::Small(left) if left.is_empty())
    }

    /// Grows a batch to `count` proposals, unless the space or the time runs out. An empty batch
    /// gets one proposal even past the deadline, so that it is not mistaken for an exhausted space.
    pub fn fill(&mut self, batch: &mut Batch<impl Problem>, count: usize, rng: &mut Rng) {
        let (knobs, stop_condition) = (batch.problem.knobs(), batch.stop_condition);
        while batch.configs.len() < count {
            if stop_condition.is_stopped()
                || (stop_condition.is_reached() && !batch.configs.is_empty())
            {
                return;
            }
            match self {
                Self::Small(left) if !left.is_empty() => {
                    batch.offer(nth_config(left.swap_remove(rng.usize(..left.len())), knobs));
                }
                Self::Large { misses } if *misses < MAX_MISSES => {
                    let is_new = batch.offer(moves::random(batch.problem, rng));
                    *misses = if is_new { 0 } else { *misses + 1 };
                }
                _ => return,
            }
        }
    }
}

/// Decodes a mixed-radix number with one digit for each knob.
fn nth_config(mut number: usize, knobs: &[usize]) -> Config {
    let digit = |choices: &usize| {
        let digit = number % choices;
        number /= choices;
        digit as u16
    };
    knobs.iter().map(digit).collect()
}
