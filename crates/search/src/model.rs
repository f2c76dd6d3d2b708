//! The score of a configuration: a prior, plus what other tasks and this one's trials add to it.

use fastrand::Rng;
use tunesmith_cost::{Example, Features, Growth, Prior, Ranker};
use tunesmith_ir::Target;

use crate::Problem;
use crate::learners::{Learner, Trees};
use crate::point::Point;

/// How far a prior is trusted: half the cycles means odds of 2^this to 1 on being faster.
const TRUST_IN_THE_RULE: f32 = 3.0;
const TRUST_IN_LEARNING: f32 = 6.0;

/// What guides annealing.
pub struct LearnedModel {
    pub prior: Prior,
    pub trust: f32,
    /// What the prior misses in tasks like this one.
    pub transfer: Ranker,
    pub learner: Box<dyn Learner>,
    /// Whether a batch is chosen for variety as well as for its scores.
    pub is_diverse: bool,
}

impl LearnedModel {
    pub fn new(prior: Prior) -> Self {
        Self {
            trust: if prior.is_learned() { TRUST_IN_LEARNING } else { TRUST_IN_THE_RULE },
            prior,
            transfer: Ranker::default(),
            learner: Box::new(Trees::default()),
            is_diverse: true,
        }
    }

    /// Learns from other tasks: for each, the features and the seconds of some trials.
    pub fn transfer_from(&mut self, tasks: &[Vec<(Features, f64)>], rng: &mut Rng) {
        let examples = tasks.iter().map(|trials| {
            let best = trials.iter().map(|own| own.1).fold(f64::INFINITY, f64::min);
            let examples = trials.iter().map(|(features, seconds)| Example {
                features: &features.values,
                label: (best / seconds) as f32,
                margin: self.margin(self.prior.cycles(features)),
            });
            examples.collect()
        });
        // Another size's lessons hold only in part, so they are learned by halves.
        let growth = Growth { trees: 24, learning_rate: 0.15, ..Growth::QUICK };
        self.transfer = growth.fit(&Vec::from_iter(examples), rng);
    }

    fn margin(&self, cycles: f64) -> f32 {
        -self.trust * cycles.ln() as f32
    }

    pub(crate) fn point(
        &self,
        problem: &impl Problem,
        config: &[u16],
        target: &Target,
    ) -> Option<Point> {
        let (schedule, outline) = problem.outline(config)?;
        let all = Features::new(&outline, target);
        let (features, cycles) =
            (self.learner.describe(&outline, &all, config), self.prior.cycles(&all));
        let margin = self.margin(cycles) + self.transfer.score(&all.values);
        Some(Point { schedule, features, cycles, margin })
    }
}
