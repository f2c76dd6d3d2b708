//! A search or a cost model of one's own.
//!
//! The tuner still compiles, times, races, checks and stores the candidates, and shares the budget
//! among the layers. A [`Searcher`] decides what is tried, and a [`Predictor`] guides the built-in
//! annealing. One of either is made for each layer: see [`Search::own`](crate::Search::own) and
//! [`CostModel::own`](crate::CostModel::own).

use std::fmt;
use std::sync::Arc;

use fastrand::Rng;
use tunesmith_cost::Features;
use tunesmith_ir::Target;
use tunesmith_ir::outline::Outline;
use tunesmith_search::{Learner, Observation, Point, Problem};

/// Proposes one layer's candidates, and hears how they did.
pub trait Searcher: Send {
    /// Up to `count` configurations of the layer's [`Space`]. An empty list ends the layer's
    /// tuning.
    fn ask(&mut self, count: usize) -> Vec<Vec<u16>>;

    /// Receives the time of a configuration, or `None` if it is not valid or failed. Trials of
    /// earlier runs are told before the first `ask`, and a winner is told again with a better
    /// measurement.
    fn tell(&mut self, config: &[u16], seconds: Option<f64>);
}

/// Learns one layer's times from [features](Space::features).
pub trait Predictor: Send + Sync {
    /// Called before each round, with up to 1,024 of the trials so far and at least one.
    fn fit(&mut self, features: &[&[f32]], seconds: &[Option<f64>]);

    /// The seconds that it expects of each row, or any positive multiple of them.
    fn predict(&self, features: &[&[f32]]) -> Vec<f64>;
}

/// Makes a [`Searcher`] or a [`Predictor`] for each layer.
pub struct Own<T>(pub(crate) Arc<dyn Fn(Space) -> T + Send + Sync>);

impl<T> Clone for Own<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> fmt::Debug for Own<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("..")
    }
}

/// The schedules that are searched for one layer.
///
/// A configuration has a number for each knob. The first picks a variant, which is a choice of
/// layouts and algorithms, and that decides how many choices the others have. Neighbouring choices
/// are near in meaning. Not every configuration is valid, and several may give one schedule. What
/// the knobs and the features mean may change between releases.
#[derive(Clone)]
pub struct Space {
    pub(crate) schedules: Arc<tunesmith_schedule::Space>,
    pub(crate) target: Target,
    /// The most choices that each knob has in any variant.
    pub(crate) most_choices: Arc<[usize]>,
}

impl Space {
    #[doc(hidden)]
    pub fn new(schedules: tunesmith_schedule::Space, target: Target) -> Self {
        Self { most_choices: schedules.knobs().into(), schedules: schedules.into(), target }
    }

    /// The number of choices for each knob, when the first has this value. There is a variant 0.
    pub fn choices(&self, variant: u16) -> &[usize] {
        self.schedules.choices(variant)
    }

    /// Up to `count` valid configurations that are expected to be fast, the likeliest first.
    pub fn starting_points(&self, count: usize) -> Vec<Vec<u16>> {
        self.schedules.starting_points(count)
    }

    /// The text of a configuration's schedule, if it is valid.
    pub fn schedule(&self, config: &[u16]) -> Option<String> {
        Some(self.schedules.schedule(config)?.to_string())
    }

    /// The features of a valid configuration, always the same number of them. The first is
    /// Tunesmith's own estimate of its time, in cycles; the others describe its loops and the
    /// memory that they touch.
    pub fn features(&self, config: &[u16]) -> Option<Vec<f32>> {
        Some(self.row(&Features::new(&self.schedules.outline(config)?.1, &self.target)))
    }

    fn row(&self, features: &Features) -> Vec<f32> {
        [&[self.schedules.prior.cycles(features) as f32], &features.values[..]].concat()
    }
}

/// Implements the internal [`Problem`] trait, so that the public [`Space`] need not.
#[doc(hidden)]
pub struct SpaceProblem(pub Space);

impl Problem for SpaceProblem {
    fn knobs(&self) -> &[usize] {
        &self.0.most_choices
    }

    fn choices(&self, variant: u16) -> &[usize] {
        self.0.choices(variant)
    }

    fn moved(&self, config: &[u16], variant: u16) -> Vec<u16> {
        self.0.schedules.moved(config, variant)
    }

    fn outline(&self, config: &[u16]) -> Option<(u64, Outline)> {
        self.0.schedules.outline(config)
    }
}

/// Adapts a user's [`Predictor`] to the internal [`Learner`] trait.
pub(crate) struct PredictorLearner {
    space: Space,
    predictor: Box<dyn Predictor>,
    is_fitted: bool,
}

impl PredictorLearner {
    /// Scales log-times to scores, so that annealing treats 15% less time as a clear lead.
    const SCALE: f64 = 6.0;

    pub fn new(space: &Space, make: &Own<Box<dyn Predictor>>) -> Self {
        Self { space: space.clone(), predictor: make.0(space.clone()), is_fitted: false }
    }
}

impl Learner for PredictorLearner {
    fn describe(&self, _: &Outline, features: &Features, _: &[u16]) -> Box<[f32]> {
        self.space.row(features).into()
    }

    fn fit(&mut self, trials: &[Observation], _: &mut Rng) {
        let rows = trials.iter().map(|trial| {
            (&*trial.point.features, Some(trial.seconds).filter(|seconds| seconds.is_finite()))
        });
        let (features, seconds): (Vec<_>, Vec<_>) = rows.unzip();
        if !trials.is_empty() {
            self.predictor.fit(&features, &seconds);
            self.is_fitted = true;
        }
    }

    fn scores(&self, points: &[&Point]) -> Vec<f32> {
        if !self.is_fitted || points.is_empty() {
            return points.iter().map(|point| point.margin).collect();
        }
        let features: Vec<_> = points.iter().map(|point| &*point.features).collect();
        let predicted = self.predictor.predict(&features);
        // A prediction that is missing, or is not a positive finite number, ranks last.
        let score = |at: usize| match predicted.get(at) {
            Some(&seconds @ f64::MIN_POSITIVE..=f64::MAX) => (-Self::SCALE * seconds.ln()) as f32,
            _ => f32::MIN,
        };
        (0..points.len()).map(score).collect()
    }
}
