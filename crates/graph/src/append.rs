//! Makes a node that lengthens an input into an output, as a decoder does with its keys and values,
//! compute only the new rows. Whoever runs the plan puts the old rows in the output's buffer, where
//! they may already be.
//!
//! ```text
//! before   Y[h, i < P + S] = select(i < P, X[h, i], K[i - P, h])
//! after    Y[h, i < S] = K[i, h]          at row P of a buffer [h, P + S + slack]
//! ```
//!
//! The readers of `Y` find it at row 0 of that buffer. The *slack* is a new symbol, so the same
//! kernels serve a buffer with room for more rows and one with none.

use tunesmith_ir::{
    BinaryOp, DType, Embedding, Expr, Func, Graph, Index, Node, Size, SizeSymbol, Stage, TensorId,
    ValueId, Var,
};

use crate::Optimized;

/// An output that is an input with more rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Append {
    /// Positions in the graph's inputs and outputs. No node reads the input any more.
    pub input: usize,
    pub output: usize,
    pub axis: usize,
    /// The output's extent on that axis.
    pub rows: Size,
    /// The buffer's unused rows. Outputs of one extent share a symbol, so that like layers still
    /// share their tasks.
    pub slack: SizeSymbol,
}

/// Rewrites each node that appends to an `f32` input which nothing else reads. The node keeps the
/// whole output as its value, so this must be the last pass, and each node's task needs its
/// [`embeddings`]. The slacks are numbered from `symbols`, in the order of their first use.
pub fn append_in_place(Optimized { graph, names }: &mut Optimized, symbols: usize) -> Vec<Append> {
    let mut readers = vec![0; graph.values.len()];
    graph.nodes.iter().flat_map(|node| &node.inputs).for_each(|id| readers[id.0] += 1);
    let read_by_regions = Vec::from_iter(graph.region_reads());
    let position = |ports: &[ValueId], id: ValueId| {
        ports.iter().position(|&port| port == id).filter(|_| !read_by_regions.contains(&id))
    };
    let (mut appends, mut extents) = (Vec::new(), Vec::new());
    for (node, names) in graph.nodes.iter_mut().zip(names) {
        for result in 0..node.outputs.len() {
            let Some(output) = position(&graph.outputs, node.outputs[result]) else { continue };
            let Some((func, past, axis)) = without_past(&node.func, node.func.outputs[result])
            else {
                continue;
            };
            let Some(argument) = node.func.arguments().position(|id| id == past) else { continue };
            let value = node.inputs[argument];
            let Some(input) = position(&graph.inputs, value).filter(|_| readers[value.0] == 1)
            else {
                continue;
            };
            let rows = graph.values[node.outputs[result].0].shape[axis];
            extents.extend((!extents.contains(&rows)).then_some(rows));
            let number = symbols + extents.iter().take_while(|&&other| other != rows).count();
            let slack = SizeSymbol { least: 0, ..SizeSymbol::new(number, 0) };
            appends.push(Append { input, output, axis, rows, slack });
            node.func = func;
            node.inputs.remove(argument);
            names.remove(past.0);
        }
    }
    appends
}

/// Where a node's arguments and outputs lie in the buffers of the `appends`.
pub fn embeddings(graph: &Graph, node: &Node, appends: &[Append]) -> Vec<Embedding> {
    let embedding = |(port, value): (usize, &ValueId)| {
        let &Append { input, axis, slack, .. } =
            appends.iter().find(|append| graph.outputs[append.output] == *value)?;
        let past_rows = graph.value(graph.inputs[input]).shape[axis];
        let before = if port < node.inputs.len() { 0.into() } else { past_rows };
        Some(Embedding { port, axis, before, after: slack.into() })
    };
    node.inputs.iter().chain(&node.outputs).enumerate().filter_map(embedding).collect()
}

/// If `output` begins with all of another tensor along an open axis, returns a function that computes
/// only the rest and lacks that tensor, then the tensor, and the axis.
fn without_past(func: &Func, output: TensorId) -> Option<(Func, TensorId, usize)> {
    let mut func = func.clone();
    let position = func.stage_of(output)?;
    let stage = &mut func.stages[position];
    let (Var(axis), _) = comparison(&stage.body)?;
    let shape = &func.tensors[output.0].shape;
    let (first, past_rows) = take_first_part(&mut stage.body, Var(axis))?;
    let Expr::Read(read) = first else { return None };
    let (past, mut past_shape) = (read.tensor, shape.clone());
    let new_rows = std::mem::replace(past_shape.get_mut(axis)?, past_rows) - past_rows;
    let is_own = |(at, subscript): (usize, &Index)| {
        subscript.as_var() == Some(Var(at))
            || (shape[at] == 1 && subscript.as_constant() == Some(0))
    };
    let is_append = past_rows.is_open()
        && new_rows.least() > 0
        && func.tensors[past.0].dtype == DType::F32
        && func.tensors[past.0].shape == past_shape
        && read.subscripts.iter().enumerate().all(is_own);
    is_append.then_some(())?;

    func.tensors[output.0].shape[axis] = new_rows;
    stage.axes[axis].extent = new_rows;
    shift(stage, Var(axis), past_rows);
    let ranges = stage.ranges();
    stage.body.rewrite(&mut |node| {
        let Expr::Read(read) = node else { return };
        let shape = &func.tensors[read.tensor.0].shape;
        read.fill = read.fill.filter(|_| !read.stays_inside(shape, &ranges));
    });

    let mut reads = func.stages.iter().flat_map(|stage| stage.body.reads());
    (!reads.any(|read| [past, output].contains(&read.tensor))).then_some(())?;
    drop(reads);
    func.retain_tensors(|id| id != past);
    func.verify().is_ok().then_some((func, past, axis))
}

/// The variable and the bound of `select(variable < bound, ..)`.
fn comparison(expr: &Expr) -> Option<(Var, Size)> {
    let Expr::Select(test, ..) = expr else { return None };
    let Expr::Binary(BinaryOp::Lt, position, bound) = &**test else { return None };
    let Expr::Index(position) = &**position else { return None };
    Some((position.as_var()?, bound.as_size()?))
}

/// Removes the first part from a concatenation, which is a tree of selects on `axis`. Returns it with
/// its extent.
fn take_first_part(expr: &mut Expr, axis: Var) -> Option<(Expr, Size)> {
    let (_, bound) = comparison(expr).filter(|(var, _)| *var == axis)?;
    let Expr::Select(_, low, high) = expr else { return None };
    if matches!(**low, Expr::Select(..)) {
        return take_first_part(low, axis).filter(|(_, extent)| extent.is_at_most(bound));
    }
    let first = (**low).clone();
    *expr = (**high).clone();
    Some((first, bound))
}

/// Makes the stage compute at `axis` what it computed at `axis + distance`.
fn shift(stage: &mut Stage, axis: Var, distance: Size) {
    let (ranges, shifted) = (stage.ranges(), Index::from(axis) + distance);
    let replace = |var| (var == axis).then_some(&shifted);
    stage.body.map_indices(&|index| index.substitute_some(&replace, &ranges));
}
