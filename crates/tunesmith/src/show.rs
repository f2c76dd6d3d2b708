//! Printing a stage of compilation.

use std::str::FromStr;

use tunesmith_ir::Task;

use crate::pipeline::{self, Layer, Purpose};
use crate::tensor::list;
use crate::{Error, Model, Options, Result};

/// A stage of compilation. The text of each is for people, and may change between releases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// The nodes after folding and fusion, with their shapes and layouts.
    Graph,
    /// Each task's index expression.
    Expr,
    /// Each task's schedule.
    Schedule,
    /// The loops that the schedule means.
    Loops,
    /// The machine code.
    Asm,
}

impl FromStr for Stage {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let fault = match name {
            "graph" => return Ok(Self::Graph),
            "expr" => return Ok(Self::Expr),
            "schedule" => return Ok(Self::Schedule),
            "loops" => return Ok(Self::Loops),
            "asm" => return Ok(Self::Asm),
            "source" => "needs a target that is compiled from source, and those are not built yet",
            _ => "is unknown",
        };
        let stages = "graph, expr, schedule, loops or asm";
        Err(Error::refused(format!("the stage `{name}` {fault}; use {stages}")))
    }
}

/// The text of a stage, as a [`Session`](crate::Session) with these options would have it.
/// After the graph, `node` picks the task of one node by name; by default all are shown.
pub fn show(model: Model, options: &Options, stage: Stage, node: Option<&str>) -> Result<String> {
    let compiled = pipeline::compile(model, options, Purpose::Read)?;
    let body: fn(&Layer) -> String = match (stage, node) {
        (Stage::Graph, None) => return Ok(compiled.graph.to_string()),
        (Stage::Graph, Some(_)) => return Err(Error::refused("the graph is only shown whole")),
        (Stage::Expr, _) => |layer| format!("# {}\n{}", layouts(&layer.task), layer.task.func),
        (Stage::Schedule, _) => |layer| layer.program.schedule.to_string(),
        (Stage::Loops, _) => |layer| layer.program.routine.to_string(),
        (Stage::Asm, _) => |layer| layer.program.object.disassemble(),
    };
    let mut names = vec![Vec::new(); compiled.layers.len()];
    for (node, &layer) in compiled.graph.nodes.iter().zip(&compiled.layer_of) {
        names[layer].push(node.name.as_str());
    }
    let layers = compiled.layers.iter().zip(&names);
    let wanted = layers.filter(|(_, names)| node.is_none_or(|node| names.contains(&node)));
    let sections = wanted.map(|(layer, names)| {
        let how =
            if layer.count == 0 { "run at load".to_owned() } else { layer.origin.to_string() };
        format!("# {} ({how})\n{}\n", list(names), body(layer).trim_end())
    });
    let sections: Vec<_> = sections.collect();
    if let (Some(node), []) = (node, &sections[..]) {
        let (source, names) = (&compiled.name, list(names.concat()));
        return Err(Error::refused(format!(
            "{source}: no node is named `{node}` (there are: {names})"
        )));
    }
    let skipped = compiled.skipped.iter().map(|notice| format!("# {notice}\n"));
    Ok(skipped.chain(sections).collect::<Vec<_>>().join("\n"))
}

/// The layouts of a task's arguments and outputs.
pub(crate) fn layouts(task: &Task) -> String {
    let fixed = task.func.arguments().chain(task.func.outputs.iter().copied());
    list(fixed.map(|id| format!("{} [{}]", task.func.tensor(id).name, task.layouts[id.0])))
}
