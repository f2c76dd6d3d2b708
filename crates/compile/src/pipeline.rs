//! The compiler's passes, in order.
//!
//! | pass | gives | where |
//! | --- | --- | --- |
//! | import | a graph of index expressions | `model/` |
//! | fold, fuse, block layouts | a [`FusedModel`] | [`FusedModel::new`] |
//! | settle layouts, drop views, group nodes | distinct tasks | [`FusedModel::compile_with`] |
//! | schedule, lower, generate code | a [`Compiled`] model | `choose.rs`, `program/` |
//! | pack weights | constant buffers | the engine's `constants.rs` |
//! | plan the arena, link | a plan | `placement.rs` |
//!
//! The tuner steps in between the second pass and the third, to measure other layouts.

use std::collections::HashMap;

use tunesmith_graph::{LayoutChoice, Omitted, Optimized, Part, Views};
use tunesmith_ir::{self as ir, Gpu, Graph, Isa, Node, Numerics, Task};
use tunesmith_store::Key;

use crate::ablation::is_omitted;
use crate::cache_folder::CacheFolder;
use crate::choose::{Chooser, ExpectedUse};
use crate::compiled::{Compiled, Layer};
use crate::context::CompileContext;
use crate::recall::Recall;
use crate::records::{Records, layout_choice};
use crate::tasks::{self, SharedTask};
use crate::tensor_names::{self, ModelNames, TaskNames};
use crate::{Options, Origin, Result, memory_limit, user_layouts};

/// A model whose nodes are final, though the layouts between them may still change.
#[derive(Clone)]
pub struct FusedModel {
    pub context: CompileContext,
    pub names: ModelNames,
    pub optimized: Optimized,
    /// For each node, whether it keeps its blocked layouts. `None` until that has been measured.
    pub layout_choices: Option<Vec<LayoutChoice>>,
    /// Whether over a quarter of the weights' bytes are packed in panels, a layout that plans for
    /// all shapes can share.
    pub has_shared_panels: bool,
    /// False if the model has several plans, and the graph joins those that one run has used.
    pub is_whole: bool,
    /// A notice for the user, if that run was stopped because a loop went on too long.
    pub cut_short: Option<String>,
}

impl FusedModel {
    /// Runs the graph passes. They come before scheduling, since they decide what the tasks are.
    pub fn new(mut graph: Graph, context: &CompileContext, options: &Options) -> Result<Self> {
        let names = ModelNames::of(&graph, context.is_formula);
        set_numerics(&mut graph, options);
        let omitted = Omitted { fusion: is_omitted("fusion"), layouts: is_omitted("layouts") };
        let mut optimized = tunesmith_graph::optimize_without(omitted, graph, &context.target);
        names.restore(&mut optimized);
        if context.runs_here {
            memory_limit::require_for_nodes(&optimized.graph)
                .map_err(|error| error.within(&context.name))?;
        }
        let has_shared_panels = context.is_open && pack_panels(&mut optimized, context.target.isa);
        Ok(Self {
            layout_choices: stored_layout_choices(&optimized.graph, context, options)?,
            context: context.clone(),
            names,
            optimized,
            has_shared_panels,
            is_whole: true,
            cut_short: None,
        })
    }

    /// The key under which the database files this graph's layout choices.
    pub fn key(&self) -> Key {
        self.context.key(self.optimized.graph.key())
    }

    /// Compiles a model that has no other plans.
    pub fn compile(self, options: &Options) -> Result<Compiled> {
        self.compile_with(options, &Recall::default(), ExpectedUse::OnlyPlan)
    }

    /// Turns the nodes into tasks, and gives each task a schedule and code.
    pub fn compile_with(
        self,
        options: &Options,
        recall: &Recall,
        expected_use: ExpectedUse,
    ) -> Result<Compiled> {
        let Self { context, names, mut optimized, layout_choices, cut_short, .. } = self;
        let (records, target) = (Records::open(options)?, context.target);
        if let Some(choices) = &layout_choices {
            tunesmith_graph::apply_layouts(&mut optimized, choices);
        }
        let constant = tunesmith_graph::constant_values(&optimized.graph);
        // The user's layouts are part of a task's key, so its records stay apart from those of the
        // same task without them.
        let tasks = user_layouts::tasks(&mut optimized, &constant, &names, &options.layouts)
            .map_err(|error| error.within(&context.name))?;
        // Views come after all layouts, since only row-major values can lie inside each other.
        let mut graph = optimized.graph;
        let (tasks, task_names, parts) = remove_views(&mut graph, tasks, target.isa);
        let (tasks, layer_of) = tasks::group(&graph, tasks, &constant, &context);

        let (cache, skipped) = (CacheFolder::from_env(), Vec::new());
        let mut chooser =
            Chooser { expected_use, target: &target, records: &records, recall, cache, skipped };
        let layers = schedule(&graph, tasks, &layer_of, &task_names, options, &mut chooser)?;
        Ok(Compiled {
            why_untuned: why_untuned(&layers, &records, target.isa)?,
            skipped: [Vec::from_iter(cut_short), records.notices(), chooser.skipped].concat(),
            name: context.name,
            graph,
            constant,
            parts,
            layers,
            layer_of,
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

/// On a CPU, packs weights in panels that plans for all shapes can share. Returns whether that
/// covers over a quarter of their bytes.
fn pack_panels(optimized: &mut Optimized, isa: Isa) -> bool {
    let weights = optimized.graph.values.iter().filter_map(|value| value.data.as_ref());
    let bytes: usize = weights.map(|data| data.bytes().len()).sum();
    isa.gpu().is_none() && 4 * tunesmith_graph::pack_panels(optimized, isa) > bytes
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
    let stored = Records::open(options)?.layouts(&context.key(graph.key()))?;
    Ok(stored.and_then(|text| layout_choice::parse(&text, graph.nodes.len())))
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
    for (at, SharedTask { task, key, nodes, count }) in tasks.into_iter().enumerate() {
        let (program, origin) = match written.get(&at) {
            Some(&(node, section)) => (
                section.compile(&task, &task_names[node], chooser.target, options.exact)?.into(),
                Origin::HandWritten,
            ),
            None => chosen.next().expect("each of the other tasks has a choice"),
        };
        layers.push(Layer { name: nodes[0].to_owned(), task, key, count, program, origin });
    }
    Ok(layers)
}

/// If there are records but none serves a layer that runs on every call, a clause that says why.
fn why_untuned(layers: &[Layer], records: &Records, isa: Isa) -> Result<Option<String>> {
    let running = || layers.iter().filter(|layer| layer.count > 0);
    if !running().all(|layer| layer.origin.is_untuned()) {
        return Ok(None);
    }
    records.why_unused(running().map(|layer| (&layer.key, &layer.task)).collect(), isa)
}
