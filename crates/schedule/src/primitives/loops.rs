//! Split, fuse, reorder, and the marks that say how a loop runs.
//!
//! A stage's outputs are independent and its terms may be combined in any order, so every order of
//! its loops is legal.

use smallvec::SmallVec;
use tunesmith_ir::outline::{Loop, LoopKind};
use tunesmith_ir::{Atom, Index, TensorId, Var};

use crate::scheduled_func::{LoopGuard, Refusal, ScheduledFunc, value_of};

/// The most loops in a nest, which bounds the depth of lowering's recursion.
const MAX_LOOPS: usize = 96;
/// How many times longer than the loop a split's tile may be. A guard skips the excess.
const MAX_OVERHANG: i64 = 256;

/// A list that seldom holds more than a few loops, or something for each of them.
pub type Few<T> = SmallVec<[T; 16]>;

/// ```text
/// for i < 10: f(i)    split i 4    for i.0 < 3: for i.1 < 4: if 4*i.0 + i.1 < 10: f(4*i.0 + i.1)
/// ```
pub fn split(
    scheduled: &mut ScheduledFunc,
    stage: TensorId,
    position: usize,
    inner: &[i64],
) -> Result<(), Refusal> {
    require_replaceable(scheduled, stage, &[position])?;
    let old = scheduled.nests[stage.0].loops[position];
    let tile = inner.iter().fold(1i64, |tile, &extent| tile.saturating_mul(extent));
    if inner.iter().any(|&extent| extent < 1) {
        return Err("extents must be positive".into());
    }
    if tile / MAX_OVERHANG > old.extent || tile > i32::MAX.into() {
        return Err(format!("a tile of {tile} is too large for a loop of {}", old.extent));
    }
    if scheduled.nests[stage.0].loops.len() + inner.len() > MAX_LOOPS {
        return Err(format!("a stage may have at most {MAX_LOOPS} loops"));
    }

    let extents = [(old.extent + tile - 1) / tile].into_iter().chain(inner.iter().copied());
    let part = |(at, extent)| {
        let name = scheduled.new_name(|names| format!("{}.{at}", names[old.var.0]));
        scheduled.add_loop(name, extent, old.reduces)
    };
    let parts: Few<Loop> = extents.enumerate().map(part).collect();
    let (mut value, mut stride) = (Index::default(), tile * parts[0].extent);
    for part in parts.iter().filter(|part| part.extent > 1) {
        stride /= part.extent;
        value.add_term(&Atom::Var(part.var), stride);
    }
    let values = [(old.var, value)];
    replace(scheduled, stage, &values);
    let nest = &mut scheduled.nests[stage.0];
    if old.extent % tile != 0 {
        let [(_, value)] = values;
        nest.guards.push(LoopGuard { test: -value + (old.extent - 1), reduces: old.reduces });
    }
    nest.loops.splice(position..=position, parts.iter().copied());
    Ok(())
}

/// ```text
/// for i < 3: for j < 5: f(i, j)    fuse i j    for i*j < 15: f(i*j / 5, i*j % 5)
/// ```
pub fn fuse(
    scheduled: &mut ScheduledFunc,
    stage: TensorId,
    positions: &[usize],
) -> Result<(), Refusal> {
    require_replaceable(scheduled, stage, positions)?;
    let parts: Few<Loop> = positions.iter().map(|&at| scheduled.nests[stage.0].loops[at]).collect();
    if parts.iter().any(|part| part.reduces != parts[0].reduces) {
        return Err("a reduction's loop cannot be fused with a loop over outputs".into());
    }
    let extent = parts.iter().try_fold(1i64, |extent, part| extent.checked_mul(part.extent));
    let extent = extent.filter(|&extent| extent < 1 << 48).ok_or("the loop would be too long")?;

    let name = scheduled
        .new_name(|names| Vec::from_iter(parts.iter().map(|part| &*names[part.var.0])).join("*"));
    let fused = scheduled.add_loop(name, extent, parts[0].reduces);
    let (ranges, mut inside) = (&scheduled.ranges, extent);
    let digit = |part: &Loop| {
        inside /= part.extent;
        (part.var, value_of(fused).div_floor(inside, ranges).mod_floor(part.extent, ranges))
    };
    let digits: Vec<_> = parts.iter().map(digit).collect();
    replace(scheduled, stage, &digits);
    let loops = &mut scheduled.nests[stage.0].loops;
    loops[positions[0]] = fused;
    loops.retain(|each| !parts.contains(each));
    Ok(())
}

pub fn reorder(
    scheduled: &mut ScheduledFunc,
    stage: TensorId,
    positions: &[usize],
) -> Result<(), Refusal> {
    require_no_producers(scheduled, stage)?;
    let (nest, mut positions) = (&mut scheduled.nests[stage.0], Few::from_slice(positions));
    let ordered: Few<Loop> = positions.iter().map(|&at| nest.loops[at]).collect();
    positions.sort_unstable();
    positions.iter().zip(&ordered).for_each(|(&at, &each)| nest.loops[at] = each);
    nest.is_changed = true;
    Ok(())
}

pub fn mark(
    scheduled: &mut ScheduledFunc,
    stage: TensorId,
    kind: LoopKind,
    positions: &[usize],
) -> Result<(), Refusal> {
    let nest = &mut scheduled.nests[stage.0];
    for &at in positions {
        let name = &scheduled.names[nest.loops[at].var.0];
        match (kind, nest.loops[at]) {
            (_, each) if each.kind != LoopKind::Serial => Err(format!("{name} is marked already")),
            (LoopKind::Virtual, Loop { reduces: true, .. }) => {
                Err(format!("{name} runs over a reduction; unroll it"))
            }
            (LoopKind::Parallel | LoopKind::Block, Loop { reduces: true, .. }) => {
                Err(format!("{name} runs over a reduction, so threads would race on its outputs"))
            }
            (LoopKind::Interleaved, Loop { reduces: false, .. }) => {
                Err(format!("{name} does not run over a reduction; unroll it"))
            }
            _ => Ok(()),
        }?;
    }
    positions.iter().for_each(|&at| nest.loops[at].kind = kind);
    nest.is_changed = true;
    Ok(())
}

/// Substitutes indices for loop variables in a stage's axes and guards.
fn replace(scheduled: &mut ScheduledFunc, stage: TensorId, values: &[(Var, Index)]) {
    let value = |var| values.iter().find(|(old, _)| *old == var).map(|(_, new)| new);
    let nest = &mut scheduled.nests[stage.0];
    for index in nest.axes.iter_mut().chain(nest.guards.iter_mut().map(|guard| &mut guard.test)) {
        if values.iter().any(|(var, _)| index.uses(*var)) {
            *index = index.substitute_some(&value, &scheduled.ranges);
        }
    }
    nest.is_changed = true;
}

/// The positions of the named loops, none of which may be named twice.
pub fn find(
    scheduled: &ScheduledFunc,
    stage: TensorId,
    names: &[String],
) -> Result<Vec<usize>, Refusal> {
    let mut positions = Vec::with_capacity(names.len());
    for name in names {
        let position = scheduled.find_loop(stage, name)?;
        if positions.contains(&position) {
            return Err(format!("{name} is named twice"));
        }
        positions.push(position);
    }
    Ok(positions)
}

/// Refuses loops that an earlier step refers to.
fn require_replaceable(
    scheduled: &ScheduledFunc,
    stage: TensorId,
    positions: &[usize],
) -> Result<(), Refusal> {
    require_no_producers(scheduled, stage)?;
    let nest = &scheduled.nests[stage.0];
    for each in positions.iter().map(|&at| nest.loops[at]) {
        if each.kind != LoopKind::Serial || nest.prefetches.iter().any(|&(_, var)| var == each.var)
        {
            let name = &scheduled.names[each.var.0];
            return Err(format!("an earlier step uses {name}; split and fuse first"));
        }
    }
    Ok(())
}

/// Refuses a stage with attached producers, whose regions were inferred from its current loops.
fn require_no_producers(scheduled: &ScheduledFunc, stage: TensorId) -> Result<(), Refusal> {
    match scheduled.attached_to(stage).next() {
        Some((producer, _)) => Err(format!(
            "{} is computed inside these loops; arrange them before its compute_at",
            scheduled.name(producer)
        )),
        None => Ok(()),
    }
}
