//! Checks the layouts in `Options::layouts`, and hands them to the tasks that they concern.

use std::collections::{BTreeMap, BTreeSet};

use tunesmith_graph::{Optimized, traced_task_of};
use tunesmith_ir::{Expr, Layout, Node, Role, Shape, Task, TensorId, Var};

use crate::compiled::runs_at_load;
use crate::message::list;
use crate::tensor_names::{ModelNames, TaskNames};
use crate::{Error, Result};

/// The most layouts for one tensor.
const MAX_CANDIDATES: usize = 64;

/// A block may be this long even if its axis is shorter, so that it can fill a few vectors.
const ANY_AXIS_STEP: i64 = 64;

/// Padding may grow a tensor by this factor, or to `SMALL_ELEMENTS` if that is more.
const MAX_GROWTH: i64 = 64;
const SMALL_ELEMENTS: i64 = 1 << 16;

/// Returns each node's task, with the `wanted` layouts as its candidates, and the user's names for
/// its tensors. A value that passes between two nodes gets the first of its wanted layouts.
pub fn tasks(
    Optimized { graph, names: node_names }: &mut Optimized,
    constant: &[bool],
    names: &ModelNames,
    wanted: &BTreeMap<String, Vec<String>>,
) -> Result<Vec<(Task, TaskNames)>> {
    let ports = Vec::from_iter(graph.ports());
    for (id, value) in graph.values.iter_mut().enumerate() {
        let is_port = || ports.iter().any(|port| port.0 == id);
        if let Some(texts) = wanted.get(&value.name).filter(|_| !is_port() && !constant[id]) {
            value.layout = candidates(&value.name, texts, &value.shape.typical())?.swap_remove(0);
        }
    }
    let (mut tasks, mut usable, mut constants) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for (node, node_names) in graph.nodes.iter().zip(&*node_names) {
        let (mut task, sources) = traced_task_of(graph, node);
        let user_names: Vec<_> = sources.into_iter().map(|id| Some(&*node_names[id?.0])).collect();
        for (id, name) in
            user_names.iter().enumerate().filter_map(|(id, name)| Some((id, (*name)?)))
        {
            if is_constant(node, &task, id, constant) {
                constants.insert(name);
            } else if names.contains(name) {
                usable.insert(name);
                if let Some(texts) = wanted.get(name) {
                    let layouts = candidates(name, texts, &task.func.tensors[id].shape.typical())?;
                    task.candidates.push((TensorId(id), layouts));
                }
            }
        }
        let shown =
            user_names.iter().zip(&task.func.tensors).enumerate().map(|(id, (name, tensor))| {
                let is_inner =
                    tensor.role == Role::Computed && !task.func.outputs.contains(&TensorId(id));
                let name = name.unwrap_or(&tensor.name);
                if is_inner { names.shorten(name, &node.name) } else { name }
            });
        let task_names = TaskNames::new(&task, &shown.collect::<Vec<_>>());
        tasks.push((task, task_names));
    }
    let Some(name) = wanted.keys().find(|name| !usable.contains(name.as_str())) else {
        return Ok(tasks);
    };
    let why = if names.is_constant(name) || constants.contains(name.as_str()) {
        "it is a constant, which its reader's schedule packs"
    } else if names.contains(name) {
        "it is fused away or unused, and never stored"
    } else {
        "no tensor has that name"
    };
    Err(Error::refused(format!(
        "cannot give `{name}` a layout: {why} (these can have one: {})",
        list(usable)
    )))
}

/// Whether the task only copies a tensor from one layout to another.
pub fn is_conversion(Task { func, layouts, .. }: &Task) -> bool {
    let [stage] = &func.stages[..] else { return false };
    let Expr::Read(read) = &stage.body else { return false };
    let shape = &func.tensor(stage.output).shape;
    func.tensor(read.tensor).shape == *shape
        && layouts[read.tensor.0] != layouts[stage.output.0]
        && read.subscripts.iter().enumerate().all(|(axis, subscript)| {
            subscript.as_var() == Some(Var(axis))
                || (shape[axis] == 1 && subscript.as_constant() == Some(0))
        })
}

fn is_constant(node: &Node, task: &Task, tensor: usize, constant: &[bool]) -> bool {
    runs_at_load(node, constant) || task.func.tensors[tensor].role == Role::Constant
}

/// Parses the layouts given for one tensor. The result has at least one, and no repeats.
fn candidates(name: &str, texts: &[String], shape: &[i64]) -> Result<Vec<Layout>> {
    if !(1..=MAX_CANDIDATES).contains(&texts.len()) {
        return Err(Error::refused(format!(
            "`{name}` is given {} layouts, but takes 1 to {MAX_CANDIDATES}",
            texts.len()
        )));
    }
    let mut layouts = Vec::new();
    for text in texts {
        let layout = parse(text, shape).map_err(|why| {
            let text = text.trim();
            Error::refused(format!("the layout `{text}` does not suit `{name}` {shape:?}: {why}"))
        })?;
        if !layouts.contains(&layout) {
            layouts.push(layout);
        }
    }
    Ok(layouts)
}

fn parse(text: &str, shape: &[i64]) -> Result<Layout, String> {
    let layout: Layout = text.parse()?;
    layout.check(shape.len())?;
    for piece in &layout.0 {
        let most = ANY_AXIS_STEP.max(2 * shape[piece.axis]);
        if piece.step > most {
            return Err(format!("a step of axis {} can be at most {most}", piece.axis));
        }
    }
    let (elements, padded) = (shape.iter().product::<i64>(), layout.elements(shape).typical());
    if padded > SMALL_ELEMENTS.max(MAX_GROWTH * elements) {
        return Err(format!("padding would make it more than {MAX_GROWTH} times as large"));
    }
    Ok(layout)
}

#[cfg(test)]
mod tests {
    use tunesmith_ir::language::Definition;

    use super::*;

    #[test]
    fn a_conversion_is_a_plain_copy_into_another_layout() {
        let converts = |body: &str, layout: &str| {
            let source = format!("def f(X: f32[4, 4]) -> Y {{ Y[i, j] = {body} }}");
            let func = Definition::parse(&source).unwrap().instantiate(&BTreeMap::new()).unwrap();
            let mut task = Task::row_major(func);
            task.layouts[0] = layout.parse().unwrap();
            is_conversion(&task)
        };
        assert!(converts("X[i, j]", "1 0"));
        assert!(!converts("X[i, j]", "0 1"));
        assert!(!converts("X[j, i]", "1 0"));
        assert!(!converts("X[i, j] + 1", "1 0"));
    }
}
