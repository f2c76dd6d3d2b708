//! PolyDL's reuse analysis: how much data must stay in a cache for each reuse to hit it.
//!
//! A loop carries a reuse of an operand if a later iteration touches an element that its first
//! iteration touched. The working set is all the data that the nest touches from the first
//! iteration up to that later one. Unrolled and vector loops belong to the microkernel, so their
//! reuse is ignored.

use tunesmith_ir::outline::{Access, Loop, LoopKind, Nest, Outline};
use tunesmith_ir::{Caches, Target};

use crate::footprint::{Footprint, Footprints, iterations};
use crate::stride::usual_stride;

const ELEMENT_BYTES: f64 = 4.0;

/// The number of memory levels: L1, L2, L3 and main memory.
pub const LEVELS: usize = 4;
/// The bytes that each level serves to the microkernel.
pub type Sizes = [f64; LEVELS];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WorkingSet {
    /// A position in the nest's accesses.
    pub access: usize,
    /// The loop that carries the reuse.
    pub carrier: Loop,
    /// The bytes touched up to the first reuse.
    pub least: f64,
    /// The bytes touched up to the last reuse.
    pub most: f64,
}

/// The nearest level that holds a working set. Sets overlap, so none takes room from another.
pub fn level(bytes: f64, &Caches { l1, l2, l3 }: &Caches) -> usize {
    [l1, l2, l3].iter().position(|&size| bytes <= size as f64).unwrap_or(LEVELS - 1)
}

/// A nest's working sets, smallest first.
pub fn working_sets_of(outline: &Outline, nest: &Nest) -> Vec<WorkingSet> {
    sorted_working_sets(nest, &Footprints::new(nest, outline.ranges.len()))
}

pub(crate) fn sorted_working_sets(nest: &Nest, footprints: &Footprints) -> Vec<WorkingSet> {
    let mut sets = working_sets(nest, footprints);
    sets.sort_by(|a, b| a.least.total_cmp(&b.least).then(a.most.total_cmp(&b.most)));
    sets
}

/// The bytes that each level serves, over all nests. A reuse counts as often as it happens, at the
/// level of its working set. What a loop reuses is what its iterations touch, less what it touches
/// in all, so no byte is counted by two loops.
pub fn sizes(outline: &Outline, target: &Target) -> Sizes {
    let mut sizes = [0.0; LEVELS];
    for nest in &outline.nests {
        let footprints = Footprints::new(nest, outline.ranges.len());
        let loops = &footprints.loops;
        let touched = |access: usize, depth: usize| {
            footprints.at(depth)[access].elements * ELEMENT_BYTES * iterations(&loops[depth..])
        };
        for WorkingSet { access, carrier, least, .. } in working_sets(nest, &footprints) {
            let depth = loops.iter().position(|each| *each == carrier).expect("it is the nest's");
            // Within the tile, the output is in registers.
            if access > 0 || depth >= footprints.tile_depth {
                let reused = touched(access, depth) - touched(access, depth + 1);
                sizes[level(least, &target.caches)] += reused.max(0.0);
            }
        }
        // A first touch finds what the last call left.
        let firsts = (0..nest.accesses.len()).map(|access| touched(access, loops.len()));
        let all = level(firsts.clone().sum(), &target.caches);
        for (access, bytes) in nest.accesses.iter().zip(firsts) {
            sizes[if access.constant && target.cold { LEVELS - 1 } else { all }] += bytes;
        }
    }
    sizes
}

/// A value that is equal for two outlines of one task if they differ only in the loops around their
/// microkernels: each nest has the same unrolled and vector loops, which walk its operands alike.
pub fn microkernel(outline: &Outline) -> Vec<i64> {
    let mut parts = Vec::new();
    for nest in &outline.nests {
        let is_inside = |each: &&Loop| !matches!(each.kind, LoopKind::Serial | LoopKind::Parallel);
        for each in nest.loops.iter().filter(is_inside) {
            parts.extend([each.extent, each.kind as i64]);
            let step = |access: &Access| match usual_stride(&access.offset, each.var) {
                stride @ ..=1.0 => stride as i64,
                _ => 2,
            };
            parts.extend(nest.accesses.iter().map(step));
        }
        parts.extend(nest.accesses.iter().map(|access| -i64::from(access.prefetch.is_some())));
    }
    parts
}

fn working_sets(nest: &Nest, footprints: &Footprints) -> Vec<WorkingSet> {
    let mut sets = Vec::new();
    let is_outside_microkernel =
        |each: &Loop| matches!(each.kind, LoopKind::Serial | LoopKind::Parallel);
    for (depth, &carrier) in
        footprints.loops.iter().enumerate().filter(|(_, each)| is_outside_microkernel(each))
    {
        let inside = &footprints.loops[..depth];
        let until = |trips: i64| footprints.elements(depth, trips).sum::<f64>();
        for (position, access) in nest.accesses.iter().enumerate() {
            let Some(distances) = reuse_distances(access, carrier, inside) else { continue };
            let [least, most] = match carrier.kind {
                LoopKind::Parallel => [across_threads(nest, footprints, depth); 2],
                _ => distances.map(until),
            }
            .map(|elements| elements * ELEMENT_BYTES);
            sets.push(WorkingSet { access: position, carrier, least, most });
        }
    }
    sets
}

/// How the carrier loop and the loops inside it move along one axis of an operand.
struct AxisMotion {
    /// The distance that one iteration of the carrier moves.
    step: i64,
    /// The distance from the first element that the inner loops touch to the last.
    reach: i64,
    /// The distance between neighbouring elements that the inner loops touch.
    spacing: i64,
}

fn axis_motions(
    access: &Access,
    carrier: Loop,
    inside: &[Loop],
) -> impl Iterator<Item = AxisMotion> {
    let moving = access.subscripts.iter().filter(move |subscript| subscript.uses(carrier.var));
    moving.filter_map(move |subscript| {
        let stride = |each: &Loop| usual_stride(subscript, each.var) as i64;
        let reaches = inside.iter().map(|each| stride(each).saturating_mul(each.extent - 1));
        Some(AxisMotion {
            step: Some(stride(&carrier)).filter(|&step| step > 0)?,
            reach: reaches.fold(0, i64::saturating_add),
            spacing: inside.iter().map(stride).fold(0, gcd).max(1),
        })
    })
}

/// The first and the last iteration of the carrier that touch something which iteration 0 did.
fn reuse_distances(access: &Access, carrier: Loop, inside: &[Loop]) -> Option<[i64; 2]> {
    let (mut first, mut last) = (1, carrier.extent - 1);
    for AxisMotion { step, reach, spacing } in axis_motions(access, carrier, inside) {
        (first, last) = (first.max(spacing / gcd(spacing, step)), last.min(reach / step));
    }
    (first <= last).then(|| [first, last - last % first])
}

/// The working set, in elements, of a reuse that a parallel loop carries. Its `N` iterations run in
/// any order, so on average half of them lie between two uses. That gives
/// `(|U| - |I|) N / 2 + |I|`, where `U` and `I` are the union and the intersection of the data of
/// the first and last iterations.
fn across_threads(nest: &Nest, footprints: &Footprints, depth: usize) -> f64 {
    let (carrier, inside) = (footprints.loops[depth], &footprints.loops[..depth]);
    let overlap = |shared: f64, AxisMotion { step, reach, spacing }| {
        let shift = step.saturating_mul(carrier.extent - 1);
        let common =
            if shift <= reach && shift % spacing == 0 { (reach - shift) / spacing + 1 } else { 0 };
        shared * common as f64 / ((reach / spacing) as f64 + 1.0)
    };
    let of_access = |(access, one): (&Access, &Footprint)| {
        let shared = axis_motions(access, carrier, inside).fold(one.elements, overlap);
        (one.elements - shared) * carrier.extent as f64 + shared
    };
    nest.accesses.iter().zip(footprints.at(depth)).map(of_access).sum()
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use tunesmith_ir::{Index, TensorId, Var};

    use super::*;

    /// A tiled `Y[k, h, w] += X[c, stride h + r, stride w + s] * W[k, c, r, s]`, in a random order.
    fn convolution(rng: &mut fastrand::Rng) -> Nest {
        let mut extents = [3, 2, 3, 2, 4, 3, 3, 3].map(|most| rng.i64(1..=most));
        let (stride, var) = (rng.i64(1..=2), |at| Index::from(Var(at)));
        // The first and the last iteration must both be real windows.
        (extents[2], extents[4]) = (extents[2].max(2), extents[4].max(2));
        let (k, h) = (var(0) * extents[1] + var(1), var(3) * extents[2] + var(2));
        let (w, c, r, s) = (var(4), var(5), var(6), var(7));
        let (row, column) = (h.clone() * stride + r.clone(), w.clone() * stride + s.clone());
        let access = |subscripts: Vec<Index>| Access {
            bytes: 4,
            tensor: TensorId(0),
            shape: vec![64; subscripts.len()],
            offset: subscripts.iter().cloned().reduce(|sum, next| sum * 64 + next).unwrap(),
            subscripts,
            constant: false,
            prefetch: None,
        };
        let each = |at: usize| Loop {
            var: Var(at),
            extent: extents[at],
            kind: LoopKind::Serial,
            reduces: at > 4,
        };
        let mut loops: Vec<_> = (0..8).map(each).collect();
        rng.shuffle(&mut loops);
        // A tile's parts stay in order.
        for (outer, inner) in [(0, 1), (3, 2)] {
            let [a, b] = [outer, inner].map(|at| loops.iter().position(|l| l.var.0 == at).unwrap());
            if a > b {
                loops.swap(a, b);
            }
        }
        loops[0].kind = if rng.bool() { LoopKind::Parallel } else { LoopKind::Serial };
        let subscripts = [vec![k.clone(), h, w], vec![c.clone(), row, column], vec![k, c, r, s]];
        Nest {
            loops,
            tile_start: 8,
            accesses: subscripts.map(access).into(),
            useful_iterations: 1.0,
            skipped: 0.0,
            arithmetic: 1.0,
            staging: Default::default(),
            details: Default::default(),
        }
    }

    /// The pairs of access and offset that one iteration of a loop touches, with the outer loops at
    /// 0.
    fn touched(nest: &Nest, position: usize, iteration: i64) -> BTreeSet<(usize, i64)> {
        let (inside, mut all) = (&nest.loops[position + 1..], BTreeSet::new());
        for mut rest in 0..inside.iter().map(|each| each.extent).product() {
            let mut point = [0; 8];
            point[nest.loops[position].var.0] = iteration;
            for each in inside {
                (point[each.var.0], rest) = (rest % each.extent, rest / each.extent);
            }
            all.extend(nest.accesses.iter().map(|access| access.offset.eval(&point)).enumerate());
        }
        all
    }

    fn enumerated(nest: &Nest) -> Vec<WorkingSet> {
        let mut sets = Vec::new();
        for (position, &carrier) in nest.loops.iter().enumerate().rev() {
            let trips: Vec<_> = (0..carrier.extent).map(|at| touched(nest, position, at)).collect();
            for access in 0..nest.accesses.len() {
                let reuses = |at: &usize| {
                    trips[0].intersection(&trips[*at]).any(|&(reader, _)| reader == access)
                };
                let targets: Vec<_> = (1..trips.len()).filter(reuses).collect();
                let (Some(&first), Some(&last)) = (targets.first(), targets.last()) else {
                    continue;
                };
                let size = |target: usize| match carrier.kind {
                    LoopKind::Parallel => {
                        let (a, b) = (&trips[0], &trips[trips.len() - 1]);
                        let (union, shared) = (a.union(b).count(), a.intersection(b).count());
                        ((union - shared) * trips.len()) as f64 / 2.0 + shared as f64
                    }
                    _ => trips[..target].iter().flatten().collect::<BTreeSet<_>>().len() as f64,
                };
                let [least, most] = [first, last].map(|target| 4.0 * size(target));
                sets.push(WorkingSet { access, carrier, least, most });
            }
        }
        sets
    }

    #[test]
    fn the_closed_forms_agree_with_enumeration() {
        let mut compared = 0;
        for seed in 0..300 {
            let nest = convolution(&mut fastrand::Rng::with_seed(seed));
            let expected = enumerated(&nest);
            assert_eq!(working_sets(&nest, &Footprints::new(&nest, 8)), expected, "seed {seed}");
            compared += expected.len();
        }
        assert!(compared > 1000, "{compared}");
    }

    #[test]
    fn every_access_is_served_by_exactly_one_level() {
        use crate::probe::{TARGET, matmul};
        // Each of 28 tiles reads 6 rows of X and 16 columns of W, and writes its outputs once.
        let (x, w, y) = (4.0 * 42.0 * 256.0, 4.0 * 256.0 * 64.0, 4.0 * 42.0 * 64.0);
        assert_eq!(sizes(&matmul(), &TARGET), [3.0 * x, 6.0 * w + x + y, 0.0, w]);
    }
}
