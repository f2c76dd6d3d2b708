//! Predicts a schedule's run time before the task has any trials.

use std::sync::{Arc, LazyLock};

use tunesmith_ir::outline::Outline;
use tunesmith_ir::{Isa, Target};

use crate::{Features, Ranker, cycles};

/// The shipped model. `bench/learn` writes the file, and must be rerun when the features change.
static SHIPPED: LazyLock<Arc<Ranker>> =
    LazyLock::new(|| Ranker::from_bytes(include_bytes!("../shipped/trees.bin")).into());

/// The rule of thumb, with an optional learned correction. The default has no correction.
#[derive(Clone, Debug, Default)]
pub struct Prior {
    /// Gives the logarithm of how much faster a schedule is than the rule of thumb says.
    correction: Option<Arc<Ranker>>,
}

impl Prior {
    /// Uses the shipped model as the correction, if it was trained on this instruction set.
    pub fn shipped(isa: Isa) -> Self {
        Self { correction: matches!(isa, Isa::Avx512 | Isa::Avx2).then(|| SHIPPED.clone()) }
    }

    pub fn corrected_by(trees: Ranker) -> Self {
        Self { correction: Some(trees.into()) }
    }

    pub fn is_learned(&self) -> bool {
        self.correction.is_some()
    }

    /// The predicted time. Only ratios within one task are meant to be right.
    pub fn cycles(&self, features: &Features) -> f64 {
        let gain = self.correction.as_ref().map_or(0.0, |trees| trees.score(&features.values));
        features.cycles * f64::from(-gain).exp()
    }

    /// Like [`Prior::cycles`], but builds the feature vector only if there is a correction to
    /// apply.
    pub fn estimate(&self, outline: &Outline, target: &Target) -> f64 {
        match self.correction {
            Some(_) => self.cycles(&Features::new(outline, target)),
            None => cycles(outline, target),
        }
    }
}
