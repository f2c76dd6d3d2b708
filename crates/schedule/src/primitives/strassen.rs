//! Strassen's algorithm, for a sum of products over one axis: seven half-size matrix products in
//! place of eight.
//!
//! ```text
//! Y[i, j] = f(sum[k](A[i, k] * B[k, j]))
//! ```
//!
//! becomes, for halves of `m × l` and `l × n`, and small tables `L`, `R` and `C`:
//!
//! ```text
//! Y.left[p, i, k]     = sum[u, v](L[p, u, v] * A[m*u + i, l*v + k])
//! Y.right[p, k, j]    = sum[u, v](R[p, u, v] * B[l*u + k, n*v + j])
//! Y.products[p, i, j] = sum[k](Y.left[p, i, k] * Y.right[p, k, j])
//! Y[i, j]             = f(sum[p](C[p, i / m, j / n] * Y.products[p, i % m, j % n]))
//! ```
//!
//! With two levels the same holds for quarters, and 49 products.

use std::sync::Arc;

use tunesmith_ir::{
    Axis, BinaryOp, DType, Expr, Index, Read, ReduceOp, Scalar, Stage, TensorId, Var,
};

use super::over_axes;
use crate::scheduled_func::{Refusal, ScheduledFunc};

/// For each of the seven products, the coefficient of each quadrant in row-major order.
type Table = [[i8; 4]; 7];

const LEFT: Table = [
    [1, 0, 0, 1],
    [0, 0, 1, 1],
    [1, 0, 0, 0],
    [0, 0, 0, 1],
    [1, 1, 0, 0],
    [-1, 0, 1, 0],
    [0, 1, 0, -1],
];
const RIGHT: Table = [
    [1, 0, 0, 1],
    [1, 0, 0, 0],
    [0, 1, 0, -1],
    [-1, 0, 1, 0],
    [0, 0, 0, 1],
    [1, 1, 0, 0],
    [0, 0, 1, 1],
];
const RESULT: Table = [
    [1, 0, 0, 1],
    [0, 0, 1, -1],
    [0, 1, 0, 1],
    [1, 0, 1, 0],
    [-1, 1, 0, 0],
    [0, 0, 0, 1],
    [1, 0, 0, 0],
];

/// The axes of a stage that is a matrix product.
pub struct MatrixProduct<'a> {
    operands: [&'a Read; 2],
    /// The rows, the terms and the columns.
    pub axes: [Var; 3],
    /// The other output axes.
    batch: Vec<Var>,
}

impl<'a> MatrixProduct<'a> {
    pub fn find(scheduled: &'a ScheduledFunc, output: TensorId) -> Option<Self> {
        let (stage, rank) = (scheduled.stage(output), scheduled.func.tensor(output).shape.len());
        let (ReduceOp::Sum, &[terms], Expr::Binary(BinaryOp::Mul, a, b)) =
            stage.body.reduction()?
        else {
            return None;
        };
        let (Expr::Read(a), Expr::Read(b)) = (&**a, &**b) else { return None };
        let uses = |read: &Read, var| read.subscripts.iter().any(|at| at.uses(var));
        let longest_unshared = |read, other| {
            let axes = (0..rank).map(Var).filter(|&var| uses(read, var) && !uses(other, var));
            axes.max_by_key(|var| stage.axes[var.0].extent.typical())
        };
        let (rows, columns) = (longest_unshared(a, b)?, longest_unshared(b, a)?);
        // The columns are the later axis, which is the likelier to be contiguous.
        let (operands, rows, columns) =
            if rows < columns { ([a, b], rows, columns) } else { ([b, a], columns, rows) };
        let batch = (0..rank).map(Var).filter(|var| ![rows, columns].contains(var)).collect();
        let is_plain = scheduled.func.tensor(a.tensor).dtype == DType::F32
            && scheduled.conditions[output.0].is_empty();
        is_plain.then_some(Self { operands, axes: [rows, terms, columns], batch })
    }
}

/// Expands a table to `levels` levels, indexed by product, block row and block column.
fn entries(table: &Table, levels: u32) -> Arc<[Scalar]> {
    let side = 2usize.pow(levels);
    let entry = |at: usize| {
        let (product, row, column) = (at / (side * side), at / side % side, at % side);
        let factors = (0..levels).map(|level| {
            let quadrant = 2 * (row >> level & 1) + (column >> level & 1);
            table[product / 7usize.pow(level) % 7][quadrant]
        });
        Scalar::F32(factors.product::<i8>().into())
    };
    (0..7usize.pow(levels) * side * side).map(entry).collect()
}

pub fn rewrite(
    scheduled: &mut ScheduledFunc,
    output: TensorId,
    levels: i64,
) -> Result<(), Refusal> {
    scheduled.require_untouched(output)?;
    let levels @ 1..=2 = u32::try_from(levels).unwrap_or(0) else {
        return Err("there may be one level or two".into());
    };
    let product =
        MatrixProduct::find(scheduled, output).ok_or("the stage is not a product of matrices")?;
    let (operands, batch) = (product.operands.map(Read::clone), product.batch);
    let [rows, terms, columns] = product.axes;

    // Each of the three axes shrinks to one block's extent. New axes `u` and `v` pick the block.
    let (whole, side) = (scheduled.stage(output).clone(), 2i64.pow(levels));
    let mut blocks = whole.clone();
    let which = blocks.add_axis("p", 7i64.pow(levels));
    let counters = ["u", "v"].map(|name| blocks.add_axis(name, side));
    let size = |var: Var| whole.axes[var.0].extent.div_ceil(side);
    [rows, terms, columns].into_iter().for_each(|var| blocks.axes[var.0].extent = size(var));
    let entry = |table, which: Var, row: Index, column: Index| {
        Expr::Table(entries(table, levels), (Index::from(which) * side + row) * side + column)
    };

    let sides = [("left", &LEFT, [rows, terms]), ("right", &RIGHT, [terms, columns])];
    let mut factors = sides.into_iter().zip(&operands).map(|((name, table, cut), read)| {
        let used = batch.iter().filter(|&&var| read.subscripts.iter().any(|at| at.uses(var)));
        let kept: Vec<Var> = [which].iter().chain(used).chain(&cut).copied().collect();
        let (all, rank) = ([&kept[..], &counters].concat(), kept.len());
        let position = |at: usize| Index::from(Var(rank + at)) * size(cut[at]) + Var(rank - 2 + at);
        let (axes, read) =
            over_axes(&blocks, &all, read, &[0, 1].map(|at| (cut[at], position(at))));
        let inside = [0, 1].map(|at| -position(at) + (whole.axes[cut[at].0].extent - 1));
        let (u, v) = (Var(rank), Var(rank + 1));
        let term = entry(table, Var(0), u.into(), v.into()) * Expr::Read(read);
        let body = Expr::Reduce(ReduceOp::Sum, vec![u, v], term.into());
        let sums = scheduled.add_stage(output, name, rank, axes, body, inside.into());
        Read { tensor: sums, subscripts: kept.into_iter().map(Index::from).collect(), fill: None }
    });
    let factors = [(); 2].map(|()| factors.next().expect("there are two operands"));

    let all = [&[which], &batch[..], &[rows, columns, terms]].concat();
    let [(axes, left), (_, right)] = factors.map(|read| over_axes(&blocks, &all, &read, &[]));
    let (rank, term) = (all.len() - 1, Expr::Read(left) * Expr::Read(right));
    let body = Expr::Reduce(ReduceOp::Sum, vec![Var(rank)], term.into());
    let products = scheduled.add_stage(output, "products", rank, axes, body, Vec::new());

    let mut stage: Stage = whole.clone();
    let Axis { name, extent } = &blocks.axes[which.0];
    let (which, ranges) = (stage.add_axis(name, *extent), stage.ranges());
    let block = |var: Var| Index::from(var).div_floor(size(var), &ranges);
    let within = [rows, columns].map(|var| Index::from(var).mod_floor(size(var), &ranges));
    let subscripts = [which].into_iter().chain(batch).map(Index::from).chain(within).collect();
    let term =
        entry(&RESULT, which, block(rows), block(columns)) * Expr::read(products, subscripts);
    stage.body.replace_reduction(Expr::Reduce(ReduceOp::Sum, vec![which], term.into()));
    scheduled.redefine(stage, Vec::new());
    Ok(())
}
