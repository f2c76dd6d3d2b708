//! Uniform draws from a space, and the judgement that nothing new is left in it.

use fastrand::Rng;

use crate::batch::Batch;
use crate::{Config, Problem, moves};

/// Spaces of up to this many configurations are drawn without replacement, to the last one.
const SMALL_SPACE: usize = 1 << 13;
/// A larger space counts as used up after this many draws in a row gave nothing new.
const PATIENCE: usize = 1 << 12;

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

    /// Grows a batch to `count` proposals, or as far as the space and the limit allow. An empty
    /// batch gets one even past the deadline, lest it be mistaken for an exhausted space.
    pub fn fill(&mut self, batch: &mut Batch<impl Problem>, count: usize, rng: &mut Rng) {
        let (knobs, limit) = (batch.problem.knobs(), batch.limit);
        while batch.configs.len() < count {
            if limit.is_stopped() || (limit.is_reached() && !batch.configs.is_empty()) {
                return;
            }
            match self {
                Self::Small(left) if !left.is_empty() => {
                    batch.offer(numbered(left.swap_remove(rng.usize(..left.len())), knobs));
                }
                Self::Large { misses } if *misses < PATIENCE => {
                    *misses = if batch.offer(moves::random(batch.problem, rng)) {
                        0
                    } else {
                        *misses + 1
                    };
                }
                _ => return,
            }
        }
    }
}

fn numbered(mut number: usize, knobs: &[usize]) -> Config {
    let digit = |choices: &usize| {
        let digit = number % choices;
        number /= choices;
        digit as u16
    };
    knobs.iter().map(digit).collect()
}
