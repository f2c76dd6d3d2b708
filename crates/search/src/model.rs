//! The cost model that guides annealing. A configuration's score is the sum of a prior, a
//! correction learned from other tasks, and a correction learned from this task's trials.

use fastrand::Rng;
use tunesmith_cost::{BoostingParams, Example, Features, Prior, Ranker};
use tunesmith_ir::Target;

use crate::Problem;
use crate::learners::{Learner, Trees};
use crate::point::Point;

/// The weight of the prior. A schedule with half the predicted cycles is given odds of 2^trust to 1
/// of being faster.
const TRUST_IN_RULE_OF_THUMB: f32 = 3.0;
const TRUST_IN_LEARNED_PRIOR: f32 = 6.0;

/// The parts of the cost model, and how its scores are used.
pub struct LearnedModel {
    pub prior: Prior,
    /// The factor on the logarithm of the prior's cycles in the score. At 0 the prior is ignored.
    pub trust: f32,
    /// A correction to the prior, learned from similar tasks.
    pub transfer: Ranker,
    pub learner: Box<dyn Learner>,
    /// Whether a batch is chosen for diversity as well as for its scores.
    pub is_diverse: bool,
}

impl LearnedModel {
    pub fn new(prior: Prior) -> Self {
        Self {
            trust: if prior.is_learned() { TRUST_IN_LEARNED_PRIOR } else { TRUST_IN_RULE_OF_THUMB },
            prior,
            transfer: Ranker::default(),
            learner: Box::new(Trees::default()),
            is_diverse: true,
        }
    }

    /// Fits [`Self::transfer`] to other tasks, given the features and seconds of each one's trials.
    pub fn transfer_from(&mut self, tasks: &[Vec<(Features, f64)>], rng: &mut Rng) {
        let examples = tasks.iter().map(|trials| {
            let best = trials.iter().map(|(_, seconds)| *seconds).fold(f64::INFINITY, f64::min);
            let examples = trials.iter().map(|(features, seconds)| Example {
                features: &features.values,
                label: (best / seconds) as f32,
                margin: self.margin(self.prior.cycles(features)),
            });
            examples.collect()
        });
        // Results for other sizes carry over only in part, so use fewer trees and half the rate.
        let growth = BoostingParams { trees: 24, learning_rate: 0.15, ..BoostingParams::QUICK };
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
