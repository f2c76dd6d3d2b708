//! Recognises the stages that only slice or concatenate contiguous ranges of row-major memory.
//! The smaller tensors of such a stage are *parts* of the larger one, the *whole*.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use tunesmith_ir::{
    BinaryOp, Expr, Index, Layout, Node, Read, Shape, Size, Stage, TensorId, ValueId, Var,
};

/// A tensor with at least this many contiguous slices keeps them as views.
pub const MANY_SLICES: usize = 4;

/// The location of a value inside `whole`, `start` elements from its beginning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    pub whole: ValueId,
    pub start: Size,
}

/// If the node only slices or concatenates, each value that could lie inside another and where.
/// `None` if a value occurs twice, since it cannot lie in two places.
pub fn parts_of(Node { func, inputs, outputs, .. }: &Node) -> Option<Vec<(ValueId, Part)>> {
    let ([stage], &[output]) = (&func.stages[..], &outputs[..]) else { return None };
    let parts = parts_in(stage, |tensor| &func.tensor(tensor).shape)?.into_iter();
    let values: HashMap<_, _> = func.arguments().zip(inputs.iter().copied()).collect();
    let value_of = |tensor| values.get(&tensor).copied().unwrap_or(output);
    let parts =
        parts.map(|(part, whole, start)| (value_of(part), Part { whole: value_of(whole), start }));
    let (parts, mut seen) = (Vec::from_iter(parts), HashSet::new());
    parts.iter().all(|(value, _)| seen.insert(*value)).then_some(parts)
}

/// If a stage only slices or concatenates contiguous ranges, returns `(part, whole, start)` for
/// each part.
pub fn parts_in<'a>(
    stage: &Stage,
    shape_of: impl Fn(TensorId) -> &'a [Size],
) -> Option<Vec<(TensorId, TensorId, Size)>> {
    if let Some((source, start)) = contiguous_slice(stage, &shape_of) {
        return Some(vec![(stage.output, source, start)]);
    }
    let shape = shape_of(stage.output);
    // An open axis counts even if it is typically 1, since parts along a later axis interleave.
    let axis = shape.iter().position(|&extent| extent != 1)?;
    let mut operands = Vec::new();
    collect_operands(&stage.body, axis, 0.into()..shape[axis], &mut operands)?;
    let (ranges, stride) = (stage.ranges(), shape[axis + 1..].elements());
    let mut parts = Vec::new();
    for (read, span) in operands {
        let mut expected = shape.to_vec();
        expected[axis] = span.end - span.start;
        let is_shifted = |(at, subscript): (usize, &Index)| {
            let shift = (Index::from(Var(at)) - subscript.clone()).simplify(&ranges);
            shift.as_size() == Some(if at == axis { span.start } else { 0.into() })
        };
        let fits =
            shape_of(read.tensor) == expected && read.subscripts.iter().enumerate().all(is_shifted);
        parts.push(fits.then_some((read.tensor, stage.output, span.start * stride))?);
    }
    Some(parts)
}

/// If a stage copies one contiguous range of a row-major tensor, returns that tensor and the
/// range's start.
pub fn contiguous_slice<'a>(
    stage: &Stage,
    shape_of: impl Fn(TensorId) -> &'a [Size],
) -> Option<(TensorId, Size)> {
    let Expr::Read(read) = &stage.body else { return None };
    let ranges = stage.ranges();
    let offset = |tensor, subscripts: &[Index]| {
        Layout::row_major(subscripts.len()).offset(shape_of(tensor), subscripts, &ranges)
    };
    let identity: Vec<Index> =
        (0..shape_of(stage.output).len()).map(|axis| Var(axis).into()).collect();
    let distance = offset(read.tensor, &read.subscripts) - offset(stage.output, &identity);
    Some((read.tensor, distance.simplify(&ranges).as_size().filter(|_| read.fill.is_none())?))
}

/// Collects the operands of a concatenation, which is a tree of selects on the position along
/// `axis`. Each read comes with the positions that it covers. `None` if `expr` has another form.
fn collect_operands<'a>(
    expr: &'a Expr,
    axis: usize,
    span: Range<Size>,
    operands: &mut Vec<(&'a Read, Range<Size>)>,
) -> Option<()> {
    match expr {
        Expr::Read(read) => operands.push((read, span)),
        Expr::Select(test, low, high) => {
            let Expr::Binary(BinaryOp::Lt, position, cut) = &**test else { return None };
            let (Expr::Index(position), Some(cut)) = (&**position, cut.as_size()) else {
                return None;
            };
            let is_inside = span.start.is_at_most(cut) && cut.is_at_most(span.end);
            (position.as_var() == Some(Var(axis)) && is_inside).then_some(())?;
            collect_operands(low, axis, span.start..cut, operands)?;
            collect_operands(high, axis, cut..span.end, operands)?;
        }
        _ => return None,
    }
    Some(())
}
