//! The models that learn from one task's trials.

use fastrand::Rng;
use tunesmith_cost::{Example, Features, Growth, Loss, Ranker, Representation, TreeGru};
use tunesmith_ir::outline::Outline;

use crate::history::Observation;
use crate::point::Point;

/// The forests whose spread is taken for the uncertainty.
const BOOTSTRAPS: usize = 5;

pub trait Learner: Send + Sync {
    /// What it wants to keep of a configuration, as [`Point::features`].
    fn describe(&self, outline: &Outline, features: &Features, config: &[u16]) -> Box<[f32]>;

    /// The fastest trial comes first, if there is any.
    fn fit(&mut self, trials: &[Observation], rng: &mut Rng);

    /// One for each point, higher for those more worth a trial. A lead of 1 should be a clear one.
    fn scores(&self, points: &[&Point]) -> Vec<f32>;
}

/// What a candidate is worth, given how far forests fitted to resampled trials disagree on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acquisition {
    /// The score of a single forest.
    Score,
    ExpectedImprovement,
    /// The mean plus a standard deviation.
    UpperBound,
}

pub struct Trees {
    representation: Representation,
    loss: Loss,
    acquisition: Acquisition,
    forests: Vec<Ranker>,
    /// The mean score of the fastest trial.
    to_beat: f32,
}

impl Default for Trees {
    fn default() -> Self {
        Self::new(Representation::Local, Loss::Rank, Acquisition::Score)
    }
}

impl Trees {
    pub fn new(representation: Representation, loss: Loss, acquisition: Acquisition) -> Self {
        Self { representation, loss, acquisition, forests: vec![Ranker::default()], to_beat: 0.0 }
    }

    /// The mean and the standard deviation of the forests' scores.
    fn spread(&self, point: &Point) -> (f32, f32) {
        let scores = self.forests.iter().map(|forest| forest.score(&point.features));
        let (sum, squares) = scores.fold((0.0, 0.0), |all, own| (all.0 + own, all.1 + own * own));
        let (count, mean) = (self.forests.len() as f32, sum / self.forests.len() as f32);
        (point.margin + mean, (squares / count - mean * mean).max(0.0).sqrt())
    }
}

impl Learner for Trees {
    fn describe(&self, _: &Outline, features: &Features, config: &[u16]) -> Box<[f32]> {
        self.representation.describe(features, config)
    }

    fn fit(&mut self, trials: &[Observation], rng: &mut Rng) {
        let (growth, all) = (Growth { loss: self.loss, ..Growth::QUICK }, examples(trials));
        self.forests = match self.acquisition {
            Acquisition::Score => vec![growth.fit(&[all], rng)],
            _ => Vec::from_iter((0..BOOTSTRAPS).map(|_| {
                let resampled = all.iter().map(|_| all[rng.usize(..all.len())]).collect();
                growth.fit(&[resampled], rng)
            })),
        };
        self.to_beat = trials.first().map_or(0.0, |best| self.spread(&best.point).0);
    }

    fn scores(&self, points: &[&Point]) -> Vec<f32> {
        let worth = |(mean, deviation): (f32, f32)| match self.acquisition {
            Acquisition::Score => mean,
            Acquisition::UpperBound => mean + deviation,
            Acquisition::ExpectedImprovement => log_improvement(mean - self.to_beat, deviation),
        };
        points.iter().map(|point| worth(self.spread(point))).collect()
    }
}

/// The logarithm of the expected positive part of a lead, which still has a slope for annealing to
/// climb far behind the best. A logistic distribution stands in for the normal one.
fn log_improvement(lead: f32, deviation: f32) -> f32 {
    const LEAST_DEVIATION: f32 = 0.1;
    let scale = deviation.max(LEAST_DEVIATION) / 1.702;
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
    fn doubt_is_worth_more_behind_the_best_than_ahead_of_it() {
        let gain = |lead| log_improvement(lead, 2.0) - log_improvement(lead, 0.5);
        assert!(gain(-2.0) > 1.0 && gain(10.0).abs() < 0.01);
        // For a normal distribution with no lead it is 0.399 deviations.
        assert!((log_improvement(0.0, 1.0).exp() - 0.399).abs() < 0.01);
        assert!(log_improvement(-90.0, 0.0) > log_improvement(-91.0, 0.0));
    }
}
