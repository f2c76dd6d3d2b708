//! Predicts a schedule's run time before the task has any trials.

use std::sync::{Arc, LazyLock};

use fastrand::Rng;
use tunesmith_ir::outline::Outline;
use tunesmith_ir::{Isa, Target};

use crate::{
    BoostingParams, Correction, Example, Features, Loss, NestFeatures, Scope, cycles, handover,
};

/// The shipped models. `bench/learn` writes the files, and must be rerun when the features change.
static AVX2: LazyLock<Prior> = LazyLock::new(|| stored(include_bytes!("../shipped/avx2.bin")));
static AVX512: LazyLock<Prior> = LazyLock::new(|| stored(include_bytes!("../shipped/avx512.bin")));

/// Results for other sizes carry over only in part, so there are few trees, with short steps.
const TRANSFER: BoostingParams = BoostingParams {
    loss: Loss::Squared { scale: 1.0 },
    trees: 24,
    learning_rate: 0.12,
    ridge: 6.0,
    ..BoostingParams::QUICK
};
/// Fewer trials than this teach nothing but noise.
const MIN_TRANSFERRED: usize = 16;

fn stored(bytes: &[u8]) -> Prior {
    Correction::from_bytes(bytes).map_or_else(Prior::default, Prior::corrected_by)
}

/// The rule of thumb, with any learned corrections. The default has none.
#[derive(Clone, Debug, Default)]
pub struct Prior {
    /// Each corrects those before it. Only the first may be for single nests.
    corrections: Vec<Arc<Correction>>,
}

impl Prior {
    /// Uses the shipped model as the correction, if there is one for this instruction set.
    pub fn shipped(isa: Isa) -> Self {
        match isa {
            Isa::Avx2 => AVX2.clone(),
            Isa::Avx512 => AVX512.clone(),
            _ => Self::default(),
        }
    }

    pub fn corrected_by(correction: Correction) -> Self {
        Self { corrections: vec![correction.into()] }
    }

    /// Learns its errors on other tasks, given the features and seconds of each one's trials.
    pub fn transfer_from(&mut self, tasks: &[Vec<(Features, f64)>], rng: &mut Rng) {
        let examples = Vec::from_iter(tasks.iter().map(|trials| {
            let best = trials.iter().map(|(_, seconds)| *seconds).fold(f64::INFINITY, f64::min);
            Vec::from_iter(trials.iter().map(|(features, seconds)| Example {
                features: &features.values,
                label: (best / seconds) as f32,
                margin: -self.cycles(features).ln() as f32,
            }))
        }));
        if examples.iter().map(Vec::len).sum::<usize>() >= MIN_TRANSFERRED {
            let trees = TRANSFER.fit(&examples, rng);
            self.corrections.push(Correction { scope: Scope::Outline, trees }.into());
        }
    }

    pub fn is_learned(&self) -> bool {
        !self.corrections.is_empty()
    }

    /// Whether it has learned about every nest, and not only about the heaviest.
    pub fn sees_every_nest(&self) -> bool {
        self.corrections.first().is_some_and(|first| first.scope == Scope::Nests)
    }

    /// The predicted time. Only ratios within one task are meant to be right.
    pub fn cycles(&self, features: &Features) -> f64 {
        let handover = features.demand.handover;
        self.corrections.iter().fold(features.cycles + handover, |cycles, correction| {
            match correction.scope {
                Scope::Nests => correction.cycles(&features.nests) + handover,
                Scope::Outline => {
                    cycles * f64::from(-correction.trees.score(&features.values)).exp()
                }
            }
        })
    }

    /// Like [`Prior::cycles`], but builds only the features that it needs.
    pub fn estimate(&self, outline: &Outline, target: &Target) -> f64 {
        match &self.corrections[..] {
            [] => cycles(outline, target),
            [only] if only.scope == Scope::Nests => {
                only.cycles(&NestFeatures::of(outline, target)) + handover::cycles(outline, target)
            }
            _ => self.cycles(&Features::new(outline, target)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shipped_models_were_fitted_to_these_features() {
        for isa in [Isa::Avx2, Isa::Avx512] {
            assert!(Prior::shipped(isa).is_learned(), "refit the model for {isa} with bench/learn");
        }
    }
}
