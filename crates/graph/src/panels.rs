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

use tunesmith_ir::{Expr, Func, Isa, Layout, Node, Piece, ReduceOp, Role, TensorId};

use crate::Optimized;

/// A smaller matrix is left for each plan to pack in the layout that its schedule wants.
const LARGE_ELEMENTS: i64 = 1 << 14;

/// Packs into panels as wide as the usual register tile.
pub fn pack_panels(Optimized { graph, names }: &mut Optimized, isa: Isa) {
    let mut packed = HashMap::new();
    let nodes = std::mem::take(&mut graph.nodes).into_iter().zip(std::mem::take(names));
    for (mut node, node_names) in nodes {
        for (position, argument) in node.func.arguments().enumerate().collect::<Vec<_>>() {
            let Some(columns) = column_axis(&node.func, argument) else { continue };
            let source = node.inputs[position];
            node.inputs[position] = *packed.entry((source, columns)).or_insert_with(|| {
                let value = graph.value(source).clone();
                let name = format!("{}.panels", value.name);
                let copy = graph.add_value(&name, value.dtype, &value.shape);
                let pieces =
                    [(columns, isa.tile_vectors() * isa.lanes()), (1 - columns, 1), (columns, 1)];
                graph.values[copy.0].layout =
                    Layout(pieces.map(|(axis, step)| Piece { axis, step }).into());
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

/// The axis of a large constant matrix that runs along the outputs. The matrix must be read just
/// once, as a factor in a sum over its other axis.
fn column_axis(func: &Func, matrix: TensorId) -> Option<usize> {
    let declared = func.tensor(matrix);
    let reads = func.stages.iter().flat_map(|stage| stage.body.reads());
    let is_read_once = reads.filter(|read| read.tensor == matrix).count() == 1;
    let is_large = declared.elements().fixed().is_some_and(|count| count >= LARGE_ELEMENTS);
    (declared.role == Role::Constant && is_large && is_read_once).then_some(())?;
    func.stages.iter().find_map(|stage| {
        let (ReduceOp::Sum, &[depth], term) = stage.body.reduction()? else { return None };
        term.factors().into_iter().find_map(|factor| match factor {
            Expr::Read(read) if read.tensor == matrix => {
                let [first, second] = &read.subscripts[..] else { return None };
                let is_depth = [first.as_var()? == depth, second.as_var()? == depth];
                (is_depth[0] != is_depth[1]).then_some(usize::from(is_depth[0]))
            }
            _ => None,
        })
    })
}
