//! Printing a stage of compilation.

use std::collections::HashSet;
use std::str::FromStr;

use tunesmith_compile::{
    CompileContext, Compiled, Error, FusedModel, Generated, Model, Options, Program, Purpose,
    Result, WeightTraffic, list, schedules, stack, targets, task_text, tensor_names,
};
use tunesmith_engine::whole_model;
use tunesmith_ir::{Api, Isa, Shape, Task};
use tunesmith_runtime::gpu::nvrtc;
use tunesmith_schedule::generalize;

use crate::open_sizes::is_open;
use crate::output::format_shape;

/// A stage of compilation. The text of each is for people, and may change between releases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// The nodes after folding and fusion, with their shapes and layouts.
    Graph,
    /// Each task's index expression.
    Expr,
    /// Each task's schedule, in the form that [`Schedules`](tunesmith_compile::Schedules) reads,
    /// with comments on which cache each reuse hits.
    Schedule,
    /// The loops that the schedule means.
    Loops,
    /// The machine code, or CUDA's PTX.
    Asm,
    /// The C, OpenCL or CUDA of a target that is compiled from source.
    Source,
}

impl FromStr for Stage {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name {
            "graph" => Self::Graph,
            "expr" => Self::Expr,
            "schedule" => Self::Schedule,
            "loops" => Self::Loops,
            "asm" => Self::Asm,
            "source" => Self::Source,
            _ => {
                let stages = "graph, expr, schedule, loops, asm or source";
                return Err(Error::refused(format!("the stage `{name}` is unknown; use {stages}")));
            }
        })
    }
}

/// The text of a stage, as a [`Session`](tunesmith_engine::Session) with these options would have
/// it. After the graph, `node` picks the task of one node by name; by default all are shown.
/// Comments at the top name any records, or part of the model, that had to be skipped.
pub fn show(model: Model, options: &Options, stage: Stage, node: Option<&str>) -> Result<String> {
    let (text, notices) = show_with_notices(model, options, stage, node)?;
    Ok(notices.iter().map(|notice| comment_in(stage, notice) + "\n").chain([text]).collect())
}

/// Like [`show`], but returns the notices separately from the text.
pub fn show_with_notices(
    model: Model,
    options: &Options,
    stage: Stage,
    node: Option<&str>,
) -> Result<(String, Vec<String>)> {
    stack::deep(|| {
        let compiled = compile(model, options)?;
        let text = match (stage, node) {
            (Stage::Graph, None) => graph(&compiled),
            (Stage::Graph, Some(_)) => return Err(Error::refused("the graph is only shown whole")),
            _ => tasks(&compiled, stage, node)?,
        };
        Ok((text, compiled.skipped))
    })
}

/// Compiles the model with the dimensions open that have no size, if a session would.
fn compile(model: Model, options: &Options) -> Result<Compiled> {
    let host = targets::host(options, Purpose::Read)?;
    if options.inputs.is_empty()
        && is_open(&model, options)?
        && let Ok(imported) = model.clone().import_whole(options)
    {
        let context = CompileContext::new(&model, options, &host, Purpose::Read)?;
        return FusedModel::new(imported.graph, &context, options)?.compile(options);
    }
    whole_model::compile(model, options, Purpose::Read)
}

/// A section for each task, or for that of one node.
fn tasks(compiled: &Compiled, stage: Stage, node: Option<&str>) -> Result<String> {
    let mut labels = tensor_names::labels(&compiled.graph);
    for at in (0..compiled.choices.len()).filter(|&at| compiled.choices[at].is_alternative) {
        labels[at] = labels[at - 1].clone();
    }
    let mut labels_by_layer = vec![Vec::new(); compiled.layers.len()];
    for (label, &layer) in labels.iter().zip(&compiled.layer_of) {
        labels_by_layer[layer].push(label);
    }
    let (mut sections, mut shown) = (Vec::new(), HashSet::new());
    for (at, (label, &layer)) in labels.iter().zip(&compiled.layer_of).enumerate() {
        let is_wanted =
            node.is_none_or(|node| node == label || node == compiled.graph.nodes[at].name);
        if !(is_wanted && shown.insert(layer)) {
            continue;
        }
        let origin = match &compiled.layers[layer] {
            layer if layer.count == 0 => "run at load".to_owned(),
            layer if layer.open.is_some() => {
                let func = &layer.task.func;
                let shape = format_shape(&func.tensor(func.outputs[0]).shape.typical());
                format!("{}, scheduled for {shape}", layer.origin)
            }
            layer => layer.origin.to_string(),
        };
        let lines = [
            (stage == Stage::Schedule).then(|| schedules::heading(label)),
            Some(comment_in(stage, &format!("{} ({origin})", list(&labels_by_layer[layer])))),
            Some(body(compiled, at, stage)?.trim_end().to_owned()),
        ];
        sections.push(lines.into_iter().flatten().map(|line| line + "\n").collect::<String>());
    }
    if let (Some(node), []) = (node, &sections[..]) {
        let (source, names) = (&compiled.name, list(labels));
        return Err(Error::refused(format!(
            "{source}: no node is named `{node}` (there are: {names})"
        )));
    }
    Ok(sections.join("\n"))
}

/// The nodes, the values that no node computes because they lie inside others, and the weights.
fn graph(compiled: &Compiled) -> String {
    let Compiled { parts, choices, .. } = compiled;
    // A node with open sizes has a copy for each of its schedules.
    let (mut graph, mut choices) = (compiled.graph.clone(), choices.iter());
    graph.nodes.retain(|_| choices.next().is_none_or(|choice| !choice.is_alternative));
    let graph = &graph;
    let parts = graph.values.iter().zip(parts).filter_map(|(value, &part)| {
        let (whole, start) = (&graph.value(part?.whole).name, part?.start);
        Some(comment(&format!("{} lies in {whole}, from element {start}", value.name)) + "\n")
    });
    let bytes = WeightTraffic::new(&compiled.graph, compiled).bytes;
    let weights = match graph.is_open() {
        true => String::new(),
        false => format!("# a call reads {bytes} bytes of weights\n"),
    };
    parts.fold(graph.to_string(), |text, line| text + &line) + &weights
}

/// One node's task at a stage after the graph, under the node's own names for its tensors.
fn body(compiled: &Compiled, node: usize, stage: Stage) -> Result<String> {
    let (layer, task_names) =
        (&compiled.layers[compiled.layer_of[node]], &compiled.task_names[node]);
    let mut task = task_names.user_task(layer.open.as_ref().map_or(&layer.task, |it| &it.task));
    task.func.name.clone_from(&compiled.graph.nodes[node].name);
    let schedule = task_names.user_schedule(&layer.program.schedule);
    let general = || match task.func.is_open() {
        true => generalize(&task, &schedule, &compiled.target).map_err(Error::failed),
        false => Ok(schedule.clone()),
    };
    Ok(match stage {
        Stage::Graph | Stage::Expr => {
            format!("# {}\n{}{}", task_text(&task).layouts, candidates(&task), task.func)
        }
        Stage::Schedule => {
            let reuses =
                tunesmith_schedule::explain(&task.at_typical_sizes(), &schedule, &compiled.target);
            reuses.iter().fold(general()?.to_string(), |text, line| text + &comment(line) + "\n")
        }
        Stage::Loops => tunesmith_schedule::lower(&task, &general()?, &compiled.target)
            .map_err(Error::failed)?
            .to_string(),
        Stage::Asm | Stage::Source => {
            let (isa, program) =
                (compiled.target.isa, Program::compile(&task, schedule, &compiled.target)?);
            match (stage, program.generated, isa) {
                (Stage::Asm, Generated::Machine(object), _) => object.disassemble(),
                (Stage::Asm, Generated::Source(source), Isa::Gpu(gpu)) if gpu.api == Api::Cuda => {
                    nvrtc::compile(&source.text(), gpu.capability).map_err(Error::refused)?.ptx
                }
                (Stage::Asm, ..) => {
                    return Err(Error::refused(format!(
                        "the target {isa} has no asm of ours; show its source"
                    )));
                }
                (_, Generated::Source(source), _) => source.text(),
                _ => {
                    return Err(Error::refused(format!(
                        "the target {isa} has no source; show its asm, or use c, opencl or cuda"
                    )));
                }
            }
        }
    })
}

/// Makes a comment of one line, even if a model's names have line breaks in them.
fn comment(text: &str) -> String {
    format!("# {}", text.replace(char::is_control, " "))
}

fn comment_in(stage: Stage, text: &str) -> String {
    comment(text).replacen('#', if stage == Stage::Source { "//" } else { "#" }, 1)
}

/// A comment for each tensor whose layouts the user has listed.
fn candidates(task: &Task) -> String {
    let lines = task.candidates.iter().map(|(id, layouts)| {
        let layouts = list(layouts.iter().map(|layout| format!("[{layout}]")));
        format!("# candidates for {}: {layouts}\n", task.func.tensor(*id).name)
    });
    lines.collect()
}
