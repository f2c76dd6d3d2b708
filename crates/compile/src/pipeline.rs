//! The compiler's passes, in order.
//!
//! | pass | gives | where |
//! | --- | --- | --- |
//! | import | a graph of index expressions | `model/` |
//! | fold, fuse, block layouts | a [`FusedModel`] | [`FusedModel::new`] |
//! | settle layouts, append in place, drop views, sample open sizes, group nodes | distinct tasks | [`FusedModel::compile`] |
//! | schedule, lower, generate code | a [`Compiled`] model | `choose.rs`, `program/` |
//! | pack weights | constant buffers | the engine's `constants.rs` |
//! | plan the arena, link | a plan | `placement.rs`, or for open sizes `open_plan.rs` |
//!
//! The tuner steps in between the second pass and the third, to measure other layouts.

use std::borrow::Cow;
use std::collections::HashMap;

use tunesmith_graph::{LayoutChoice, Optimized, Part, Passes, Views};
use tunesmith_ir::{self as ir, Blocks, Gpu, Graph, Isa, Node, Numerics, Task};
use tunesmith_ir::{BinaryOp, Expr, ReduceOp, Stage};
use tunesmith_store::Key;

use crate::ablation::is_omitted;
use crate::cache_folder::CacheFolder;
use crate::choose::{Chooser, Chosen};
use crate::compiled::{Choice, Compiled, Layer, OpenTask};
use crate::context::CompileContext;
use crate::records::{Records, layout_choice};
use crate::samples::{self, TaskVariant, VariantSource};
use crate::tasks::{self, SharedTask};
use crate::tensor_names::{self, ModelNames, TaskNames};
use crate::{Options, Origin, Precision, Result, memory_limit, user_layouts};

/// A model whose nodes are final, though the layouts between them may still change.
#[derive(Clone)]
pub struct FusedModel {
    pub context: CompileContext,
    pub names: ModelNames,
    pub optimized: Optimized,
    /// For each node, whether it keeps its blocked layouts. `None` until that has been measured.
    pub layout_choices: Option<Vec<LayoutChoice>>,
    /// False if the model has several plans, and the graph joins those that one run has used.
    pub is_whole: bool,
    /// A notice for the user, if that run was stopped because a loop went on too long.
    pub cut_short: Option<String>,
    /// The number of a call's symbols, if whoever runs the plan can serve [`Compiled::appends`].
    pub append_symbols: Option<usize>,
}

impl FusedModel {
    /// Runs the graph passes. They come before scheduling, since they decide what the tasks are.
    pub fn new(mut graph: Graph, context: &CompileContext, options: &Options) -> Result<Self> {
        let names = ModelNames::of(&graph, context.is_formula);
        set_numerics(&mut graph, options);
        let passes = Passes {
            fusion: !is_omitted("fusion"),
            layouts: !is_omitted("layouts"),
            bf16: options.precision == Precision::Bf16,
        };
        let mut optimized = tunesmith_graph::optimize_with(passes, graph, &context.target);
        names.restore(&mut optimized);
        if options.precision == Precision::Tf32 && context.target.isa.gpu().is_some() {
            allow_tf32(&mut optimized.graph);
        }
        // An open plan's memory is checked when it is bound to a call's sizes.
        if context.runs_here && !optimized.graph.is_open() {
            memory_limit::require_for_nodes(&optimized.graph)
                .map_err(|error| error.within(&context.name))?;
        }
        if context.is_open && context.target.isa.gpu().is_none() {
            tunesmith_graph::pack_panels(&mut optimized, &context.target);
        }
        Ok(Self {
            layout_choices: stored_layout_choices(&optimized.graph, context, options)?,
            context: context.clone(),
            names,
            optimized,
            is_whole: true,
            cut_short: None,
            append_symbols: None,
        })
    }

    /// The key under which the database files this graph's layout choices.
    pub fn key(&self) -> Key {
        self.context.key(self.optimized.graph.key())
    }

    /// Turns the nodes into tasks, and gives each task a schedule and code.
    pub fn compile(self, options: &Options) -> Result<Compiled> {
        let Self {
            context, names, mut optimized, layout_choices, cut_short, append_symbols, ..
        } = self;
        let (records, target) = (Records::open(options)?, context.target);
        if let Some(choices) = &layout_choices {
            tunesmith_graph::apply_layouts(&mut optimized, choices);
        }
        let blocks = sort_by_block(&mut optimized);
        let append = |symbols| tunesmith_graph::append_in_place(&mut optimized, symbols);
        let appends = append_symbols.map(append).unwrap_or_default();
        let constant = tunesmith_graph::constant_values(&optimized.graph);
        // The user's layouts are part of a task's key, so its records stay apart from those of the
        // same task without them.
        let mut tasks = user_layouts::tasks(&mut optimized, &constant, &names, &options.layouts)
            .map_err(|error| error.within(&context.name))?;
        for (node, (task, _)) in optimized.graph.nodes.iter().zip(&mut tasks) {
            task.embeddings = tunesmith_graph::embeddings(&optimized.graph, node, &appends);
        }
        // Views come after all layouts, since only row-major values can lie inside each other.
        let mut graph = optimized.graph;
        let is_open = graph.is_open();
        let (tasks, task_names, parts) = remove_views(&mut graph, tasks, target.isa);
        let (tasks, (task_names, choices)) = match is_open {
            true => copy_for_samples(&mut graph, tasks, task_names, &records, &context)?,
            false => {
                (tasks.into_iter().map(TaskVariant::fixed).collect(), (task_names, Vec::new()))
            }
        };
        let (tasks, layer_of) = tasks::group(&graph, tasks, &constant, &blocks, &context);

        let (cache, skipped) = (CacheFolder::from_env(), Vec::new());
        let mut chooser = Chooser { target: &target, records: &records, cache, skipped };
        let layers = schedule(&graph, tasks, &layer_of, &task_names, options, &mut chooser)?;
        Ok(Compiled {
            why_untuned: why_untuned(&layers, &records, target.isa)?,
            skipped: [Vec::from_iter(cut_short), records.notices(), chooser.skipped].concat(),
            name: context.name,
            graph,
            constant,
            parts,
            appends,
            blocks,
            layers,
            layer_of,
            choices,
            task_names,
            target,
        })
    }
}

fn set_numerics(graph: &mut Graph, options: &Options) {
    for Node { func, .. } in &mut graph.nodes {
        func.numerics = match func.numerics {
            _ if options.exact => Numerics::Exact,
            Numerics::Guarded if options.strassen => Numerics::Loose,
            unchanged => unchanged,
        };
    }
}

/// Loosens the nodes that have products, but for those whose errors the model would magnify.
fn allow_tf32(graph: &mut Graph) {
    let is_product = |stage: &Stage| {
        matches!(stage.body.reduction(), Some((ReduceOp::Sum, _, Expr::Binary(BinaryOp::Mul, ..))))
    };
    for Node { func, .. } in &mut graph.nodes {
        if func.numerics >= Numerics::Guarded && func.stages.iter().any(is_product) {
            func.numerics = Numerics::Tf32;
        }
    }
}

/// The layout choices that tuning has stored for this graph, if it has any blocked layouts.
fn stored_layout_choices(
    graph: &Graph,
    context: &CompileContext,
    options: &Options,
) -> Result<Option<Vec<LayoutChoice>>> {
    if graph.values.iter().all(|value: &ir::Value| value.layout.is_row_major()) {
        return Ok(None);
    }
    let mut typical = Cow::Borrowed(graph);
    if graph.is_open() {
        typical.to_mut().map_sizes(&|symbol| symbol.typical.into());
    }
    let stored = Records::open(options)?.layouts(&context.key(typical.key()))?;
    Ok(stored.and_then(|text| layout_choice::parse(&text, graph.nodes.len())))
}

/// Puts the nodes in the order of their blocks, which is the order of a plan's calls.
fn sort_by_block(Optimized { graph, names }: &mut Optimized) -> Blocks {
    let blocks = Blocks::of(graph);
    if !graph.regions.is_empty() {
        let mut nodes = Vec::from_iter(graph.nodes.drain(..).zip(names.drain(..)));
        nodes.sort_by_key(|(node, _)| blocks.of_node(node));
        (graph.nodes, *names) = nodes.into_iter().unzip();
    }
    blocks
}

/// Removes the nodes that need no kernel, because their values can lie inside others. Gives the
/// remaining nodes' tasks and names, and for each value where it lies.
fn remove_views(
    graph: &mut Graph,
    tasks: Vec<(Task, TaskNames)>,
    isa: Isa,
) -> (Vec<Task>, Vec<TaskNames>, Vec<Option<Part>>) {
    let alignment = if isa.gpu().is_some() { Gpu::WIDEST } else { 1 };
    let Views { needs_no_kernel, parts } = tunesmith_graph::find_views(graph, alignment);
    let nodes = std::mem::take(&mut graph.nodes).into_iter().zip(tasks).zip(needs_no_kernel);
    let (tasks, names);
    (graph.nodes, (tasks, names)) =
        nodes.filter_map(|(node, needs_no_kernel)| (!needs_no_kernel).then_some(node)).unzip();
    (tasks, names, parts)
}

/// Replaces each node of a graph with open sizes by a copy for each of its task's samples. Gives the
/// new nodes' tasks, names and choices.
#[expect(clippy::type_complexity, reason = "three lists, as `unzip` gives them")]
fn copy_for_samples(
    graph: &mut Graph,
    tasks: Vec<Task>,
    names: Vec<TaskNames>,
    records: &Records,
    context: &CompileContext,
) -> Result<(Vec<TaskVariant>, (Vec<TaskNames>, Vec<Choice>))> {
    let (known, mut copies) = (samples::of_all(&tasks, records, context)?, Vec::new());
    for (node, (task, names)) in
        std::mem::take(&mut graph.nodes).iter().zip(tasks.iter().zip(names))
    {
        for (at, (task, sample)) in known[task].iter().cloned().enumerate() {
            graph.nodes.push(node.clone());
            copies.push((task, (names.clone(), Choice { sample, is_alternative: at > 0 })));
        }
    }
    Ok(copies.into_iter().unzip())
}

/// Compiles each task under the user's hand-written schedule, or else the chooser's.
fn schedule(
    graph: &Graph,
    tasks: Vec<SharedTask>,
    layer_of: &[usize],
    task_names: &[TaskNames],
    options: &Options,
    chooser: &mut Chooser,
) -> Result<Vec<Layer>> {
    let counts: Vec<_> = tasks.iter().map(|task| task.count).collect();
    let written = match &options.schedules {
        Some(schedules) => schedules.assign(&tensor_names::labels(graph), layer_of, &counts)?,
        None => HashMap::new(),
    };
    let unwritten = (0..tasks.len()).filter(|at| !written.contains_key(at)).map(|at| &tasks[at]);
    let mut chosen = chooser.choose(&Vec::from_iter(unwritten))?.into_iter();
    let mut layers = Vec::new();
    for (at, shared) in tasks.into_iter().enumerate() {
        let task = &shared.typical;
        let chosen = match written.get(&at) {
            Some(&(node, section)) => (
                section.compile(task, &task_names[node], chooser.target, options.exact)?.into(),
                Origin::HandWritten,
            ),
            None => chosen.next().expect("each of the other tasks has a choice"),
        };
        layers.push(layer(shared, chosen));
    }
    Ok(layers)
}

fn layer(shared: SharedTask, (program, origin): Chosen) -> Layer {
    let SharedTask { variant, typical: task, key, nodes, count } = shared;
    let origin = if variant.source == VariantSource::Confirmed { Origin::Tuned } else { origin };
    let open = variant.thresholds.map(|thresholds| OpenTask { task: variant.task, thresholds });
    Layer { name: nodes[0].to_owned(), task, key, count, program, origin, open }
}

/// Compiles tasks of fixed sizes apart from any graph. Each comes with its name and its count.
pub fn compile_tasks(
    tasks: Vec<(&str, Task, usize)>,
    context: &CompileContext,
    options: &Options,
) -> Result<Vec<Layer>> {
    let tasks = Vec::from_iter(tasks.into_iter().map(|(name, task, count)| SharedTask {
        nodes: vec![name],
        count,
        ..SharedTask::new(TaskVariant::fixed(task), context)
    }));
    let (records, cache, skipped) = (&Records::open(options)?, CacheFolder::from_env(), Vec::new());
    let mut chooser = Chooser { target: &context.target, records, cache, skipped };
    let chosen = chooser.choose(&Vec::from_iter(&tasks))?;
    Ok(tasks.into_iter().zip(chosen).map(|(shared, chosen)| layer(shared, chosen)).collect())
}

/// If there are records but none serves a layer that runs on every call, a clause that says why.
fn why_untuned(layers: &[Layer], records: &Records, isa: Isa) -> Result<Option<String>> {
    let running = || layers.iter().filter(|layer| layer.count > 0);
    if !running().all(|layer| layer.origin.is_untuned()) {
        return Ok(None);
    }
    records.why_unused(running().map(|layer| (&layer.key, &layer.task)).collect(), isa)
}
