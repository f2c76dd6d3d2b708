//! What is known of a schedule's speed before any trial.

use std::sync::{Arc, LazyLock};

use tunesmith_ir::outline::Outline;
use tunesmith_ir::{Isa, Target};

use crate::{Features, Ranker, cycles};

/// `bench/learn` writes the file. It must be run again whenever the features change.
static SHIPPED: LazyLock<Arc<Ranker>> =
    LazyLock::new(|| Ranker::from_bytes(include_bytes!("../shipped/trees.bin")).into());

/// The rule of thumb, and by default no more.
#[derive(Clone, Debug, Default)]
pub struct Prior {
    /// Gives the logarithm of how much faster a schedule is than the rule of thumb says.
    correction: Option<Arc<Ranker>>,
}

impl Prior {
    /// With the shipped model, for the instruction sets that it has learned from.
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

    /// The same, with only as many features worked out as it takes.
    pub fn estimate(&self, outline: &Outline, target: &Target) -> f64 {
        match self.correction {
            Some(_) => self.cycles(&Features::new(outline, target)),
            None => cycles(outline, target),
        }
    }
}
