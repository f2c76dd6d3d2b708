//! The loss functions of the learned models. Examples are compared only within one task.

use fastrand::Rng;

/// The rank loss samples this many pairs for each row, instead of using all pairs.
const PAIRS_PER_ROW: usize = 4;
/// Labels closer than this may owe their order to noise, so their pair counts for less.
const CLEAR_GAP: f32 = 0.1;
/// Labels are raised to at least this before taking a logarithm, since a failure's label is 0.
const MIN_LABEL: f32 = 0.05;
/// Errors, as logarithms of a ratio, are clipped to this, since a larger one may be timing noise.
const MAX_ERROR: f32 = 0.25;

/// One row to learn from.
#[derive(Clone, Copy, Debug)]
pub struct Example<'a> {
    pub features: &'a [f32],
    /// The speed as a fraction of the task's best speed, or 0 for a failure.
    pub label: f32,
    /// The base margin, which is another model's score. The learner finds what to add to it.
    pub margin: f32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    /// `log(1 + exp(slower's score - faster's score))` over pairs. A lead of `d` then means odds of
    /// `exp(d)` to 1 on being the faster.
    Rank,
    /// The squared error from `scale` times the logarithm of the speed, up to a constant for each
    /// task. Examples are weighted by their speed.
    Squared { scale: f32 },
}

/// The derivatives of a loss with respect to one row's score, or their sums over several rows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Derivatives {
    /// Minus the first derivative.
    pub neg_gradient: f32,
    /// The second derivative.
    pub hessian: f32,
}

impl Derivatives {
    pub fn add(&mut self, other: Self) {
        self.neg_gradient += other.neg_gradient;
        self.hessian += other.hessian;
    }

    pub fn minus(self, other: Self) -> Self {
        Self {
            neg_gradient: self.neg_gradient - other.neg_gradient,
            hessian: self.hessian - other.hessian,
        }
    }
}

impl Loss {
    /// Returns the derivatives for each of one task's examples, at their current scores.
    pub(crate) fn derivatives(
        self,
        examples: &[Example],
        scores: &[f32],
        rng: &mut Rng,
    ) -> Vec<Derivatives> {
        match self {
            Self::Rank => rank_derivatives(examples, scores, rng),
            Self::Squared { scale } => squared_derivatives(examples, scores, scale),
        }
    }
}

fn rank_derivatives(examples: &[Example], scores: &[f32], rng: &mut Rng) -> Vec<Derivatives> {
    let mut derivatives = vec![Derivatives::default(); examples.len()];
    for row in 0..examples.len() {
        for _ in 0..PAIRS_PER_ROW {
            let other = rng.usize(..examples.len());
            let gap = examples[row].label - examples[other].label;
            let (faster, slower) = if gap > 0.0 { (row, other) } else { (other, row) };
            let weight = (gap.abs() / CLEAR_GAP).min(1.0);
            let misorder_chance = 1.0 / (1.0 + (scores[faster] - scores[slower]).exp());
            let (neg_gradient, hessian) =
                (weight * misorder_chance, weight * misorder_chance * (1.0 - misorder_chance));
            derivatives[faster].add(Derivatives { neg_gradient, hessian });
            derivatives[slower].add(Derivatives { neg_gradient: -neg_gradient, hessian });
        }
    }
    derivatives
}

fn squared_derivatives(examples: &[Example], scores: &[f32], scale: f32) -> Vec<Derivatives> {
    let errors = examples.iter().zip(scores).map(|(example, score)| {
        let label = example.label.max(MIN_LABEL);
        (scale * label.ln() - score, label)
    });
    let (sum, total) = (errors.clone())
        .fold((0.0, 0.0), |(sum, total), (error, weight)| (sum + weight * error, total + weight));
    let of_row = |(error, weight): (f32, f32)| Derivatives {
        neg_gradient: weight * (error - sum / total).clamp(-MAX_ERROR * scale, MAX_ERROR * scale),
        hessian: weight,
    };
    errors.map(of_row).collect()
}
