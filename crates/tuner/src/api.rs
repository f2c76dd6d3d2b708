//! The public options, events and reports of tuning.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use tunesmith_compile::{Error, Result};

use crate::FailureCause;
use crate::search::{Own, Predictor, Searcher, Space};

/// How candidates are chosen.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Search {
    /// Guided by the [`CostModel`].
    #[default]
    Anneal,
    /// A genetic search with no model, as a baseline.
    Genetic,
    /// Uniform draws from the space, as a baseline.
    Random,
    /// Made by [`Search::own`].
    Own(Own<Box<dyn Searcher>>),
}

impl Search {
    /// Calls `make` for each layer, when its first round begins.
    pub fn own<S: Searcher + 'static>(make: impl Fn(Space) -> S + Send + Sync + 'static) -> Self {
        Self::Own(Own(Arc::new(move |space| Box::new(make(space)) as _)))
    }
}

impl FromStr for Search {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "anneal" => Ok(Self::Anneal),
            "genetic" => Ok(Self::Genetic),
            "random" => Ok(Self::Random),
            _ => Err(Error::refused(format!(
                "the search `{name}` is unknown; use anneal, genetic or random"
            ))),
        }
    }
}

/// What ranks the candidates of [`Search::Anneal`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum CostModel {
    /// Boosted trees, which learn from the trials what the shipped model misses.
    #[default]
    Trees,
    /// Like `Trees`, but learns with a recurrent network over the tree of loops.
    TreeGru,
    /// No learning: variants of the best schedule are tried in the order of their working sets,
    /// weighed by the latency and bandwidth of the caches. Only for CPUs.
    Reuse,
    /// Like `Reuse`, but a shipped network compares the working sets of each pair of variants.
    Tournament,
    /// Made by [`CostModel::own`].
    Own(Own<Box<dyn Predictor>>),
}

impl CostModel {
    /// Calls `make` for each layer, when its first round begins.
    pub fn own<P: Predictor + 'static>(make: impl Fn(Space) -> P + Send + Sync + 'static) -> Self {
        Self::Own(Own(Arc::new(move |space| Box::new(make(space)) as _)))
    }
}

impl FromStr for CostModel {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let known = "gbt, treegru, reuse or tournament";
        match name {
            "gbt" => Ok(Self::Trees),
            "treegru" => Ok(Self::TreeGru),
            "reuse" => Ok(Self::Reuse),
            "tournament" => Ok(Self::Tournament),
            _ => Err(Error::refused(format!("the cost model `{name}` is unknown; use {known}"))),
        }
    }
}

/// How to tune. Start from [`TuneOptions::default`] and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TuneOptions {
    /// The wall-clock time of the whole call; a minute by default.
    pub budget: Option<Duration>,
    /// Stops after this many trials. With neither limit, tuning ends when it is stopped or has
    /// tried everything.
    pub trials: Option<usize>,
    /// How candidates are chosen.
    pub search: Search,
    /// What guides annealing.
    pub cost_model: CostModel,
    /// Uses the shipped model, and the records of other sizes and devices. On by default.
    pub transfer: bool,
    /// The command line of each measuring worker: a program of this release that calls
    /// [`serve`](crate::serve), or one like `ssh` that reaches it. Tuning is for the device of the
    /// first that starts. By default `tunesmith worker`, from the `PATH`.
    pub workers: Vec<Vec<OsString>>,
    /// Named dimensions, each with a range of sizes that the one budget is spread over. The sizes
    /// that are reported double from its start, and include its end.
    pub ranges: BTreeMap<String, RangeInclusive<i64>>,
    /// Named dimensions, each with the very sizes to tune. With several ranges and lists, every
    /// combination is tuned, up to 64. A dimension that has both gets the sizes of both.
    pub lists: BTreeMap<String, Vec<i64>>,
    /// With sample inputs: the shapes of other calls, by input. The winners are timed at those too, and
    /// then serve them and the sizes between.
    pub other_shapes: Vec<BTreeMap<String, Vec<i64>>>,
    /// Tunes only part `i` of `n`, for jobs that run apart and whose databases are merged later.
    /// Parts may be counted from 0 or from 1.
    pub shard: Option<(usize, usize)>,
}

impl Default for TuneOptions {
    fn default() -> Self {
        Self {
            budget: Some(Duration::from_secs(60)),
            trials: None,
            search: Search::default(),
            cost_model: CostModel::default(),
            transfer: true,
            workers: vec![vec!["tunesmith".into(), "worker".into()]],
            ranges: BTreeMap::new(),
            lists: BTreeMap::new(),
            other_shapes: Vec::new(),
            shard: None,
        }
    }
}

/// What [`tune`](crate::tune) tells its caller as it goes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// A trial has ended, or a winner has been stored.
    Progress(Progress),
    /// A sentence for the user, such as why a layer cannot be tuned.
    Notice(String),
}

/// How far tuning has come.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// The trials of this run so far.
    pub trials: usize,
    /// The layer that is being tuned.
    pub layer: String,
    /// The sum of the kernels' times under their default schedules.
    pub before: Duration,
    /// The sum of the kernels' times under the best schedules so far.
    pub best: Duration,
}

/// What a run of tuning did. A time before and a time after differ only if repeated timings of
/// both, in alternation, have shown that. With ranges or lists, they are sums over the sizes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TuneReport {
    /// The distinct candidates that this run gave the worker to time.
    pub trials: usize,
    /// The number of failed candidates for each cause.
    pub failures: BTreeMap<FailureCause, usize>,
    /// The model's latency under default schedules; `None` if tuning ended before every layer had
    /// been timed once.
    pub before: Option<Duration>,
    /// The model's latency under the best schedules known, including those of earlier runs.
    pub after: Option<Duration>,
    /// Whether the times are of whole calls, untuned and tuned in alternation. If there was no time
    /// for that, they are of kernels timed alone.
    pub whole_model: bool,
    /// The median time to lower a candidate and generate its code.
    pub median_compile: Option<Duration>,
    /// The layers that were timed, size by size and in the model's order.
    pub layers: Vec<LayerReport>,
    /// Each size that was tuned, smallest first. It is empty without ranges or lists.
    pub sizes: Vec<SizeReport>,
}

/// What tuning did for one combination of the sizes in [`TuneOptions::ranges`] and
/// [`TuneOptions::lists`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SizeReport {
    /// The size of each dimension that has a range or a list.
    pub dims: BTreeMap<String, i64>,
    /// The number of this run's trials that went to this size.
    pub trials: usize,
    /// Like [`TuneReport::before`], for this size.
    pub before: Option<Duration>,
    /// Like [`TuneReport::after`], for this size.
    pub after: Option<Duration>,
    /// Like [`TuneReport::whole_model`], for this size.
    pub whole_model: bool,
}

/// What tuning did for one task. Nodes that compute the same thing share a task.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LayerReport {
    /// The name of its first node, followed by its `dims`.
    pub name: String,
    /// The [`SizeReport::dims`] of its size. It is empty without ranges or lists.
    pub dims: BTreeMap<String, i64>,
    /// The shape of its first output.
    pub shape: Vec<i64>,
    /// The number of nodes that share the task.
    pub count: usize,
    /// The arithmetic operations that one node's expression calls for, whatever the algorithm.
    pub flops: f64,
    /// The time of one node under the default schedule.
    pub before: Duration,
    /// The time of one node under the best schedule known.
    pub after: Duration,
    /// The number of this run's trials that went to the task.
    pub trials: usize,
}
