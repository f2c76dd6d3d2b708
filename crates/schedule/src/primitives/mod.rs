//! What each step does to a [`Program`](crate::program::Program), and when it is refused.

pub mod compute_at;
pub mod factor;
pub mod im2col;
pub mod layout;
pub mod loops;
pub mod memory;
pub mod phases;
pub mod split_reduction;
pub mod strassen;
pub mod winograd;

use tunesmith_ir::{Axis, Index, Interval, Read, Stage, Var};

/// The axes `kept` of a stage as those of a new one, and a read as that one would make it.
/// An axis in `values` takes the value there, which is over the new axes.
fn over_axes(
    stage: &Stage,
    kept: &[Var],
    read: &Read,
    values: &[(Var, Index)],
) -> (Vec<Axis>, Read) {
    let axes: Vec<_> = kept.iter().map(|var| stage.axes[var.0].clone()).collect();
    let ranges: Vec<_> = axes.iter().map(|axis| Interval::below(axis.extent)).collect();
    let value = |var| match values.iter().find(|value| value.0 == var) {
        Some((_, value)) => value.clone(),
        None => Var(kept.iter().position(|&own| own == var).expect("used axes are kept")).into(),
    };
    let subscripts = read.subscripts.iter().map(|at| at.substitute(&value, &ranges)).collect();
    (axes, Read { subscripts, ..read.clone() })
}
