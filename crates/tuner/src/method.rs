//! Turns the options for search, cost model and transfer into each task's [`Explorer`].

use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use tunesmith_compile::{Error, Options, Records, Result};
use tunesmith_cost::{Features, Hierarchy, Prior, TreeGru};
use tunesmith_ir::{Target, Task};
use tunesmith_schedule::{Schedule, outline_of};
use tunesmith_search::{LearnedModel, Strategy, Trees, VariantRanker};
use tunesmith_store::Key;

use crate::context::Context;
use crate::deadline::Halt;
use crate::explorer::Explorer;
use crate::protocol::{Reply, Subject, WorkerRequest};
use crate::search::{PredictorLearner, Space};
use crate::worker_pool::{SETUP_TIMEOUT, Selection};
use crate::{CostModel, Search, TuneOptions};

/// How many of the prior's best configurations are measured before the searcher is first asked.
pub const STARTING_POINTS: usize = 16;
/// The most winners of other sizes and devices that a task tries.
const MAX_BORROWED: usize = 6;
/// Transfer learning uses this many trials from each of this many other sizes of the operator, and
/// spends at most this long on computing their features.
const TRIALS_PER_RELATIVE: usize = 96;
const RELATIVES: usize = 4;
const LEARNING_TIME: Duration = Duration::from_millis(100);
/// Measuring the caches takes up to a fifth of a second, which a shorter search would miss.
const TIME_WORTH_A_PROBE: Duration = Duration::from_secs(8);

/// The user's options, which decide how each task is searched.
#[derive(Clone, Copy)]
pub struct Method<'a> {
    pub options: &'a Options,
    pub tuning: &'a TuneOptions,
}

impl Method<'_> {
    /// Refuses options that cannot work on the target. Returns a notice if one has no effect.
    pub fn validate(self, target: &Target) -> Result<Option<String>> {
        match (&self.tuning.search, &self.tuning.cost_model) {
            (Search::Anneal, CostModel::Reuse | CostModel::Tournament)
                if target.isa.gpu().is_some() =>
            {
                let why = "the cost models reuse and tournament rank by a CPU's caches";
                Err(Error::refused(format!("{why}; on {}, use gbt or treegru", target.isa)))
            }
            (Search::Anneal, _) | (_, CostModel::Trees) => Ok(None),
            _ => Ok(Some("the cost model has no effect, since only annealing uses one".into())),
        }
    }

    pub fn space(self, task: &Task, target: &Target) -> tunesmith_schedule::Space {
        let mut space = tunesmith_schedule::Space::new(task, target);
        if !self.tuning.transfer {
            space.prior = Prior::default();
        }
        space
    }

    /// Makes the explorer for the selected task. Its reference schedule is not borrowed again.
    pub fn explorer(
        self,
        key: &Key,
        selection: Arc<Selection>,
        context: &mut Context,
    ) -> Result<Explorer, Halt> {
        let (Subject { task, target }, seed) = (&selection.subject, self.options.seed);
        let (mut schedules, rng) = (self.space(task, target), &mut Rng::with_seed(seed));
        if let (Some(records), Search::Anneal) = (&context.transfer, &self.tuning.search) {
            let allowed = LEARNING_TIME.min(context.deadline.time_left() / 20);
            let samples = transfer_samples(records, key, &selection.subject, allowed)?;
            schedules.prior.transfer_from(&samples, rng);
        }
        let (mut model, space) =
            (LearnedModel::new(schedules.prior.clone()), Space::new(schedules, *target));
        let (strategy, starts) = match (&self.tuning.search, &self.tuning.cost_model) {
            (Search::Own(make), _) => return Ok(Explorer::custom(space.clone(), make.0(space))),
            (Search::Random, _) => (Strategy::Random, 0),
            (Search::Genetic, _) => (Strategy::Genetic, STARTING_POINTS),
            (_, CostModel::Reuse) => {
                (Strategy::Variants(VariantRanker::Heuristic(hierarchy(&selection, context)??)), 0)
            }
            (_, CostModel::Tournament) => (Strategy::Variants(VariantRanker::Tournament), 0),
            (_, learned) => {
                match learned {
                    CostModel::TreeGru => model.learner = Box::new(TreeGru::new(rng)),
                    CostModel::Own(make) => {
                        model.learner = Box::new(PredictorLearner::new(&space, make))
                    }
                    _ if target.isa.gpu().is_none() && is_worth_probing(context) => {
                        if let Ok(hierarchy) = hierarchy(&selection, context)? {
                            model.learner = Box::new(Trees::for_machine(hierarchy));
                        }
                    }
                    _ => {}
                }
                (Strategy::Anneal, STARTING_POINTS)
            }
        };
        let mut borrowed = Vec::new();
        if let (Some(records), Strategy::Anneal) = (&context.transfer, strategy) {
            let offers = [
                records.winners(key, task, target.isa)?,
                records.neighbours(key, task, target.isa)?,
            ];
            let rated = offers.iter().flatten().filter_map(|offer| offer.rate(task, target));
            let others = rated
                .map(|(_, schedule)| schedule.to_string())
                .filter(|text| *text != selection.reference);
            borrowed.extend(others.take(MAX_BORROWED));
        }
        let mut explorer = Explorer::built_in(space, strategy, model, starts, seed);
        explorer.borrowed = borrowed;
        Ok(explorer)
    }
}

fn is_worth_probing(context: &Context) -> bool {
    context.hierarchy.is_some() || context.deadline.time_left() >= TIME_WORTH_A_PROBE
}

/// The costs of the caches on the workers' device, which are measured only once.
fn hierarchy(selection: &Arc<Selection>, context: &mut Context) -> Result<Result<Hierarchy>, Halt> {
    if let Some(known) = context.hierarchy {
        return Ok(Ok(known));
    }
    let failure =
        match context.ask(Arc::clone(selection), Some(WorkerRequest::Probe), SETUP_TIMEOUT)? {
            Ok(Reply::Probed(it)) => return Ok(Ok(*context.hierarchy.insert(Hierarchy(it)))),
            Ok(other) => other.into_failure(),
            Err(failure) => failure,
        };
    Ok(Err(Error::failed(format!("the caches cannot be measured: {}", failure.message))))
}

/// The features and times of trials at other sizes of the same operator, on the same device.
fn transfer_samples(
    records: &Records,
    key: &Key,
    Subject { task, target }: &Subject,
    allowed: Duration,
) -> Result<Vec<Vec<(Features, f64)>>> {
    let start = Instant::now();
    let of_relative = |(relative, mut trials): (Task, Vec<(String, f64)>)| {
        trials.sort_by(|(_, a), (_, b)| a.total_cmp(b));
        let (fast, slow) = trials.split_at(trials.len().min(TRIALS_PER_RELATIVE / 3));
        let sample =
            slow.iter().step_by(slow.len().div_ceil(TRIALS_PER_RELATIVE - fast.len()).max(1));
        let chosen = fast.iter().chain(sample).take_while(|_| start.elapsed() < allowed);
        Vec::from_iter(chosen.filter_map(|(text, seconds)| {
            let outline = outline_of(&relative, &text.parse::<Schedule>().ok()?, target)?;
            Some((Features::new(&outline, target), *seconds))
        }))
    };
    Ok(records.trials_of_other_sizes(key, task, RELATIVES)?.into_iter().map(of_relative).collect())
}

#[cfg(test)]
mod tests {
    use tunesmith_store::{Database, Trial};

    use super::*;
    use tunesmith_compile::{Purpose, task_text};
    use tunesmith_engine::whole_model::compile;

    #[test]
    fn a_task_learns_from_other_sizes_of_its_operator_on_its_device() {
        let folder = tempfile::tempdir().unwrap();
        let mut options = Options::default();
        options.database = Some(folder.path().join("db"));
        let database = Database::open_for_writing(options.database.as_ref().unwrap()).unwrap();
        let tried = |name: &str, device: &str| {
            let model = tunesmith_compile::Model::open(format!("zoo:{name}")).unwrap();
            let mut compiled = compile(model, &options, Purpose::Read).unwrap();
            let layer = compiled.layers.pop().unwrap();
            let trial =
                |schedule: String| Trial { schedule, configuration: None, outcome: Ok(1.0) };
            let trials = [layer.program.schedule.to_string(), "nonsense".into()].map(trial);
            let key = Key { device: device.into(), ..layer.key };
            database.add_trials(&key, &task_text(&layer.task), &trials).unwrap();
            (key, Subject { task: layer.task, target: compiled.target })
        };
        for (name, device) in [("c8", "here"), ("c5", "elsewhere"), ("c9", "here")] {
            tried(name, device);
        }
        let (key, subject) = tried("c11", "here");
        let samples =
            transfer_samples(&Records::open(&options).unwrap(), &key, &subject, Duration::MAX);
        assert_eq!(Vec::from_iter(samples.unwrap().iter().map(Vec::len)), [1]);
    }
}
