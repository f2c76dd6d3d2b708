//! Moves masks out of the stages that they would keep from using vectors, since a lane can load
//! neither a bool nor an `i64`.
//!
//! ```text
//! before   Y[h, i, j] = select(M[i, j], sum[d](Q[h, i, d] * K[h, j, d]), -inf)
//!
//! after    T[i, j] = i32(M[i, j])
//!          Y[h, i, j] = select(bool(T[i, j]), sum[d](Q[h, i, d] * K[h, j, d]), -inf)
//! ```

use tunesmith_ir::{Axis, DType, Expr, TensorId, Var};

use crate::program::{Program, is_pointwise, points, variables};

pub fn widen_masks(program: &mut Program) {
    for mut group in std::mem::take(&mut program.groups) {
        let inner: Vec<_> = group.stages.iter().map(|stage| stage.output).collect();
        for stage in &mut group.stages {
            if program.tensor(stage.output).dtype == DType::F32
                && !program.is_constant(stage.output)
            {
                let rank = program.tensor(stage.output).shape.len();
                let summed = stage.body.reduction().map_or(&[][..], |own| own.1);
                let work = points(&stage.axes, (0..rank).map(Var).chain(summed.iter().copied()));
                widen_within(program, (&group.name, &inner), &mut stage.body, &stage.axes, work);
            }
        }
        program.groups.push(group);
    }
}

/// A group's name, and what it computes, which a mask that runs before it cannot read.
type Owner<'a> = (&'a str, &'a [TensorId]);

/// `work` is the number of points in the stage. A mask that has as many gains nothing by moving.
fn widen_within(program: &mut Program, owner: Owner, expr: &mut Expr, axes: &[Axis], work: i64) {
    let is_wide = |dtype| matches!(dtype, DType::F32 | DType::I32);
    let reads = expr.reads();
    let are_narrow = reads.iter().all(|read| !is_wide(program.tensor(read.tensor).dtype));
    let is_mask = are_narrow
        && !reads.is_empty()
        && reads.iter().all(|read| !owner.1.contains(&read.tensor))
        && is_pointwise(expr)
        && !expr.any(&|own| matches!(own, Expr::Bound(_)));
    let name = || format!("{}.mask", owner.0);
    match expr.dtype(&program.tensors) {
        _ if matches!(expr, Expr::Lookup(..)) => {}
        DType::F32 if is_mask && (2..work).contains(&points(axes, variables(expr))) => {
            *expr = program.tabulate(name(), expr.clone(), axes);
        }
        DType::Bool if is_mask && (2..work).contains(&points(axes, variables(expr))) => {
            let widened = Expr::Cast(DType::I32, expr.clone().into());
            *expr = Expr::Cast(DType::Bool, program.tabulate(name(), widened, axes).into());
        }
        _ => expr.children_mut().for_each(|child| widen_within(program, owner, child, axes, work)),
    }
}
