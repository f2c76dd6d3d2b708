//! Split, fuse, reorder, and the marks that say how a loop runs.
//!
//! A stage's terms may be combined in any order, and most stages' outputs are independent, so every
//! order of their loops is legal. [`crate::order`] checks the others.

use smallvec::SmallVec;
use tunesmith_ir::outline::{Loop, LoopKind};
use tunesmith_ir::{Index, Size, TensorId, Var};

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
    let tile = check_split(scheduled, stage, position, inner)?;
    let outer = scheduled.extent(scheduled.nests[stage.0].loops[position]).div_ceil(tile);
    let extents = [outer].into_iter().chain(inner.iter().map(|&extent| extent.into()));
    cut(scheduled, stage, position, &extents.collect::<Few<_>>());
    Ok(())
}

/// ```text
/// for i < 10: f(i)    split_evenly i 2 4    for i.0 < 4: for i.1 < 3: if 3*i.0 + i.1 < 10: ..
/// ```
pub fn split_evenly(
    scheduled: &mut ScheduledFunc,
    stage: TensorId,
    position: usize,
    multiple: i64,
    inner: &[i64],
) -> Result<(), Refusal> {
    let tile = check_split(scheduled, stage, position, inner)?;
    let (Some((&most, rest)), 1..=MAX_OVERHANG) = (inner.split_first(), multiple) else {
        return Err(format!("the multiple must be from 1 to {MAX_OVERHANG}"));
    };
    let tiles = scheduled.extent(scheduled.nests[stage.0].loops[position]).div_ceil(tile / most);
    let blocks = tiles.div_ceil(multiple * most) * multiple;
    // The minimum changes no value. It states a bound that could not be proved otherwise.
    let extents = [blocks, tiles.div_ceil(blocks).min(most)].into_iter();
    let extents = extents.chain(rest.iter().map(|&extent| extent.into()));
    cut(scheduled, stage, position, &extents.collect::<Few<_>>());
    Ok(())
}

/// Refuses a split that cannot be made, or returns the product of its inner extents.
fn check_split(
    scheduled: &ScheduledFunc,
    stage: TensorId,
    position: usize,
    inner: &[i64],
) -> Result<i64, Refusal> {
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
    Ok(tile)
}

/// Replaces a loop by loops with these extents, whose product must be at least its own.
fn cut(scheduled: &mut ScheduledFunc, stage: TensorId, position: usize, extents: &[Size]) {
    let old = scheduled.nests[stage.0].loops[position];
    let part = |(at, &extent): (usize, &Size)| {
        let name = scheduled.new_name(|names| format!("{}.{at}", names[old.var.0]));
        scheduled.add_loop(name, extent, old.reduces)
    };
    let parts: Few<Loop> = extents.iter().enumerate().map(part).collect();
    let (mut value, mut stride) = (Index::default(), Size::new(1));
    for (part, &extent) in parts.iter().zip(extents).rev() {
        value.add_multiple(&value_of(*part), stride);
        stride *= extent;
    }
    let (values, extent) = ([(old.var, value)], scheduled.extent(old));
    replace(scheduled, stage, &values);
    let nest = &mut scheduled.nests[stage.0];
    if stride != extent {
        let [(_, value)] = values;
        nest.guards.push(LoopGuard { test: -value + (extent - 1), reduces: old.reduces });
    }
    nest.loops.splice(position..=position, parts.iter().copied());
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
    let extents: Few<Size> = parts.iter().map(|&part| scheduled.extent(part)).collect();
    let extent: Size = extents.iter().copied().product();
    if extent.typical() >= 1 << 48 {
        return Err("the loop would be too long".into());
    }

    let name = scheduled
        .new_name(|names| Vec::from_iter(parts.iter().map(|part| &*names[part.var.0])).join("*"));
    let fused = scheduled.add_loop(name, extent, parts[0].reduces);
    let ranges = &scheduled.ranges;
    let digit = |(at, part): (usize, &Loop)| {
        let inside: Size = extents[at + 1..].iter().copied().product();
        (part.var, value_of(fused).div_floor(inside, ranges).mod_floor(extents[at], ranges))
    };
    let digits: Vec<_> = parts.iter().enumerate().map(digit).collect();
    replace(scheduled, stage, &digits);
    let loops = &mut scheduled.nests[stage.0].loops;
    loops[positions[0]] = fused;
    loops.retain(|each| !parts.contains(each));
    Ok(())
}

/// ```text
/// for i < 10: f(i)    reverse i    for i < 10: f(9 - i)
/// ```
pub fn reverse(
    scheduled: &mut ScheduledFunc,
    stage: TensorId,
    position: usize,
) -> Result<(), Refusal> {
    require_replaceable(scheduled, stage, &[position])?;
    let each = scheduled.nests[stage.0].loops[position];
    if each.reduces {
        return Err("a reduction's terms have no order".into());
    }
    let value = -value_of(each) + (scheduled.extent(each) - 1);
    replace(scheduled, stage, &[(each.var, value)]);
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
            (_, each)
                if !matches!(kind, LoopKind::Parallel | LoopKind::Block)
                    && scheduled.ranges[each.var.0].extent().is_open() =>
            {
                Err(format!("{name} has an open extent; split it first"))
            }
            (LoopKind::Virtual, Loop { reduces: true, .. }) => {
                Err(format!("{name} runs over a reduction; unroll it"))
            }
            (LoopKind::Parallel | LoopKind::Block, Loop { reduces: true, .. }) => {
                Err(format!("{name} runs over a reduction, so threads would race on its outputs"))
            }
            (LoopKind::Interleaved | LoopKind::Dot, Loop { reduces: false, .. }) => {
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
        let is_prefetching = nest.prefetches.iter().any(|&(_, var)| var == each.var);
        if nest.is_staggering(each) {
            return Err(format!("{} must stay as `stagger` made it", scheduled.names[each.var.0]));
        }
        if each.kind != LoopKind::Serial || is_prefetching {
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
