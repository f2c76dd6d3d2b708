//! The compiler's passes, in order.

use std::collections::HashMap;
use std::sync::Arc;

use tunesmith_graph::{LayoutChoice, Omitted, Optimized, Part, Views};
use tunesmith_ir::{self as ir, Gpu, Graph, Node, Numerics, Task};
use tunesmith_runtime::Host;
use tunesmith_store::Key;

use crate::binaries::Keep;
use crate::choose::{Chooser, Job, Lifetime, in_parallel};
use crate::device::ELSEWHERE;
use crate::loop_limit::LoopLimit;
use crate::names::{self, Names};
use crate::program::Program;
use crate::recall::Recall;
use crate::records::Records;
use crate::spelling::Spelling;
pub(crate) use crate::targets::Purpose;
use crate::targets::{self, target_on};
use crate::{Model, Options, Origin, Result, layouts, origin, room, sides};

/// A distinct task, which any number of nodes share.
pub(crate) struct Layer {
    /// That of its first node.
    pub name: String,
    pub task: Task,
    pub key: Key,
    /// The nodes that run it on every call. Others run it once, at load.
    pub count: usize,
    pub program: Arc<Program>,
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
    /// Why some of the database's records, or a part of the model, were skipped.
    pub skipped: Vec<String>,
    /// Why no record serves any task, if that is so and there are records.
    pub why_untuned: Option<String>,
}

/// From a model to machine code. [`load`](crate::load::load) takes it from there to a plan.
pub(crate) fn compile(model: Model, options: &Options, purpose: Purpose) -> Result<Compiled> {
    Source::new(model, options, &targets::host(options, purpose)?, purpose)?.compile(options)
}

/// What all of a model's plans have in common.
#[derive(Clone)]
pub(crate) struct Setting {
    /// What messages call the model.
    pub name: String,
    pub target: ir::Target,
    pub device: String,
    is_formula: bool,
    /// Whether plans for several shapes may want to share weights.
    is_open: bool,
    /// Whether its tensors will lie in this machine's memory.
    runs_here: bool,
}

impl Setting {
    pub fn new(model: &Model, options: &Options, host: &Host, purpose: Purpose) -> Result<Self> {
        let name = model.name().to_owned();
        let (is_formula, is_open) = (model.as_onnx().is_none(), model.is_open());
        let mut target = target_on(host, options, purpose)?;
        target.cold =
            !target.caches.keep_weights(model.as_onnx().map_or(0, |own| own.weight_bytes()));
        // A named database that cannot be read is refused before any work is done.
        Records::open(options)?;
        let device =
            if targets::can_run(host, target.isa) { host.device_id() } else { ELSEWHERE.into() };
        let runs_here = purpose == Purpose::Run && target.isa.gpu().is_none();
        Ok(Self { name, target, device, is_formula, is_open, runs_here })
    }

    fn key(&self, hash: String) -> Key {
        // The CPU's threads only compile for a GPU.
        let threads = if self.target.isa.gpu().is_some() { 1 } else { self.target.threads };
        let isa = self.target.isa.to_string();
        Key { task: hash, device: self.device.clone(), isa, threads }
    }
}

/// A model as a graph whose nodes are settled, but not the layouts between them.
#[derive(Clone)]
pub(crate) struct Source {
    pub setting: Setting,
    pub names: Names,
    pub optimized: Optimized,
    /// Where the nodes leave the rule's layouts, if that has been measured.
    pub sides: Option<Vec<LayoutChoice>>,
    /// Whether most of the weights have one layout for all shapes.
    pub is_mostly_panels: bool,
    /// Whether the graph is the model, and not several of its plans side by side.
    pub is_whole: bool,
    /// Says so if the call that showed those plans was given up in a loop.
    pub cut_short: Option<String>,
}

impl Source {
    pub fn new(model: Model, options: &Options, host: &Host, purpose: Purpose) -> Result<Self> {
        Self::within(LoopLimit::for_tracing(), model, options, host, purpose)
    }

    pub fn within(
        mut limit: LoopLimit,
        model: Model,
        options: &Options,
        host: &Host,
        purpose: Purpose,
    ) -> Result<Self> {
        let setting = Setting::new(&model, options, host, purpose)?;
        // Every operator becomes index expressions over known shapes; none has a name from here on.
        let (graph, is_whole) = model.import(options, &mut limit)?;
        Ok(Self {
            is_whole,
            cut_short: limit.notice(options),
            ..Self::of(graph, &setting, options)?
        })
    }

    pub fn of(mut graph: Graph, setting: &Setting, options: &Options) -> Result<Self> {
        let names = Names::of(&graph, setting.is_formula);
        for Node { func, .. } in &mut graph.nodes {
            func.numerics = match func.numerics {
                _ if options.exact => Numerics::Exact,
                Numerics::Guarded if options.strassen => Numerics::Loose,
                own => own,
            };
        }
        // Folding, fusion and layouts come before scheduling, since they decide what the tasks are.
        let omitted = Omitted { fusion: is_omitted("fusion"), layouts: is_omitted("layouts") };
        let mut optimized = tunesmith_graph::optimize_without(omitted, graph, &setting.target);
        names.respell(&mut optimized);
        if setting.runs_here {
            room::require_for_nodes(&optimized.graph).map_err(|e| e.within(&setting.name))?;
        }
        let weights = optimized.graph.values.iter().filter_map(|value| value.data.as_ref());
        let bytes: usize = weights.map(|data| data.bytes().len()).sum();
        let is_mostly_panels = setting.is_open
            && setting.target.isa.gpu().is_none()
            && 4 * tunesmith_graph::pack_panels(&mut optimized, setting.target.isa) > bytes;
        let mut source = Self {
            setting: setting.clone(),
            names,
            optimized,
            sides: None,
            is_mostly_panels,
            is_whole: true,
            cut_short: None,
        };
        let is_blocked = |value: &ir::Value| !value.layout.is_row_major();
        if source.optimized.graph.values.iter().any(is_blocked) {
            let stored = Records::open(options)?.layouts(&source.key())?;
            source.sides =
                stored.and_then(|text| sides::parse(&text, source.optimized.graph.nodes.len()));
        }
        Ok(source)
    }

    pub fn key(&self) -> Key {
        self.setting.key(self.optimized.graph.key())
    }

    pub fn compile(self, options: &Options) -> Result<Compiled> {
        self.compile_with(options, &Recall::default(), Lifetime::Calls)
    }

    pub fn compile_with(
        self,
        options: &Options,
        recall: &Recall,
        lifetime: Lifetime,
    ) -> Result<Compiled> {
        let Self { setting, names, mut optimized, sides, cut_short, .. } = self;
        let (records, target) = (Records::open(options)?, setting.target);
        sides.inspect(|sides| tunesmith_graph::apply_layouts(&mut optimized, sides));
        let constant = tunesmith_graph::constant_values(&optimized.graph);
        // The user's layouts are part of a task, so that its records are apart from the free search's.
        let tasks = layouts::tasks(&mut optimized, &constant, &names, &options.layouts);
        let tasks = tasks.map_err(|error| error.within(&setting.name))?;
        let mut graph = optimized.graph;
        // After all layouts are final, since only values in plain order can lie inside each other.
        let Views { is_idle, parts } =
            tunesmith_graph::find_views(&graph, target.isa.gpu().map_or(1, |_| Gpu::WIDEST));
        let nodes = std::mem::take(&mut graph.nodes).into_iter().zip(tasks).zip(is_idle);
        let (tasks, spellings): (Vec<_>, Vec<_>);
        (graph.nodes, (tasks, spellings)) = nodes.filter(|node| !node.1).map(|node| node.0).unzip();

        // Tasks have canonical names, so that like nodes share their code and their records.
        let (mut distinct, mut layer_of, mut positions) = (Vec::new(), Vec::new(), HashMap::new());
        for task in tasks {
            let position = *positions.entry(task).or_insert_with_key(|task: &Task| {
                distinct.push((task.clone(), setting.key(task.key())));
                distinct.len() - 1
            });
            layer_of.push(position);
        }
        let jobs =
            distinct.iter().map(|(task, key)| Job { task, key, nodes: Vec::new(), count: 0 });
        let mut jobs: Vec<_> = jobs.collect();
        for (node, &position) in graph.nodes.iter().zip(&layer_of) {
            jobs[position].nodes.push(&node.name);
            jobs[position].count += usize::from(!runs_at_load(node, &constant));
        }
        let counts: Vec<_> = jobs.iter().map(|job| job.count).collect();
        let firsts: Vec<_> = jobs.iter().map(|job| job.nodes[0].to_owned()).collect();
        let written = match &options.schedules {
            Some(schedules) => schedules.assign(&names::labels(&graph), &layer_of, &counts)?,
            None => HashMap::new(),
        };

        // Each schedule is lowered to loops and those to instructions.
        let free = jobs.into_iter().enumerate().filter(|job| !written.contains_key(&job.0));
        let (exact, skipped) = (options.exact, Vec::new());
        let mut chooser = Chooser { lifetime, target: &target, records: &records, recall, skipped };
        let mut chosen = chooser.choose(&Vec::from_iter(free.map(|job| job.1)))?.into_iter();
        let mut layers = Vec::new();
        for (((task, key), name), count) in distinct.into_iter().zip(firsts).zip(counts) {
            let (program, origin) = match written.get(&layers.len()) {
                Some(&(node, section)) => (
                    section.compile(&task, &spellings[node], &target, exact)?.into(),
                    Origin::HandWritten,
                ),
                None => chosen.next().expect("each of the other tasks has a choice"),
            };
            layers.push(Layer { name, task, key, count, program, origin });
        }
        let running = || layers.iter().filter(|layer| layer.count > 0);
        let why_untuned = match running().all(|layer| layer.origin.is_untuned()) {
            true => records
                .why_unused(running().map(|own| (&own.key, &own.task)).collect(), target.isa)?,
            false => None,
        };
        let skipped = [Vec::from_iter(cut_short), records.notices(), chooser.skipped].concat();
        let name = setting.name;
        Ok(Compiled {
            name,
            graph,
            constant,
            parts,
            layers,
            layer_of,
            spellings,
            target,
            skipped,
            why_untuned,
        })
    }
}

/// Only for `bench/`, which measures what each part is worth.
pub(crate) fn is_omitted(part: &str) -> bool {
    std::env::var_os("TUNESMITH_WITHOUT").is_some_and(|named| named == part)
}

pub(crate) fn runs_at_load(node: &Node, constant: &[bool]) -> bool {
    node.outputs.iter().all(|value| constant[value.0])
}

impl Compiled {
    /// Has another compiler, if the target needs one, work on all the layers at once.
    pub fn build(&self) -> Result<()> {
        let count = if self.target.isa.is_source() { self.layers.len() } else { 0 };
        let build = |at: usize| {
            let Layer { program, name, .. } = &self.layers[at];
            program.code(Keep::OnDisk).map(drop).map_err(|error| error.within(name))
        };
        in_parallel(count, self.target.threads, build).into_iter().collect()
    }

    /// What a user should know about the records that were and were not used.
    pub fn notices(&self) -> Vec<String> {
        let running = self.layers.iter().filter(|layer| layer.count > 0);
        let tasks = running.map(|own| (own.origin, own.task.func.work() * own.count as f64));
        let (tasks, why) = (Vec::from_iter(tasks), self.why_untuned.as_deref());
        [self.skipped.clone(), origin::notices(&tasks, self.target.threads, why)].concat()
    }
}
