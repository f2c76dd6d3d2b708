//! What the learned models minimise. Only examples of one task are ever compared.

use fastrand::Rng;

/// The pairs drawn for each row, in place of all of them.
const PAIRS_PER_ROW: usize = 4;
/// Labels closer than this may owe their order to noise, so their pair counts for less.
const CLEAR_GAP: f32 = 0.1;
/// A failure counts as this slow, where a logarithm is needed.
const LEAST_LABEL: f32 = 0.05;
/// An error of more than this, as the logarithm of a ratio, pulls no harder: it may be a disturbance.
const OUTLIER: f32 = 0.25;

/// One row to learn from.
#[derive(Clone, Copy, Debug)]
pub struct Example<'a> {
    pub features: &'a [f32],
    /// Speed over its task's best speed; 0 for a failure.
    pub label: f32,
    /// The score that another model gives. The learner finds what to add to it.
    pub margin: f32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    /// `log(1 + exp(slower's score - faster's score))` over pairs. A lead of `d` then means odds of
    /// `exp(d)` to 1 on being the faster.
    Rank,
    /// The squared error from `scale` times the logarithm of the speed, up to a constant for each
    /// task. Fast examples weigh the most.
    Squared { scale: f32 },
}

/// A loss's derivatives by one score, or their sums over some rows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Slope {
    /// Minus the first derivative.
    pub pull: f32,
    pub curvature: f32,
}

impl Slope {
    pub fn add(&mut self, other: Self) {
        self.pull += other.pull;
        self.curvature += other.curvature;
    }

    pub fn minus(self, other: Self) -> Self {
        Self { pull: self.pull - other.pull, curvature: self.curvature - other.curvature }
    }
}

impl Loss {
    /// For one task's examples, under their current scores.
    pub(crate) fn slopes(self, examples: &[Example], scores: &[f32], rng: &mut Rng) -> Vec<Slope> {
        match self {
            Self::Rank => rank_slopes(examples, scores, rng),
            Self::Squared { scale } => squared_slopes(examples, scores, scale),
        }
    }
}

fn rank_slopes(examples: &[Example], scores: &[f32], rng: &mut Rng) -> Vec<Slope> {
    let mut slopes = vec![Slope::default(); examples.len()];
    for row in 0..examples.len() {
        for _ in 0..PAIRS_PER_ROW {
            let other = rng.usize(..examples.len());
            let gap = examples[row].label - examples[other].label;
            let (faster, slower) = if gap > 0.0 { (row, other) } else { (other, row) };
            let weight = (gap.abs() / CLEAR_GAP).min(1.0);
            let wrong = 1.0 / (1.0 + (scores[faster] - scores[slower]).exp());
            let (pull, curvature) = (weight * wrong, weight * wrong * (1.0 - wrong));
            slopes[faster].add(Slope { pull, curvature });
            slopes[slower].add(Slope { pull: -pull, curvature });
        }
    }
    slopes
}

fn squared_slopes(examples: &[Example], scores: &[f32], scale: f32) -> Vec<Slope> {
    let errors = examples.iter().zip(scores).map(|(example, score)| {
        let label = example.label.max(LEAST_LABEL);
        (scale * label.ln() - score, label)
    });
    let (sum, total) = (errors.clone())
        .fold((0.0, 0.0), |(sum, total), (error, weight)| (sum + weight * error, total + weight));
    let slope = |(error, weight): (f32, f32)| Slope {
        pull: weight * (error - sum / total).clamp(-OUTLIER * scale, OUTLIER * scale),
        curvature: weight,
    };
    errors.map(slope).collect()
}
