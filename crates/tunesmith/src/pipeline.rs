//! The compiler's passes, in order.

use std::collections::HashMap;
use std::fmt;

use tunesmith_graph::{Omitted, Optimized, Part, Sides, Views};
use tunesmith_ir::{self as ir, Graph, Isa, Node, Task};
use tunesmith_runtime::Host;
use tunesmith_schedule::Space;
use tunesmith_store::{Database, Key};

use crate::names::{self, Names};
use crate::program::Program;
use crate::spelling::Spelling;
use crate::tensor::list;
use crate::{Error, Model, Options, Result, Target, layouts, sides};

/// More threads than any one machine could use.
const MOST_THREADS: usize = 4096;

/// Where a layer's schedule came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// A rule of thumb: the database has no winner for the layer.
    Default,
    /// The database's checked winner.
    Tuned,
    /// The database's checked winner at this other thread count.
    OtherThreads(usize),
    /// The [caller's own](Options::schedules).
    HandWritten,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::Tuned => f.write_str("tuned"),
            Self::OtherThreads(threads) => write!(f, "tuned for --threads {threads}"),
            Self::HandWritten => f.write_str("hand-written"),
        }
    }
}

/// A distinct task, which any number of nodes share.
pub(crate) struct Layer {
    /// That of its first node.
    pub name: String,
    pub task: Task,
    pub key: Key,
    /// The nodes that run it on every call. Others run it once, at load.
    pub count: usize,
    pub program: Program,
    pub origin: Origin,
}

/// A model as machine code, not yet loaded.
pub(crate) struct Compiled {
    /// What messages call it.
    pub name: String,
    pub graph: Graph,
    /// For each value, whether it is known at load.
    pub constant: Vec<bool>,
    /// For each value, the one whose memory it lies in, if it has none of its own.
    pub parts: Vec<Option<Part>>,
    pub layers: Vec<Layer>,
    /// For each node, its position in `layers`.
    pub layer_of: Vec<usize>,
    /// For each node, what it calls its task's tensors.
    pub spellings: Vec<Spelling>,
    pub target: ir::Target,
    /// Why some of the database's records were skipped.
    pub skipped: Vec<String>,
}

/// Whether the code is to run here or only to be read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Run,
    Read,
}

/// From a model to machine code. [`load`](crate::load::load) takes it from there to a plan.
pub(crate) fn compile(model: Model, options: &Options, purpose: Purpose) -> Result<Compiled> {
    Source::new(model, options, purpose)?.compile(options)
}

/// A model as a graph whose nodes are settled, but not the layouts between them.
#[derive(Clone)]
pub(crate) struct Source {
    pub name: String,
    pub names: Names,
    pub optimized: Optimized,
    /// Where the nodes leave the rule's layouts, if that has been measured.
    pub sides: Option<Vec<Sides>>,
    pub target: ir::Target,
    pub device: String,
}

impl Source {
    pub fn new(model: Model, options: &Options, purpose: Purpose) -> Result<Self> {
        let (name, is_formula, host) =
            (model.name().to_owned(), model.is_formula(), Host::detect());
        let target = target_on(&host, options, purpose)?;
        let database = options.database.as_deref().map(Database::open).transpose()?;

        // Every operator becomes index expressions over known shapes; none has a name from here on.
        let graph = model.import(options)?;
        let names = Names::of(&graph, is_formula);
        // Folding, fusion and layouts come before scheduling, since they decide what the tasks are.
        let mut optimized = tunesmith_graph::optimize_without(omitted_passes(), graph, &target);
        names.respell(&mut optimized);
        let mut source =
            Self { name, names, optimized, sides: None, target, device: host.device_id() };
        let stored =
            database.map(|database| database.layouts(&source.key())).transpose()?.flatten();
        source.sides =
            stored.and_then(|text| sides::parse(&text, source.optimized.graph.nodes.len()));
        Ok(source)
    }

    pub fn key(&self) -> Key {
        key_of(self.optimized.graph.key(), &self.device, &self.target)
    }

    pub fn compile(self, options: &Options) -> Result<Compiled> {
        let Self { name, names, mut optimized, sides, target, device } = self;
        let database = options.database.as_deref().map(Database::open).transpose()?;
        sides.inspect(|sides| tunesmith_graph::apply_sides(&mut optimized, sides));
        let constant = tunesmith_graph::constant_values(&optimized.graph);
        // The user's layouts are part of a task, so that its records are apart from the free search's.
        let tasks = layouts::tasks(&mut optimized, &constant, &names, &options.layouts);
        let tasks = tasks.map_err(|error| error.within(&name))?;
        let mut graph = optimized.graph;
        // After all layouts are final, since only values in plain order can lie inside each other.
        let Views { is_idle, parts } = tunesmith_graph::find_views(&graph);
        let nodes = std::mem::take(&mut graph.nodes).into_iter().zip(tasks).zip(is_idle);
        let (tasks, spellings): (Vec<_>, Vec<_>);
        (graph.nodes, (tasks, spellings)) = nodes.filter(|node| !node.1).map(|node| node.0).unzip();

        // Tasks have canonical names, so that like nodes share their code and their records.
        let (mut distinct, mut layer_of, mut positions) = (Vec::new(), Vec::new(), HashMap::new());
        for (node, task) in graph.nodes.iter().zip(tasks) {
            let position = *positions.entry(task.key()).or_insert(distinct.len());
            if position == distinct.len() {
                distinct.push((node.name.clone(), task));
            }
            layer_of.push(position);
        }
        let mut counts = vec![0; distinct.len()];
        for (node, &position) in graph.nodes.iter().zip(&layer_of) {
            counts[position] += usize::from(!runs_at_load(node, &constant));
        }
        let mut written = match &options.schedules {
            Some(schedules) => schedules.assign(&names::labels(&graph), &layer_of, &counts)?,
            None => HashMap::new(),
        };

        let (mut layers, mut skipped) = (Vec::new(), Vec::new());
        for ((name, task), count) in distinct.into_iter().zip(counts) {
            let key = key_of(task.key(), &device, &target);
            // Each schedule is lowered to loops and those to instructions.
            let (program, origin) = match written.remove(&layers.len()) {
                Some((node, section)) => (
                    section.compile(&task, &spellings[node], &target, options.exact)?,
                    Origin::HandWritten,
                ),
                None => {
                    let stored = winners(database.as_ref(), &key, options.exact)?;
                    let skip = |why: &Error| {
                        skipped.push(format!("{name}: a stored schedule is skipped: {why}"));
                    };
                    best_known(&task, &target, options.exact, stored, skip)
                        .map_err(|error| error.within(&name))?
                }
            };
            layers.push(Layer { name, task, key, count, program, origin });
        }
        Ok(Compiled { name, graph, constant, parts, layers, layer_of, spellings, target, skipped })
    }
}

fn key_of(hash: String, device: &str, target: &ir::Target) -> Key {
    Key { task: hash, device: device.into(), isa: target.isa.to_string(), threads: target.threads }
}

/// Only for `bench/`, which measures what each pass is worth.
fn omitted_passes() -> Omitted {
    let named = std::env::var("TUNESMITH_WITHOUT").unwrap_or_default();
    Omitted { fusion: named == "fusion", layouts: named == "layouts" }
}

/// The first stored schedule that works, for a record is only data, or else the rules of thumb's.
fn best_known(
    task: &Task,
    target: &ir::Target,
    exact: bool,
    stored: Vec<(String, Origin)>,
    mut skip: impl FnMut(&Error),
) -> Result<(Program, Origin)> {
    let tuned = stored.into_iter().find_map(|(schedule, origin)| {
        let program = Program::from_text(task, &schedule, target).inspect_err(&mut skip).ok()?;
        (!exact || program.schedule.is_exact()).then_some((program, origin))
    });
    if let Some(tuned) = tuned {
        return Ok(tuned);
    }
    let schedule = Space::new(task, target, exact).default_schedule();
    Ok((Program::compile(task, schedule, target)?, Origin::Default))
}

pub(crate) fn runs_at_load(node: &Node, constant: &[bool]) -> bool {
    node.outputs.iter().all(|value| constant[value.0])
}

fn target_on(host: &Host, options: &Options, purpose: Purpose) -> Result<ir::Target> {
    let isa = match options.target {
        Target::Native => host.isas.first().copied().unwrap_or(Isa::Avx2),
        Target::Avx512 => Isa::Avx512,
        Target::Avx2 => Isa::Avx2,
    };
    if purpose == Purpose::Run {
        require(host, isa)?;
    }
    match options.threads.unwrap_or(host.threads) {
        threads @ 1..=MOST_THREADS => Ok(ir::Target { isa, caches: host.caches, threads }),
        threads => Err(Error::refused(format!(
            "cannot use {threads} threads: the range is 1 to {MOST_THREADS}"
        ))),
    }
}

/// Refuses an instruction set that the CPU lacks.
pub(crate) fn require(host: &Host, isa: Isa) -> Result<()> {
    if host.isas.contains(&isa) {
        return Ok(());
    }
    let (cpu, usable) = (&host.name, list(&host.isas));
    Err(Error::refused(format!(
        "this CPU ({cpu}) cannot run the target {isa}; it can run: {usable}"
    )))
}

/// The stored schedules for a task: at the key's thread count first, then at ever farther ones.
fn winners(database: Option<&Database>, key: &Key, exact: bool) -> Result<Vec<(String, Origin)>> {
    let Some(database) = database else { return Ok(Vec::new()) };
    let mut counts = database.other_thread_counts(key)?;
    counts.push(key.threads);
    // A schedule for more threads runs well on fewer, but one for fewer may leave some idle.
    counts.sort_by_key(|&threads| (threads < key.threads, threads.abs_diff(key.threads)));
    let mut winners = Vec::new();
    for threads in counts {
        let origin =
            if threads == key.threads { Origin::Tuned } else { Origin::OtherThreads(threads) };
        let winner = database.winner(&Key { threads, ..key.clone() }, exact)?;
        winners.extend(winner.map(|winner| (winner.schedule, origin)));
    }
    Ok(winners)
}

impl Compiled {
    /// What a user should know about the records that were and were not used.
    pub fn notices(&self) -> Vec<String> {
        let origins = self.layers.iter().filter(|layer| layer.count > 0).map(|layer| layer.origin);
        let origins: Vec<_> = origins.collect();
        let all = origins.len();
        let mut others: Vec<_> = origins
            .iter()
            .filter_map(|origin| if let Origin::OtherThreads(n) = origin { Some(n) } else { None })
            .collect();
        let mut notices = self.skipped.clone();
        if !others.is_empty() {
            let (some, threads) = (others.len(), self.target.threads);
            others.sort_unstable();
            others.dedup();
            notices.push(format!(
                "the records for {some} of {all} tasks are for another thread count ({}, not \
                 {threads}); they are used, but `tunesmith tune --threads {threads}` may do better",
                list(others)
            ));
        }
        match origins.iter().filter(|&&origin| origin == Origin::Default).count() {
            0 => {}
            some if some == all => notices.push(
                "nothing is tuned for this model on this machine; `tunesmith tune` does that"
                    .into(),
            ),
            some => notices.push(format!("{some} of {all} tasks are not tuned yet")),
        }
        notices
    }
}
