//! The models that learn from one task's trials.

use fastrand::Rng;
use tunesmith_cost::{
    BoostingParams, Example, Features, Hierarchy, Loss, Ranker, Representation, TreeGru,
};
use tunesmith_ir::outline::Outline;

use crate::history::Observation;
use crate::point::Point;

/// The number of forests fitted to bootstrap samples. Their disagreement estimates uncertainty.
const BOOTSTRAPS: usize = 5;

/// A cost model that is refitted to a task's trials before each round.
pub trait Learner: Send + Sync {
    /// Encodes a configuration as this learner's input, which is kept in [`Point::features`].
    fn describe(&self, outline: &Outline, features: &Features, config: &[u16]) -> Box<[f32]>;

    /// Fits the model to the trials so far. They are sorted fastest first, and there may be none.
    fn fit(&mut self, trials: &[Observation], rng: &mut Rng);

    /// Scores each point, higher for those that are more worth measuring. A difference of 1 should
    /// mean a clear preference.
    fn scores(&self, points: &[&Point]) -> Vec<f32>;
}

/// The acquisition function, which combines a candidate's predicted score with its uncertainty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acquisition {
    /// The score of a single forest.
    Score,
    ExpectedImprovement,
    /// The mean plus a standard deviation.
    UpperBound,
}

/// Gradient-boosted trees, the default learner.
pub struct Trees {
    representation: Representation,
    /// The measured machine, whose features precede those of the representation.
    hierarchy: Option<Hierarchy>,
    loss: Loss,
    acquisition: Acquisition,
    forests: Vec<Ranker>,
    /// The mean score of the fastest trial.
    best_score: f32,
}

impl Default for Trees {
    fn default() -> Self {
        Self::new(Representation::Local, Loss::Rank, Acquisition::Score)
    }
}

impl Trees {
    pub fn new(representation: Representation, loss: Loss, acquisition: Acquisition) -> Self {
        Self {
            representation,
            hierarchy: None,
            loss,
            acquisition,
            forests: vec![Ranker::default()],
            best_score: 0.0,
        }
    }

    /// The default trees, which also see what a schedule's traffic costs on this machine.
    pub fn for_machine(hierarchy: Hierarchy) -> Self {
        Self { hierarchy: Some(hierarchy), ..Self::default() }
    }

    /// The mean and the standard deviation of the forests' scores.
    fn mean_and_deviation(&self, point: &Point) -> (f32, f32) {
        let scores = self.forests.iter().map(|forest| forest.score(&point.features));
        let (sum, squares) =
            scores.fold((0.0, 0.0), |(sum, squares), score| (sum + score, squares + score * score));
        let (count, mean) = (self.forests.len() as f32, sum / self.forests.len() as f32);
        (point.margin + mean, (squares / count - mean * mean).max(0.0).sqrt())
    }
}

impl Learner for Trees {
    fn describe(&self, _: &Outline, features: &Features, config: &[u16]) -> Box<[f32]> {
        let measured = self.hierarchy.iter().flat_map(|hierarchy| hierarchy.features(features));
        measured.chain(self.representation.describe(features, config)).collect()
    }

    fn fit(&mut self, trials: &[Observation], rng: &mut Rng) {
        let (growth, all) =
            (BoostingParams { loss: self.loss, ..BoostingParams::QUICK }, examples(trials));
        self.forests = match self.acquisition {
            Acquisition::Score => vec![growth.fit(&[all], rng)],
            _ => Vec::from_iter((0..BOOTSTRAPS).map(|_| {
                let resampled = all.iter().map(|_| all[rng.usize(..all.len())]).collect();
                growth.fit(&[resampled], rng)
            })),
        };
        self.best_score = trials.first().map_or(0.0, |best| self.mean_and_deviation(&best.point).0);
    }

    fn scores(&self, points: &[&Point]) -> Vec<f32> {
        let acquisition = |(mean, deviation): (f32, f32)| match self.acquisition {
            Acquisition::Score => mean,
            Acquisition::UpperBound => mean + deviation,
            Acquisition::ExpectedImprovement => log_improvement(mean - self.best_score, deviation),
        };
        points.iter().map(|point| acquisition(self.mean_and_deviation(point))).collect()
    }
}

/// The logarithm of the expected improvement, for a mean score that is `lead` above the best's. The
/// logarithm keeps a slope for annealing to climb even far behind the best. A logistic distribution
/// approximates the normal one.
fn log_improvement(lead: f32, deviation: f32) -> f32 {
    const MIN_DEVIATION: f32 = 0.1;
    let scale = deviation.max(MIN_DEVIATION) / 1.702;
    scale.ln()
        + match lead / scale {
            z @ ..-15.0 => z,
            z @ 15.0.. => z.ln(),
            z => z.exp().ln_1p().ln(),
        }
}

impl Learner for TreeGru {
    fn describe(&self, outline: &Outline, _: &Features, _: &[u16]) -> Box<[f32]> {
        Self::describe(outline)
    }

    fn fit(&mut self, trials: &[Observation], rng: &mut Rng) {
        self.fit(&examples(trials), Loss::Rank, rng);
    }

    fn scores(&self, points: &[&Point]) -> Vec<f32> {
        points.iter().map(|point| point.margin + self.score(&point.features)).collect()
    }
}

fn examples<'a>(trials: &'a [Observation]) -> Vec<Example<'a>> {
    let example = |Observation { point, seconds, .. }: &'a Observation| Example {
        features: &point.features,
        label: if seconds.is_finite() { (trials[0].seconds / seconds) as f32 } else { 0.0 },
        margin: point.margin,
    };
    trials.iter().map(example).collect()
}

#[cfg(test)]
mod tests {
    use super::log_improvement;

    #[test]
    fn uncertainty_is_worth_more_behind_the_best_than_ahead_of_it() {
        let gain = |lead| log_improvement(lead, 2.0) - log_improvement(lead, 0.5);
        assert!(gain(-2.0) > 1.0 && gain(10.0).abs() < 0.01);
        // With no lead, a normal distribution's expected improvement is 0.399 deviations.
        assert!((log_improvement(0.0, 1.0).exp() - 0.399).abs() < 0.01);
        assert!(log_improvement(-90.0, 0.0) > log_improvement(-91.0, 0.0));
    }
}
