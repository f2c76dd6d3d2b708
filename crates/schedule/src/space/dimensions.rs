//! The dimensions along which a stage is tiled, which need not be its axes.

use tunesmith_ir::outline::{Loop, LoopKind};
use tunesmith_ir::{Atom, BinaryOp, Expr, Index, TensorId, Var};

use super::sketch::Sketch;
use crate::primitives::loops::Few;
use crate::scheduled_func::ScheduledFunc;

/// In a heavy stage, each element of the largest operand serves at least this many terms.
const HEAVY_REUSE: f64 = 4.0;
/// The longest window that cannot fill a vector.
const SHORT_WINDOW: i64 = 7;

/// Whether the stage reuses its data enough for register tiles and packing to matter.
pub fn is_heavy(scheduled: &ScheduledFunc, tensor: TensorId) -> bool {
    let stage = scheduled.stage(tensor);
    let Some((_, vars, term)) = stage.body.reduction() else { return false };
    let elements = |id: TensorId| scheduled.func.tensor(id).elements().typical() as f64;
    let terms: f64 = vars.iter().map(|var| stage.axes[var.0].extent.typical() as f64).product();
    let mut largest = term.reads().iter().map(|read| elements(read.tensor)).fold(0.0, f64::max);
    term.visit(&mut |node| {
        if let Expr::Binary(BinaryOp::Nibble, word, _) = node
            && let Expr::Read(read) = &**word
        {
            let nibbles = scheduled.func.tensor(read.tensor).dtype.bits() / 4;
            largest = largest.max(elements(read.tensor) * nibbles as f64);
        }
    });
    elements(tensor) * terms >= HEAVY_REUSE * largest.max(elements(tensor))
}

/// The output axis that is the first choice for the lanes: the last one that is no short window over
/// a longer sum, as the last axes of a filter's gradient are.
pub fn first_in_lanes(scheduled: &ScheduledFunc, tensor: TensorId) -> Var {
    let (stage, rank) = (scheduled.stage(tensor), scheduled.func.tensor(tensor).shape.len());
    let extent = |var: Var| stage.axes[var.0].extent.typical();
    let (terms, reads) = (stage.body.reduction().map_or(&[][..], |it| it.1), stage.body.reads());
    let is_window = |axis: Var| {
        let mut subscripts = reads.iter().flat_map(|read| &read.subscripts);
        let is_longer = |term: &&Var| extent(**term) > extent(axis);
        let slides = |at: &Index| terms.iter().filter(is_longer).any(|&term| at.uses(term));
        extent(axis) <= SHORT_WINDOW && subscripts.any(|at| at.uses(axis) && slides(at))
    };
    let (last, mut axes) = (Var(rank.saturating_sub(1)), (0..rank).rev().map(Var));
    match rank > 0 && is_window(last) {
        true => axes.find(|&axis| extent(axis) > SHORT_WINDOW).unwrap_or(last),
        false => last,
    }
}

/// Splits each output axis that a subscript divides, as groups and phases do, so that no division
/// is left inside a tile. Returns the loops that count phases.
pub fn split_divided(sketch: &mut Sketch, stage: TensorId) -> Option<Vec<Loop>> {
    let (mut phases, loops) = (Vec::new(), sketch.loops(stage).to_vec());
    let func = sketch.scheduled.func.clone();
    let reads = func.stages[func.stage_of(stage)?].body.reads();
    for (axis, &whole) in loops.iter().enumerate().filter(|(_, each)| !each.reduces) {
        let mut divisions = Vec::new();
        for read in &reads {
            read.subscripts.iter().for_each(|at| add_divisions(at, Var(axis), &mut divisions));
        }
        let is_wanted = |&(divisor, is_remainder): &(i64, bool)| {
            divisor < whole.extent && (is_remainder || 2 * divisor >= sketch.target.isa.lanes())
        };
        if let Some((divisor, is_remainder)) = divisions.into_iter().find(is_wanted) {
            let parts = sketch.split_exactly(stage, whole, &[divisor])?;
            phases.extend((is_remainder && divisor < parts[0].extent).then_some(parts[1]));
        }
    }
    Some(phases)
}

/// Collects the divisors in atoms like `(var + c) / d` and `(var + c) % d`, each with whether the
/// atom is a remainder.
fn add_divisions(index: &Index, var: Var, divisions: &mut Vec<(i64, bool)>) {
    for (atom, _) in index.terms() {
        if let Atom::Div(inner, divisor) | Atom::Mod(inner, divisor) = atom {
            match inner.terms() {
                [(Atom::Var(dividend), 1 | -1)] if *dividend == var => {
                    divisions.push((*divisor, matches!(atom, Atom::Mod(..))))
                }
                _ => add_divisions(inner, var, divisions),
            }
        }
    }
}

/// The positions of the stage's unmarked loops that run more than once, each in a group of its own.
pub fn separate(scheduled: &ScheduledFunc, stage: TensorId) -> Vec<Vec<usize>> {
    let loops = &scheduled.nests[stage.0].loops;
    let is_free = |&at: &usize| loops[at].extent > 1 && loops[at].kind == LoopKind::Serial;
    (0..loops.len()).filter(is_free).map(|at| vec![at]).collect()
}

/// Like [`separate`], but groups adjacent loops that every index walks as if they were one loop.
pub fn merged(scheduled: &ScheduledFunc, stage: TensorId) -> Vec<Vec<usize>> {
    let nest = &scheduled.nests[stage.0];
    let mut indices = vec![scheduled.write_offset(stage)];
    indices.extend(scheduled.term_tests(stage).chain(nest.guards.iter().map(|g| g.test.clone())));
    scheduled.stage(stage).body.visit(&mut |node| {
        let in_loops = node.indices().iter().map(|at| scheduled.in_loops(stage, at));
        match node {
            Expr::Read(read) if read.fill.is_none() => {
                indices.push(scheduled.read_offset(stage, read))
            }
            _ => indices.extend(in_loops),
        }
    });
    let continues = |outer: Loop, inner: Loop| {
        let strides = |index: &Index| index.stride(outer.var).zip(index.stride(inner.var));
        outer.reduces == inner.reduces
            && indices.iter().all(|at| strides(at).is_some_and(|(a, b)| a == b * inner.extent))
    };
    let positions = separate(scheduled, stage).concat();
    let groups = positions.chunk_by(|&a, &b| continues(nest.loops[a], nest.loops[b]));
    groups.map(<[_]>::to_vec).collect()
}

/// Makes one loop of each group.
pub fn fuse(sketch: &mut Sketch, stage: TensorId, groups: &[Vec<usize>]) -> Option<Vec<Loop>> {
    let loops = sketch.loops(stage).to_vec();
    let members = groups.iter().map(|group| group.iter().map(|&at| loops[at]).collect::<Few<_>>());
    members.map(|members| sketch.fuse(stage, &members)).collect()
}
