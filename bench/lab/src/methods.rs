//! The ways to search that the study compares.

use fastrand::Rng;
use tunesmith_cost::{Features, Hierarchy, Loss, Prior, Representation, TreeGru};
use tunesmith_ir::{Target, Task};
use tunesmith_schedule::Space;
use tunesmith_search::{Acquisition, LearnedModel, Strategy, Trees, VariantRanker};
use tunesmith_tuner::{Explorer, STARTING_POINTS, search};

/// All but the first two do without transfer.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum SearchMethod {
    /// What `tune` does with an empty database
    Shipped,
    /// The same once another size has been tuned
    Database,
    /// The rule of thumb and trees
    Gbt,
    Treegru,
    Measured,
    Regression,
    Uniform,
    Ei,
    Ucb,
    /// As in the paper: no rule of thumb, and a random first batch
    GbtAlone,
    TreegruAlone,
    Reuse,
    Tournament,
    Genetic,
    Random,
}

impl SearchMethod {
    /// `transfer_samples` holds the trials of another size of the operator.
    pub fn explorer(
        self,
        task: &Task,
        target: Target,
        transfer_samples: &[Vec<(Features, f64)>],
        seed: u64,
    ) -> Explorer {
        let (mut space, rng) = (Space::new(task, &target), &mut Rng::with_seed(seed));
        if !matches!(self, Self::Shipped | Self::Database) {
            space.prior = Prior::default();
        }
        if self == Self::Database {
            space.prior.transfer_from(transfer_samples, rng);
        }
        let mut model = LearnedModel::new(space.prior.clone());
        let trees =
            |loss, acquisition| Box::new(Trees::new(Representation::Local, loss, acquisition));
        match self {
            Self::Treegru | Self::TreegruAlone => model.learner = Box::new(TreeGru::new(rng)),
            Self::Regression => {
                model.learner = trees(Loss::Squared { scale: model.trust }, Acquisition::Score)
            }
            Self::Shipped | Self::Database | Self::Measured => {
                model.learner = Box::new(Trees::for_machine(Hierarchy::measure(target.caches)))
            }
            Self::Uniform => model.is_diverse = false,
            Self::Ei => model.learner = trees(Loss::Rank, Acquisition::ExpectedImprovement),
            Self::Ucb => model.learner = trees(Loss::Rank, Acquisition::UpperBound),
            Self::GbtAlone => {
                model.learner =
                    Box::new(Trees::new(Representation::Flattened, Loss::Rank, Acquisition::Score));
            }
            _ => {}
        }
        let (strategy, starts) = match self {
            Self::GbtAlone | Self::TreegruAlone => {
                model.trust = 0.0;
                (Strategy::Anneal, 0)
            }
            Self::Reuse => {
                (Strategy::Variants(VariantRanker::Heuristic(Hierarchy::measure(target.caches))), 0)
            }
            Self::Tournament => (Strategy::Variants(VariantRanker::Tournament), 0),
            Self::Genetic => (Strategy::Genetic, STARTING_POINTS),
            Self::Random => (Strategy::Random, 0),
            _ => (Strategy::Anneal, STARTING_POINTS),
        };
        Explorer::built_in(search::Space::new(space, target), strategy, model, starts, seed)
    }
}
