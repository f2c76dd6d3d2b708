//! Trees that predict how much faster a schedule is than another model says, and their stored form.

use fastrand::Rng;

use crate::loss::{Derivatives, Example};
use crate::{BoostingParams, Features, NestFeatures, Ranker, probe};

/// Two values of a feature agree if they are this close, since `cbrt` rounds differently elsewhere.
const TOLERANCE: f32 = 1e-4;

/// What the trees read. Their score is the logarithm of a speed-up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// One nest at a time, from [`NestFeatures`].
    Nests,
    /// The whole outline, from [`Features::values`].
    Outline,
}

#[derive(Debug)]
pub struct Correction {
    pub scope: Scope,
    pub trees: Ranker,
}

/// A schedule's features, and its measured speed as a fraction of its task's best.
pub type Timed<'a> = (&'a Features, f32);

impl Scope {
    /// The probe's features. They change with the features' number, order or definitions.
    fn schema(self) -> Vec<f32> {
        let mut features = Features::new(&probe::matmul(), &probe::TARGET);
        match self {
            Self::Nests => features.nests.remove(0).values,
            Self::Outline => features.values,
        }
    }
}

impl Correction {
    /// Fits trees for single nests to the times of whole schedules, which are grouped by task. Each
    /// nest takes as much of a schedule's error as it has of its predicted time.
    pub fn of_nests(tasks: &[Vec<Timed>], params: BoostingParams, rng: &mut Rng) -> Self {
        let nests = tasks.iter().flatten().flat_map(|(features, _)| &features.nests);
        let rows = nests.map(|nest| Example { features: &nest.values, label: 0.0, margin: 0.0 });
        let trees = params.boost(&Vec::from_iter(rows), rng, |scores, rng| {
            let (mut scores, mut derivatives) = (scores.iter(), Vec::with_capacity(scores.len()));
            for task in tasks {
                let times = Vec::from_iter(task.iter().map(|(features, _)| {
                    let nests = features.nests.iter().zip(&mut scores);
                    Vec::from_iter(nests.map(|(nest, score)| nest.cycles as f32 * (-score).exp()))
                }));
                let totals = Vec::from_iter(times.iter().map(|nests| nests.iter().sum::<f32>()));
                let whole =
                    task.iter().map(|&(_, label)| Example { features: &[], label, margin: 0.0 });
                let whole_scores = Vec::from_iter(totals.iter().map(|total| -total.ln()));
                let of_wholes = params.loss.derivatives(&Vec::from_iter(whole), &whole_scores, rng);
                for ((nests, total), whole) in times.iter().zip(totals).zip(of_wholes) {
                    derivatives.extend(nests.iter().map(|time| Derivatives {
                        neg_gradient: whole.neg_gradient * time / total,
                        hessian: whole.hessian * time / total,
                    }));
                }
            }
            derivatives
        });
        Self { scope: Scope::Nests, trees }
    }

    /// The corrected time of these nests.
    pub(crate) fn cycles(&self, nests: &[NestFeatures]) -> f64 {
        let of_nest =
            |nest: &NestFeatures| nest.cycles * f64::from(-self.trees.score(&nest.values)).exp();
        nests.iter().map(of_nest).sum::<f64>().max(1.0)
    }

    /// The number of features, the probe's values of them, and then the trees.
    pub fn to_bytes(&self) -> Vec<u8> {
        let schema = self.scope.schema();
        let header = [&[schema.len() as f32], &schema[..]].concat();
        [bytemuck::cast_slice(&header), self.trees.to_bytes()].concat()
    }

    /// Returns `None` if the trees were fitted to other features than those of this build.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (count, rest) = bytes.split_first_chunk()?;
        let (stored, trees) = rest.split_at_checked(4 * f32::from_le_bytes(*count) as usize)?;
        let stored: Vec<f32> = bytemuck::pod_collect_to_vec(stored);
        let matches = |scope: &Scope| {
            let agree = |(a, b): (&f32, &f32)| (a - b).abs() <= TOLERANCE * a.abs();
            let schema = scope.schema();
            schema.len() == stored.len() && schema.iter().zip(&stored).all(agree)
        };
        let scope = [Scope::Nests, Scope::Outline].into_iter().find(matches)?;
        Some(Self { scope, trees: Ranker::from_bytes(trees) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Loss;

    #[test]
    fn trees_for_other_features_are_refused() {
        let mut bytes = Correction { scope: Scope::Nests, trees: Ranker::default() }.to_bytes();
        assert_eq!(Correction::from_bytes(&bytes).unwrap().scope, Scope::Nests);
        // Two features trade places.
        bytes[4..12].rotate_left(4);
        assert!(Correction::from_bytes(&bytes).is_none());
    }

    #[test]
    fn the_blame_for_a_slow_schedule_goes_to_the_kind_of_nest_that_is_slow() {
        let rng = &mut Rng::with_seed(0);
        let nest = |kind: u8, cycles| NestFeatures { values: vec![kind.into()], cycles };
        let schedules = Vec::from_iter((0..400).map(|_| {
            let nests =
                vec![nest(0, 100.0 + 900.0 * rng.f64()), nest(1, 100.0 + 900.0 * rng.f64())];
            Features { values: Vec::new(), cycles: 1.0, nests, demand: Default::default() }
        }));
        let speed =
            |it: &Features| (400.0 / (it.nests[0].cycles + 3.0 * it.nests[1].cycles)) as f32;
        let task = Vec::from_iter(schedules.iter().map(|features| (features, speed(features))));
        let loss = Loss::Squared { scale: 1.0 };
        let params = BoostingParams { loss, trees: 200, ..BoostingParams::QUICK };
        let correction = Correction::of_nests(&[task], params, rng);
        let ratio = correction.cycles(&[nest(1, 1e3)]) / correction.cycles(&[nest(0, 1e3)]);
        assert!((ratio - 3.0).abs() < 0.25, "{ratio}");
    }
}
