//! How much memory a nest's loops touch, and how much of it must move into a cache.

use tunesmith_ir::outline::{Access, Loop, LoopKind, Nest};
use tunesmith_ir::{Atom, Index};

pub const LINE_BYTES: f64 = 64.0;

/// Conflicts and the replacement policy evict data before a cache is full.
const USABLE_CACHE: f64 = 0.75;
/// Addresses that are this many bytes apart map to the same cache set.
const PAGE_BYTES: i64 = 4096;

/// The distinct memory that one access touches while some loops run and the others are held fixed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Footprint {
    pub elements: f64,
    /// The size in bytes, counting whole cache lines.
    pub bytes: f64,
    /// The cache capacity that the footprint uses up. This exceeds `bytes` if its rows map to only
    /// a few cache sets.
    pub occupied: f64,
    /// The number of separate contiguous runs of memory in the footprint.
    pub runs: f64,
}

/// The footprints of a nest's accesses at each depth.
pub struct Footprints<'a> {
    /// The loops that run more than once, innermost first.
    pub loops: Vec<Loop>,
    terms: Vec<Terms<'a>>,
    /// A row for each number of running loops, from none to all, and a column for each access.
    table: Vec<Footprint>,
    variables: usize,
    /// How many of the loops are in the register tile.
    pub tile_depth: usize,
}

/// The terms of an access's offset with their strides, shortest stride first.
struct Terms<'a> {
    strides: Vec<(&'a Atom, i64)>,
    element_bytes: i64,
}

impl<'a> Footprints<'a> {
    pub fn new(nest: &'a Nest, variables: usize) -> Self {
        let loops: Vec<Loop> = nest.loops.iter().rev().filter(|l| l.extent > 1).copied().collect();
        let terms: Vec<_> = nest.accesses.iter().map(terms_by_stride).collect();
        let mut table = Vec::with_capacity((loops.len() + 1) * terms.len());
        table.resize(terms.len(), footprint(&Terms { strides: Vec::new(), element_bytes: 4 }, &[]));
        let mut travel = vec![0; variables];
        for running in &loops {
            travel[running.var.0] = running.extent - 1;
            for (access, access_terms) in nest.accesses.iter().zip(&terms) {
                table.push(if access.offset.uses(running.var) {
                    footprint(access_terms, &travel)
                } else {
                    table[table.len() - terms.len()]
                });
            }
        }
        let tile_depth = nest.loops[nest.tile_start..].iter().filter(|l| l.extent > 1).count();
        Self { loops, terms, table, variables, tile_depth }
    }

    /// What each access touches in one pass of the innermost `depth` loops.
    pub fn at(&self, depth: usize) -> &[Footprint] {
        &self.table[depth * self.terms.len()..][..self.terms.len()]
    }

    /// The number of elements that each access touches in the first `passes` iterations of the loop
    /// just outside the innermost `depth` loops.
    pub fn elements(&self, depth: usize, passes: i64) -> impl Iterator<Item = f64> {
        let mut travel = Vec::new();
        if passes > 1 {
            travel.resize(self.variables, 0);
            self.loops[..depth].iter().for_each(|each| travel[each.var.0] = each.extent - 1);
            travel[self.loops[depth].var.0] = passes - 1;
        }
        let ends = self.at(depth).iter().zip(self.at(depth + 1));
        self.terms.iter().zip(ends).map(move |(terms, (one, all))| {
            if passes > 1 && one != all { footprint(terms, &travel) } else { *one }.elements
        })
    }

    /// The bytes that each access brings into a cache of this size over the whole nest.
    ///
    /// A loop reuses data from one iteration to the next only if an iteration fits in the cache.
    /// Each pass of the outermost such loop starts cold.
    pub fn traffic(&self, cache_bytes: i64) -> impl Iterator<Item = f64> {
        let (footprints, passes) = self.passes(cache_bytes);
        footprints.iter().map(move |footprint| footprint.bytes * passes)
    }

    /// The number of contiguous runs that each access starts in its [`traffic`](Self::traffic).
    pub fn streams(&self, cache_bytes: i64) -> impl Iterator<Item = f64> {
        let (footprints, passes) = self.passes(cache_bytes);
        footprints.iter().map(move |footprint| footprint.runs * passes)
    }

    /// The total traffic into a cache that keeps its contents between calls: none if everything
    /// fits.
    pub fn reloads(&self, cache_bytes: i64) -> f64 {
        let all: f64 = self.at(self.loops.len()).iter().map(|footprint| footprint.bytes).sum();
        if all <= USABLE_CACHE * cache_bytes as f64 { 0.0 } else { self.traffic(cache_bytes).sum() }
    }

    /// What each access touches in one pass that starts cold, and the number of those passes.
    fn passes(&self, cache_bytes: i64) -> (&[Footprint], f64) {
        let fits = |depth: &usize| {
            // Inside the register tile the output is not in memory.
            let all = self.at(*depth).iter().skip(usize::from(*depth < self.tile_depth));
            all.clone().map(|footprint| footprint.bytes).sum::<f64>()
                <= USABLE_CACHE * cache_bytes as f64
                && all.clone().all(|footprint| footprint.occupied <= cache_bytes as f64)
        };
        let reusing = (0..self.loops.len()).take_while(fits).count();
        (self.at(reusing), iterations(&self.loops[reusing..]))
    }

    /// What each access touches in one thread's contiguous share of the parallel loops.
    pub fn per_thread(&self, threads: usize) -> impl Iterator<Item = Footprint> {
        let mut travel = vec![0; self.variables];
        let mut threads_left = threads.max(1) as u64;
        for each in self.loops.iter().rev() {
            let mut extent = each.extent as u64;
            if each.kind == LoopKind::Parallel {
                (extent, threads_left) =
                    (extent.div_ceil(threads_left), threads_left.div_ceil(extent));
            }
            travel[each.var.0] = extent as i64 - 1;
        }
        self.terms.iter().map(move |terms| footprint(terms, &travel))
    }
}

/// The product of the loops' extents.
pub fn iterations<'a>(loops: impl IntoIterator<Item = &'a Loop>) -> f64 {
    loops.into_iter().map(|each| each.extent as f64).product()
}

fn terms_by_stride(access: &Access) -> Terms<'_> {
    let terms = access.offset.terms().iter();
    let mut terms: Vec<_> = terms.map(|(atom, factor)| (atom, factor.saturating_abs())).collect();
    terms.sort_unstable_by_key(|&(_, stride)| stride);
    Terms { strides: terms, element_bytes: access.bytes }
}

/// Computes the footprint of an offset when each variable `v` runs over `0..=travel[v]`.
///
/// Terms come shortest stride first. A term whose stride stays within or next to the points so far,
/// as a sliding window's does, extends a sequence of evenly spaced points. Any other term repeats
/// the whole pattern so far.
fn footprint(terms: &Terms, travel: &[i64]) -> Footprint {
    let line_elements = LINE_BYTES / terms.element_bytes as f64;
    let (mut repeats, mut spacing, mut points) = (1.0, 1.0, 1.0);
    // The span of the first run of memory with no gap of a whole line, and the elements used in it.
    let (mut run_span, mut used) = (1.0, 1.0);
    // The largest power of two that divides every distance between runs.
    let mut period = PAGE_BYTES / terms.element_bytes;
    for &(atom, stride) in &terms.strides {
        let steps =
            if let Atom::Var(var) = atom { travel[var.0] } else { atom_travel(atom, travel) };
        if steps == 0 {
            continue;
        }
        let (alignment, steps, stride) =
            (stride & stride.wrapping_neg(), steps as f64, stride as f64);
        if stride <= spacing * points {
            points += steps * stride / spacing;
        } else {
            (repeats, spacing, points) = (repeats * points, stride, steps + 1.0);
        }
        if stride < run_span + line_elements {
            (run_span, used) = (run_span + steps * stride, repeats * points);
        } else {
            period = period.min(alignment);
        }
    }
    let elements = repeats * points;
    let (lines, runs) = ((run_span / line_elements).ceil(), elements / used);
    let bytes = lines * runs * LINE_BYTES;
    let conflict_factor = if runs > 1.0 { period as f64 / line_elements / lines } else { 1.0 };
    Footprint { elements, bytes, occupied: bytes * conflict_factor.max(1.0), runs }
}

/// How far an atom's value moves as its variables travel, assuming that it starts at the beginning
/// of a block.
fn atom_travel(atom: &Atom, travel: &[i64]) -> i64 {
    let of = |index: &Index| {
        index.terms().iter().fold(0i64, |sum, (atom, factor)| {
            sum.saturating_add(atom_travel(atom, travel).saturating_mul(factor.saturating_abs()))
        })
    };
    match atom {
        Atom::Var(var) => travel[var.0],
        Atom::Div(inner, divisor) => of(inner) / divisor,
        Atom::Mod(inner, divisor) => of(inner).min(divisor - 1),
        Atom::Min(a, b) | Atom::Max(a, b) => of(a).max(of(b)),
        _ => unreachable!("the cost model sees only fixed sizes"),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use tunesmith_ir::{Interval, TensorId, Var};

    use super::*;

    /// Checks the closed form against a walk over every iteration.
    fn check(offset: Index, extents: &[i64]) {
        let mut offsets = BTreeSet::new();
        for mut rest in 0..extents.iter().product() {
            let digit = |extent: &i64| {
                let digit = rest % extent;
                rest /= extent;
                digit
            };
            offsets.insert(offset.eval(&extents.iter().map(digit).collect::<Vec<_>>()));
        }
        let lines: BTreeSet<_> = offsets.iter().map(|offset| offset / 16).collect();
        let expected = (offsets.len() as f64, lines.len() as f64 * LINE_BYTES);
        let access = Access {
            bytes: 4,
            tensor: TensorId(0),
            shape: vec![],
            subscripts: vec![],
            offset,
            constant: false,
            prefetch: None,
        };
        let travel: Vec<_> = extents.iter().map(|extent| extent - 1).collect();
        let found = footprint(&terms_by_stride(&access), &travel);
        assert_eq!((found.elements, found.bytes), expected, "{extents:?}");
    }

    fn var(number: usize) -> Index {
        Var(number).into()
    }

    #[test]
    fn sliding_windows_overlap() {
        let window = |stride| (var(0) * stride + var(1)) * 64 + var(2) * stride + var(3);
        for extents in [[4, 3, 14, 3], [1, 3, 1, 3], [5, 1, 20, 1], [2, 7, 9, 7]] {
            check(window(1), &extents);
            check(window(2), &extents);
        }
    }

    #[test]
    fn a_column_takes_a_line_for_each_element() {
        check(var(0) * 128 + var(1), &[10, 1]);
        check(var(0) * 128 + var(1), &[10, 128]);
    }

    #[test]
    fn blocked_layouts_are_seen_through_their_divisions() {
        let ranges = [Interval::below(64), Interval::below(32)];
        let offset = var(0).div_floor(8, &ranges) * 256 + var(1) * 8 + var(0).mod_floor(8, &ranges);
        for extents in [[4, 6], [8, 32], [24, 4]] {
            check(offset.clone(), &extents);
        }
    }
}
