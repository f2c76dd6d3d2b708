//! A `dot` loop on a GPU, which tensor cores run.
//!
//! The outputs are dealt out as in any other schedule. The last two thread loops are a warp's groups
//! and their members. The left factor may move with the groups, the right one with the members, and
//! each with some of the unrolled outputs, which go to the instructions in pairs.
//!
//! ```text
//! thread i.2 < 8: thread j.1 < 4: unroll i.1 < 2: unroll j.2 < 2: dot k.1 < 16:
//!     Y[16*i.0 + 8*i.1 + i.2, 8*j.0 + 2*j.1 + j.2] += A[.., k] * B[k, ..]
//! ```

use tunesmith_ir::outline::{Loop, LoopKind};
use tunesmith_ir::{BinaryOp, Expr, Func, Gpu, ReduceOp, WarpDot};

use super::{GpuStage, select_loops};
use crate::scheduled_func::{Refusal, iterations};

pub struct WarpTile {
    pub kind: WarpDot,
    pub dot: Loop,
    pub group: Loop,
    pub member: Loop,
    /// The left and the right factor, each with the unrolled loops over its outputs.
    pub sides: [(Expr, Vec<Loop>); 2],
}

/// The two factors of a stage's term, if it is a plain sum of products.
fn factors(body: &Expr) -> Option<[&Expr; 2]> {
    match body.reduction()? {
        (ReduceOp::Sum, _, term @ Expr::Binary(BinaryOp::Mul, a, b)) => {
            (!term.any(&|node| matches!(node, Expr::Lookup(..)))).then_some([a, b])
        }
        _ => None,
    }
}

/// How many terms a `dot` loop of a stage with this body must have, if tensor cores can run one.
pub fn dot_terms(func: &Func, body: &Expr, gpu: Gpu) -> Option<i64> {
    WarpDot::of(factors(body)?, &func.tensors, func.numerics, gpu).map(|kind| kind.terms(gpu))
}

impl WarpTile {
    pub(super) fn of(stage: &GpuStage, gpu: Gpu) -> Result<Option<Self>, Refusal> {
        let mut dots = stage.unrolled.iter().copied().filter(|each| each.kind == LoopKind::Dot);
        let (Some(dot), func) = (dots.next(), &stage.scheduled.func) else { return Ok(None) };
        match dot_terms(func, &stage.body, gpu) {
            Some(terms) if terms == dot.extent && dots.next().is_none() => {}
            Some(terms) => {
                return Err(format!("tensor cores take one `dot` loop, of {terms} terms"));
            }
            None => return Err("this GPU has no tensor cores for its terms".into()),
        }
        let is = |each: Loop, extent| !each.reduces && each.extent == extent;
        let (group, member) = match stage.threads[..] {
            [.., group, member] if is(group, WarpDot::GROUPS) && is(member, WarpDot::MEMBERS) => {
                (group, member)
            }
            _ => return Err("its last two thread loops must be over 8 and 4 outputs".into()),
        };
        let mut pair = factors(&stage.body).expect("it has a dot product");
        pair.sort_by_key(|factor| factor.uses(member.var));
        let [left, right] = pair;
        let outputs = select_loops(&stage.unrolled, false);
        let (columns, rows): (Vec<Loop>, Vec<Loop>) =
            outputs.iter().partition(|each| right.uses(each.var));
        if right.uses(group.var) || columns.iter().chain([&member]).any(|it| left.uses(it.var)) {
            return Err("within a warp, each loop over outputs may move only one factor".into());
        }
        if iterations(&rows) % 2 != 0 || iterations(&columns) % 2 != 0 {
            return Err("each thread must have an even number of rows and of columns".into());
        }
        let mut in_warp = outputs.iter().chain([&group, &member]);
        if in_warp.any(|each| stage.term_tests.iter().any(|test| test.uses(each.var))) {
            return Err("all the outputs of a warp must have the same terms".into());
        }
        let kind = WarpDot::of(pair, &func.tensors, func.numerics, gpu).expect("it has one");
        let sides = [(left.clone(), rows), (right.clone(), columns)];
        Ok(Some(Self { kind, dot, group, member, sides }))
    }
}
