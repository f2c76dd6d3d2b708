//! The score of a configuration: a rule of thumb, plus trees fitted to what it misses.

use fastrand::Rng;
use tunesmith_cost::{Example, Features, Ranker};
use tunesmith_ir::Target;

use crate::Problem;
use crate::history::Trial;

/// How far the rule of thumb is trusted: half the cycles means odds of 2^this to 1 on being faster.
const PRIOR_WEIGHT: f64 = 3.0;
/// Bounds the time of a refit.
const MOST_EXAMPLES: usize = 1024;

/// A valid configuration as the model sees it.
pub struct Point {
    /// Equal for configurations that give one schedule.
    pub schedule: u64,
    /// Those of the loops, then the knobs, for choices that leave the loops as they are.
    features: Box<[f32]>,
    /// By the rule of thumb.
    pub cycles: f64,
    margin: f32,
}

impl Point {
    pub fn new(problem: &impl Problem, config: &[u16], target: &Target) -> Option<Self> {
        let (schedule, outline) = problem.outline(config)?;
        let Features { values, cycles } = Features::new(&outline, target);
        let features = values.iter().copied().chain(config.iter().map(|&v| f32::from(v))).collect();
        Some(Self { schedule, features, cycles, margin: (-PRIOR_WEIGHT * cycles.ln()) as f32 })
    }
}

pub struct Model(Ranker);

impl Model {
    /// Learns from trials ranked fastest first: from all of the fastest, and a sample of the rest.
    pub fn fit(ranked: &[&Trial], rng: &mut Rng) -> Self {
        let (fast, slow) = ranked.split_at(ranked.len().min(MOST_EXAMPLES / 2));
        let sample = rng.choose_multiple(slow, MOST_EXAMPLES / 2);
        let trials = fast.iter().chain(sample);
        let examples: Vec<_> = trials.map(|trial| example(trial, ranked[0].seconds)).collect();
        Self(Ranker::fit(&examples, rng))
    }

    /// Higher for faster.
    pub fn score(&self, point: &Point) -> f32 {
        point.margin + self.0.score(&point.features)
    }
}

fn example(Trial { point, seconds, .. }: &Trial, best_seconds: f64) -> Example<'_> {
    let label = if seconds.is_finite() { (best_seconds / seconds) as f32 } else { 0.0 };
    Example { features: &point.features, label, margin: point.margin }
}
