//! Packs large weight matrices into panels of columns before any schedule is chosen, so that the
//! plans for many shapes can share one packed copy.
//!
//! ```text
//! before   run:   Y[i, j] = sum[k](X[i, k] * W[k, j])
//!
//! after    load:  P[k, j] = W[k, j]                       in the layout 1/16 0 1
//!          run:   Y[i, j] = sum[k](X[i, k] * P[k, j])
//! ```

use std::collections::HashMap;

use tunesmith_ir::{
    Expr, Func, Index, Layout, Node, Piece, Product, Read, ReduceOp, Role, Target, TensorId,
};

use crate::Optimized;

/// A smaller matrix is left for each plan to pack in the layout that its schedule wants.
const LARGE_ELEMENTS: i64 = 1 << 14;

/// Packs into panels as wide as the usual register tile.
pub fn pack_panels(Optimized { graph, names }: &mut Optimized, target: &Target) {
    let isa = target.isa;
    let mut packed = HashMap::new();
    let nodes = std::mem::take(&mut graph.nodes).into_iter().zip(std::mem::take(names));
    for (mut node, node_names) in nodes {
        for (position, argument) in node.func.arguments().enumerate().collect::<Vec<_>>() {
            let Some((columns, word)) = column_axis(&node.func, argument, target) else { continue };
            let source = node.inputs[position];
            node.inputs[position] = *packed.entry((source, columns, word)).or_insert_with(|| {
                let value = graph.value(source).clone();
                let name = format!("{}.panels", value.name);
                let copy = graph.add_value(&name, value.dtype, &value.shape);
                let (depth, width) = (1 - columns, isa.tile_vectors() * isa.lanes());
                let pieces = [(columns, width), (depth, word), (columns, 1), (depth, 1)];
                let pieces = pieces.into_iter().take(if word > 1 { 4 } else { 3 });
                graph.values[copy.0].layout =
                    Layout(pieces.map(|(axis, step)| Piece { axis, step }).collect());
                let mut func = Func::copy(value.dtype, &value.shape);
                func.canonicalize();
                names.push(vec![value.name, name.clone()]);
                graph.nodes.push(Node { name, func, inputs: vec![source], outputs: vec![copy] });
                copy
            });
        }
        graph.nodes.push(node);
        names.push(node_names);
    }
}

/// The axis of a large constant matrix that runs along the outputs, and how many elements along its
/// other axis make a word. The matrix must be read just once, in a sum of products over that axis.
fn column_axis(func: &Func, matrix: TensorId, target: &Target) -> Option<(usize, i64)> {
    let declared = func.tensor(matrix);
    let reads = func.stages.iter().flat_map(|stage| stage.body.reads());
    let is_read_once = reads.filter(|read| read.tensor == matrix).count() == 1;
    let is_large = declared.elements().fixed().is_some_and(|count| count >= LARGE_ELEMENTS);
    (declared.role == Role::Constant && is_large && is_read_once).then_some(())?;
    func.stages.iter().find_map(|stage| {
        let (ReduceOp::Sum, &[depth], term) = stage.body.reduction()? else { return None };
        let read = term.reads().into_iter().find(|read| read.tensor == matrix)?;
        let [first, second] = &read.subscripts[..] else { return None };
        let is_narrow = |read: &&Read| func.tensor(read.tensor).dtype.is_narrow();
        // Narrow weights are widened within the term, with scales that blocks of them share.
        let is_factor = term.factors().contains(&&Expr::Read(read.clone()))
            && first.as_var().and(second.as_var()).is_some();
        (is_factor || term.reads().iter().any(is_narrow)).then_some(())?;
        let is_depth = |at: &Index| at.uses(depth) && !at.any_var(&mut |var| var != depth);
        let is_column = |at: &Index| at.as_var().is_some_and(|var| var != depth);
        let columns = [is_column(first) && is_depth(second), is_depth(first) && is_column(second)];
        let columns = columns.iter().position(|&holds| holds)?;

        let product = Product::of(term, &func.tensors)
            .filter(|_| read.subscripts[1 - columns].as_var().is_some());
        let instructions = product.map(|it| it.instructions(&func.tensors, func.numerics, target));
        let terms = instructions.and_then(|all| Some(all.first()?.0.terms()));
        Some((columns, if declared.dtype.bits() == 4 { 8 } else { terms.unwrap_or(1) }))
    })
}
