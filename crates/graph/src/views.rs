//! Finds the nodes that need no kernel, because their result can lie inside another value's memory.
//!
//! ```text
//! Row[j] = X[3, j]                                 Row is a part of X
//! Y[i, j] = select(i < 1, A[i, j], B[i - 1, j])    A and B are written straight into Y
//! ```

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use tunesmith_ir::{
    BinaryOp, Expr, Graph, Index, Layout, Node, Read, Scalar, Stage, TensorId, ValueId, Var,
};

use crate::constant_values;
use crate::pieces::pieced_values;

/// A value that lies inside `whole`, so many elements from its start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    pub whole: ValueId,
    pub start: i64,
}

pub struct Views {
    /// For each node, whether it has nothing left to do.
    pub is_idle: Vec<bool>,
    /// By value. A whole may be a part of something else in turn.
    pub parts: Vec<Option<Part>>,
}

/// Only row-major values that stay inside the graph take part. A part starts at a multiple of
/// `alignment` elements.
pub fn find_views(graph: &Graph, alignment: i64) -> Views {
    let mut is_free: Vec<_> =
        graph.values.iter().map(|value| value.layout.is_row_major()).collect();
    is_free.iter_mut().zip(constant_values(graph)).for_each(|(free, constant)| *free &= !constant);
    graph.inputs.iter().chain(&graph.outputs).for_each(|end| is_free[end.0] = false);
    let (is_idle, parts) = (vec![false; graph.nodes.len()], vec![None; graph.values.len()]);
    let (mut views, pieced) = (Views { is_idle, parts }, pieced_values(graph));
    // A value can lie in only one other. To copy it costs less than to choose among many parts.
    let mut nodes: Vec<_> = graph.nodes.iter().enumerate().collect();
    nodes
        .sort_by_cached_key(|(_, own)| !(own.inputs.len() > 1 && pieced.contains(&own.outputs[0])));
    for (position, node) in nodes {
        let is_allowed = node.inputs.iter().chain(&node.outputs).all(|value| is_free[value.0]);
        let parts = is_allowed.then(|| parts_of(node)).flatten();
        let fits = |(value, part): &(ValueId, Part)| {
            views.parts[value.0].is_none() && part.start % alignment == 0
        };
        let parts = parts.filter(|parts| parts.iter().all(fits));
        views.is_idle[position] = parts.is_some();
        parts.into_iter().flatten().for_each(|(value, part)| views.parts[value.0] = Some(part));
    }
    views
}

/// The values that would lie inside others if the node had no kernel.
pub(crate) fn parts_of(Node { func, inputs, outputs, .. }: &Node) -> Option<Vec<(ValueId, Part)>> {
    let ([stage], &[output]) = (&func.stages[..], &outputs[..]) else { return None };
    let parts = parts_in(stage, |tensor| &func.tensor(tensor).shape)?.into_iter();
    let values: HashMap<_, _> = func.arguments().zip(inputs.iter().copied()).collect();
    let value_of = |tensor| values.get(&tensor).copied().unwrap_or(output);
    let parts =
        parts.map(|(part, whole, start)| (value_of(part), Part { whole: value_of(whole), start }));
    let (parts, mut seen) = (Vec::from_iter(parts), HashSet::new());
    parts.iter().all(|(value, _)| seen.insert(*value)).then_some(parts)
}

/// If a stage only cuts or joins stretches of memory: each part, its whole, and where it starts.
pub(crate) fn parts_in<'a>(
    stage: &Stage,
    shape_of: impl Fn(TensorId) -> &'a [i64],
) -> Option<Vec<(TensorId, TensorId, i64)>> {
    if let Some((source, start)) = stretch_read(stage, &shape_of) {
        return Some(vec![(stage.output, source, start)]);
    }
    let shape = shape_of(stage.output);
    let axis = shape.iter().position(|&extent| extent > 1)?;
    let mut pieces = Vec::new();
    add_pieces(&stage.body, axis, 0..shape[axis], &mut pieces)?;
    let (ranges, stride) = (stage.ranges(), shape[axis + 1..].iter().product::<i64>());
    let mut parts = Vec::new();
    for (read, span) in pieces {
        let mut expected = shape.to_vec();
        expected[axis] = span.end - span.start;
        let is_shifted = |(at, subscript): (usize, &Index)| {
            let shift = (Index::from(Var(at)) - subscript.clone()).simplify(&ranges);
            shift.as_constant() == Some(if at == axis { span.start } else { 0 })
        };
        let fits =
            shape_of(read.tensor) == expected && read.subscripts.iter().enumerate().all(is_shifted);
        parts.push(fits.then_some((read.tensor, stage.output, span.start * stride))?);
    }
    Some(parts)
}

/// The tensor and the start of the one stretch of row-major memory that a stage copies, if it does.
pub(crate) fn stretch_read<'a>(
    stage: &Stage,
    shape_of: impl Fn(TensorId) -> &'a [i64],
) -> Option<(TensorId, i64)> {
    let Expr::Read(read) = &stage.body else { return None };
    let ranges = stage.ranges();
    let offset = |tensor, subscripts: &[Index]| {
        Layout::row_major(subscripts.len()).offset(shape_of(tensor), subscripts, &ranges)
    };
    let own: Vec<Index> = (0..shape_of(stage.output).len()).map(|axis| Var(axis).into()).collect();
    let distance = offset(read.tensor, &read.subscripts) - offset(stage.output, &own);
    Some((read.tensor, distance.simplify(&ranges).as_constant().filter(|_| read.fill.is_none())?))
}

/// The reads that a search along `axis` chooses among, each with the positions that it serves.
fn add_pieces<'a>(
    expr: &'a Expr,
    axis: usize,
    span: Range<i64>,
    pieces: &mut Vec<(&'a Read, Range<i64>)>,
) -> Option<()> {
    match expr {
        Expr::Read(read) => pieces.push((read, span)),
        Expr::Select(test, low, high) => {
            let Expr::Binary(BinaryOp::Lt, position, cut) = &**test else { return None };
            let (Expr::Index(position), &Expr::Const(Scalar::I64(cut))) = (&**position, &**cut)
            else {
                return None;
            };
            (position.as_var() == Some(Var(axis)) && span.contains(&cut)).then_some(())?;
            add_pieces(low, axis, span.start..cut, pieces)?;
            add_pieces(high, axis, cut..span.end, pieces)?;
        }
        _ => return None,
    }
    Some(())
}
