//! The cost model that guides annealing. A configuration's score is the sum of a prior, which
//! may have learned from other tasks, and a correction learned from this task's trials.

use tunesmith_cost::{Features, Prior};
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
    pub learner: Box<dyn Learner>,
    /// Whether a batch is chosen for diversity as well as for its scores.
    pub is_diverse: bool,
}

impl LearnedModel {
    pub fn new(prior: Prior) -> Self {
        Self {
            trust: if prior.is_learned() { TRUST_IN_LEARNED_PRIOR } else { TRUST_IN_RULE_OF_THUMB },
            prior,
            learner: Box::new(Trees::default()),
            is_diverse: true,
        }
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
        let margin = -self.trust * cycles.ln() as f32;
        Some(Point { schedule, features, cycles, margin })
    }
}
