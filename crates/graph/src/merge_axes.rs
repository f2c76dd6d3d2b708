//! Merges an open batch axis into the axis that follows it, so that a matrix product has all of its
//! rows in one loop. A schedule that was chosen for a batch of 1 would otherwise go through the
//! weights once for each item of the batch.
//!
//! ```text
//! before   Y[b < B, s < S, j] = sum[k](X[b, s, k] * W[k, j]) + R[S*b + s, j]
//! after    Y[b < 1, s < B*S, j] = sum[k](X[b, s, k] * W[k, j]) + R[s, j]
//! ```

use tunesmith_ir::{Embedding, Expr, Index, Layout, Piece, Size, Stage, Task, TensorDecl, Var};

/// Merges each open axis that is typically 1 into the next axis, if the task uses the two only
/// together. The shapes of tensors change, but no element moves in memory, and the task keeps its
/// key [at typical sizes](Task::at_typical_sizes).
pub fn merge_open_axes(task: &mut Task) {
    if crate::ordered::is_ordered(&task.func) {
        return;
    }
    while let Some(merged) = pairs(task).into_iter().find_map(|pair| merged(task, pair)) {
        *task = merged;
    }
}

/// The extents of each batch axis and of the axis after it.
fn pairs(task: &Task) -> Vec<[Size; 2]> {
    let mut pairs = Vec::new();
    for extents in task.func.tensors.iter().flat_map(|tensor| tensor.shape.windows(2)) {
        let pair @ [batch, rows] = [extents[0], extents[1]];
        if batch.is_open() && batch.typical() == 1 && rows.typical() > 1 && !pairs.contains(&pair) {
            pairs.push(pair);
        }
    }
    pairs
}

/// The task with the pair merged in every tensor that has it, if that is legal.
fn merged(task: &Task, pair @ [batch, rows]: [Size; 2]) -> Option<Task> {
    let position = |tensor: &TensorDecl| tensor.shape.windows(2).position(|two| two == pair);
    let batch_axes = Vec::from_iter(task.func.tensors.iter().map(position));
    let candidates = task.candidates.iter().flat_map(|(id, all)| all.iter().map(|one| (id.0, one)));
    let mut layouts = task.layouts.iter().enumerate().chain(candidates);
    layouts
        .all(|(tensor, layout)| batch_axes[tensor].is_none_or(|axis| is_contiguous(layout, axis)))
        .then_some(())?;
    // The items of an embedded tensor have gaps between them.
    let has_gaps = |embedding: &Embedding| {
        let batch_axis = batch_axes[embedding.tensor(&task.func).0];
        batch_axis.is_some_and(|axis| (axis..=axis + 1).contains(&embedding.axis))
    };
    (!task.embeddings.iter().any(has_gaps)).then_some(())?;

    let mut task = task.clone();
    for (tensor, axis) in task.func.tensors.iter_mut().zip(&batch_axes) {
        if let Some(axis) = *axis {
            (tensor.shape[axis], tensor.shape[axis + 1]) = (1.into(), batch * rows);
        }
    }
    for stage in &mut task.func.stages {
        merge_stage(stage, pair, &batch_axes)?;
        if let Some(axis) = batch_axes[stage.output.0] {
            stage.respell_unit_axis(Var(axis), &task.func.tensors);
        }
    }
    // A read may no longer be provably inside its tensor.
    task.func.verify().is_ok().then_some(task)
}

/// Whether `axis` and the next one are unblocked, and follow each other in memory.
fn is_contiguous(layout: &Layout, axis: usize) -> bool {
    let pieces = [axis, axis + 1].map(|axis| Piece { axis, step: 1 });
    pieces.iter().all(|piece| layout.steps(piece.axis) == [1])
        && layout.0.windows(2).any(|two| two == pieces)
}

/// Rewrites a stage for the merged tensors, or returns `None` if it uses an axis of the pair alone.
/// `batch_axes` has the position of the pair in each tensor.
fn merge_stage(
    stage: &mut Stage,
    [batch, rows]: [Size; 2],
    batch_axes: &[Option<usize>],
) -> Option<()> {
    let (old_ranges, own) = (stage.ranges(), batch_axes[stage.output.0].map(Var));
    if let Some(Var(axis)) = own {
        stage.axes[axis + 1].extent = batch * rows;
    }
    // The old row is the merged row minus `rows * item`. So the item cancels from an index exactly
    // if the index depends only on the merged row.
    let ranges = stage.ranges();
    let old_value = |var: Var| match own {
        Some(item) if var.0 == item.0 + 1 => Index::from(var) - Index::from(item) * rows,
        _ => var.into(),
    };
    let rewritten = |index: &Index| {
        Some(index.substitute(&old_value, &ranges)).filter(|new| own.is_none_or(|b| !new.uses(b)))
    };
    let rewrite_node = |node: &mut Expr| {
        let read = match node {
            Expr::Index(index) | Expr::Table(_, index) => {
                return rewritten(index).map(|new| *index = new);
            }
            Expr::Read(read) => read,
            _ => return Some(()),
        };
        let (subscripts, axis) = (&mut read.subscripts, batch_axes[read.tensor.0]);
        let mut names_item = false;
        if let Some(axis) = axis {
            let (item, row) = (std::mem::take(&mut subscripts[axis]), &mut subscripts[axis + 1]);
            // A row outside its axis gives the fill, but merged it would be one of another item.
            (item.is_below(batch, &old_ranges) && row.is_below(rows, &old_ranges)).then_some(())?;
            names_item = own.is_some() && item.as_var() == own;
            row.add_multiple(&item, rows);
        }
        for subscript in subscripts.iter_mut() {
            *subscript = rewritten(subscript)?;
        }
        if let Some(axis) = axis {
            subscripts[axis + 1].as_var()?;
            subscripts[axis] = own.filter(|_| names_item).map(Index::from).unwrap_or_default();
        }
        Some(())
    };
    let mut is_legal = true;
    stage.body.rewrite(&mut |node| is_legal = is_legal && rewrite_node(node).is_some());
    if let Some(Var(axis)) = own {
        stage.axes[axis].extent = 1.into();
    }
    is_legal.then_some(())
}
